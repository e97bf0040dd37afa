//! Full loop unrolling, for loops whose trip count follows from constants.

use crate::pass::{Anchor, Context, Pass, PassResult};
use crate::{At, BlockId, Diagnostic, Diagnostics, Ir, OpId, ValueMap};

/// Replaces each loop with a copy of its body per round. It fails if it cannot count the rounds.
pub static UNROLL_LOOPS: Pass =
    Pass::new("unroll-loops", Anchor::Any, "Replace loops with copies of their bodies", run);

const MAX_OPS: usize = 1_000_000;

fn run(ir: &mut Ir, scope: OpId, _: &mut Context<'_>) -> PassResult {
    let mut errors = Vec::new();
    let mut budget = MAX_OPS;
    // Outer loops first, since an inner one's count may depend on their counters.
    let mut pending: Vec<OpId> = ir.walk(scope).into_iter().rev().collect();
    while let Some(op) = pending.pop() {
        let Some([_, body]) = ir.as_loop(op).filter(|_| !ir.is_erased(op)) else { continue };
        let affordable = |count: usize| {
            budget = budget
                .checked_sub(count * ir.walk(op).len())
                .ok_or_else(|| Diagnostic::unsupported("that would take too many ops"))?;
            Ok(count)
        };
        match ir.rounds(op, |_| ()).and_then(affordable) {
            Ok(count) => pending.extend(unroll(ir, op, body, count).into_iter().rev()),
            Err(why) => errors.push(why.context("cannot be unrolled").of(ir, op)),
        }
    }
    Diagnostics::check(errors)
}

/// Gives the ops that take the loop's place.
pub(super) fn unroll(ir: &mut Ir, op: OpId, body: BlockId, count: usize) -> Vec<OpId> {
    let mut state = ir.operands(op).to_vec();
    let mut copies = Vec::new();
    let steps: Vec<OpId> = ir.ops(body).filter(|&step| ir.next_op(step).is_some()).collect();
    for _ in 0..count {
        let mut map: ValueMap = ir.arguments(body).iter().copied().zip(state).collect();
        for &step in &steps {
            let copy = ir.copy_op(step, At::Before(op), &mut map);
            copies.extend(ir.walk(copy));
        }
        state = ir.yielded(body).iter().map(|value| *map.get(value).unwrap_or(value)).collect();
    }
    for (result, value) in ir.results(op).to_vec().into_iter().zip(state) {
        ir.replace_uses_casting(result, value, ir.def(op).dialect());
    }
    ir.erase(op);
    copies
}
