//! Reads IR, runs passes on it, and writes it. A command with more flags builds on [`Job`].

mod expectations;
mod flags;
mod passes;

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{ArgMatches, Args, Command};
use tensorkiln_ir::bytecode::{self, Encoded};
use tensorkiln_ir::pass::{Finished, Pipeline};
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{Diagnostics, Ir, Registry};

use crate::console::{self, Failure, parsed, print, report};
use crate::output::write_atomically;
use flags::Flags;
pub use flags::with_two_dashes;
pub use passes::pass_flags;

const SPLIT_MARKER: &str = "// -----";

/// Reads MLIR text or bytecode, runs the passes of `registry` that `arguments` name, and writes the
/// result. The first argument is the command's name. The status is 1 for a bad input, and 2 for bad usage.
pub fn opt(registry: Registry, arguments: impl IntoIterator<Item: Into<OsString>>) -> ExitCode {
    let command = Job::with_flags(Command::new("opt")).args(pass_flags(&registry));
    let arguments = with_two_dashes(arguments.into_iter().map(Into::into));
    ExitCode::from(console::run(command, arguments, |matches| {
        Job::new(matches, registry)?.run(|job| Input::read(job.file(), &job.registry))
    }))
}

/// The input of a [`Job`].
pub enum Input {
    /// The file's name for messages, and its MLIR text.
    Text(String, String),
    /// A verified program.
    Program(Box<Ir>),
}

impl Input {
    /// Reads MLIR text or bytecode from `file`, or else from standard input.
    pub(crate) fn read(file: Option<&Path>, registry: &Registry) -> Result<Self, Failure> {
        let name = file.map_or("<stdin>".into(), Path::to_string_lossy).into_owned();
        let unreadable =
            |why: String| Failure::error(format_args!("{name}: cannot read it: {why}"));
        let mut piped = Vec::new();
        let bytes =
            file.map_or_else(|| io::stdin().read_to_end(&mut piped).map(|_| piped), fs::read);
        let bytes = bytes.map_err(|cause| unreadable(cause.to_string()))?;
        if bytes.starts_with(bytecode::MAGIC) {
            let ir = bytecode::read(registry, bytes.into());
            return Ok(Self::Program(ir.map_err(|errors| unreadable(errors.to_string()))?.into()));
        }
        let text = String::from_utf8(bytes).map_err(|_| unreadable("it is not UTF-8".into()))?;
        Ok(Self::Text(name, text))
    }
}

/// Writes a program in a format other than MLIR.
pub type Encoder = fn(Ir) -> Result<Vec<u8>, Diagnostics>;

/// One run of `opt`.
pub struct Job {
    flags: Flags,
    /// The dialects and passes.
    pub registry: Registry,
    /// The passes to run.
    pub pipeline: Pipeline,
    /// The writer of the result, if it is not MLIR.
    pub encode: Option<Encoder>,
}

impl Job {
    /// Adds all flags but the [`pass_flags`].
    pub fn with_flags(command: Command) -> Command {
        Flags::augment_args(command)
    }

    /// Creates the job from parsed flags.
    pub fn new(matches: &ArgMatches, registry: Registry) -> Result<Self, Failure> {
        let flags: Flags = parsed(matches);
        let registry = registry.allowing_unregistered_dialects(flags.allow_unregistered_dialect);
        let pipeline = match &flags.pass_pipeline {
            Some(text) => Pipeline::parse(&registry, text),
            None => passes::flagged(matches, &registry),
        };
        let pipeline = pipeline.map_err(|error| Failure::Usage(error.to_string()))?;
        Ok(Self { flags, registry, pipeline, encode: None })
    }

    /// The file to read, unless that is standard input.
    pub fn file(&self) -> Option<&Path> {
        unless_standard(&self.flags.file)
    }

    /// The file to write, unless that is standard output.
    pub fn output(&self) -> Option<&Path> {
        unless_standard(&self.flags.output)
    }

    /// Runs the passes on the input that `read` returns, and writes the result.
    pub fn run(&self, read: impl FnOnce(&Self) -> Result<Input, Failure>) -> Result<(), Failure> {
        if self.flags.list_passes {
            return print(&passes::list(&self.registry));
        }
        let printed = match read(self)? {
            Input::Text(name, text) => self.on_text(&name, &text)?,
            Input::Program(_) if self.flags.split_input_file || self.flags.verify_diagnostics => {
                let problem = "--split-input-file and --verify-diagnostics need MLIR text, with no part selected";
                return Err(Failure::Usage(problem.into()));
            }
            Input::Program(ir) => self.transform(*ir)?,
        };
        let Some(output) = self.output() else { return print(&printed) };
        write_atomically(output, |file| file.write_all(&printed)).map_err(|cause| {
            Failure::error(format_args!("{}: cannot write it: {cause}", output.display()))
        })
    }

    fn on_text(&self, name: &str, text: &str) -> Result<Vec<u8>, Failure> {
        let mut printed = Vec::new();
        let mut errors = Vec::new();
        for part in if self.flags.split_input_file { split(text) } else { vec![text.to_owned()] } {
            let outcome =
                text::parse(&self.registry, name, &part).and_then(|ir| self.transform(ir));
            if self.flags.verify_diagnostics {
                let found = outcome.as_ref().err().map_or(&[][..], Diagnostics::as_slice);
                errors.extend(expectations::mismatches(name, &part, found));
            } else if let Err(found) = &outcome {
                errors.extend(
                    found.clone().quoting(name, &part).as_slice().iter().map(ToString::to_string),
                );
            }
            printed.push(outcome.unwrap_or_default());
        }
        if errors.is_empty() {
            Ok(printed.join(format!("{SPLIT_MARKER}\n").as_bytes()))
        } else {
            Err(Failure::Errors(errors))
        }
    }

    fn transform(&self, mut ir: Ir) -> Result<Vec<u8>, Diagnostics> {
        let flags = &self.flags;
        let mut options = PrintOptions::default();
        options.generic = flags.mlir_print_op_generic;
        options.locations = flags.mlir_print_debuginfo;
        options.elide_above = flags.mlir_elide_elementsattrs_if_larger;
        self.pipeline.run_observed(&mut ir, |ir, Finished { pass, time, .. }| {
            if flags.mlir_timing {
                report(format_args!("{:10.3} ms  {}", time.as_secs_f64() * 1e3, pass.name));
            }
            if flags.mlir_print_ir_after_all {
                report(format_args!(
                    "// -----// IR Dump After {} //----- //\n{}",
                    pass.name,
                    text::print(ir, ir.root(), &options)
                ));
            }
            if flags.verify_each { ir.verify() } else { Ok(()) }
        })?;
        if !flags.verify_each {
            ir.verify()?;
        }
        if let Some(encode) = self.encode {
            return encode(ir);
        }
        if !flags.emit_bytecode {
            return Ok(text::print(&ir, ir.root(), &options).into_bytes());
        }
        let encoded = Encoded::of(&ir, concat!("Tensorkiln_v", env!("CARGO_PKG_VERSION")))?;
        let mut bytes = Vec::new();
        encoded.write(&mut bytes).expect("a vector takes any bytes");
        Ok(bytes)
    }
}

fn unless_standard(path: &Path) -> Option<&Path> {
    Some(path).filter(|&path| path != Path::new("-"))
}

/// The parts of `text`, each with blank lines for those before it, so that line numbers stay true.
fn split(text: &str) -> Vec<String> {
    let mut parts = vec![String::new()];
    for (index, line) in text.split_inclusive('\n').enumerate() {
        match parts.last_mut() {
            Some(part) if line.trim() != SPLIT_MARKER => part.push_str(line),
            _ => parts.push("\n".repeat(index + 1)),
        }
    }
    parts
}
