//! What can be wrong with a model's files.

use std::path::{Path, PathBuf};

use tensorkiln_ir::Diagnostics;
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
#[non_exhaustive]
pub enum Cause {
    /// The system cannot read it.
    #[error("cannot read it: {0}")]
    Unreadable(#[from] std::io::Error),
    /// It does not decode.
    #[error("the file is truncated or corrupt ({0}); copy or export the model again")]
    Corrupt(String),
    /// The named part of a checkpoint is damaged.
    #[error(
        "the checksum of {0} does not match, so the file is corrupt; copy or export the model again"
    )]
    Checksum(String),
    /// It only points to a file in Git LFS.
    #[error("this is a Git LFS pointer; run `git lfs pull` to get the model")]
    LfsPointer,
    /// The `variables` folder is missing.
    #[error(
        "the model's weights belong in this folder, but it is missing; copy the whole SavedModel"
    )]
    NoVariables,
    /// It lacks a signature, tensor or graph that was selected.
    #[error("there is no {kind} '{wanted}'; the model has {}", listed(known))]
    NotFound {
        /// Which of these it is.
        kind: &'static str,
        /// The name that was given.
        wanted: String,
        /// The names that the model has.
        known: Vec<String>,
    },
    /// A node makes no sense.
    #[error("node {node:?} {problem}")]
    Node {
        /// Its name.
        node: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The graph does not verify.
    #[error("the graph is malformed:\n{0}")]
    Malformed(#[from] Diagnostics),
    /// It cannot be read in the way that was asked.
    #[error("{0}")]
    Refused(String),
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

impl From<prost::DecodeError> for Cause {
    fn from(error: prost::DecodeError) -> Self {
        Self::corrupt(error)
    }
}

/// Maps the file at `path`, or fails with its name.
pub(crate) fn map(path: &Path) -> Result<bytes::Bytes, Error> {
    match tensorkiln_ir::tensor::map_file(path) {
        Ok(bytes) if bytes.starts_with(b"version https://git-lfs") => Err(Cause::LfsPointer),
        mapped => mapped.map_err(Cause::from),
    }
    .map_err(|error| error.in_file(path))
}
