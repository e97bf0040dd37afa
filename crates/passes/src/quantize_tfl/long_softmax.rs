//! Attention over more keys than the softmax kernels get right is spelled out in 16 bits.

use tensorkiln_ir::{Ir, OpId, Traits};
use tensorkiln_quantize::{Range, RangeOf};

use super::prelude::*;
use super::roots;

/// In 8 bits, attention that is spread over this many keys all rounds to 0, and the reference kernel aborts.
const MANY_KEYS: usize = 512;
/// Beyond this many, even attention is left under 8 steps of 16 bits.
const MAX_KEYS: usize = 4096;
/// The exponential of a score this far below the greatest rounds to 0, so lower ones may saturate.
const DEPTH: f32 = 12.0;
/// The span that the first division leaves to the second.
const SPAN: f32 = 16.0;

/// The number of keys, if `op` is the softmax of an attention over many.
pub(super) fn many_keys(ir: &Ir, op: OpId) -> Option<usize> {
    let result = ir.is::<tfl::Softmax>(op).then(|| ir.result(op))?;
    let [_, _, .., keys] = ir.ty(result).shape()?.dims().ok()? else { return None };
    let is_read = ir.users(result).any(|user| !ir.has(user, Traits::TERMINATOR));
    keys.get().filter(|&keys| keys >= MANY_KEYS && is_read)
}

/// `softmax(x)` becomes `e / sum(e)` for `e = exp(x - max(x))`. That sum spans too much for the table of `rsqrt`, so
/// a rough division comes first, whose error the second cancels. `added` gets the ranges in between.
pub(super) fn spell_out(
    rw: &mut Rewriter,
    scheme: Scheme,
    range: RangeOf,
    added: &mut Vec<(Value, Range)>,
) -> Replaced {
    let tfl::Softmax { input, beta } = integer_root(rw, scheme)?;
    let keys = many_keys(rw, rw.root()).filter(|&keys| keys <= MAX_KEYS).matched()? as f32;
    require!(scheme.activation_bits() == Some(16) && beta == 1.0);
    require!(tfl::target::integer_kernel(rw, rw.root(), 16).is_err());
    let scores = range(rw, input).matched()?;
    let axes = build::ints(rw, [-1])?;
    let greatest = rw.add(tfl::ReduceMax { input, axes, keep_dims: true })?;
    let x = finish(rw, tfl::Sub::of(input, greatest))?;
    let mut ranges = vec![(greatest, scores), (x, Range { low: -DEPTH, high: 0.0 })];
    let mut up_to = |high: f32, value: Value| {
        ranges.push(roots::up_to((value, high)));
        value
    };
    let powers = up_to(1.0, finish(rw, tfl::Exp { x })?);
    let sum = up_to(keys, rw.add(tfl::Sum { input: powers, axes, keep_dims: true })?);
    let offset = build::scalar(rw, sum, SPAN.into())?;
    let x = up_to(keys + SPAN, rw.add(tfl::Add::of(sum, offset))?);
    let root = up_to(SPAN.sqrt().recip(), rw.add(tfl::Rsqrt { x })?);
    let factor = up_to(SPAN.recip(), rw.add(tfl::Mul::of(root, root))?);
    let rough = up_to(SPAN.recip(), finish(rw, tfl::Mul::of(powers, factor))?);
    let x = up_to(1.0, rw.add(tfl::Sum { input: rough, axes, keep_dims: true })?);
    let root = up_to((SPAN + 1.0).sqrt(), rw.add(tfl::Rsqrt { x })?);
    let factor = up_to(SPAN + 1.0, rw.add(tfl::Mul::of(root, root))?);
    let has_kernel = |&(value, _): &(Value, Range)| {
        rw.defining_op(value).is_some_and(|op| tfl::target::integer_kernel(rw, op, 16).is_ok())
    };
    require!(ranges.iter().all(has_kernel));
    added.extend(ranges);
    finish(rw, tfl::Mul::of(rough, factor))
}
