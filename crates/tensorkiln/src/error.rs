//! The errors of reading, converting and writing a model.

use std::io;
use std::path::{Path, PathBuf};

use tensorkiln_ir::{Diagnostic, Diagnostics};
use thiserror::Error;

use crate::Target;

/// An error from reading, converting, running or writing a model. Its message names options in backticks.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read.
    #[error("{}: cannot read it: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file cannot be written.
    #[error("{}: cannot write it: {cause}", path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The options contradict each other, whatever the model.
    #[error(transparent)]
    Options(Diagnostic),
    /// MLIR text does not parse or verify. Each location names its file.
    #[error(transparent)]
    Text(#[from] Diagnostics),
    /// A file is invalid or unsupported, or the options do not apply to it.
    #[error("{}: {errors}", path.display())]
    Refused {
        /// The model, or another file that was read or is to be written.
        path: PathBuf,
        /// Each cause.
        errors: Diagnostics,
    },
    /// Some operators cannot be converted to the output format.
    #[error("{}: the model cannot be converted:{}", path.display(), indented(errors))]
    Conversion {
        /// The model.
        path: PathBuf,
        /// Each cause, with its location.
        errors: Diagnostics,
    },
    /// The model converts, but a target cannot run it.
    #[error("{}: the model does not fit the target {}:{}", path.display(), listed(targets), indented(errors))]
    Unfit {
        /// The model.
        path: PathBuf,
        /// The targets that were asked for.
        targets: Vec<Target>,
        /// Each cause, with its location.
        errors: Diagnostics,
    },
    /// The interpreter failed.
    #[error("{}: the model cannot run:{}", path.display(), indented(errors))]
    Running {
        /// The model.
        path: PathBuf,
        /// Each cause, with its location.
        errors: Diagnostics,
    },
    /// Verification found that the converted model gives other results than the source.
    #[error("{}: the converted model is wrong, so nothing was written:\n{mismatch}", path.display())]
    Mismatch {
        /// The model.
        path: PathBuf,
        /// What differs, and which step made it so.
        mismatch: Box<crate::Mismatch>,
    },
    /// Verification could not compare the results.
    #[error("{}: the conversion cannot be verified, so nothing was written: {errors}", path.display())]
    Unverifiable {
        /// The model.
        path: PathBuf,
        /// Each cause.
        errors: Diagnostics,
    },
    /// [`Options::stop`](crate::Options::stop) was set.
    #[error("the conversion was stopped")]
    Stopped,
}

impl Error {
    /// Creates an [`Error::Refused`] for the file at `path`.
    pub fn refused(path: &Path, errors: impl Into<Diagnostics>) -> Self {
        Self::Refused { path: path.to_owned(), errors: errors.into() }
    }

    /// For `map_err`: the file at `path` cannot be read.
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    /// For `map_err`: the file at `path` cannot be written.
    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }

    /// The options do not suit the file at `path`.
    pub(crate) fn unsuitable(path: &Path, problem: impl std::fmt::Display, help: &str) -> Self {
        Self::refused(path, Diagnostic::options(problem).help(help))
    }

    /// Returns each cause with its kind, location and help. I/O errors and mismatches have none.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        match self {
            Self::Options(error) => std::slice::from_ref(error),
            Self::Text(errors)
            | Self::Refused { errors, .. }
            | Self::Conversion { errors, .. }
            | Self::Unfit { errors, .. }
            | Self::Running { errors, .. }
            | Self::Unverifiable { errors, .. } => errors.as_slice(),
            Self::Read { .. } | Self::Write { .. } | Self::Mismatch { .. } | Self::Stopped => &[],
        }
    }
}

fn indented(errors: &Diagnostics) -> String {
    errors.as_slice().iter().map(|error| format!("\n  {error}")).collect()
}

fn listed(targets: &[Target]) -> String {
    Vec::from_iter(targets.iter().map(Target::to_string)).join(",")
}
