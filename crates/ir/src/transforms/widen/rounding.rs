//! Which roundings to `f16` or `bf16` a result depends on.
//!
//! A step function, such as a comparison, turns a last bit into a different answer, so all that leads
//! to one rounds, back to the nearest layer. A layer's own sums round in an order that nothing fixes.
//! So elsewhere only what no layer precedes can be had exactly, and a network pays for no casts.

use rustc_hash::FxHashSet;

use super::{Role, is_narrow};
use crate::{Ir, OpId, Traits, Value};

/// The narrow values that must keep their rounding.
pub(super) fn decisive(ir: &Ir, function: OpId, role: fn(&Ir, OpId) -> Role) -> FxHashSet<Value> {
    // Control flow counts as a layer, since its regions may hold one.
    let role = |op| if ir.regions(op).is_empty() { role(ir, op) } else { Role::Layer };
    let mut inexact = FxHashSet::default();
    let mut pending = Vec::new();
    for op in ir.walk(function).into_iter().skip(1) {
        let operands = ir.operands(op);
        let role = role(op);
        if role == Role::Layer || operands.iter().any(|operand| inexact.contains(operand)) {
            inexact.extend(ir.defined_by(op));
        }
        let matters = |operand: &&Value| {
            is_narrow(ir, **operand)
                && (is_step(ir, op, role)
                    || leaves_type(ir, op, role) && !inexact.contains(*operand))
        };
        pending.extend(operands.iter().filter(matters));
    }
    let mut seen = FxHashSet::default();
    let mut rounded = FxHashSet::default();
    while let Some(value) = pending.pop() {
        let Some(op) = ir.defining_op(value).filter(|_| seen.insert(value)) else { continue };
        if !matches!(role(op), Role::Exact | Role::ExactStep) && !ir.has(op, Traits::CONSTANT) {
            rounded.insert(value);
        }
        if role(op) != Role::Layer {
            pending.extend(ir.operands(op).iter().filter(|&&operand| is_narrow(ir, operand)));
        }
    }
    rounded
}

fn is_step(ir: &Ir, op: OpId, role: Role) -> bool {
    // Rounding keeps the sign.
    let is_zero = |&operand: &Value| {
        ir.constant(operand).is_some_and(|known| known.uniform_value() == Some(0.0))
    };
    match role {
        Role::Cast => ir.ty(ir.result(op)).dtype().is_some_and(|dtype| dtype.is_integer()),
        Role::Comparison => !ir.operands(op).iter().any(is_zero),
        _ => matches!(role, Role::Step | Role::ExactStep),
    }
}

/// Whether `op` gives what it reads to the caller, to a variable, or in another type.
fn leaves_type(ir: &Ir, op: OpId, role: Role) -> bool {
    let results = ir.results(op);
    !matches!(role, Role::Layer | Role::ShapeQuery)
        && (results.is_empty() || results.iter().any(|&result| !is_narrow(ir, result)))
}
