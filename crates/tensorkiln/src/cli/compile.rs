//! `tensorkiln compile`.

use std::path::PathBuf;

use clap::Args;

use super::Failure;
use super::quantization::QuantizationFlags;
use super::selection::SelectionFlags;
use super::trace::TraceFlags;
use crate::Compiler;

const EXAMPLES: &str = "\
Examples:
  tensorkiln compile my_model -o model.so --input-shape image=1,224,224,3
  tensorkiln compile my_model -o model.a --quantize int8 --calibration samples.npz --cpu x86-64-v3
  tensorkiln compile model.tflite -o model.o --triple thumbv7em-none-eabihf";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// Any model that `convert` takes
    model: PathBuf,
    /// The object file (.o), static library (.a) or shared library (.so) to write; the C header goes beside it
    #[arg(short, long)]
    output: PathBuf,
    /// The prefix of the C functions, as in NAME_run
    #[arg(long, default_value = "model")]
    name: String,
    /// The target triple to cross-compile for, such as aarch64-linux-gnu, thumbv7em-none-eabihf or wasm32 [default:
    /// the host]
    #[arg(long)]
    triple: Option<String>,
    /// The target CPU, such as x86-64-v3 or cortex-a76 [default: the host's, or the baseline of --triple]
    #[arg(long)]
    cpu: Option<String>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    quantization: QuantizationFlags,
    #[command(flatten)]
    trace: TraceFlags,
}

#[cfg(feature = "native")]
pub(super) fn run(
    compiler: &Compiler,
    Arguments { model, output, name, triple, cpu, selection, quantization, trace }: Arguments,
) -> Result<(), Failure> {
    let options = crate::CompileOptions {
        selection: selection.into(),
        triple,
        cpu,
        quantization: quantization.try_into().map_err(super::usage)?,
        shows_progress: !trace.prints(),
        observer: Some(std::sync::Arc::new(trace.for_machine_code())),
    };
    let mut summary = compiler.compile(model, output, &name, &options)?;
    super::spell_as_flags(&mut summary.notes);
    super::print(&format!("{summary}\n"))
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
