//! The `tensorkiln` command, for any [`Compiler`].

mod compile;
mod completions;
mod convert;
mod deployment;
mod inspect;
mod metadata;
mod opt;
mod quantization;
mod run;
mod selection;
mod tflite_convert;
mod trace;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Command};
use tensorkiln_ir::Diagnostic;
use tensorkiln_tool::console::{self, Failure, parsed, print};
use tensorkiln_tool::opt::{pass_flags, with_two_dashes};

use crate::{Compiler, Error, Named, Runtime};

const EXAMPLES: &str = "\
Examples:
  tensorkiln convert my_model -o model.tflite --verify
  tensorkiln inspect model.tflite
  tensorkiln run model.tflite --input in.npz --output out.npz";

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Text(errors) => errors.into(),
            Error::Options(error) => usage(error),
            other => Self::error(other),
        }
    }
}

fn usage(error: Diagnostic) -> Failure {
    Failure::Usage(error.to_string())
}

/// Runs the command on the arguments of this process. The status is 1 for a bad input or a failed conversion,
/// and 2 for bad usage.
pub fn main(compiler: Compiler) -> ExitCode {
    run(&compiler, std::env::args_os().collect(), &[]).into()
}

/// Like [`main`], on `arguments`, of which the command's name comes first. `--verify` also runs the file on `runtimes`.
pub fn run(compiler: &Compiler, mut arguments: Vec<OsString>, runtimes: &[Arc<dyn Runtime>]) -> u8 {
    let mut command = command();
    let is = |name: &str| arguments.get(1).is_some_and(|subcommand| subcommand == name);
    if is("opt") || is("completions") {
        command = command.mut_subcommand("opt", |opt| opt.args(pass_flags(compiler.registry())));
    }
    if is("opt") {
        arguments = with_two_dashes(arguments);
    }
    console::run(command.clone(), arguments, |matches| match matches.subcommand() {
        Some(("convert", matches)) => convert::run(compiler, parsed(matches), runtimes),
        Some(("compile", matches)) => compile::run(compiler, parsed(matches)),
        Some(("run", matches)) => run::run(compiler, parsed(matches)),
        Some(("inspect", matches)) => inspect::run(compiler, parsed(matches)),
        Some(("opt", matches)) => opt::run(compiler, matches),
        Some(("completions", matches)) => completions::run(parsed(matches), command),
        _ => unreachable!("clap requires one of these"),
    })
}

/// Replaces each setting that `messages` name in backticks with its flag.
fn spell_as_flags<'a>(messages: impl IntoIterator<Item = &'a mut String>) {
    let mut command = command();
    for message in messages.into_iter().filter(|message| message.contains('`')) {
        *message = console::with_flags(&mut command, message);
    }
}

/// Parses one of the names of a `T`.
fn choice<T: Named + Send + Sync>() -> impl TypedValueParser<Value = T> {
    let value = |&(name, _, help): &(&'static str, T, &'static str)| {
        PossibleValue::new(name).help(help).hide(help.is_empty())
    };
    PossibleValuesParser::new(T::NAMES.iter().map(value)).try_map(|name| T::named(&name, ""))
}

/// A subcommand's flags are made only if it is used.
fn command() -> Command {
    let subcommand = |name, about, flags| Command::new(name).about(about).defer(flags);
    Command::new("tensorkiln")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            subcommand(
                "convert",
                "Convert a model to .tflite, .litertlm or StableHLO",
                convert::Arguments::augment_args as fn(_) -> _,
            ),
            subcommand(
                "compile",
                "Compile a model ahead of time to machine code with a C header",
                compile::Arguments::augment_args,
            ),
            subcommand(
                "run",
                "Run inference on the arrays of an .npz file",
                run::Arguments::augment_args,
            ),
            subcommand(
                "inspect",
                "Show a model's signatures, operators, size and supported targets",
                inspect::Arguments::augment_args,
            ),
            subcommand("opt", opt::ABOUT, opt::with_flags),
            subcommand(
                "completions",
                "Print a shell completion script",
                completions::Arguments::augment_args,
            ),
        ])
}
