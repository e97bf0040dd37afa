//! `tensorkiln convert`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use tensorkiln::{Format, StablehloVersion};

use crate::selection::SelectionFlags;
use crate::{Failure, print};

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    /// A .tflite file
    Tflite,
    /// Text if the output ends in .mlir, or a portable artifact if it ends in .mlirbc
    Stablehlo,
}

#[derive(Args)]
#[command(about = "Convert a model to .tflite or StableHLO", long_about = None)]
pub(crate) struct Arguments {
    /// A SavedModel's folder, a frozen GraphDef, or StableHLO or other MLIR, as text or bytecode
    input: PathBuf,
    /// The file to write
    #[arg(short, long)]
    output: PathBuf,
    /// What to write
    #[arg(long, value_name = "FORMAT", default_value = "tflite")]
    to: Target,
    /// The oldest StableHLO that must read the artifact [default: 1.10.0]
    #[arg(long, value_name = "VERSION")]
    stablehlo_version: Option<StablehloVersion>,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Failure> {
    let mut options = tensorkiln::Options::default();
    let extension = arguments.output.extension().and_then(|extension| extension.to_str());
    options.format = match (arguments.to, extension, arguments.stablehlo_version) {
        (Target::Stablehlo, Some("mlirbc"), version) => {
            Format::StablehloArtifact(version.unwrap_or_default())
        }
        (_, _, Some(_)) => {
            return Err(Failure::Usage(
                "--stablehlo-version needs --to stablehlo and an output that ends in .mlirbc"
                    .into(),
            ));
        }
        (Target::Stablehlo, Some("mlir"), _) => Format::StablehloText,
        (Target::Stablehlo, ..) => {
            return Err(Failure::Usage(
                "end the output in .mlir for text, or in .mlirbc for a portable artifact".into(),
            ));
        }
        (Target::Tflite, ..) => Format::Tflite,
    };
    options.selection = arguments.selection.into();
    let summary = tensorkiln::convert(&arguments.input, &arguments.output, &options)?;
    print(&format!("{summary}\n"))
}
