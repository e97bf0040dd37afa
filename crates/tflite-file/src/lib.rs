//! Writes a module of `tfl` ops as a `.tflite` file, and [reads](read) one.
//!
//! Writing has two steps. [`Layout::of`] encodes the graph and gives each weight its place, without
//! computing any. [`Layout::write`] then computes the weights on all cores and writes them in
//! order, so that memory holds only a few rows of them at a time.
//!
//! ```
//! use tensorkiln_ir::{Registry, text};
//! use tensorkiln_tflite_file::Layout;
//!
//! let source = r#"func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
//!     %y = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
//!     return %y : tensor<4xf32>
//! }"#;
//! let ir = text::parse(&Registry::new().with_dialect(&tensorkiln_tfl::DIALECT), "tanh.mlir", source)?;
//! let mut file = Vec::new();
//! Layout::of(&ir)?.write(&mut file)?;
//! assert_eq!(&file[4..8], b"TFL3");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod associated;
mod contents;
mod control_edges;
mod details;
mod encode;
pub mod flatbuffer;
mod layout;
pub mod metadata;
mod model;
mod options;
mod read;
mod schema;
mod sparse;
mod sparsify;
mod stream;
mod versions;

pub use layout::Layout;
pub use read::{ReadError, read, read_pinned, read_to_describe};
pub use sparse::sparse_size;
pub use sparsify::{OLDEST_FOR_SPARSITY, SparsityLimits, sparsify};

use tensorkiln_ir::Diagnostic;
use tensorkiln_tfl::{INTERMEDIATES, METADATA, RUNTIME};
use thiserror::Error;

const DESCRIPTION: &str = "tfl.description";
/// The metadata that marks a file whose weights lie outside its flatbuffer.
const BUFFER_LOCATION: &str = "buffer_location";

const WAY_OUT: &str = "use the file as it is, or convert the model that it was made from";

/// Why a module cannot be written.
#[derive(Debug, Error)]
#[error("{}", self.diagnostic())]
#[non_exhaustive]
pub enum Error {
    /// Part of the program has no form in a file.
    Unrepresentable(#[from] Diagnostic),
    /// The file would be longer than any runtime could load, by this many bytes in all.
    TooLarge(u64),
    /// The file from which the module was read has this, which a new file cannot keep.
    Unsupported(String),
}

impl Error {
    fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::Unrepresentable(error) => error.clone(),
            Self::TooLarge(bytes) => Diagnostic::unsupported(format!(
                "the model needs {bytes} bytes, but files of over 1 TiB are not supported"
            )),
            Self::Unsupported(lost) => Diagnostic::unsupported(format!(
                "rewriting it is not supported, since that would lose {lost}"
            ))
            .help(WAY_OUT),
        }
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        error.diagnostic()
    }
}
