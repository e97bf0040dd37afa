//! The `tensorkiln` command.

use std::process::ExitCode;

/// A conversion makes many small objects and few large ones, which suits this allocator.
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tensorkiln::cli::main(tensorkiln::Compiler::new())
}
