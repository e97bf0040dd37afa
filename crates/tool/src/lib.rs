//! An `opt` command, with the flags of `mlir-opt`, for any set of dialects. A tool's `main` passes its
//! registry and [`std::env::args_os`] to [`opt`](fn@opt).
//!
//! ```
//! use std::{fs, process::ExitCode};
//!
//! let folder = tempfile::tempdir()?;
//! let file = folder.path().join("unused.mlir");
//! fs::write(&file, "func.func private @unused()")?;
//!
//! let file = file.to_str().unwrap();
//! let arguments = ["my-opt", "--symbol-dce", file, "-o", file];
//! assert_eq!(tensorkiln_tool::opt(tensorkiln_ir::Registry::new(), arguments), ExitCode::SUCCESS);
//! assert!(!fs::read_to_string(file)?.contains("@unused"));
//! # Ok::<(), std::io::Error>(())
//! ```

mod console;
mod opt;
mod output;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Command;
use tensorkiln_ir::Registry;

use opt::{Input, Job};

/// What the `tensorkiln` command shares with `opt`. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::console::{Failure, parsed, print, run};
    pub use crate::opt::{Input, Job, pass_flags, with_two_dashes};
    pub use crate::output::{Staged, write_atomically};
}

/// Reads MLIR text or bytecode, runs the passes of `registry` that `arguments` name, and writes the
/// result. The first argument is the command's name. The status is 1 for a bad input, and 2 for bad usage.
pub fn opt(registry: Registry, arguments: impl IntoIterator<Item: Into<OsString>>) -> ExitCode {
    let command = Job::with_flags(Command::new("opt")).args(opt::pass_flags(&registry));
    let arguments = opt::with_two_dashes(arguments.into_iter().map(Into::into));
    ExitCode::from(console::run(command, arguments, |matches| {
        Job::new(matches, registry)?.run(|job| Input::read(job.file(), &job.registry))
    }))
}
