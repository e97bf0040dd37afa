//! Differential testing of a conversion: runs the source and the written file on the same inputs.

mod bisect;
mod calls;
mod child;
mod compare;
mod conversion;
#[cfg(feature = "language")]
mod language;
mod noise;
mod program;
mod random;
mod recording;
mod reference;
mod report;
mod runtime;
mod source;

use std::path::{Path, PathBuf};

use tensorkiln_ir::tensor::Bytes;

use crate::Error;
pub use child::ChildRuntime;
pub(crate) use conversion::ConversionCheck;
#[cfg(feature = "language")]
pub(crate) use language::DecoderCheck;
pub use recording::{RecordedCall, Recording};
pub use report::{Culprit, Finding, Mismatch, OutputNoise, Perplexity, RuntimeCheck, Verified};
pub use runtime::{Invocation, Runtime, RuntimeError, Trial};
pub(crate) use source::Original;

/// The inputs on which a conversion is checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verification {
    /// Seeded random inputs, or a built-in text for a language model.
    #[default]
    Random,
    /// An `.npz` file with an array per input of the source. A signature whose inputs it lacks gets random ones. For
    /// a Hugging Face folder it is a text file.
    Inputs(PathBuf),
}

impl Verification {
    /// Fails before any work is done if the inputs are missing, or would be overwritten.
    pub(crate) fn check_paths(&self, written: &[&Path]) -> Result<(), Error> {
        let Self::Inputs(path) = self else { return Ok(()) };
        let own = path.canonicalize().map_err(|cause| Error::Read { path: path.clone(), cause })?;
        if written.iter().any(|path| path.canonicalize().is_ok_and(|full| full == own)) {
            return Err(Error::unsuitable(
                path,
                "these are the inputs of `verify`",
                "choose another output",
            ));
        }
        Ok(())
    }
}

/// Decides whether a converted file may be written.
pub(crate) trait Check {
    /// Checks the bytes of the converted `file`.
    fn verify(&self, file: &Bytes) -> Result<Verified, Error>;
}

fn mismatch(model: &Path, symptom: String, culprit: Option<Culprit>, stage: &'static str) -> Error {
    Error::Mismatch {
        path: model.to_owned(),
        mismatch: Box::new(Mismatch { symptom, culprit, stage }),
    }
}
