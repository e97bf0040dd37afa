//! `tensorkiln opt`: the general `opt`, which here also reads models and writes GraphDefs.

use std::io;

use clap::{ArgMatches, Args, Command};
use tensorkiln_tool::opt::{Encoder, Input, Job};

use super::selection::SelectionFlags;
use super::{Failure, parsed};
use crate::frontend::Source;
use crate::{Compiler, Selection};

pub(super) const ABOUT: &str = "Run compiler passes on a model or on MLIR, and print the IR";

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
    command.about(ABOUT).after_help(format!("{on_passes}\n\n{EXAMPLES}")).mut_arg("file", |file| {
        file.help("Any model that `convert` takes, or `-` for MLIR on standard input")
    })
}

pub(super) fn run(compiler: &Compiler, matches: &ArgMatches) -> Result<(), Failure> {
    let Arguments { quant_test_stats, emit_graphdef, selection } = parsed(matches);
    let mut job = Job::new(matches, compiler.registry().clone())?;
    let selection = Selection::from(selection);
    if let Some(stats) = &quant_test_stats {
        let pipeline = job.pipeline.with_option("quant-import-stats", "stats", stats);
        job.pipeline = pipeline.map_err(|error| Failure::Usage(error.to_string()))?;
    }
    if emit_graphdef {
        job.encode = Some(
            GRAPH_DEF_WRITER.ok_or(Failure::error("this build lacks the feature `tensorflow`"))?,
        );
    }
    job.run(|job| {
        let source = job
            .file()
            .map_or_else(|| Source::read("<stdin>".as_ref(), io::stdin()), Source::open)?;
        let model = compiler.open(source)?;
        let text = model.mlir_text().filter(|_| selection == Selection::default());
        // MLIR text may be edited in place, as long as it stays MLIR.
        if let Some(output) = job.output().filter(|_| emit_graphdef || text.is_none()) {
            model.check_is_not_overwritten_by(output)?;
        }
        Ok(match text {
            Some(source) => {
                Input::Text(source.path().display().to_string(), source.text()?.to_owned())
            }
            None => Input::Program(model.load(&job.registry, &selection)?.into()),
        })
    })
}

#[cfg(feature = "tensorflow")]
const GRAPH_DEF_WRITER: Option<Encoder> = Some(crate::write_graph_def);
#[cfg(not(feature = "tensorflow"))]
const GRAPH_DEF_WRITER: Option<Encoder> = None;
