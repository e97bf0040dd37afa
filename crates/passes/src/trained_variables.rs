//! Tells a program that trains its variables from one that only keeps state in them.

use rustc_hash::FxHashSet;
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::{Ir, OpId};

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
        uses_gradient && ir.def(op).get() == Some(&Access::Write)
    })
}
