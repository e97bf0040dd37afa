//! The `tensorkiln` command, which the binary and the Python package share. Its flags are stable, but
//! this module is not.

mod compile;
mod completions;
mod convert;
mod deployment;
mod inspect;
mod opt;
mod quantization;
mod run;
mod selection;
mod tflite_convert;

use std::ffi::OsString;
use std::sync::Arc;

use clap::{Args, Command};
use tensorkiln_tool::internal::{self as tool, Failure, parsed, print};

use crate::{Error, Runtime};
pub use convert::options;

const EXAMPLES: &str = "\
Examples:
  tensorkiln convert my_model -o model.tflite --verify
  tensorkiln inspect model.tflite
  tensorkiln run model.tflite --input in.npz --output out.npz";

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Text(errors) => errors.into(),
            other => Self::error(other),
        }
    }
}

/// Runs the command, whose name comes first. The status is 1 for a bad input or a failed conversion,
/// and 2 for bad usage.
pub fn main(arguments: Vec<OsString>) -> u8 {
    main_with(arguments, &[])
}

/// Like [`main`], with real runtimes on which `--verify` also runs the file.
pub fn main_with(mut arguments: Vec<OsString>, runtimes: &[Arc<dyn Runtime>]) -> u8 {
    if arguments.get(1).is_some_and(|subcommand| subcommand == "opt") {
        arguments = tool::with_two_dashes(arguments);
    }
    tool::run(command(), arguments, |matches| match matches.subcommand() {
        Some(("convert", matches)) => convert::run(parsed(matches), runtimes),
        Some(("compile", matches)) => compile::run(parsed(matches)),
        Some(("run", matches)) => run::run(parsed(matches)),
        Some(("inspect", matches)) => inspect::run(parsed(matches)),
        Some(("opt", matches)) => opt::run(matches),
        Some(("completions", matches)) => completions::run(parsed(matches), command()),
        _ => unreachable!("clap requires one of these"),
    })
}

/// A subcommand's flags are made only if it is used.
fn command() -> Command {
    let subcommand = |name, about, flags| Command::new(name).about(about).defer(flags);
    Command::new("tensorkiln")
        .bin_name("tensorkiln")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            subcommand(
                "convert",
                "Convert a model to .tflite or StableHLO",
                convert::Arguments::augment_args as fn(_) -> _,
            ),
            subcommand(
                "compile",
                "Compile a model to machine code with a C header",
                compile::Arguments::augment_args,
            ),
            subcommand("run", "Run a model", run::Arguments::augment_args),
            subcommand(
                "inspect",
                "Describe a model's signatures, layers and targets",
                inspect::Arguments::augment_args,
            ),
            subcommand("opt", opt::ABOUT, opt::with_flags),
            subcommand(
                "completions",
                "Print the script that completes this command in a shell",
                completions::Arguments::augment_args,
            ),
        ])
}
