//! Widens `f16` and `bf16` computations to `f32`.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::transforms::widen::{KEEP_ROUNDING, Role, Widening, widen_floats};
use tensorkiln_ir::{Ir, OpId, Traits};

use crate::{BitCast, DIALECT};

/// Computes in `f32` what a model computes in `f16` or `bf16`. The interface keeps its types.
pub static WIDEN_FLOATS: Pass = Pass::new(
    "onnx-widen-floats",
    Anchor::Function,
    "Compute in f32 instead of f16 or bf16",
    |ir, function, context| {
        let role = |ir: &Ir, op| ir.def(op).get().copied().unwrap_or(Role::Other);
        widen_floats(ir, function, context, &Widening { dialect: &DIALECT, adapts, role })
    },
)
.with_options(&[KEEP_ROUNDING]);

fn adapts(ir: &Ir, op: OpId) -> bool {
    let def = ir.def(op);
    (def.is_in(&DIALECT) || def.is_in(&tensorkiln_nn::DIALECT) || def.has(Traits::CONSTANT))
        && !ir.is::<BitCast>(op)
}
