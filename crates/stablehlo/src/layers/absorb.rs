//! Batch-norm folding and activation fusion: per-channel arithmetic after a layer goes into its weights
//! and bias, and a clamp into its bounds. No arithmetic is folded past a clamp.

use tensorkiln_ir::Use;
use tensorkiln_ir::dialects::shape::ShapeOf;
use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::{Binary, Dim, Term};

use super::{Layer, distinct_floats};
use crate::passes::prelude::*;
use crate::quantized::Bounds;

/// Takes in the chain of ops after `layer`, as far as they are arithmetic with a constant per channel and then
/// bounds around 0. Transpositions and reshapes in that chain stay.
pub(super) fn fuse_consumers(ir: &mut Ir, layer: OpId) -> Option<()> {
    let mut value = ir.result(layer);
    let mut axis = dims(ir, value)?.len().checked_sub(1)?;
    loop {
        let next = only_user(ir, value)?;
        let result = *ir.results(next).first()?;
        if let Some(moved) = moved_axis(ir, next, value, axis) {
            value = result;
            axis = moved;
            continue;
        }
        (ir.ty(result) == ir.ty(value)).then_some(())?;
        fuse_clamp(ir, layer, next, value)
            .or_else(|| fold_arithmetic(ir, layer, next, value, axis))?;
        // The last op's name is that of the tensor which the layer now gives.
        ir.set_location(layer, ir.location(next).clone());
        ir.replace_op(next, &[value]);
    }
}

fn dims(ir: &Ir, value: Value) -> Option<&'static [Dim]> {
    ir.ty(value).shape()?.dims().ok()
}

fn only_user(ir: &Ir, value: Value) -> Option<OpId> {
    let mut readers =
        ir.users(value).filter(|&op| !ir.is::<GetDimensionSize>(op) && !ir.is::<ShapeOf>(op));
    readers.next().filter(|_| readers.next().is_none())
}

/// Where the channels along `axis` of `value` end up, if `op` only moves them.
fn moved_axis(ir: &Ir, op: OpId, value: Value, axis: usize) -> Option<usize> {
    if let Some(Transpose { permutation, .. }) = ir.get(op) {
        return permutation.iter().position(|&from| from == axis as i64);
    }
    let before = dims(ir, value)?;
    let after = dims(ir, ir.result(op))?;
    let reshapes = ir.is::<Reshape>(op) || ir.is::<DynamicReshape>(op);
    (reshapes && axis + 1 == before.len() && before.last() == after.last()).then(|| after.len() - 1)
}

fn fuse_clamp(ir: &mut Ir, layer: OpId, op: OpId, value: Value) -> Option<()> {
    let Layer { low, high, .. } = ir.get(layer)?;
    let (_, more) = Bounds::of(ir, op)
        .filter(|(x, bounds)| *x == value && bounds.low <= 0.0 && bounds.high >= 0.0)?;
    ir.attrs_mut(layer).set("low", low.max(more.low));
    ir.attrs_mut(layer).set("high", high.min(more.high));
    Some(())
}

fn fold_arithmetic(
    ir: &mut Ir,
    op: OpId,
    arithmetic: OpId,
    value: Value,
    axis: usize,
) -> Option<()> {
    let layer = ir.get(op).filter(|layer: &Layer| layer.bounds() == Bounds::NONE)?;
    let &Pointwise::Binary(function) = ir.def(arithmetic).get()? else { return None };
    let (other, scales) = match (function, ir.operands(arithmetic)) {
        (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, &[x, other]) if x == value => {
            (other, matches!(function, Binary::Mul | Binary::Div))
        }
        (Binary::Add | Binary::Mul, &[other, _]) => (other, function == Binary::Mul),
        _ => return None,
    };
    let numbers = per_channel(ir, other, axis)?;
    let is_harmless = |x: &f32| x.is_finite() && (function != Binary::Div || x.is_normal());
    numbers.tensor().ok()?.to_vec().iter().all(is_harmless).then_some(())?;

    let known = |value| ir.constant(value).cloned().map(Term::from);
    let mut changes = vec![(2, known(layer.bias)?.binary(function, &numbers).ok()?)];
    if scales {
        let weights = known(layer.weights)?;
        let factors = numbers.spread(&[layer.channel_axis()], weights.rank().ok()?).ok()?;
        changes.push((1, weights.binary(function, &factors).ok()?));
    }
    let tensors = changes.into_iter().map(|(at, term)| Some((at, term.tensor().ok()?.clone())));
    for (at, tensor) in tensors.collect::<Option<Vec<_>>>()? {
        let constant =
            ir.insert(At::Before(op), (DIALECT.constant)(tensor.into()).located(ir.location(op)));
        ir.set_operand(Use::new(op, at), ir.result(constant));
    }
    Some(())
}

/// The elements of `value` as a vector, if it is a constant that varies along no axis but `axis`.
fn per_channel(ir: &Ir, value: Value, axis: usize) -> Option<Term> {
    let numbers = distinct_floats(ir, value)?;
    let count = *numbers.dims().ok()?.get(axis)?;
    (numbers.shape().element_count() == count.get()).then(|| numbers.reshape(&[count]).ok())?
}
