//! What can go wrong between a path to read and a path to write.

use std::io;
use std::path::PathBuf;

use tensorkiln_ir::Diagnostics;
use thiserror::Error;

use crate::Target;

/// Why a model could not be read, converted, run or written.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read.
    #[error("{}: cannot read it: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file cannot be written.
    #[error("{}: cannot write it: {cause}", path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A path holds the wrong kind of thing, or the options do not suit it.
    #[error("{}: {problem}", path.display())]
    Unsuitable {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong, and the way out.
        problem: &'static str,
    },
    /// A SavedModel or GraphDef is faulty, or lacks what was selected.
    #[error(transparent)]
    Import(#[from] tensorkiln_tf_import::Error),
    /// MLIR text does not parse or verify.
    #[error(transparent)]
    Text(#[from] Diagnostics),
    /// MLIR bytecode does not decode or verify.
    #[error("{}: {errors}", path.display())]
    Bytecode {
        /// The model.
        path: PathBuf,
        /// Each cause, with its location.
        errors: Diagnostics,
    },
    /// A `.tflite` file cannot be read.
    #[error("{}: {cause}", path.display())]
    Tflite {
        /// The model.
        path: PathBuf,
        /// What went wrong.
        cause: tensorkiln_tflite_file::ReadError,
    },
    /// Some ops have no form in the output.
    #[error("{}: the model cannot be converted:{}", path.display(), indented(errors))]
    Conversion {
        /// The model.
        path: PathBuf,
        /// Each cause, with its location.
        errors: Diagnostics,
    },
    /// The model converts, but a target cannot run it.
    #[error("{}: the model does not fit the target {target}:{}", path.display(), indented(errors))]
    Unfit {
        /// The model.
        path: PathBuf,
        /// The target.
        target: Target,
        /// Each cause, with its location.
        errors: Diagnostics,
    },
    /// The interpreter failed.
    #[error("{}: the model cannot run:{}", path.display(), indented(errors))]
    Running {
        /// The model.
        path: PathBuf,
        /// Each cause, with its location.
        errors: Diagnostics,
    },
    /// Arrays, shapes or ranges do not fit the model's inputs.
    #[error("{}: {problem}", path.display())]
    Inputs {
        /// The model, or the file of arrays.
        path: PathBuf,
        /// What is wrong, and the way out.
        problem: String,
    },
    /// The quantizer failed, or its recipe or statistics are faulty.
    #[error("{}: {cause}", path.display())]
    Quantizing {
        /// The model, or the faulty file.
        path: PathBuf,
        /// What went wrong.
        cause: tensorkiln_quantize::Error,
    },
    /// The result does not go into a `.tflite` file.
    #[error("{}: {cause}", path.display())]
    Encoding {
        /// The output.
        path: PathBuf,
        /// What went wrong.
        cause: tensorkiln_tflite_file::Error,
    },
    /// Verifying found other results than the source's.
    #[error("{}: the converted model is wrong, so nothing was written:\n{mismatch}", path.display())]
    Mismatch {
        /// The model.
        path: PathBuf,
        /// What differs, and which step made it so.
        mismatch: Box<crate::Mismatch>,
    },
    /// Verifying could not compare the results.
    #[error("{}: the conversion cannot be verified, so nothing was written: {problem}", path.display())]
    Unverifiable {
        /// The model.
        path: PathBuf,
        /// What is wrong, and the way out.
        problem: String,
    },
    /// [`Options::stop`](crate::Options::stop) was set.
    #[error("the conversion was stopped")]
    Stopped,
    /// Making or running machine code failed.
    #[cfg(feature = "native")]
    #[error("{}: {cause}", path.display())]
    Native {
        /// The model.
        path: PathBuf,
        /// What went wrong.
        cause: tensorkiln_native::Error,
    },
}

fn indented(errors: &Diagnostics) -> String {
    errors.as_slice().iter().map(|error| format!("\n  {error}")).collect()
}
