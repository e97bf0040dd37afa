//! Which roundings to `f16` or `bf16` a result depends on.
//!
//! A step function, such as a comparison, turns a last bit into a different answer, so all that leads
//! to one rounds, back to the nearest layer. A layer's own sums round in an order that nothing fixes.
//! So elsewhere only what no layer precedes can be had exactly, and a network pays for no casts.

use rustc_hash::FxHashSet;
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::{Ir, OpId, Traits, Value, ops};

use super::is_narrow;
use crate::ops::*;

/// Parts of names, since many ops of these families have no struct.
const LAYERS: [&str; 5] = ["MatMul", "Conv", "Einsum", "BatchNorm", "Pool"];
const COMPARISONS: OpList = ops![Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual];
#[rustfmt::skip]
const STEPS: OpList = ops![
    Floor, Ceil, Round, Rint, FloorDiv, FloorMod, Mod, TruncateDiv, TruncateMod, IsInf, IsFinite,
    IsNan, Bucketize, LowerBound, UpperBound, Unique,
];
const SHAPE_QUERIES: OpList = ops![Shape, ShapeN, Size, Rank];
/// Their results need no rounding if their operands have had it.
#[rustfmt::skip]
const EXACT: OpList = ops![
    Reshape, ExpandDims, Squeeze, Transpose, Slice, StridedSlice, Split, SplitV, ConcatV2, Pack,
    Unpack, GatherV2, GatherNd, Tile, BroadcastTo, Fill, Pad, PadV2, ReverseV2, Select, SelectV2,
    Maximum, Minimum, Max, Min, Abs, Neg, Sign, Relu, Relu6, ClipByValue, Floor, Ceil, Round, Rint,
    TopKV2,
];

/// The narrow values that must keep their rounding.
pub(super) fn decisive(ir: &Ir, function: OpId) -> FxHashSet<Value> {
    let mut inexact = FxHashSet::default();
    let mut pending = Vec::new();
    for op in ir.walk(function).into_iter().skip(1) {
        let operands = ir.operands(op);
        if is_layer(ir, op) || operands.iter().any(|operand| inexact.contains(operand)) {
            inexact.extend(ir.defined_by(op));
        }
        let matters = |operand: &&Value| {
            is_narrow(ir, **operand)
                && (is_step(ir, op) || leaves_type(ir, op) && !inexact.contains(*operand))
        };
        pending.extend(operands.iter().filter(matters));
    }
    let mut seen = FxHashSet::default();
    let mut rounded = FxHashSet::default();
    while let Some(value) = pending.pop() {
        let Some(op) = ir.defining_op(value).filter(|_| seen.insert(value)) else { continue };
        if !ir.is_any(op, EXACT) && !ir.has(op, Traits::CONSTANT) {
            rounded.insert(value);
        }
        if !is_layer(ir, op) {
            pending.extend(ir.operands(op).iter().filter(|&&operand| is_narrow(ir, operand)));
        }
    }
    rounded
}

/// Control flow counts, since its regions may hold a layer.
fn is_layer(ir: &Ir, op: OpId) -> bool {
    !ir.regions(op).is_empty() || LAYERS.iter().any(|word| ir.name(op).contains(word))
}

fn is_step(ir: &Ir, op: OpId) -> bool {
    // Rounding keeps the sign.
    let is_zero = |&operand: &Value| {
        ir.constant(operand).is_some_and(|known| known.uniform_value() == Some(0.0))
    };
    let truncates =
        ir.is::<Cast>(op) && ir.ty(ir.result(op)).dtype().is_some_and(|dtype| dtype.is_integer());
    truncates
        || ir.is_any(op, STEPS)
        || ir.is_any(op, COMPARISONS) && !ir.operands(op).iter().any(is_zero)
}

/// Whether `op` gives what it reads to the caller, to a variable, or in another type.
fn leaves_type(ir: &Ir, op: OpId) -> bool {
    let results = ir.results(op);
    !is_layer(ir, op)
        && !ir.is_any(op, SHAPE_QUERIES)
        && (results.is_empty() || results.iter().any(|&result| !is_narrow(ir, result)))
}
