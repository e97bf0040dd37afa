//! Reads TensorFlow's SavedModels and frozen GraphDefs into `tf_executor` graphs, without
//! TensorFlow, and writes GraphDefs back. Weights stay in the mapped files until something asks for
//! their elements.
//!
//! ```
//! use tensorkiln_tf_import::{Selection, read_graph_def};
//!
//! let file = tempfile::NamedTempFile::new()?;
//! std::fs::write(&file, r#"
//!     node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
//!     node { name: "y" op: "Relu" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
//! "#)?;
//! let ir = read_graph_def(file.path(), &Selection::default())?;
//! assert!(ir.to_string().contains("tf.Relu"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attrs;
mod body;
mod checkpoint;
mod error;
mod export;
mod graph_def;
mod importer;
mod initializer;
mod nodes;
mod outputs;
mod proto;
mod saved_model;
mod selection;
mod signatures;
mod tensors;
mod text_format;
pub mod text_proto;
mod variables;
mod versions;

pub use error::{Cause, Error};
pub use export::write_graph_def;
pub use graph_def::read_graph_def;
pub use saved_model::read_saved_model;
pub use tensorkiln_ir::Selection;
pub use text_format::is_text_graph_def;
