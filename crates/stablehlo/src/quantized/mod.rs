//! Ops on quantized tensors: which are allowed, and the forms in which quantizers write them.

mod constraints;
mod writing;

pub use constraints::check;
pub(crate) use constraints::verify;
pub(crate) use writing::broadcast_like;
pub use writing::{Bounds, accumulator, constant, quantize_body};

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::{Ir, OpId, Value, ops};

use crate::*;

/// Whether every operand and every result of `op` is quantized, as is true of an op with neither.
pub(crate) fn is_fully_quantized(ir: &Ir, op: OpId) -> bool {
    ir.operands(op).iter().chain(ir.results(op)).all(|&value| ir.ty(value).quantization().is_some())
}

/// Whether `op` only moves and picks elements, so that it runs on integers of any one scale.
pub fn keeps_scale(ir: &Ir, op: OpId) -> bool {
    let kinds: OpList = ops![
        BroadcastInDim,
        Concatenate,
        DynamicReshape,
        DynamicSlice,
        Gather,
        Pad,
        Reshape,
        Select,
        Slice,
        Transpose,
    ];
    let is_max_pool = || {
        let picks = |inner| ir.is::<Maximum>(inner) || ir.is::<Return>(inner);
        ir.is::<ReduceWindow>(op) && ir.body(op).is_some_and(|body| ir.ops(body).all(picks))
    };
    ir.is_any(op, kinds) || is_max_pool()
}

/// What `value` repeats and the axes to which that goes, if it is a broadcast.
pub fn as_broadcast(ir: &Ir, value: Value) -> Option<(Value, Ints)> {
    let fixed = ir
        .producer(value)
        .map(|broadcast: BroadcastInDim| (broadcast.operand, broadcast.broadcast_dimensions));
    fixed.or(ir.producer(value).map(|broadcast: DynamicBroadcastInDim| {
        (broadcast.operand, broadcast.broadcast_dimensions)
    }))
}

/// The number that all elements of `value` are, if it is a float constant or the broadcast of one.
pub fn repeated_number(ir: &Ir, value: Value) -> Option<f64> {
    let source = as_broadcast(ir, value).map_or(value, |(operand, _)| operand);
    ir.constant(source).filter(|constant| constant.dtype().is_float())?.uniform_value()
}
