//! The `nn` dialect: the layers of neural networks that front ends and back ends share, with control flow and state.
//!
//! A front end that knows such an op builds it. [`RAISE`] recovers the rest from their expansions, in any
//! dialect. A back end takes each op as a kernel, or by its definition.
//!
//! ```
//! use tensorkiln_ir::tensor::{DType, Tensor};
//! use tensorkiln_ir::{Interpreter, Registry, text};
//!
//! let source = r#"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
//!     %y = "nn.softmax"(%x) {axis = 0} : (tensor<2xf32>) -> tensor<2xf32>
//!     return %y : tensor<2xf32>
//! }"#;
//! let ir = text::parse(&Registry::new().with_dialect(&tensorkiln_nn::DIALECT), "softmax.mlir", source)?;
//! let y = Interpreter::new(&ir).run("main", &[Tensor::vector(DType::F32, vec![3.0_f32, 3.0])])?;
//! assert_eq!(y[0].to_vec::<f32>(), [0.5, 0.5]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod algebra;
mod attention;
mod cache;
mod control;
pub mod formulas;
pub mod frontend;
mod layers;
mod norm;
mod raise;
mod resampling;
mod rotary;
pub mod scales;
mod scan;
mod state;

pub use algebra::*;
pub use attention::{Attention, Scores};
pub use cache::*;
pub use control::*;
pub use layers::*;
pub use norm::{Norm, NormLocations};
pub use raise::{RAISE, match_norm, raise_norms};
pub use resampling::*;
pub use rotary::*;
pub use scan::*;
pub use state::*;

use tensorkiln_ir::Dialect;

/// The `nn` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[
        algebra::OPS,
        attention::OPS,
        cache::OPS,
        control::OPS,
        scan::STEPS,
        layers::OPS,
        norm::OPS,
        resampling::OPS,
        rotary::OPS,
        state::OPS,
    ],
    passes: &[&LOWER_SCANS, &RAISE],
    accepts_refined_operands: true,
    ..Dialect::named("nn")
};
