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
mod source;
#[cfg(feature = "tensorflow")]
mod tensorflow;

use std::path::PathBuf;

use tensorkiln_ir::{Diagnostic, Dialect, Ir, Registry};

use crate::{Error, Selection};
pub(crate) use mistakes::unrecognized;
pub use source::Source;
pub use tensorkiln_passes::frontends::{Backend, FrontendPasses, Phase};

/// A reader of one kind of model. Add it to a compiler with [`with_frontend`](crate::Compiler::with_frontend).
pub trait Frontend: Sync {
    /// What a message calls such a model, as in "a SavedModel".
    fn description(&self) -> &'static str;

    /// Whether it reads `source`. An error says why something that is meant for it cannot be read.
    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic>;

    /// Reads the model as verified IR. [`Selection::apply`] serves a front end that cannot cut its graph.
    fn import(
        &self,
        source: &Source,
        registry: &Registry,
        selection: &Selection,
    ) -> Result<Ir, Error>;

    /// The dialects that it imports to.
    fn dialects(&self) -> Vec<&'static Dialect> {
        Vec::new()
    }

    /// The passes that its ops need, if not all have definitions. They also run on MLIR that has those ops.
    fn passes(&self) -> Option<FrontendPasses> {
        None
    }

    /// The files and folders that the model is made of, which no output may replace.
    fn files(&self, source: &Source) -> Vec<PathBuf> {
        vec![source.path().to_owned()]
    }

    /// What the summary is to say about how the model was read as `ir`.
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
    &Tflite,
    #[cfg(feature = "language")]
    &language::Litertlm,
    MLIR,
];

pub(crate) const MLIR: &dyn Frontend = &mlir::Mlir;

/// `pass` with some of its own options.
#[cfg(any(feature = "onnx", feature = "pytorch"))]
fn with(pass: &'static tensorkiln_ir::pass::Pass, options: &str) -> tensorkiln_ir::pass::Pipeline {
    tensorkiln_ir::pass::Pipeline::default()
        .then_with(pass, options)
        .expect("the pass has these options")
}

/// What a reader found wrong with `source`.
#[cfg(any(feature = "onnx", feature = "pytorch"))]
fn refused(source: &Source, errors: tensorkiln_ir::Diagnostics) -> Error {
    match errors.as_slice() {
        [_] => Error::refused(source.path(), errors),
        _ => Error::Conversion { path: source.path().to_owned(), errors },
    }
}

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

#[cfg(feature = "tflite")]
struct Tflite;

#[cfg(feature = "tflite")]
impl Frontend for Tflite {
    fn description(&self) -> &'static str {
        "a .tflite file"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        Ok(is_tflite(source))
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        let path = source.path();
        let mut ir = tensorkiln_tflite_file::read(source.bytes())
            .map_err(|error| Error::refused(path, Diagnostic::from(error)))?;
        selection.apply(&mut ir).map_err(|error| Error::refused(path, error))?;
        Ok(ir)
    }
}
