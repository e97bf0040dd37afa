//! Folds an explicit `BroadcastTo` into a user that broadcasts implicitly. The result keeps its shape.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Ir, OpId, Value, ops, rules};
use tensorkiln_tf_dialect::*;

/// Bypasses a `BroadcastTo` if its user gives the same static shape without it.
pub static BROADCAST_FOLD: Pass = Pass::new(
    "tf-broadcast-fold",
    Anchor::Function,
    "Drop a `BroadcastTo` whose user broadcasts by itself",
    run,
);

/// The ops of two operands that broadcast, besides those that are [`Pointwise`].
#[rustfmt::skip]
const BROADCASTING: OpList = ops![
    Complex, DivNoNan, Greater, GreaterEqual, LeftShift, Less, LessEqual, MulNoNan, NextAfter,
    Polygamma, RightShift, SquaredDifference, TruncateDiv, Xdivy, Xlogy, Zeta,
];
/// Likewise those that have no struct.
const UNDECLARED: [&str; 4] = ["Igamma", "IgammaGradA", "Igammac", "RandomGammaGrad"];

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    Driver::new(rules![broadcast_implicitly]).run(ir, function)?;
    Ok(())
}

/// If `op` broadcasts its operands, the number of their last axes that it does not.
fn fixed_axes(ir: &Ir, op: OpId) -> Option<usize> {
    let def = Some(ir.def(op)).filter(|def| def.is_in(&DIALECT))?;
    let broadcasts = if ir.is::<Equal>(op) || ir.is::<NotEqual>(op) {
        ir.attrs(op).get("incompatible_shape_error") != Some(false)
    } else {
        def.get::<Pointwise>().is_some()
            || ir.is_any(op, BROADCASTING)
            || UNDECLARED.contains(&def.short_name())
    };
    if ir.is::<BatchMatMulV2>(op) { Some(2) } else { broadcasts.then_some(0) }
}

/// `op(BroadcastTo(x), y)` becomes `op(x, y)` if `x` and `y` broadcast to the result's shape.
/// Likewise for the second operand.
fn broadcast_implicitly(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let (&[x, y], &[result]) = (rw.operands(op), rw.results(op)) else {
        return Err(Declined::NO_MATCH);
    };
    let fixed = fixed_axes(rw, op).matched()?;
    let split = |value: Value| {
        let mut sizes = rw.ty(value).shape()?.sizes()?;
        let last = sizes.split_off(sizes.len().checked_sub(fixed)?);
        Some((Shape::of(&sizes), last))
    };
    let bypassing = |operand: Value, other: Value| {
        let BroadcastTo { input, .. } = rw.producer(operand).ok()?;
        let (leading, last) = split(input)?;
        let keeps_matrices = fixed == 0 || last == split(operand)?.1;
        let broadcast = leading.broadcast(&split(other)?.0).ok()?;
        (keeps_matrices && broadcast == split(result)?.0).then_some(input)
    };
    let operands = bypassing(x, y).map(|x| [x, y]).or_else(|| Some([x, bypassing(y, x)?]));
    let mut state = rw.state(op);
    state.operands = operands.matched()?.to_vec();
    rw.replace_with_state(state)
}
