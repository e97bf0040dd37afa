//! Bias correction (Nagel et al., 2019): a bias cancels the mean error that rounding its weights causes.

use tensorkiln_ir::tensor::{Tensor, Term};
use tensorkiln_ir::{At, Location, OpId, Type, Use};

use super::Store;
use crate::Weights;
use crate::program::constant_operand;
use crate::weights::output_means;

impl Store<'_> {
    /// Bias correction: cancels the shift in the mean of each output channel that storing the operand in
    /// `element` causes, against the exact `weights`.
    pub(super) fn corrected_bias(
        &self,
        op: OpId,
        weights: &Tensor,
        element: Type,
        roles: Weights,
    ) -> Option<Vec<f64>> {
        let mut input = self.ir.operands(op)[roles.input?];
        if let Some(cast) = self.ir.defining_op(input).filter(|&producer| {
            !self.plan.means.contains_key(&input) && self.plan.backend.is_cast(self.ir, producer)
        }) {
            input = self.ir.operands(cast)[0];
        }
        let means = self.plan.means.get(&input).filter(|_| roles.is_dense)?;
        let moved = constant_operand(self.ir, op, roles.operand)?.clone();
        let rounded =
            element.quantize(moved.into()).and_then(|stored| element.dequantize(stored)).ok()?;
        let drift = output_means(&rounded.sub(&weights.clone().into()).ok()?, roles.axis?, means)?;
        let bias = Term::from(constant_operand(self.ir, op, roles.bias?)?.clone());
        Some(bias.sub(&drift).ok()?.tensor().ok()?.to_vec())
    }

    /// The corrected bias of an op that runs on floats, which may be that of the precedent.
    pub(super) fn float_bias(
        &mut self,
        op: OpId,
        weights: &Tensor,
        element: Type,
        roles: Weights,
    ) -> Option<Vec<f64>> {
        let own = constant_operand(self.ir, op, roles.bias?)?;
        let key = (weights.identity(), own.identity().into());
        let corrected = match self.plan.precedent {
            Some(precedent) => precedent.biases.get(&key).cloned(),
            None => self.corrected_bias(op, weights, element, roles),
        };
        corrected.inspect(|bias| _ = self.choices.biases.insert(key, bias.clone()))
    }

    pub(super) fn set_bias(&mut self, used: Use, stored: Tensor, element: Type) {
        let state =
            self.plan.backend.constant(stored.clone(), Type::tensor(stored.shape(), element));
        let location = Location::named(&format!("{};bias", self.name_of(used.user)));
        let added = self.ir.insert(At::Before(used.user), state.located(&location));
        self.ir.set_operand(used, self.ir.result(added));
    }
}
