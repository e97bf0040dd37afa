//! An `opt` command, with the flags of `mlir-opt`, for any set of dialects. A tool's `main` passes its
//! registry and [`std::env::args_os`] to [`opt`](fn@opt).
//!
//! ```
//! # #[cfg(feature = "opt")] {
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
//! # }
//! # Ok::<(), std::io::Error>(())
//! ```

#[cfg(feature = "opt")]
pub mod console;
#[cfg(feature = "opt")]
pub mod opt;
pub mod output;

#[cfg(feature = "opt")]
pub use opt::opt;
