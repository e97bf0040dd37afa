//! The `tensorkiln` command. It exits with 1 for a bad input or a failed conversion, and with 2
//! for bad usage.

mod compile;
mod convert;
mod deployment;
mod expectations;
mod inspect;
mod opt;
mod passes;
mod quantization;
mod run;
mod selection;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgMatches, Args, Command, FromArgMatches};

/// A conversion makes many small objects and few large ones, which suits this allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Why a command failed.
enum Failure {
    Usage(String),
    /// The messages to show.
    Errors(Vec<String>),
}

impl From<tensorkiln::Error> for Failure {
    fn from(error: tensorkiln::Error) -> Self {
        match error {
            tensorkiln::Error::Text(faults) => faults.into(),
            other => Self::Errors(vec![other.to_string()]),
        }
    }
}

impl From<tensorkiln::ir::Diagnostics> for Failure {
    fn from(faults: tensorkiln::ir::Diagnostics) -> Self {
        Self::Errors(faults.faults().iter().map(ToString::to_string).collect())
    }
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
fn print(text: &impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::Errors(vec![format!("cannot write to standard output: {error}")]))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, where a failure has nowhere to be reported.
fn report(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn parsed<T: FromArgMatches>(matches: &ArgMatches) -> T {
    T::from_arg_matches(matches).unwrap_or_else(|error| error.exit())
}

fn main() -> ExitCode {
    let command = Command::new("tensorkiln")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(convert::Arguments::augment_args(Command::new("convert")))
        .subcommand(compile::Arguments::augment_args(Command::new("compile")))
        .subcommand(run::Arguments::augment_args(Command::new("run")))
        .subcommand(inspect::Arguments::augment_args(Command::new("inspect")))
        .subcommand(opt::command());
    let matches = command.get_matches_from(opt::with_two_dashes(std::env::args_os().collect()));
    let outcome = match matches.subcommand() {
        Some(("opt", matches)) => opt::run(matches),
        Some(("compile", matches)) => compile::run(parsed(matches)),
        Some(("inspect", matches)) => inspect::run(parsed(matches)),
        Some(("run", matches)) => run::run(parsed(matches)),
        Some((_, matches)) => convert::run(parsed(matches)),
        None => unreachable!("a subcommand is required"),
    };
    let (status, messages) = match outcome {
        Ok(()) => (0, Vec::new()),
        Err(Failure::Errors(messages)) => (1, messages),
        Err(Failure::Usage(message)) => (2, vec![message]),
    };
    messages.iter().for_each(|message| report(format_args!("error: {message}")));
    ExitCode::from(status)
}
