//! `tensorkiln inspect`.

use std::path::PathBuf;

use clap::Args;

use super::selection::SelectionFlags;
use super::{Failure, print, spell_as_flags};
use crate::Compiler;

const EXAMPLES: &str = "\
Examples:
  tensorkiln inspect model.tflite
  tensorkiln inspect my_model --dot | dot -Tsvg > model.svg";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// A .tflite file or a .litertlm bundle. Any other model is converted first, and the result is described
    model: PathBuf,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Print the graph in Graphviz's DOT format
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(super) fn run(
    compiler: &Compiler,
    Arguments { model, json, dot, selection }: Arguments,
) -> Result<(), Failure> {
    let mut inspection = compiler.inspect(model, &selection.into())?;
    // Only our own messages name settings. The rest may be the model's text.
    spell_as_flags(&mut inspection.summary.notes);
    for reason in inspection.targets.iter_mut().flat_map(|(_, reasons)| reasons) {
        spell_as_flags(reason.help.iter_mut().chain([&mut reason.message]));
    }
    print(&match (json, dot) {
        (true, _) => inspection.to_json(),
        (_, true) => inspection.to_dot(),
        _ => format!("{inspection}\n"),
    })
}
