//! Describes a `.tflite` file: its interface, its layers, and where it runs.

mod dot;
mod json;
mod layers;
mod lines;
mod text;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use tensorkiln_ir::tensor::map_open_file;
use tensorkiln_ir::{Diagnostic, Ir, Type};
use tensorkiln_tflite_file::{Layout, read_to_describe};

use crate::frontend::{Source, is_tflite};
use crate::output::Output;
use crate::{Compiler, Error, Input, Options, Rnn, Selection, Summary, Target};
pub use layers::Layer;

/// A description of a `.tflite` file. Its `Display` form is what `tensorkiln inspect` prints.
#[derive(Clone)]
#[non_exhaustive]
pub struct Inspection {
    /// Whether the model was in another format, so that this describes the result of [`convert`](crate::convert).
    pub is_converted: bool,
    /// The signatures, the op counts, the size and the oldest runtime.
    pub summary: Summary,
    /// The ops in the order in which they run. Those of a loop or branch follow it.
    pub layers: Vec<Layer>,
    /// The bytes of constants, by how they are stored, such as `f32` or `i8 per channel`.
    pub weights: BTreeMap<String, u64>,
    /// The number of computed tensors, by how they are stored.
    pub activations: BTreeMap<String, u64>,
    /// Each target, with the reasons why the file cannot run there unchanged.
    pub targets: Vec<(Target, Vec<Diagnostic>)>,
    ir: Ir,
}

/// [Describes](Compiler::inspect) the model at `model` with the default [`Compiler`].
pub fn inspect(model: impl AsRef<Path>, selection: &Selection) -> Result<Inspection, Error> {
    Compiler::new().inspect(model.as_ref(), selection)
}

impl Compiler {
    /// Describes a `.tflite` file or a `.litertlm` bundle. Of any other model, or of a `selection`, it describes the file that
    /// [`convert`](Self::convert) writes by default.
    pub fn inspect(
        &self,
        model: impl Into<Input>,
        selection: &Selection,
    ) -> Result<Inspection, Error> {
        let model = match model.into() {
            Input::Path(path) => Source::open(&path)?.into(),
            other => other,
        };
        if let Input::Source(source) = &model
            && is_tflite(source)
            && *selection == Selection::default()
        {
            return Inspection::of(source, false);
        }
        #[cfg(feature = "language")]
        if let Input::Source(source) = &model
            && tensorkiln_litertlm_file::is_bundle(source.bytes())
            && *selection == Selection::default()
        {
            return Inspection::of_bundle(source);
        }
        // Mapping a file keeps memory low. It has no name, since Windows cannot delete a file while it is mapped.
        let folder = std::env::temp_dir();
        let mut file = tempfile::tempfile().map_err(Error::writing(&folder))?;
        let lines = Arc::new(lines::Lines::default());
        let options = Options {
            selection: selection.clone(),
            observer: Some(lines.clone()),
            ..Options::default()
        };
        self.convert_to(model, Output::Temporary(&mut file), &options)?;
        let bytes = map_open_file(&file).map_err(Error::reading(&folder))?;
        let converted = Source::in_memory(Path::new("the converted model"), bytes);
        let mut inspection = Inspection::of(&converted, true)?;
        inspection.layers.iter_mut().for_each(|layer| layer.line = lines.of(&layer.name));
        Ok(inspection)
    }
}

impl Inspection {
    fn of(file: &Source, is_converted: bool) -> Result<Self, Error> {
        let bytes = file.bytes();
        let ir = read_to_describe(bytes)
            .map_err(|cause| Error::refused(file.path(), Diagnostic::from(cause)))?;
        let layout = Layout::of(&ir)
            .map_err(|cause| Error::refused(file.path(), Diagnostic::from(cause)))?;
        let mut summary = Summary::of_tflite(&ir, &layout, Rnn::Loop);
        summary.size = bytes.len() as u64;

        let layers = Layer::all(&ir);
        let mut weights = BTreeMap::new();
        let mut activations = BTreeMap::new();
        let mut seen = HashSet::new();
        for layer in &layers {
            for &value in ir.operands(layer.op) {
                // Each use of a buffer may have a constant of its own.
                if ir.constant(value).is_some_and(|tensor| seen.insert(tensor.identity()))
                    && let Some((bytes, storage)) = layers::stored(&ir, value)
                {
                    *weights.entry(storage).or_default() += bytes;
                }
            }
            for &ty in layer.outputs.iter().filter(|ty| ty.stored().dtype().is_some()) {
                *activations.entry(storage(ty)).or_default() += 1;
            }
        }
        let targets = [Target::Gpu, Target::Micro, Target::EthosU]
            .map(|target| (target, target.unsupported_ops(&ir)))
            .into();
        Ok(Self { is_converted, summary, layers, weights, activations, targets, ir })
    }

    #[cfg(feature = "language")]
    fn of_bundle(file: &Source) -> Result<Self, Error> {
        use crate::frontend::language::{model_of, read_bundle};

        let bundle = read_bundle(file)?;
        let mut inspection = Self::of(&model_of(&bundle, file), false)?;
        let described = crate::language::describe(&bundle);
        inspection.summary.bundle =
            Some(described.map_err(|error| Error::refused(file.path(), error))?);
        inspection.summary.size = file.bytes().len() as u64;
        Ok(inspection)
    }

    /// The multiply-adds of all layers, each counted once and with unknown sizes taken as 1.
    pub fn multiply_adds(&self) -> u64 {
        self.layers.iter().fold(0, |sum, layer| sum.saturating_add(layer.multiply_adds))
    }
}

/// The element type, and how many scales go with it.
fn storage(ty: Type) -> String {
    let scales = match ty.quantization() {
        None => "",
        Some(scales) if scales.blocks.is_some() => " per block",
        Some(scales) if scales.axis.is_some() => " per channel",
        Some(_) => " per tensor",
    };
    format!("{}{scales}", ty.stored().element())
}

/// Types as in `f32[1, ?], i8[4]`.
fn short(types: &[Type]) -> String {
    let short = |ty: &Type| match ty.stored().dtype() {
        Some(dtype) => {
            format!("{}{}", dtype.name(), ty.shape().map(ToString::to_string).unwrap_or_default())
        }
        None => "handle".to_owned(),
    };
    types.iter().map(short).collect::<Vec<_>>().join(", ")
}
