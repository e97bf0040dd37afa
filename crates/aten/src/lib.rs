//! The `aten` dialect: the operators of PyTorch, without side effects.
//!
//! An op has the name of its operator, and stands for all of its overloads and for its forms in one, two and three
//! dimensions. Fields have the names of the arguments, but the first is `x`. A number that a program may compute is an
//! operand of rank 0, and a list of sizes is a vector. PyTorch has already promoted the types, so an op computes in the
//! type of its result.
//!
//! ```
//! use tensorkiln_ir::tensor::{DType, Tensor};
//! use tensorkiln_ir::{Interpreter, Registry, text};
//!
//! let source = r#"func.func @main(%x: tensor<2xi64>) -> tensor<2xf32> {
//!     %two = arith.constant dense<2> : tensor<i64>
//!     %y = "aten.div"(%x, %two) : (tensor<2xi64>, tensor<i64>) -> tensor<2xf32>
//!     return %y : tensor<2xf32>
//! }"#;
//! let ir = text::parse(&Registry::new().with_dialect(&tensorkiln_aten::DIALECT), "halves.mlir", source)?;
//! let y = Interpreter::new(&ir).run("main", &[Tensor::vector(DType::I64, vec![1_i64, 4])])?;
//! assert_eq!(y[0].to_vec::<f32>(), [0.5, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod declaration;
mod ops;
pub mod passes;

pub use ops::*;

use tensorkiln_ir::{Dialect, OpState};

/// The `aten` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: ops::ALL,
    passes: passes::ALL,
    accepts_refined_operands: true,
    cast: Some(|x| OpState::of(To { x })),
    ..Dialect::named("aten")
};
