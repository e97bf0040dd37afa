//! Widens `f16` and `bf16` computations to `f32`.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::transforms::widen::{KEEP_ROUNDING, Widening, widen_floats};
use tensorkiln_ir::{Ir, OpId};
use tensorkiln_nn::frontend::{declared_role, is_built_by};

use crate::{BitCast, DIALECT};

/// Computes in `f32` what a model computes in `f16` or `bf16`. The interface keeps its types.
pub static WIDEN_FLOATS: Pass = Pass::new(
    "onnx-widen-floats",
    Anchor::Function,
    "Compute in f32 instead of f16 or bf16",
    |ir, function, context| {
        let widening = Widening { dialect: &DIALECT, adapts, role: declared_role };
        widen_floats(ir, function, context, &widening)
    },
)
.with_options(&[KEEP_ROUNDING]);

fn adapts(ir: &Ir, op: OpId) -> bool {
    is_built_by(ir, op, &DIALECT) && !ir.is::<BitCast>(op)
}
