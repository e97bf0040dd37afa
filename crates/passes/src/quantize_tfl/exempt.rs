//! The ops that have an integer kernel, but would go wrong on it.

use tensorkiln_ir::{Ir, OpId};
use tensorkiln_quantize::RangeOf;

use super::prelude::*;

/// The attribute that holds the position of an op's reason.
pub(super) const MARK: &str = "quant.exempt";

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    TooFine,
    Index,
    Logarithm,
}

const REASONS: [(Reason, &str); 3] = [
    (Reason::TooFine, "the integer kernel cannot tell such small numbers apart"),
    (Reason::Index, "it computes a size or an index, which must be exact"),
    (Reason::Logarithm, "a logarithm needs numbers of too many orders of magnitude"),
];
/// Comparisons resolve no finer than 1/256, which would leave a narrower range few steps.
const LEAST_COMPARED: f64 = 0.5;
/// A tensor of no more elements may list sizes.
const MAX_SIZES: usize = 8;
/// The greatest operand of a logarithm on integers is at most this many times the least.
const MAX_LOGARITHM_SPAN: f32 = 128.0;

fn marked(ir: &Ir, op: OpId) -> Option<(Reason, &'static str)> {
    REASONS.get(ir.attrs(op).get::<i64>(MARK)? as usize).copied()
}

pub(super) fn reason(ir: &Ir, op: OpId) -> Option<&'static str> {
    marked(ir, op).map(|(_, text)| text)
}

/// Goes backwards, since an op is exempt for the sake of its users.
pub(super) fn mark(ir: &mut Ir, range: RangeOf) {
    for op in ir.walk(ir.root()).into_iter().rev() {
        let &[result] = ir.results(op) else { continue };
        let is_fine = |&it: &Value| range(ir, it).is_some_and(|it| it.width() < LEAST_COMPARED);
        let reason = match ir.ty(result).dtype() {
            Some(DType::Bool) if ir.operands(op).iter().any(is_fine) => Reason::TooFine,
            Some(DType::F32) if becomes_integer(ir, op, result) => Reason::Index,
            Some(DType::F32) if spans_magnitudes(ir, op, result, range) => Reason::Logarithm,
            _ => continue,
        };
        ir.attrs_mut(op).set(MARK, reason as i64);
    }
}

fn has(ir: &Ir, op: OpId, reason: Reason) -> bool {
    marked(ir, op).is_some_and(|(own, _)| own == reason)
}

/// Layers with weights, and all before them, are data however it ends up.
fn becomes_integer(ir: &Ir, op: OpId, result: Value) -> bool {
    let truncates = |user| {
        ir.is::<tfl::Cast>(user) && ir.ty(ir.result(user)).dtype().is_some_and(DType::is_integer)
    };
    let needs_exactness = |user| truncates(user) || has(ir, user, Reason::Index);
    let may_list_sizes =
        ir.ty(result).shape().and_then(|it| it.element_count()).is_some_and(|it| it <= MAX_SIZES);
    ir.def(op).get::<tfl::Weighted>().is_none()
        && ir.users(result).any(needs_exactness)
        && (may_list_sizes || ir.users(result).all(needs_exactness))
}

/// Whether `op` is a logarithm of a wide span, or gives only magnitudes to one, as a power spectrum does.
fn spans_magnitudes(ir: &Ir, op: OpId, result: Value, range: RangeOf) -> bool {
    let is_wide = |value| {
        range(ir, value).is_some_and(|it| it.low >= 0.0 && it.low * MAX_LOGARITHM_SPAN < it.high)
    };
    if let Some(tfl::Log { x }) = ir.get(op) {
        return is_wide(x);
    }
    let activation = ir.attrs(op).get(Activation::ATTRIBUTE).unwrap_or(Activation::None);
    let rectifies =
        activation != Activation::None || ir.is::<tfl::Relu>(op) || ir.is::<tfl::Relu6>(op);
    let mut readers = ir.users(result).filter(|&user| !ir.is::<tfl::Shape>(user)).peekable();
    !rectifies
        && is_wide(result)
        && readers.peek().is_some()
        && readers.all(|user| has(ir, user, Reason::Logarithm))
}
