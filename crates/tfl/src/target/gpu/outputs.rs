//! The delegate fuses some ops with their only reader, and does not ask whether the tensor between
//! them is an output of the model. That output is then never written, or holds other values.
//! A reshape that copies it is a second reader, which prevents the fusion.

use std::iter::successors;

use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::{Ir, OpId, Value, ops};

use super::forms::{as_image, sizes};
use super::kernels::is_fixed;
use crate::ops::*;
use crate::target::views::reshaped;

const REDUCTIONS: OpList = ops![Mean, ReduceMax, ReduceMin, ReduceProd, Sum];
const POOLS: OpList = ops![AveragePool2d, MaxPool2d];
/// The ops that the delegate drops where they keep the shape.
const RESAMPLERS: OpList =
    ops![Concatenation, ResizeBilinear, ResizeNearestNeighbor, Slice, StridedSlice];
/// Longer runs that become one kernel: Mish, and the correlation layer of optical flow.
const RUNS: [OpList; 3] = [
    ops![Exp, Add, Log, Tanh, Mul],
    ops![Slice, Mul, Mean, Concatenation],
    ops![Slice, Mul, Sum, Concatenation],
];

/// Returns a copy in place of each output that would be lost.
pub(super) fn copy_lost(ir: &mut Ir) {
    for (end, output) in lost(ir) {
        let own = sizes(ir, output);
        if let Ok(copy) = Rewriter::before(ir, end, |rw| reshaped(rw, output, &own)) {
            ir.replace_uses_if(output, copy, |_, used| used.user == end);
        }
    }
}

/// The outputs that the delegate would fuse away, each with the op that returns it.
pub(super) fn lost(ir: &Ir) -> Vec<(OpId, Value)> {
    let mut found = Vec::new();
    for end in Func::all_public(ir).into_iter().flat_map(|function| Func::returns(ir, function)) {
        for &output in ir.operands(end) {
            if is_fused_away(ir, output) && !found.contains(&(end, output)) {
                found.push((end, output));
            }
        }
    }
    found
}

fn is_fused_away(ir: &Ir, value: Value) -> bool {
    // The delegate puts a rounding op behind each quantized tensor, and has no reshape to a scalar.
    if ir.ty(value).quantization().is_some() || sizes(ir, value).is_empty() {
        return false;
    }
    let is_kept = |&op: &OpId| !is_same_image(ir, op);
    let mut before = successors(ir.defining_op(value), |&op| sole_source(ir, op)).filter(is_kept);
    let mut after =
        successors(sole_reader(ir, value), |&op| sole_reader(ir, *ir.results(op).first()?))
            .filter(is_kept);
    let (Some(producer), Some(reader)) = (before.clone().next(), after.clone().next()) else {
        return false;
    };
    let is_layer = |op| ir.def(op).get::<Weighted>().is_some();
    let is_in_run = |run: &OpList| {
        let kind = |op| ir.def(op);
        let run = run.iter().map(|def| def());
        (1..run.len()).any(|cut| {
            before.clone().take(cut).map(kind).eq(run.clone().take(cut).rev())
                && after.clone().take(run.len() - cut).map(kind).eq(run.clone().skip(cut))
        })
    };
    is_plain_sum(ir, producer) && is_reduction(ir, reader)
        || is_padding(ir, producer) && takes_padding(ir, reader)
        || ir.is_any(reader, RESAMPLERS) && ir.ty(ir.result(reader)) == ir.ty(value)
        || RUNS.iter().any(is_in_run)
        // Scales and shifts go into the weights of a layer on either side, one after another.
        || is_affine(ir, reader)
            && is_linear(ir, producer)
            && before.find(|&op| !is_affine(ir, op) || !is_linear(ir, op))
                .is_some_and(|op| is_layer(op) && is_linear(ir, op))
        || is_affine(ir, producer)
            && is_linear(ir, producer)
            && after.find(|&op| !is_affine(ir, op) || !is_linear(ir, op)).is_some_and(is_layer)
}

/// The one op that reads `value`, apart from the return.
fn sole_reader(ir: &Ir, value: Value) -> Option<OpId> {
    let mut readers = ir.users(value).filter(|&op| !ir.is::<Return>(op));
    readers.next().filter(|&first| readers.all(|op| op == first))
}

/// The op that computes an operand of `op` for it alone.
fn sole_source(ir: &Ir, op: OpId) -> Option<OpId> {
    let is_own = |value| !is_fixed(ir, value) && sole_reader(ir, value) == Some(op);
    ir.operands(op).iter().filter(|&&value| is_own(value)).find_map(|&value| ir.defining_op(value))
}

/// Whether `op` is a reshape that the delegate drops.
fn is_same_image(ir: &Ir, op: OpId) -> bool {
    let image = |value| as_image(&sizes(ir, value));
    ir.get(op).is_some_and(|Reshape { input, .. }| image(input) == image(ir.result(op)))
}

/// Whether no activation is fused into `op`.
fn is_linear(ir: &Ir, op: OpId) -> bool {
    Activation::fused_in(ir, op) == Activation::None
}

/// Whether `op` scales or shifts by a number per channel.
fn is_affine(ir: &Ir, op: OpId) -> bool {
    let is_per_channel = |&operand: &Value| {
        is_fixed(ir, operand) && sizes(ir, operand).iter().rev().skip(1).all(|&size| size == 1)
    };
    (ir.is::<Add>(op) || ir.is::<Mul>(op)) && ir.operands(op).iter().any(is_per_channel)
}

/// Whether `op` adds two computed tensors of one shape.
fn is_plain_sum(ir: &Ir, op: OpId) -> bool {
    let Some(Add { lhs, rhs, activation: Activation::None }) = ir.get(op) else { return false };
    lhs != rhs && sizes(ir, lhs) == sizes(ir, rhs) && !is_fixed(ir, lhs) && !is_fixed(ir, rhs)
}

/// The delegate takes a global average pool for a mean.
fn is_reduction(ir: &Ir, op: OpId) -> bool {
    ir.is_any(op, REDUCTIONS)
        || ir.is::<AveragePool2d>(op) && matches!(sizes(ir, ir.result(op))[..], [_, 1, 1, _])
}

/// The delegate takes a concatenation with zeros for padding.
fn is_padding(ir: &Ir, op: OpId) -> bool {
    let joins_constant =
        |concatenation: Concatenation| concatenation.values.iter().any(|&part| is_fixed(ir, part));
    ir.is_any(op, ops![Pad, PadV2]) || ir.get(op).is_some_and(joins_constant)
}

fn takes_padding(ir: &Ir, op: OpId) -> bool {
    ir.is_any(op, ops![Add, Conv2d, DepthwiseConv2d]) || ir.is_any(op, POOLS)
}
