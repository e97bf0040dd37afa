//! Keeps in floats the ops that have an integer kernel, but would lose too much precision on it.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::{Ir, OpId, Owner};
use tensorkiln_quantize::{Layers, Range, RangeOf};
use tensorkiln_tfl::kernels::Kernel;

use super::long_softmax::many_keys;
use super::prelude::*;

/// The attribute that holds the position of an op's reason.
pub(super) const MARK: &str = "quant.exempt";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    TooFine,
    Index,
    Logarithm,
    LoopCondition,
    Mask,
    FixedScale,
    CoarseTable,
}

const REASONS: [(Reason, &str); 7] = [
    (Reason::TooFine, "the integer kernel cannot tell such small numbers apart"),
    (Reason::Index, "it computes a size or an index, which must be exact"),
    (Reason::Logarithm, "a logarithm needs numbers of too many orders of magnitude"),
    (Reason::LoopCondition, "it decides when a loop ends"),
    (Reason::Mask, "the scores are too great for a mask in integers"),
    (Reason::FixedScale, "its results are too small for the kernel's fixed scale"),
    (Reason::CoarseTable, "its operand spans too much for the kernel's table"),
];
/// Comparisons resolve no finer than 1/256, which would leave a narrower range few steps.
const LEAST_COMPARED: f64 = 0.5;
/// A tensor of no more elements may list sizes.
const MAX_SIZES: usize = 8;
/// The greatest operand of a logarithm on integers is at most this many times the least.
const MAX_LOGARITHM_SPAN: f32 = 128.0;
/// With fewer steps than this up to the greatest result, rounding alone leaves under 20 dB or so.
const LEAST_FIXED_STEPS: f64 = 8.0;

/// Over a wider segment of its table, the exponential is more than 2% from a straight line.
const MAX_SEGMENT: f32 = 0.5;

pub(super) fn exempt(ir: &mut Ir, op: OpId, reason: Reason) {
    ir.attrs_mut(op).set(MARK, reason as i64);
}

fn marked(ir: &Ir, op: OpId) -> Option<(Reason, &'static str)> {
    REASONS.get(ir.attrs(op).get::<i64>(MARK)? as usize).copied()
}

pub(super) fn reason(ir: &Ir, op: OpId) -> Option<&'static str> {
    marked(ir, op).map(|(_, text)| text)
}

/// Marks the ops that stay in floats. It goes backwards, since an op is exempt for the sake of its users.
pub(super) fn mark(ir: &mut Ir, layers: &Layers, range: RangeOf) {
    for op in ir.walk(ir.root()).into_iter().rev() {
        for step in loop_condition_slice(ir, op) {
            exempt(ir, step, Reason::LoopCondition);
        }
        let &[result] = ir.results(op) else { continue };
        let is_fine =
            |&value: &Value| range(ir, value).is_some_and(|seen| seen.width() < LEAST_COMPARED);
        let reason = match ir.ty(result).dtype() {
            Some(DType::Bool) if ir.operands(op).iter().any(is_fine) => Reason::TooFine,
            Some(DType::F32) if becomes_integer(ir, op, result) => Reason::Index,
            Some(DType::F32) if spans_magnitudes(ir, op, result, range) => Reason::Logarithm,
            Some(DType::F32) if is_lost_in_fixed_scale(ir, op, layers, range) => Reason::FixedScale,
            Some(DType::F32) if is_table_too_coarse(ir, op, layers, range) => Reason::CoarseTable,
            _ => continue,
        };
        exempt(ir, op, reason);
    }
}

/// The ops of a loop that compute the floats which its condition compares. Rounded, a counter might never
/// advance and an iteration never converge. A choice among floats, such as a decoder's next token, is not followed.
fn loop_condition_slice(ir: &Ir, op: OpId) -> IndexSet<OpId> {
    let Some([cond, body]) = ir.as_loop(op) else { return IndexSet::new() };
    let mut steps = IndexSet::new();
    let mut pending = ir.yielded(cond).to_vec();
    let mut seen = FxHashSet::default();
    while let Some(value) = pending.pop() {
        match ir.owner(value) {
            _ if !seen.insert(value) => {}
            Owner::Argument(block, at) if block == cond || block == body => {
                pending.extend(ir.yielded(body).get(at));
            }
            Owner::Result(step, _) if ir.ancestors(step).skip(1).any(|outer| outer == op) => {
                let gives_integers = ir.ty(value).dtype().is_some_and(DType::is_integer);
                let is_choice = gives_integers && !ir.is::<tfl::Cast>(step);
                let is_followed = |&operand: &Value| {
                    !is_choice || ir.ty(operand).dtype().is_some_and(DType::is_integer)
                };
                let nested = ir.walk(step);
                let operands = nested.iter().flat_map(|&inner| ir.operands(inner)).copied();
                pending.extend(operands.filter(is_followed));
                steps.extend(nested.into_iter().filter(|_| !is_choice));
            }
            _ => {}
        }
    }
    steps
}

/// A softmax over many alike classes, say, gives numbers that all round to 0.
fn is_lost_in_fixed_scale(ir: &Ir, op: OpId, layers: &Layers, range: RangeOf) -> bool {
    let steps = || {
        let bits = layers.scheme(ir, op).activation_bits()?;
        let Scaling::Fixed(mappings) = Kernel::of(ir.def(op))?.integer_scaling(bits)? else {
            return None;
        };
        let results = range(ir, ir.result(op)).or_else(|| declared_range(ir, op))?;
        Some(results.width() / mappings[usize::from(bits == 16)].scale)
    };
    steps().is_some_and(|steps| steps > 0.0 && steps < LEAST_FIXED_STEPS)
        || layers.scheme(ir, op).activation_bits() == Some(8) && many_keys(ir, op).is_some()
}

/// The range to which the model itself rounds the result of `op`.
fn declared_range(ir: &Ir, op: OpId) -> Option<Range> {
    let cast = ir.users(ir.result(op)).find(|&user| ir.is::<tfl::Quantize>(user))?;
    ir.ty(ir.result(cast)).quantization().map(Range::covered_by)
}

fn is_table_too_coarse(ir: &Ir, op: OpId, layers: &Layers, range: RangeOf) -> bool {
    let segment = || {
        let tfl::Exp { x } = ir.get(op)?;
        let seen = range(ir, x)?;
        Some(2.0 * seen.high.max(-seen.low) / Kernel::of(ir.def(op))?.table_segments()? as f32)
    };
    layers.scheme(ir, op).activation_bits() == Some(16) && segment() > Some(MAX_SEGMENT)
}

fn has(ir: &Ir, op: OpId, reason: Reason) -> bool {
    marked(ir, op).is_some_and(|(own, _)| own == reason)
}

/// Whether `result` computes a size or an index. A layer with weights, and all before it, never counts.
fn becomes_integer(ir: &Ir, op: OpId, result: Value) -> bool {
    let truncates = |user| {
        ir.is::<tfl::Cast>(user) && ir.ty(ir.result(user)).dtype().is_some_and(DType::is_integer)
    };
    let needs_exactness = |user| truncates(user) || has(ir, user, Reason::Index);
    let may_list_sizes = ir
        .ty(result)
        .shape()
        .and_then(|shape| shape.element_count())
        .is_some_and(|count| count <= MAX_SIZES);
    ir.def(op).get::<tfl::Weighted>().is_none()
        && ir.users(result).any(needs_exactness)
        && (may_list_sizes || ir.users(result).all(needs_exactness))
}

/// Whether `op` is a logarithm of a wide span, or gives only magnitudes to one, as a power spectrum does.
fn spans_magnitudes(ir: &Ir, op: OpId, result: Value, range: RangeOf) -> bool {
    let is_wide = |value| {
        range(ir, value)
            .is_some_and(|seen| seen.low >= 0.0 && seen.low * MAX_LOGARITHM_SPAN < seen.high)
    };
    if let Some(tfl::Log { x }) = ir.get(op) {
        return is_wide(x);
    }
    let activation = Activation::fused_in(ir, op);
    let rectifies =
        activation != Activation::None || ir.is::<tfl::Relu>(op) || ir.is::<tfl::Relu6>(op);
    let mut readers = ir.users(result).filter(|&user| !ir.is::<tfl::Shape>(user)).peekable();
    !rectifies
        && is_wide(result)
        && readers.peek().is_some()
        && readers.all(|user| has(ir, user, Reason::Logarithm))
}
