//! `tensorkiln run`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::{Compiler, Model, read_npz, write_npz};
use clap::{Args, ValueEnum};
use tensorkiln_ir::{Attr, Dense};

use super::selection::SelectionFlags;
use super::{Failure, print};

const EXAMPLES: &str = "\
Examples:
  tensorkiln run my_model --input in.npz
  tensorkiln run model.tflite --input in.npz --output out.npz";

/// Larger outputs are shown by their type alone.
const MAX_SHOWN: usize = 32;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Engine {
    /// The reference interpreter
    Interpreter,
    /// Just-in-time compilation to machine code
    Native,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// Any model that `convert` takes
    model: PathBuf,
    /// An .npz file with an array per input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The .npz file to write, with an array per output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The engine that runs the model
    #[arg(long, default_value = "interpreter")]
    engine: Engine,
    /// The most threads that the native engine uses [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(super) fn run(
    compiler: &Compiler,
    Arguments { model, input, output, engine, threads, selection }: Arguments,
) -> Result<(), Failure> {
    if threads.is_some() && engine != Engine::Native {
        return Err(Failure::Usage(
            "--threads needs --engine native; the interpreter reads RAYON_NUM_THREADS".into(),
        ));
    }
    let source = compiler.open(model)?;
    if let Some(output) = &output {
        source.check_is_not_overwritten_by(output)?;
        let resolved = |path: &PathBuf| path.canonicalize().ok();
        if input.as_ref().and_then(resolved).is_some_and(|input| Some(input) == resolved(output)) {
            return Err(Failure::Usage("--output would overwrite --input; choose another".into()));
        }
    }
    let inputs = input.as_deref().map(read_npz).transpose()?.unwrap_or_default();
    let model = Model::load(compiler, source, &selection.into())?;
    let outputs = match engine {
        Engine::Interpreter => model.run(&inputs)?,
        #[cfg(feature = "native")]
        Engine::Native => {
            // Threads wait for each other after each kernel, so more than there are cores would only slow it.
            let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
            model.run_natively(&inputs, threads.map_or(cores, |count| count.min(cores)))?
        }
        #[cfg(not(feature = "native"))]
        Engine::Native => return Err(super::compile::missing_feature()),
    };
    if let Some(output) = &output {
        write_npz(output, &outputs)?;
    }
    for (name, tensor) in outputs {
        let name = name.escape_debug();
        print(&match tensor.len() {
            0..=MAX_SHOWN => format!("{name} = {}\n", Attr::Dense(tensor.into())),
            _ => format!("{name} : {}\n", Dense::from(tensor).ty()),
        })?;
    }
    Ok(())
}
