//! From a model's path to a written file.

use std::io::Write;
use std::path::Path;

use tensorkiln_ir::dialects::{builtin, func};
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{Diagnostics, Ir, OpId};
use tensorkiln_passes::pipelines;
use tensorkiln_stablehlo::{self as hlo, vhlo};
use tensorkiln_tflite_file::Layout;

use crate::{Error, Selection, Source, StablehloVersion, Summary, registry, write_atomically};

/// What to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A `.tflite` file.
    #[default]
    Tflite,
    /// StableHLO as text.
    StablehloText,
    /// A portable artifact, which this version of StableHLO and all later ones read.
    StablehloArtifact(StablehloVersion),
}

/// How to convert. The default converts the whole model, as it is declared, to `.tflite`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which part of the model to convert.
    pub selection: Selection,
    /// What to write.
    pub format: Format,
}

/// Converts the model at `input` to a file at `output`. On an error, whatever was at `output` stays
/// as it was.
pub fn convert(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<Summary, Error> {
    let (input, output) = (input.as_ref(), output.as_ref());
    let source = Source::open(input)?;
    source.check_is_not_overwritten_by(output)?;
    let mut ir = source.load(&registry(), &options.selection)?;
    drop(source);
    let in_model = |faults| Error::Conversion { path: input.to_owned(), faults };
    if options.format == Format::Tflite {
        pipelines::to_tfl().run(&mut ir).map_err(in_model)?;
        let layout =
            Layout::of(&ir).map_err(|cause| Error::Encoding { path: input.to_owned(), cause })?;
        write_atomically(output, |file| layout.write(file))?;
        return Ok(Summary::of(&ir, layout.size(), Some(layout.min_runtime_version().to_string())));
    }
    pipelines::to_stablehlo(!options.selection.input_shapes.is_empty())
        .run(&mut ir)
        .map_err(in_model)?;
    check_is_stablehlo(&ir).map_err(in_model)?;
    if let Format::StablehloArtifact(version) = options.format {
        let artifact = vhlo::encode(&ir, version).map_err(in_model)?;
        write_atomically(output, |file| artifact.write(file))?;
        return Ok(Summary::of(&ir, artifact.size(), Some(version.to_string())));
    }
    let mut located = PrintOptions::default();
    located.locations = true;
    let text = text::print(&ir, ir.root(), &located);
    write_atomically(output, |file| file.write_all(text.as_bytes()))?;
    Ok(Summary::of(&ir, text.len() as u64, None))
}

fn check_is_stablehlo(ir: &Ir) -> Result<(), Diagnostics> {
    let is_foreign = |&op: &OpId| {
        !ir.def(op).is_in(&hlo::DIALECT)
            && !ir.def(op).is_in(&func::DIALECT)
            && !ir.is::<builtin::Module>(op)
    };
    match ir.walk(ir.root()).into_iter().find(is_foreign) {
        Some(op) => Err(ir
            .fault(op, "is not a StableHLO op, and only StableHLO can be written as StableHLO")
            .into()),
        None => Ok(()),
    }
}
