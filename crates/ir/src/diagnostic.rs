//! Errors that point at a place in a program.

use std::fmt;

use thiserror::Error;

use crate::{Ir, Location, OpId};

/// One error, and where it is.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Where the error is.
    pub location: Location,
    /// What is wrong.
    pub message: String,
}

impl Diagnostic {
    /// An error at `location`.
    pub fn new(location: Location, message: impl fmt::Display) -> Self {
        Self { location, message: message.to_string() }
    }

    /// Adds to the message the line of `source` that it is about, if it is about `file`.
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
        self.message += &format!("\n    {shown}\n    {indent}^");
        Some(())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location.to_string().as_str() {
            "" => f.write_str(&self.message),
            place => write!(f, "{place}: {}", self.message),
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

impl Ir {
    /// An error of `op`, worded as MLIR does: `'dialect.name' op {message}`.
    pub fn error(&self, op: OpId, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::new(self.location(op).clone(), format!("'{}' op {message}", self.name(op)))
    }
}
