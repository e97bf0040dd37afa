//! The `tfl` dialect: the built-in ops of LiteRT (TensorFlow Lite), and the passes that fuse them.
//!
//! Ops and attributes are spelled as TensorFlow's converter spells them. Each op carries a
//! [`Builtin`](builtin::Builtin), which says how files encode it, and has a row in the table of [`kernels`].
//!
//! ```
//! use tensorkiln_ir::{Registry, pass::Pipeline, text};
//! use tensorkiln_tfl as tfl;
//!
//! let registry = Registry::new().with_dialect(&tfl::DIALECT);
//! let source = r#"func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
//!     %sum = tfl.add %x, %x {fused_activation_function = "NONE"} : tensor<4xf32>
//!     %y = "tfl.relu"(%sum) : (tensor<4xf32>) -> tensor<4xf32>
//!     return %y : tensor<4xf32>
//! }"#;
//! let mut ir = text::parse(&registry, "sum.mlir", source)?;
//! Pipeline::of(&[&tfl::passes::OPTIMIZE]).run(&mut ir)?;
//! assert!(ir.to_string().contains(r#"{fused_activation_function = "RELU"}"#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attrs;
pub mod build;
pub mod builtin;
mod flexbuffer;
mod halves;
pub mod kernels;
mod lowering;
mod ops;
pub mod passes;
mod properties;
mod reference;
pub mod target;

pub use attrs::{FunctionName, KernelOptions};
pub use lowering::TARGET;
pub use ops::*;
pub use properties::{Movement, Nonlinearity};

use tensorkiln_ir::Dialect;
use tensorkiln_ir::dialects::func::EntryAttrs;

/// The attribute that holds the types of the tensors which a quantized LSTM has inside.
pub const INTERMEDIATES: &str = "tfl.intermediates";
/// The attribute of a module that holds the bytes of each entry of its metadata, by name.
pub const METADATA: &str = "tfl.metadata";
/// The entry of the metadata that names the oldest runtime.
pub const RUNTIME: &str = "min_runtime_version";
/// The attribute of a constant that says how its file stored it sparsely.
pub const SPARSITY: &str = "tfl.sparsity";
/// The attribute of an op that was read with a later version than its tensors explain.
pub const VERSION: &str = "tfl.version";

/// The `tfl` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: ops::FAMILIES,
    passes: passes::ALL,
    allows_undeclared_ops: true,
    accepts_refined_operands: true,
    parse_attr: attrs::parse,
    kernels: Some(reference::run),
    // TensorFlow's converter keeps these when it leaves the `tf` dialect.
    entry_attrs: Some(EntryAttrs {
        tensor_names: "tf.entry_function",
        signature: "tf_saved_model.exported_names",
        port_name: "tf_saved_model.index_path",
    }),
    ..Dialect::named("tfl")
};
