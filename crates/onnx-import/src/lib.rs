//! Reads ONNX files into the `onnx` dialect. Each operator is brought to the form of the newest opset, and types are
//! inferred, not taken from the file's annotations. Weights stay views of the mapped files.
//!
//! ```no_run
//! use std::path::Path;
//! use tensorkiln_ir::{Selection, tensor::map_file};
//!
//! let path = Path::new("model.onnx");
//! let ir = tensorkiln_onnx_import::read(&map_file(path)?, path, &Selection::default())?;
//! println!("{ir}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod binding;
mod branches;
mod builder;
mod external;
mod graph;
mod interface;
mod loops;
mod node;
mod operators;
mod proto;
mod scans;
mod schedule;
mod tensors;

use std::path::{Path, PathBuf};

use prost::Message;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Diagnostic, Diagnostics, Ir, Selection};

pub use operators::supported_operators;

type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// Reads the model in `bytes` as one verified function. Its external data lies beside `path`.
pub fn read(bytes: &Bytes, path: &Path, selection: &Selection) -> Result<Ir, Diagnostics> {
    interface::import(&decode(bytes)?, external::Folder::of(path), selection)
}

/// The files in which the model at `path` keeps its weights.
pub fn data_files(bytes: &Bytes, path: &Path) -> Vec<PathBuf> {
    decode(bytes).map(|model| external::Folder::of(path).files(&model)).unwrap_or_default()
}

fn decode(bytes: &Bytes) -> Result<proto::Model> {
    proto::Model::decode(bytes.clone()).map_err(|error| {
        Diagnostic::invalid(format!("the ONNX model is damaged or cut short: {error}"))
            .help("download or export it again")
    })
}
