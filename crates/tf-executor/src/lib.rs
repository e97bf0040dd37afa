//! The `tf_executor` dialect: TensorFlow's dataflow graphs, with their control dependencies, dead
//! branches and loop frames. Ordinary ops live in islands, which run them in order.
//!
//! ```
//! use tensorkiln_ir::{Registry, pass::Pipeline, text};
//! use tensorkiln_tf_executor as executor;
//!
//! let registry = Registry::new()
//!     .with_dialect(&tensorkiln_tf_dialect::DIALECT)
//!     .with_dialect(&executor::DIALECT);
//! let source = r#"func.func @f(%x: tensor<f32>) -> tensor<f32> {
//!     %result = tf_executor.graph {
//!         %y, %done = tf_executor.island wraps "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
//!         tf_executor.fetch %y : tensor<f32>
//!     }
//!     return %result : tensor<f32>
//! }"#;
//! let mut ir = text::parse(&registry, "negate.mlir", source)?;
//! Pipeline::of(&[&executor::passes::TO_FUNCTIONAL]).run(&mut ir)?;
//! assert!(!ir.to_string().contains("tf_executor"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dataflow;
mod dataflow_syntax;
mod graph;
pub mod passes;
pub mod tfg;
mod types;

pub use dataflow::*;
pub use graph::*;
pub use types::{control, token};

use tensorkiln_ir::Dialect;

/// The `tf_executor` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[graph::OPS, dataflow::OPS],
    passes: &[
        &passes::GRAPH_PRUNING,
        &passes::ISLAND_COARSENING,
        &passes::BREAK_UP_ISLANDS,
        &passes::TO_FUNCTIONAL,
        &passes::FROM_FUNCTIONAL,
    ],
    accepts_refined_operands: true,
    parse_type: types::parse,
    ..Dialect::named("tf_executor")
};
