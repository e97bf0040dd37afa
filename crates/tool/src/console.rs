//! A command's console output and exit status.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::{panic, thread};

use clap::{ArgMatches, Command, FromArgMatches};
use tensorkiln_ir::Diagnostics;

/// The readers' limits on nesting assume the stack of a main thread on Linux. Windows gives it an eighth of that.
const STACK_BYTES: usize = 8 << 20;

/// Why a command failed.
pub enum Failure {
    /// The flags are invalid. The exit status is 2.
    Usage(String),
    /// The input is invalid, as these messages say. The exit status is 1.
    Errors(Vec<String>),
}

impl Failure {
    /// A bad input, with one message.
    pub fn error(message: impl Display) -> Self {
        Self::Errors(vec![message.to_string()])
    }
}

impl From<Diagnostics> for Failure {
    fn from(errors: Diagnostics) -> Self {
        Self::Errors(errors.as_slice().iter().map(ToString::to_string).collect())
    }
}

/// Parses `arguments`, does the `work`, prints any errors, and returns the exit status.
pub fn run(
    command: Command,
    arguments: Vec<OsString>,
    work: impl FnOnce(&ArgMatches) -> Result<(), Failure> + Send,
) -> u8 {
    thread::scope(|scope| {
        let worker = thread::Builder::new().name("main".into()).stack_size(STACK_BYTES);
        match worker.spawn_scoped(scope, || run_here(command, arguments, work)) {
            Ok(worker) => worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
            Err(error) => {
                report(format_args!("error: cannot start a thread: {error}"));
                1
            }
        }
    })
}

fn run_here(
    mut command: Command,
    arguments: Vec<OsString>,
    work: impl FnOnce(&ArgMatches) -> Result<(), Failure>,
) -> u8 {
    let outcome = match command.try_get_matches_from_mut(arguments) {
        Ok(matches) => work(&matches),
        Err(help_or_error) => {
            let _ = help_or_error.print();
            return if help_or_error.use_stderr() { 2 } else { 0 };
        }
    };
    let (status, messages) = match outcome {
        Ok(()) => (0, Vec::new()),
        Err(Failure::Errors(messages)) => (1, messages),
        Err(Failure::Usage(message)) => (2, vec![message]),
    };
    for message in messages {
        report(format_args!("error: {}", with_flags(&mut command, &message)));
    }
    status
}

/// Replaces each setting that `message` names in backticks with the matching flag of `command`.
pub fn with_flags(command: &mut Command, message: &str) -> String {
    command.build();
    let all = command.get_subcommands().chain([&*command]).flat_map(Command::get_arguments);
    all.filter_map(|flag| Some((flag.get_id().as_str(), flag.get_long()?))).fold(
        message.to_owned(),
        |text, (id, long)| {
            let flag = format!("--{long}");
            text.replace(&format!("`{id}`"), &flag)
                .replace(&format!("`{}`", long.replace('-', "_")), &flag)
        },
    )
}

/// Extracts the flags of `T`. Panics unless the command was built with them.
pub fn parsed<T: FromArgMatches>(matches: &ArgMatches) -> T {
    T::from_arg_matches(matches).expect("clap has checked them")
}

/// Writes to standard output. A closed pipe, as with `head`, is not an error.
pub fn print(text: &impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::error(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, and ignores a failure to do so.
pub fn report(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
