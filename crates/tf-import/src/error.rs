//! What can be wrong with a model's files.

use std::path::{Path, PathBuf};

use tensorkiln_ir::{Diagnostic, Diagnostics};
use thiserror::Error;

/// An error, and the file in which it is.
#[derive(Debug, Error)]
#[error("{}: {error}", path.display())]
#[non_exhaustive]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong.
    pub error: Cause,
}

/// What is wrong with a file, or with what was asked of it.
#[derive(Debug, Error)]
#[error("{}", self.diagnostic())]
#[non_exhaustive]
pub enum Cause {
    /// The system cannot read it.
    Unreadable(#[from] std::io::Error),
    /// It does not decode.
    Corrupt(String),
    /// The named part of a checkpoint is damaged.
    Checksum(String),
    /// It only points to a file in Git LFS.
    LfsPointer,
    /// The `variables` folder is missing.
    NoVariables,
    /// It lacks a signature, tensor or graph that was selected.
    NotFound {
        /// Which of these it is.
        kind: &'static str,
        /// The name that was given.
        wanted: String,
        /// The names that the model has.
        known: Vec<String>,
    },
    /// A node makes no sense.
    Node {
        /// Its name.
        node: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The graph does not verify.
    Malformed(#[from] Diagnostics),
    /// It cannot be read in the way that was asked.
    Refused(Diagnostic),
}

pub(crate) type Result<T, E = Cause> = std::result::Result<T, E>;

fn listed(names: &[String]) -> String {
    const MAX_LISTED: usize = 20;
    let shown: Vec<_> = names.iter().take(MAX_LISTED).map(|name| format!("'{name}'")).collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=MAX_LISTED => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - MAX_LISTED),
    }
}

impl Cause {
    fn diagnostic(&self) -> Diagnostic {
        const COPY_AGAIN: &str = "copy or export the model again";
        match self {
            Self::Unreadable(error) => Diagnostic::invalid(error).context("cannot read it"),
            Self::Corrupt(why) => {
                Diagnostic::invalid(format!("the file is truncated or corrupt ({why})"))
                    .help(COPY_AGAIN)
            }
            Self::Checksum(part) => Diagnostic::invalid(format!(
                "the checksum of {part} does not match, so the file is corrupt"
            ))
            .help(COPY_AGAIN),
            Self::LfsPointer => Diagnostic::invalid("this is a Git LFS pointer")
                .help("run `git lfs pull` to get the model"),
            Self::NoVariables => {
                Diagnostic::invalid("the model's weights belong in this folder, but it is missing")
                    .help("copy the whole SavedModel")
            }
            Self::NotFound { kind, wanted, known } => {
                Diagnostic::options(format!("there is no {kind} '{wanted}'"))
                    .help(format!("the model has {}", listed(known)))
            }
            Self::Node { node, problem } => Diagnostic::invalid(format!("node {node:?} {problem}")),
            Self::Malformed(errors) => {
                Diagnostic::invalid(format!("the graph is malformed:\n{errors}"))
            }
            Self::Refused(error) => error.clone(),
        }
    }

    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error { path: path.to_owned(), error: self }
    }

    pub(crate) fn corrupt(what: impl ToString) -> Self {
        Self::Corrupt(what.to_string())
    }

    pub(crate) fn node(node: &str, problem: impl ToString) -> Self {
        Self::Node { node: node.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn not_found<'a>(
        kind: &'static str,
        wanted: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self::NotFound {
            kind,
            wanted: wanted.to_owned(),
            known: known.into_iter().map(str::to_owned).collect(),
        }
    }
}

impl From<Diagnostic> for Cause {
    fn from(error: Diagnostic) -> Self {
        Self::Refused(error)
    }
}

/// The diagnostic does not name the file, which is in [`Error::path`].
impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        error.error.diagnostic()
    }
}

impl From<prost::DecodeError> for Cause {
    fn from(error: prost::DecodeError) -> Self {
        Self::corrupt(error)
    }
}

/// Maps the file at `path`, or fails with its name.
pub(crate) fn map(path: &Path) -> Result<bytes::Bytes, Error> {
    match tensorkiln_ir::tensor::map_file(path) {
        Ok(bytes) if tensorkiln_ir::tensor::is_lfs_pointer(&bytes) => Err(Cause::LfsPointer),
        mapped => mapped.map_err(Cause::from),
    }
    .map_err(|error| error.in_file(path))
}
