//! The `onnx` dialect: the operators of ONNX, each in the form of the newest opset.
//!
//! An op has the name and the operands of its operator, and its attributes in snake case. An attribute that names an
//! element type is the type of the result. Ops with names in lower case are parts of the operators that a reader
//! expands, such as attention and sequences. Branches and loops are those of `nn`.
//!
//! ```
//! use tensorkiln_ir::tensor::{DType, Tensor};
//! use tensorkiln_ir::{Interpreter, Registry, text};
//!
//! let source = r#"func.func @main(%x: tensor<3xf32>) -> tensor<i64> {
//!     %y = "onnx.ArgMax"(%x) {keepdims = false, select_last_index = true} : (tensor<3xf32>) -> tensor<i64>
//!     return %y : tensor<i64>
//! }"#;
//! let ir = text::parse(&Registry::new().with_dialect(&tensorkiln_onnx::DIALECT), "last.mlir", source)?;
//! let y = Interpreter::new(&ir).run("main", &[Tensor::vector(DType::F32, vec![7.0_f32, 7.0, 1.0])])?;
//! assert_eq!(y[0].to_vec::<i64>(), [1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod elements;
mod inference;
mod ops;
pub mod passes;

pub use elements::{Element, Gives};
pub use inference::Inference;
pub use ops::*;

use tensorkiln_ir::{Dialect, OpState};

/// The `onnx` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: ops::ALL,
    passes: passes::ALL,
    accepts_refined_operands: true,
    canonical_rules: passes::canonical::rules,
    cast: Some(|input| OpState::of(Cast { input, saturate: true })),
    ..Dialect::named("onnx")
};
