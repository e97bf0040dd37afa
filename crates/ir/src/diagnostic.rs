//! Errors with a kind, a place and a help.
//!
//! A message names a setting in backticks, as in `` `input_shapes` ``, and never as a flag. The
//! command prints that as a flag, and Python as a keyword.

use std::fmt;

use thiserror::Error;

use crate::{Ir, Location, OpId, tensor};

/// What sort of error a [`Diagnostic`] is, and so who can mend it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is malformed, or breaks the rules of its format or dialect.
    Invalid,
    /// The input is valid, but the back end or the target has nothing that computes it.
    Unsupported,
    /// A size or another fact is needed that is only known once the model runs.
    Dynamic,
    /// The options contradict each other, or do not fit the model.
    Options,
    /// An op failed on the values that it was run with.
    Execution,
}

/// One error.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What sort of error it is.
    pub kind: ErrorKind,
    /// Where it is.
    pub location: Location,
    /// What is wrong.
    pub message: String,
    /// What the user can do about it, if that is known.
    pub help: Option<String>,
}

impl Diagnostic {
    /// An error that has no place yet.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, location: Location::UNKNOWN, message: message.to_string(), help: None }
    }

    /// An error of the kind [`Invalid`](ErrorKind::Invalid).
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of the kind [`Unsupported`](ErrorKind::Unsupported).
    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An error of the kind [`Dynamic`](ErrorKind::Dynamic).
    pub fn dynamic(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Dynamic, message)
    }

    /// An error of the kind [`Options`](ErrorKind::Options).
    pub fn options(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Options, message)
    }

    /// An error of the kind [`Execution`](ErrorKind::Execution).
    pub fn execution(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Execution, message)
    }

    /// The same error with advice on how to fix it.
    pub fn help(self, help: impl fmt::Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// The same error at `location`.
    pub fn at(self, location: &Location) -> Self {
        Self { location: location.clone(), ..self }
    }

    /// The same error with a prefix: `{context}: {message}`.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// The same error at the location of `op`, worded as MLIR does: `'dialect.name' op {message}`.
    pub fn of(self, ir: &Ir, op: OpId) -> Self {
        Self { message: format!("'{}' op {}", ir.name(op), self.message), ..self }
            .at(ir.location(op))
    }

    /// Adds the line of `source` that it is about, if it is about `file`.
    fn quote(&mut self, file: &str, source: &str) -> Option<()> {
        /// A line may hold megabytes of weights, so only this many characters are shown each way.
        const CONTEXT: usize = 60;
        let (_, line, column) = self.location.position().filter(|(own, ..)| *own == file)?;
        let text =
            source.trim_start_matches('\u{feff}').lines().nth((line as usize).checked_sub(1)?)?;
        let (before, after) = text.split_at_checked((column as usize).checked_sub(1)?)?;
        let skipped = before.chars().count().saturating_sub(CONTEXT);
        let shown = before.chars().skip(skipped).chain(after.chars().take(CONTEXT));
        let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let indent = " ".repeat(before.chars().count() - skipped);
        *self.help.as_mut().unwrap_or(&mut self.message) +=
            &format!("\n    {shown}\n    {indent}^");
        Some(())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location.to_string().as_str() {
            "" => f.write_str(&self.message),
            place => write!(f, "{place}: {}", self.message),
        }?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl From<tensor::Error> for Diagnostic {
    fn from(error: tensor::Error) -> Self {
        match error {
            tensor::Error::Unknown(_) => Self::dynamic(error),
            tensor::Error::Unsupported(_) => Self::unsupported(error),
            _ => Self::invalid(error),
        }
    }
}

/// Every error that a step found, so that users can fix them in one go.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Fails if there is any error.
    pub fn check(errors: Vec<Diagnostic>) -> Result<(), Self> {
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }

    /// The same errors, where each that is in `file` also shows its line of `source`.
    pub fn quoting(mut self, file: &str, source: &str) -> Self {
        for error in &mut self.0 {
            error.quote(file, source);
        }
        self
    }

    /// The errors, in the order found. There is at least one.
    pub fn as_slice(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(error: Diagnostic) -> Self {
        Self(vec![error])
    }
}

impl From<Diagnostics> for Diagnostic {
    /// Joins the errors into one, with the kind of the first and the help of the last. Their
    /// locations stay in the message, so the result can be given a location of its own.
    fn from(Diagnostics(mut errors): Diagnostics) -> Self {
        let kind = errors[0].kind;
        let help = errors.last_mut().and_then(|last| last.help.take());
        Self { help, ..Self::new(kind, Diagnostics(errors)) }
    }
}

impl Ir {
    /// An [`Invalid`](ErrorKind::Invalid) error, attached to `op` by [`Diagnostic::of`].
    pub fn error(&self, op: OpId, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::invalid(message).of(self, op)
    }
}
