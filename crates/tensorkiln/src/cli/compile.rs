//! `tensorkiln compile`.

use std::path::PathBuf;

use clap::Args;

use super::Failure;
use super::selection::SelectionFlags;
use crate::Compiler;

const EXAMPLES: &str = "\
Examples:
  tensorkiln compile my_model -o model.so --input-shape image=1,224,224,3
  tensorkiln compile model.tflite -o model.o --triple thumbv7em-none-eabihf";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// Any model that `convert` takes
    model: PathBuf,
    /// The object (.o), archive (.a) or shared library (.so) to write; the header goes beside it
    #[arg(short, long)]
    output: PathBuf,
    /// What the names of the C functions start with
    #[arg(long, default_value = "model")]
    name: String,
    /// The system that the code is for, such as aarch64-linux-gnu, thumbv7em-none-eabihf or wasm32 [default: this one]
    #[arg(long)]
    triple: Option<String>,
    /// The processor that the code is for, such as x86-64-v3 or cortex-a76 [default: this one, or the triple's most basic]
    #[arg(long)]
    cpu: Option<String>,
    #[command(flatten)]
    selection: SelectionFlags,
}

#[cfg(feature = "native")]
pub(super) fn run(
    compiler: &Compiler,
    Arguments { model, output, name, triple, cpu, selection }: Arguments,
) -> Result<(), Failure> {
    let options = crate::CompileOptions { selection: selection.into(), triple, cpu };
    super::print(&format!("{}\n", compiler.compile(model, output, &name, &options)?))
}

#[cfg(not(feature = "native"))]
pub(super) fn run(_: &Compiler, _: Arguments) -> Result<(), Failure> {
    Err(missing_feature())
}

#[cfg(not(feature = "native"))]
pub(super) fn missing_feature() -> Failure {
    let way_out = "install MLIR 22 with scripts/install-mlir, and build with `cargo build --release -p tensorkiln --features native`";
    Failure::error(format_args!("this build cannot make machine code; {way_out}"))
}
