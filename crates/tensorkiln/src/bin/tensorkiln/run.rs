//! `tensorkiln run`.

use std::path::PathBuf;

use clap::Args;
use tensorkiln::ir::{Attr, Dense};
use tensorkiln::{Model, Source, read_npz, write_npz};

use crate::selection::SelectionFlags;
use crate::{Failure, print};

/// Larger outputs are shown by their type alone.
const MAX_SHOWN: usize = 32;

#[derive(Args)]
#[command(about = "Run a model on the interpreter", long_about = None)]
pub(crate) struct Arguments {
    /// Any model that `convert` takes
    model: PathBuf,
    /// An .npz file with an array per input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The .npz file to write, with an array per output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(crate) fn run(Arguments { model, input, output, selection }: Arguments) -> Result<(), Failure> {
    let source = Source::open(&model)?;
    if let Some(output) = &output {
        source.check_is_not_overwritten_by(output)?;
        let resolved = |path: &PathBuf| path.canonicalize().ok();
        if input.as_ref().and_then(resolved).is_some_and(|input| Some(input) == resolved(output)) {
            return Err(Failure::Usage("--output would overwrite --input; choose another".into()));
        }
    }
    let inputs = input.as_deref().map(read_npz).transpose()?.unwrap_or_default();
    let outputs = Model::load(&source, &selection.into())?.run(&inputs)?;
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
