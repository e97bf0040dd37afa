//! A common view of convolutions and dense layers, for the rules that fold constants into their weights.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter, Root};
use tensorkiln_ir::tensor::{Dim, Term};
use tensorkiln_ir::{Ir, Op, OpId, OpState, Use, Value, require};

use super::arithmetic::replaceable;
use super::{dims, is_float};
use crate::{Activation, Weighted};

/// Any [`Weighted`] op, as a description that a rule edits into its replacement.
pub(super) struct Layer {
    pub(super) state: OpState,
    pub(super) roles: Weighted,
}

impl Root for Layer {
    fn bind(ir: &Ir, op: OpId) -> Option<Self> {
        Some(Self { roles: *ir.def(op).get()?, state: ir.state(op) })
    }
}

impl Layer {
    /// The layer that gives `value` to its only user.
    pub(super) fn giving(rw: &Rewriter, value: Value) -> Result<Self, Declined> {
        rw.defining_op(value)
            .filter(|_| rw.has_one_use(value))
            .and_then(|op| Self::bind(rw, op))
            .matched()
    }

    /// The users of `value`, if they are a few layers that have it as their input.
    pub(super) fn all_taking(rw: &Rewriter, value: Value) -> Option<Vec<Self>> {
        const MOST: usize = 8;
        let layer =
            |used: Use| Self::bind(rw, used.user).filter(|layer| layer.roles.input == used.index());
        rw.uses(value).nth(MOST).is_none().then(|| rw.uses(value).map(layer).collect())?
    }

    pub(super) fn is<T: Op>(&self) -> bool {
        self.state.def == T::def()
    }

    pub(super) fn is_linear(&self) -> bool {
        self.state.attrs.get(Activation::ATTRIBUTE) == Some(Activation::None)
    }

    /// Whether its weights and bias are floats that can be changed.
    pub(super) fn is_editable(&self, rw: &Rewriter) -> bool {
        is_float(rw, self.filter())
            && replaceable(rw, self.filter()).is_some()
            && self.bias(rw).is_ok()
    }

    pub(super) fn input(&self) -> Value {
        self.state.operands[self.roles.input]
    }

    /// `constant` as a vector along the filter's last axis, if it varies only by input channel.
    pub(super) fn per_input_channel(
        &self,
        rw: &Rewriter,
        constant: Value,
    ) -> Result<Term, Declined> {
        let known = rw.known(constant)?;
        let filter = dims(rw, self.filter())?;
        let count = Dim::product(known.dims()?);
        let is_per_channel = known.dims()?.last() == Some(&count) && filter.last() == Some(&count);
        require!(!filter.is_empty() && (count == Dim::ONE || is_per_channel));
        Ok(known.reshape(&[count])?)
    }

    pub(super) fn shift_bias(&mut self, rw: &mut Rewriter, shift: &Term) -> Result<(), Declined> {
        let bias = self.bias(rw)?.map_or(Ok(shift.clone()), |bias| bias.add(shift))?;
        self.set(rw, self.roles.bias, &bias)
    }

    pub(super) fn filter(&self) -> Value {
        self.state.operands[self.roles.filter]
    }

    pub(super) fn channels(&self, rw: &Rewriter) -> Result<Dim, Declined> {
        dims(rw, self.filter())?.get(self.roles.channel_axis).copied().matched()
    }

    /// The bias, which must be constant if there is one.
    pub(super) fn bias(&self, rw: &Rewriter) -> Result<Option<Term>, Declined> {
        let bias = self.state.operands[self.roles.bias];
        if rw.ty(bias).is_none() { Ok(None) } else { rw.known(bias).map(Some) }
    }

    pub(super) fn set(
        &mut self,
        rw: &mut Rewriter,
        operand: usize,
        constant: &Term,
    ) -> Result<(), Declined> {
        self.state.operands[operand] = rw.add_known(constant)?;
        Ok(())
    }

    /// Multiplies the filter by the vector `factors` along `axis`.
    pub(super) fn scale_filter(
        &mut self,
        rw: &mut Rewriter,
        axis: usize,
        factors: &Term,
    ) -> Result<(), Declined> {
        // An infinite factor would turn the weights that are zero into NaN.
        require!(
            factors.tensor()?.unrepeated().to_vec::<f64>().iter().all(|factor| factor.is_finite())
        );
        let filter = replaceable(rw, self.filter()).matched()?;
        let mut spread = vec![Dim::ONE; filter.rank()? - axis];
        [spread[0]] = factors.dims_array()?;
        self.set(rw, self.roles.filter, &filter.mul(&factors.reshape(&spread)?)?)
    }
}
