//! XNNPACK takes computed zeros for a scalar bound of a maximum or minimum, and so forgets that they
//! broadcast the other operand.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{OpId, Value, require, rules};

use super::{is_float, keeps_shape};
use crate::{Add, Maximum, Minimum, Mul, Sub, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![compare_with_one_zero]
}

fn compare_with_one_zero(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.is::<Maximum>(op) || rw.is::<Minimum>(op));
    let mut state = rw.state(op);
    let at = state.operands.iter().position(|&it| is_computed_zero(rw, it)).matched()?;
    let (zeros, other) = (state.operands[at], state.operands[1 - at]);
    require!(is_float(rw, zeros) && !keeps_shape(rw, other, zeros));
    require!(rw.constant(other).is_none_or(|it| it.len() > 1));
    state.operands[at] = build::scalar(rw, zeros, 0.0)?;
    let bounded = rw.add_state(state.returning(&[rw.ty(other)]));
    rw.replace_with(Add::of(zeros, rw.result(bounded)))
}

/// Whether `value` is `x * 0` or `x - x`, perhaps rearranged. So each element is zero or NaN.
fn is_computed_zero(rw: &Rewriter, value: Value) -> bool {
    const MAX_MOVES: usize = 4;
    const KEEP_ZEROS: [&str; 7] = ["reshape", "transpose", "slice", "abs", "neg", "relu", "tanh"];
    let before = |&value: &Value| {
        let op = rw.defining_op(value).filter(|&op| rw.def(op).is_in(&crate::DIALECT))?;
        KEEP_ZEROS.contains(&rw.def(op).short_name()).then(|| rw.operands(op)[0])
    };
    let is_zero = |it| rw.constant(it).is_some_and(|it| it.uniform_value() == Some(0.0));
    std::iter::successors(Some(value), before).take(MAX_MOVES).any(|it| {
        rw.producer(it).is_ok_and(|mul: Mul| is_zero(mul.rhs))
            || rw.producer(it).is_ok_and(|sub: Sub| sub.lhs == sub.rhs)
    })
}
