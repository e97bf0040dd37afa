//! Front ends: each detects a model format by its content, and imports it.

#[cfg(feature = "language")]
pub(crate) mod language;
mod mistakes;
mod mlir;
#[cfg(feature = "onnx")]
mod onnx;
#[cfg(feature = "tensorflow")]
mod port_order;
#[cfg(feature = "pytorch")]
mod pytorch;
#[cfg(feature = "tensorflow")]
mod sample_lists;
#[cfg(any(feature = "onnx", feature = "pytorch"))]
mod shared;
mod source;
#[cfg(feature = "tensorflow")]
mod tensorflow;
#[cfg(feature = "tflite")]
mod tflite;

use std::path::PathBuf;

use tensorkiln_ir::{Diagnostic, Dialect, Ir, Registry};

use crate::{Error, Selection};
pub(crate) use mistakes::unrecognized;
pub use source::Source;
pub use tensorkiln_passes::frontends::{Backend, FrontendPasses, Phase};

/// An importer for one model format. Register it with [`with_frontend`](crate::Compiler::with_frontend).
pub trait Frontend: Sync {
    /// The name of the format in messages, such as "a SavedModel".
    fn description(&self) -> &'static str;

    /// Whether `source` is in this format. Return an error if it is a variant of the format that cannot be read.
    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic>;

    /// Imports the model as verified IR. If the format cannot be cut at arbitrary tensors, import all of it and call
    /// [`Selection::apply`].
    fn import(
        &self,
        source: &Source,
        registry: &Registry,
        selection: &Selection,
    ) -> Result<Ir, Error>;

    /// The dialects of the ops that it creates.
    fn dialects(&self) -> Vec<&'static Dialect> {
        Vec::new()
    }

    /// The passes that lower those of its ops that have no definition. They also run on MLIR input that has such ops.
    fn passes(&self) -> Option<FrontendPasses> {
        None
    }

    /// The files and folders that make up the model. No output may overwrite them.
    fn files(&self, source: &Source) -> Vec<PathBuf> {
        vec![source.path().to_owned()]
    }

    /// Notes for the summary about how the model was imported.
    fn notes(&self, _source: &Source, _ir: &Ir) -> Vec<String> {
        Vec::new()
    }
}

/// In the order in which they are asked.
pub(crate) const BUILT_IN: &[&dyn Frontend] = &[
    #[cfg(feature = "tensorflow")]
    &tensorflow::SavedModel,
    #[cfg(feature = "language")]
    &language::HuggingFace,
    #[cfg(feature = "onnx")]
    &onnx::Onnx,
    #[cfg(feature = "tensorflow")]
    &tensorflow::GraphDef,
    #[cfg(feature = "pytorch")]
    &pytorch::ExportedProgram,
    #[cfg(feature = "tflite")]
    &tflite::Tflite,
    #[cfg(feature = "language")]
    &language::Litertlm,
    MLIR,
];

pub(crate) const MLIR: &dyn Frontend = &mlir::Mlir;

pub(crate) fn is_tflite(source: &Source) -> bool {
    source.bytes().get(4..8) == Some(b"TFL3")
}

/// Whether it is a `.tflite` file, or a bundle around one.
pub(crate) fn holds_tflite(source: &Source) -> bool {
    #[cfg(feature = "language")]
    if tensorkiln_litertlm_file::is_bundle(source.bytes()) {
        return true;
    }
    is_tflite(source)
}
