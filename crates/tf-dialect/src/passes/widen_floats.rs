//! Widens `f16` and `bf16` computations to `f32`.

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::transforms::widen::{KEEP_ROUNDING, Role, Widening, widen_floats};
use tensorkiln_ir::{Ir, OpId, Semantics, Traits, ops};

use crate::DIALECT;
use crate::ops::*;

/// Computes in `f32` what a mixed-precision model computes in `f16` or `bf16`. The interface keeps
/// its types, and a cast straight there and back still rounds.
pub static WIDEN_FLOATS: Pass = Pass::new(
    "tf-widen-floats",
    Anchor::Function,
    "Compute in f32 instead of f16 or bf16",
    |ir, function, context| {
        widen_floats(ir, function, context, &Widening { dialect: &DIALECT, adapts, role })
    },
)
.with_options(&[KEEP_ROUNDING]);

/// Parts of names, since many ops of these families have no struct.
const LAYERS: [&str; 5] = ["MatMul", "Conv", "Einsum", "BatchNorm", "Pool"];
const COMPARISONS: OpList = ops![Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual];
#[rustfmt::skip]
const STEPS: OpList = ops![
    Floor, Ceil, Round, Rint, FloorDiv, FloorMod, Mod, TruncateDiv, TruncateMod, IsInf, IsFinite,
    IsNan, Bucketize, LowerBound, UpperBound, Unique,
];
const SHAPE_QUERIES: OpList = ops![Shape, ShapeN, Size, Rank];
#[rustfmt::skip]
const EXACT: OpList = ops![
    Reshape, ExpandDims, Squeeze, Transpose, Slice, StridedSlice, Split, SplitV, ConcatV2, Pack,
    Unpack, GatherV2, GatherNd, Tile, BroadcastTo, Fill, Pad, PadV2, ReverseV2, Select, SelectV2,
    Maximum, Minimum, Max, Min, Abs, Neg, Sign, Relu, Relu6, ClipByValue, Floor, Ceil, Round, Rint,
    TopKV2,
];

fn adapts(ir: &Ir, op: OpId) -> bool {
    let is_known = ir.interface::<dyn Semantics>(op).is_some()
        || [Traits::CONSTANT, Traits::TERMINATOR, Traits::EFFECTS_OF_BODY]
            .into_iter()
            .any(|property| ir.has(op, property));
    ir.def(op).is_in(&DIALECT) && is_known && !ir.is_any(op, ops![Bitcast, NextAfter])
}

fn role(ir: &Ir, op: OpId) -> Role {
    match (ir.is_any(op, EXACT), ir.is_any(op, STEPS)) {
        (true, true) => Role::ExactStep,
        (true, false) => Role::Exact,
        (false, true) => Role::Step,
        _ if ir.is::<Cast>(op) => Role::Cast,
        _ if ir.is_any(op, COMPARISONS) => Role::Comparison,
        _ if ir.is_any(op, SHAPE_QUERIES) => Role::ShapeQuery,
        _ if LAYERS.iter().any(|word| ir.name(op).contains(word)) => Role::Layer,
        _ => Role::Other,
    }
}
