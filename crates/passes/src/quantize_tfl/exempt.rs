//! The ops that have an integer kernel, but would go wrong on it.

use tensorkiln_ir::{Ir, OpId};
use tensorkiln_quantize::RangeOf;

use super::prelude::*;

/// The attribute that holds the position of an op's reason.
pub(super) const MARK: &str = "quant.exempt";

const REASONS: [&str; 2] = [
    "the integer kernel cannot tell such small numbers apart",
    "it computes a size or an index, which must be exact",
];
/// Comparisons resolve no finer than 1/256, which would leave a narrower range few steps.
const LEAST_COMPARED: f64 = 0.5;
/// A tensor of no more elements may list sizes.
const MAX_SIZES: usize = 8;

pub(super) fn reason(ir: &Ir, op: OpId) -> Option<&'static str> {
    REASONS.get(ir.attrs(op).get::<i64>(MARK)? as usize).copied()
}

pub(super) fn mark(ir: &mut Ir, range: RangeOf) {
    for op in ir.walk(ir.root()).into_iter().rev() {
        let &[result] = ir.results(op) else { continue };
        let is_fine = |&it: &Value| range(ir, it).is_some_and(|it| it.width() < LEAST_COMPARED);
        if ir.ty(result).dtype() == Some(DType::Bool) && ir.operands(op).iter().any(is_fine) {
            ir.attrs_mut(op).set(MARK, 0_i64);
        } else if ir.ty(result).dtype() == Some(DType::F32) && becomes_integer(ir, op, result) {
            ir.attrs_mut(op).set(MARK, 1_i64);
        }
    }
}

/// Layers with weights, and all before them, are data however it ends up.
fn becomes_integer(ir: &Ir, op: OpId, result: Value) -> bool {
    let truncates = |user| {
        ir.is::<tfl::Cast>(user) && ir.ty(ir.result(user)).dtype().is_some_and(DType::is_integer)
    };
    let needs_exactness = |user| truncates(user) || reason(ir, user) == Some(REASONS[1]);
    let may_list_sizes =
        ir.ty(result).shape().and_then(|it| it.element_count()).is_some_and(|it| it <= MAX_SIZES);
    ir.def(op).get::<tfl::Weighted>().is_none()
        && ir.users(result).any(needs_exactness)
        && (may_list_sizes || ir.users(result).all(needs_exactness))
}
