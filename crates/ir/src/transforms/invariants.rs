//! Loop-invariant code motion (LICM), inner loops first. An op is hoisted speculatively only if it cannot fail.

use std::iter::zip;

use crate::control::is_true;
use crate::pass::{Anchor, Context, Pass, PassResult};
use crate::{At, BlockId, Constants, Ir, OpId, Traits, Value};

/// Hoists loop-invariant ops. From a body that may never run, it hoists only those that cannot
/// fail.
pub static HOIST_INVARIANTS: Pass = Pass::new(
    "loop-invariant-code-motion",
    Anchor::Any,
    "Move what is the same in each round out of its loop",
    run,
);

fn run(ir: &mut Ir, scope: OpId, _: &mut Context<'_>) -> PassResult {
    // Inner loops first, so that an op can leave several.
    for looping in ir.walk(scope).into_iter().rev() {
        let Some([cond, body]) = ir.as_loop(looping) else { continue };
        for (block, is_reached) in [(cond, true), (body, enters(ir, looping, cond))] {
            for op in Vec::from_iter(ir.ops(block)) {
                if is_invariant(ir, op, block) && (is_reached || cannot_fail(ir, op)) {
                    hoist(ir, op, looping);
                }
            }
        }
    }
    Ok(())
}

/// Whether the condition is known to hold for the first round.
fn enters(ir: &Ir, looping: OpId, cond: BlockId) -> bool {
    let starts = zip(ir.arguments(cond), ir.operands(looping));
    let known: Constants = starts
        .filter_map(|(&argument, &start)| Some((argument, ir.constant(start)?.clone())))
        .collect();
    ir.term_given(ir.yielded(cond)[0], &known)
        .is_ok_and(|condition| condition.tensor().is_ok_and(is_true))
}

/// A value that a pure op makes from nothing, such as a constant.
fn is_literal(ir: &Ir, value: Value) -> bool {
    ir.defining_op(value).is_some_and(|op| is_plain(ir, op) && ir.operands(op).is_empty())
}

fn is_plain(ir: &Ir, op: OpId) -> bool {
    ir.has(op, Traits::PURE) && !ir.has(op, Traits::TERMINATOR) && ir.regions(op).is_empty()
}

/// An op on literals alone stays, since folding has chosen not to store its result.
fn is_invariant(ir: &Ir, op: OpId, block: BlockId) -> bool {
    let mut computed =
        ir.operands(op).iter().filter(|&&operand| !is_literal(ir, operand)).peekable();
    is_plain(ir, op)
        && computed.peek().is_some()
        && computed.all(|&operand| ir.defining_block(operand) != Some(block))
}

/// Unknown sizes may turn out not to fit, and an integer may be an index or a divisor.
fn cannot_fail(ir: &Ir, op: OpId) -> bool {
    let is_fixed_float = |value: Value| {
        let ty = ir.ty(value);
        ty.dtype().is_some_and(|dtype| dtype.is_float())
            && ty.shape().is_some_and(|shape| shape.sizes().is_some())
    };
    ir.operands(op).iter().all(|&operand| is_literal(ir, operand) || is_fixed_float(operand))
}

fn hoist(ir: &mut Ir, op: OpId, looping: OpId) {
    let producers = ir.operands(op).iter().filter_map(|&operand| ir.defining_op(operand));
    let literals = producers.filter(|&producer| ir.parent_op(producer) == Some(looping));
    for moved in Vec::from_iter(literals.chain([op])) {
        ir.move_op(moved, At::Before(looping));
    }
}
