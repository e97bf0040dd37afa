//! StableHLO, the op set that JAX and PyTorch export, with [`chlo`] for the functions that it lacks
//! and [`vhlo`] for its portable artifacts.
//!
//! ```
//! use tensorkiln_ir::tensor::{DType, Tensor};
//! use tensorkiln_ir::{Interpreter, Registry, text};
//!
//! let source = "func.func @main(%x: tensor<3xi32>) -> tensor<i32> {
//!     %zero = stablehlo.constant dense<0> : tensor<i32>
//!     %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
//!         : (tensor<3xi32>, tensor<i32>) -> tensor<i32>
//!     return %sum : tensor<i32>
//! }";
//! let ir = text::parse(&tensorkiln_stablehlo::register(Registry::new()), "sum.mlir", source)?;
//! let sum = Interpreter::new(&ir).run("main", &[Tensor::vector(DType::I32, vec![1_i64, 2, 3])])?;
//! assert_eq!(sum[0].to_vec::<i64>(), [6]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attrs;
mod bytecode;
pub mod chlo;
mod jax;
pub mod layers;
mod lowering;
mod ops;
pub mod passes;
pub mod quantized;
mod sdy;
mod types;
mod verify;
pub mod vhlo;

pub use attrs::*;
pub use lowering::TARGET;
pub use ops::*;
pub use types::{Future, Token};

use tensorkiln_ir::{Dialect, Registry};

/// The `stablehlo` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: ops::FAMILIES,
    passes: passes::ALL,
    canonical_rules: passes::canonical_rules,
    accepts_refined_operands: true,
    parse_type: types::parse,
    parse_attr: attrs::parse,
    verify: verify::any_op,
    constant: ops::constant,
    bytecode: Some(&bytecode::STABLEHLO),
    result_name: Some(jax::result_name),
    ..Dialect::named("stablehlo")
};

/// Adds StableHLO, CHLO and VHLO to `registry`, the hints on sharding that come with them, and the quantizer's layers.
pub fn register(registry: Registry) -> Registry {
    [&DIALECT, &chlo::DIALECT, &vhlo::DIALECT, &sdy::DIALECT, &layers::DIALECT]
        .into_iter()
        .fold(registry, Registry::with_dialect)
}
