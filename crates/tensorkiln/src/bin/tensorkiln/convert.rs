//! `tensorkiln convert`.

use std::path::PathBuf;

use clap::Args;

use crate::selection::SelectionFlags;
use crate::{Failure, print};

#[derive(Args)]
#[command(about = "Convert a model to .tflite", long_about = None)]
pub(crate) struct Arguments {
    /// A SavedModel's folder, a frozen GraphDef, or MLIR text
    input: PathBuf,
    /// The .tflite file to write
    #[arg(short, long)]
    output: PathBuf,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Failure> {
    let mut options = tensorkiln::Options::default();
    options.selection = arguments.selection.into();
    let summary = tensorkiln::convert(&arguments.input, &arguments.output, &options)?;
    print(&format!("{summary}\n"))
}
