//! Drops sorts of what is in order already, such as those with which torchax follows every `top_k`.
//!
//! The order of a tensor is known if it comes from `top_k` or a sort, perhaps reversed.

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    rules![drop_double_reverse, drop_sort_of_sorted]
}

/// How many reversals are looked through.
const MAX_REVERSALS: usize = 4;

/// `reverse(reverse(x))` along the same axes is `x`.
fn drop_double_reverse(rw: &mut Rewriter, outer: Reverse) -> Rewrite {
    let inner: Reverse = rw.producer(outer.operand)?;
    require!(inner.dimensions == outer.dimensions && rw.ty(inner.operand) == rw.ty(rw.output()));
    rw.replace(inner.operand)
}

/// A sort by keys in its own order changes nothing, and one of a single tensor in the opposite order reverses it.
/// Only the places of the two zeros, and of a NaN with its sign set, can differ from the sort's.
fn drop_sort_of_sorted(rw: &mut Rewriter, sort: Sort) -> Rewrite {
    let keys = *sort.inputs.first().matched()?;
    let axis = rw.ty(keys).term()?.axis(sort.dimension)?;
    let is_in_order =
        ascends(rw, keys, axis, MAX_REVERSALS).matched()? == sorts_upward(rw, &sort).matched()?;
    require!(rw.types(&sort.inputs) == rw.types(rw.results(rw.root())));
    if is_in_order {
        return rw.replace_all(&sort.inputs);
    }
    require!(sort.inputs.len() == 1);
    rw.replace_with(Reverse { operand: keys, dimensions: Ints(vec![axis as i64]) })
}

/// Whether `value` ascends or descends along `axis`, if it is known to do either.
fn ascends(ir: &Ir, value: Value, axis: usize, depth: usize) -> Option<bool> {
    let op = ir.defining_op(value).filter(|&op| ir.results(op)[0] == value)?;
    let is_axis = |own| ir.ty(value).term().and_then(|like| like.axis(own)) == Ok(axis);
    if let Some(Reverse { operand, dimensions }) = ir.get(op) {
        let is_flipped = dimensions.iter().copied().any(is_axis);
        return Some(ascends(ir, operand, axis, depth.checked_sub(1)?)? != is_flipped);
    }
    match ir.get::<Sort>(op) {
        Some(sort) => sorts_upward(ir, &sort).filter(|_| is_axis(sort.dimension)),
        None => (ir.is::<chlo::TopK>(op) && is_axis(-1)).then_some(false),
    }
}

/// The direction of a sort by the elements of its first input themselves.
fn sorts_upward(ir: &Ir, sort: &Sort) -> Option<bool> {
    let block = *ir.blocks(sort.comparator).first()?;
    let &[first, second, ..] = ir.arguments(block) else { return None };
    let compare: Compare = ir.producer(*ir.yielded(block).first()?)?;
    match compare.comparison_direction {
        _ if [compare.lhs, compare.rhs].map(|key| canonicalized(ir, key)) != [first, second] => {
            None
        }
        Direction::Lt => Some(true),
        Direction::Gt => Some(false),
        _ => None,
    }
}

/// `x` of `where(x != x, NaN, x)` and of `where(x == 0, 0, x)`, with which JAX makes all NaNs and both zeros tie.
fn canonicalized(ir: &Ir, value: Value) -> Value {
    let number = |value| ir.constant(value)?.uniform_value();
    let inner = || {
        let Select { pred, on_true, on_false } = ir.producer(value)?;
        let Compare { lhs, rhs, comparison_direction, .. } = ir.producer(pred)?;
        let is_idle = match comparison_direction {
            Direction::Ne => {
                lhs == rhs && number(on_true)?.is_nan() && canonicalized(ir, on_false) == lhs
            }
            Direction::Eq => lhs == on_false && [number(rhs)?, number(on_true)?] == [0.0; 2],
            _ => false,
        };
        is_idle.then_some(lhs)
    };
    inner().unwrap_or(value)
}
