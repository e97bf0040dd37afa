//! The `tf` dialect, which has an op for each of TensorFlow's, and `tf_saved_model`.
//!
//! Ops and attributes are spelled as TensorFlow spells them. The dialect accepts ops that it does
//! not declare, and checks the others no more strictly than TensorFlow does: an op whose
//! definition fails is neither inferred nor folded, and is an error only once it has to run.
//!
//! ```
//! use tensorkiln_ir::{Registry, pass::Pipeline, text};
//! use tensorkiln_tf_dialect as tf;
//!
//! let registry = Registry::new().with_dialect(&tf::DIALECT);
//! let source = r#"func.func @f(%x: tensor<?x3xf32>) -> tensor<*xf32> {
//!     %y = "tf.MatMul"(%x, %x) {transpose_a = true}
//!         : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<*xf32>
//!     return %y : tensor<*xf32>
//! }"#;
//! let mut ir = text::parse(&registry, "gram.mlir", source)?;
//! Pipeline::of(&[&tf::passes::SHAPE_INFERENCE]).run(&mut ir)?;
//! assert!(ir.to_string().contains("-> tensor<3x3xf32>"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod canonical;
mod data_type;
pub mod devices;
pub mod effects;
mod ops;
pub mod outputs;
pub mod passes;
pub mod saved_model;
mod transfer;

pub use data_type::DataType;
pub use ops::*;
pub use transfer::{CallGraph, Handover};

use tensorkiln_ir::dialects::func::EntryAttrs;
use tensorkiln_ir::{Dialect, OpState};

/// The boolean attribute by which control flow or an undeclared op says that it has no side effects.
pub const IS_STATELESS: &str = "is_stateless";

/// The attribute of a module that holds the versions of its GraphDef.
pub const VERSIONS: &str = "tf.versions";
/// The `shared_name` by which TensorFlow asks for a resource that nothing else shares.
pub const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
/// The attribute by which a loop says that its values may change their shapes from round to round.
pub(crate) const SHAPE_INVARIANT: &str = "shape_invariant";

/// Where TensorFlow stores the names of a signature and its tensors.
pub const ENTRY_ATTRS: EntryAttrs = EntryAttrs {
    tensor_names: "tf.entry_function",
    signature: "tf_saved_model.exported_names",
    port_name: "tf_saved_model.index_path",
};

/// The `tf` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: ops::FAMILIES,
    passes: &[
        &passes::SHAPE_INFERENCE,
        &passes::TO_REGIONS,
        &passes::TO_FUNCTIONS,
        &passes::LOWER_TENSOR_LISTS,
        &passes::WIDEN_FLOATS,
    ],
    allows_undeclared_ops: true,
    accepts_refined_operands: true,
    constant: Const::of,
    cast: Some(|x| OpState::of(Cast { x, truncate: false })),
    result_types: passes::result_types,
    canonical_rules: canonical::rules,
    entry_attrs: Some(ENTRY_ATTRS),
    ..Dialect::named("tf")
};
