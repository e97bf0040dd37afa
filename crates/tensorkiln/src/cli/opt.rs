//! `tensorkiln opt`: the general `opt`, which here also reads models and writes GraphDefs.

use std::io;

use clap::{ArgMatches, Args, Command};
use tensorkiln_tool::internal::{Input, Job, pass_flags};

use super::selection::SelectionFlags;
use super::{Failure, parsed};
use crate::{Selection, Source, registry, write_graph_def};

pub(super) const ABOUT: &str = "Run passes on a model or on MLIR, and print the IR";

const EXAMPLES: &str = "\
Examples:
  tensorkiln opt my_model --tf-to-tfl-pipeline --mlir-elide-elementsattrs-if-larger=8
  tensorkiln opt in.mlir --pass-pipeline='builtin.module(func.func(cse), symbol-dce)'";

#[derive(Args)]
struct Arguments {
    /// The statistics for `quant-import-stats`, as a `QuantizationInfo` in text form
    #[arg(long, value_name = "TEXTPROTO")]
    quant_test_stats: Option<String>,
    /// Write a binary GraphDef, which TensorFlow runs, instead of text
    #[arg(long, conflicts_with_all = ["split_input_file", "emit_bytecode"])]
    emit_graphdef: bool,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub(super) fn with_flags(command: Command) -> Command {
    let command = Arguments::augment_args(Job::with_flags(command));
    let on_passes = command.get_after_help().cloned().unwrap_or_default();
    command
        .about(ABOUT)
        .after_help(format!("{on_passes}\n\n{EXAMPLES}"))
        .mut_arg("file", |it| {
            it.help("Any model that `convert` takes, or `-` for MLIR on standard input")
        })
        .args(pass_flags(&registry()))
}

pub(super) fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let Arguments { quant_test_stats, emit_graphdef, selection } = parsed(matches);
    let mut job = Job::new(matches, registry())?;
    let selection = Selection::from(selection);
    if let Some(stats) = &quant_test_stats {
        let pipeline = job.pipeline.with_option("quant-import-stats", "stats", stats);
        job.pipeline = pipeline.map_err(|error| Failure::Usage(error.to_string()))?;
    }
    job.encode = emit_graphdef.then_some(write_graph_def);
    job.run(|job| {
        let source = job
            .file()
            .map_or_else(|| Source::read("<stdin>".as_ref(), io::stdin()), Source::open)?;
        let is_whole_text = matches!(source, Source::Text(..)) && selection == Selection::default();
        // MLIR text may be edited in place, as long as it stays MLIR.
        if let Some(output) = job.output().filter(|_| emit_graphdef || !is_whole_text) {
            source.check_is_not_overwritten_by(output)?;
        }
        Ok(match source {
            Source::Text(name, text) if is_whole_text => {
                Input::Text(name.display().to_string(), text)
            }
            model => Input::Program(model.load(&job.registry, &selection)?.into()),
        })
    })
}
