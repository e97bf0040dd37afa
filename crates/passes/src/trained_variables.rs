//! Tells a program that trains its variables from one that only keeps state in them.

use rustc_hash::FxHashSet;
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::{Ir, OpId, Value, ops};
use tensorkiln_tfl as tfl;

/// The scopes in which TensorFlow names the ops of a backward pass.
const GRADIENT_SCOPES: [&str; 2] = ["gradient_tape", "gradients"];

/// A write in `scope` of floats that are computed from a gradient.
pub(crate) fn find_update(ir: &Ir, scope: OpId) -> Option<OpId> {
    let mut gradients = FxHashSet::default();
    ir.walk(scope).into_iter().find(|&op| {
        let scopes = ir.location(op).name().unwrap_or_default().split('/');
        let is_gradient = scopes.rev().skip(1).any(|scope| GRADIENT_SCOPES.contains(&scope));
        let uses_gradient = ir.needed_by(op).any(|value| gradients.contains(&value));
        if is_gradient || uses_gradient {
            let is_float = |value: &_| ir.ty(*value).dtype().is_some_and(|dtype| dtype.is_float());
            gradients.extend(ir.results(op).iter().copied().filter(is_float));
        }
        ir.def(op).get() == Some(&Access::Write)
            && (uses_gradient || adjusts_weights(ir, op).is_some())
    })
}

/// For gradients without such names: whether `write` stores `weights ± step`, where a layer with those weights leads
/// to the step. A recurrent state is the input of its layer instead, and a cache is not added to.
fn adjusts_weights(ir: &Ir, write: OpId) -> Option<()> {
    let sum = ir.defining_op(ir.get::<tfl::AssignVariable>(write)?.value)?;
    ir.is_any(sum, ops![tfl::Add, tfl::Sub]).then_some(())?;
    let is_read =
        |value: &&Value| ir.defining_op(**value).is_some_and(|op| ir.is::<tfl::ReadVariable>(op));
    let variable = variable_of(ir, *ir.operands(sum).iter().find(is_read)?)?;
    let mut seen = FxHashSet::default();
    let mut pending = vec![sum];
    while let Some(op) = pending.pop() {
        let filter = ir.def(op).get::<tfl::Weighted>().map(|layer| ir.operands(op)[layer.filter]);
        let matrix =
            ir.get::<tfl::BatchMatMul>(op).filter(|product| ir.constant(product.x).is_none());
        if filter
            .or(matrix.map(|product| product.y))
            .and_then(|weights| variable_of(ir, weights))
            .as_ref()
            == Some(&variable)
        {
            return Some(());
        }
        pending.extend(
            ir.needed_by(op)
                .filter_map(|value| ir.defining_op(value))
                .filter(|&op| seen.insert(op)),
        );
    }
    None
}

/// The name of the variable whose elements `value` has, perhaps in another order.
fn variable_of(ir: &Ir, value: Value) -> Option<String> {
    let mut op = ir.defining_op(value)?;
    while matches!(
        tfl::Movement::of(ir, op),
        Some(tfl::Movement::Reshape | tfl::Movement::Transpose)
    ) {
        op = ir.defining_op(ir.operands(op)[0])?;
    }
    ir.resource_name(ir.defining_op(ir.get::<tfl::ReadVariable>(op)?.resource_id)?)
}
