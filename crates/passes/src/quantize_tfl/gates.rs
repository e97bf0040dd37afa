//! Activations of the form `x * gate(x)`, through which equalization carries its factors.

use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{At, OpId, OpState};
use tensorkiln_quantize::Range;

use super::prelude::*;

/// Beyond this, a logistic is within half a step of 0 or 1.
const LOGISTIC_REACH: f32 = 6.3;

/// How far from 0 the operand of `op` matters, if `op` is the gate of a swish or of a hard-swish that is spelled out:
/// its result only multiplies its own operand, perhaps after a constant factor.
pub(super) fn reach(ir: &Ir, op: OpId) -> Option<f32> {
    let (x, reach) = match (ir.get(op), ir.get(op)) {
        (Some(tfl::Logistic { x }), _) => (x, LOGISTIC_REACH),
        (_, Some(tfl::Add { lhs, rhs, activation: Activation::Relu6 }))
            if number(ir, rhs) == Some(3.0) =>
        {
            (lhs, 3.0)
        }
        _ => return None,
    };
    let multiplies_x = |user| ir.is::<tfl::Mul>(user) && ir.operands(user).contains(&x);
    let scales =
        |user| ir.get(user).is_some_and(|product: tfl::Mul| number(ir, product.rhs).is_some());
    ir.users(ir.result(op))
        .all(|user| {
            multiplies_x(user) || scales(user) && ir.users(ir.result(user)).all(multiplies_x)
        })
        .then_some(reach)
}

/// `hard_swish(x)` becomes `x * relu6(plain + 3)`. The op is changed in place, so that its result keeps its statistics.
pub(super) fn open_hard_swish(ir: &mut Ir, op: OpId, plain: Value) -> Vec<(Value, Range)> {
    let location = ir.location(op).clone();
    let three = (tfl::DIALECT.constant)(Tensor::scalar(DType::F32, 3.0_f32).into());
    let three = ir.insert(At::Before(op), three.located(&location));
    let sum = tfl::Add { lhs: plain, rhs: ir.result(three), activation: Activation::Relu6 };
    let gate = ir.build(At::Before(op), &location, sum, &[ir.ty(plain)]);
    let gate = ir.result(gate);
    let product = OpState::of(tfl::Mul::of(ir.operands(op)[0], gate));
    ir.set_def(op, product.def);
    ir.set_operands(op, &product.operands);
    *ir.attrs_mut(op) = product.attrs;
    vec![(plain, Range { low: -3.0, high: 3.0 }), (gate, Range { low: 0.0, high: 6.0 })]
}
