//! The layer of keyword spotters whose filters have a low rank (Nakkiran et al., 2015).

use tensorkiln_ir::interfaces::{Overwrites, Streaming};
use tensorkiln_ir::tensor::{Dim, Shape, Span};

use super::{ASYMMETRIC, Products};
use crate::Activation;
use crate::ops::listed::{exactly, listed};
use crate::ops::prelude::*;

listed! { OPS;
    /// A recurrent layer whose filter is factored into low-rank parts over features and time. The
    /// operands are the input, the weights of `[filters, features]` and of `[filters, steps]`, a bias,
    /// and the state, which has each filter's last steps.
    #[op(implements(Semantics), with = Overwrites(&[4]), with = Streaming)]
    pub Svdf "svdf" Svdf [Slot::Int("rank"), Activation::SLOT, ASYMMETRIC] {
        /// How many filters add up to one unit.
        #[op(default)]
        pub rank: i32,
        /// Applied to the result.
        #[op(name = "fused_activation_function", default = Activation::None)]
        pub activation: Activation,
        /// Whether the floats that meet quantized weights are rounded with a zero point.
        #[op(default)]
        pub asymmetric_quantize_inputs: bool,
    };
}

impl Svdf {
    /// The `state` after each filter has dropped its oldest step, and gained one of the `features`.
    pub(crate) fn advance(state: &Term, features: &Term, time_weights: &Term) -> Result<Term> {
        let [filters, steps] = time_weights.dims_array()?;
        let [batch, _] = state.dims_array()?;
        ensure!(steps != Dim::new(0), "the weights over time must not be empty");
        let features = features.with_shape(&Shape::new([batch, filters]))?;
        let memory = state.reshape(&[batch, filters, steps])?;
        let kept = memory.slice_axis(2, Span { begin: Some(1), ..Span::ALL })?;
        Ok(Term::concat(&[kept, features.expand_dims(2)?], 2)?.reshape(state.dims()?)?.computed())
    }

    /// For each unit, the weighted sum of its filters' steps.
    pub(crate) fn filter(&self, state: &Term, time_weights: &Term) -> Result<Term> {
        ensure!(self.rank > 0, "the rank must be positive, not {}", self.rank);
        let [filters, steps] = time_weights.dims_array()?;
        let rank = self.rank as usize;
        let by_unit = [filters.divide(rank)?, Dim::product(&[Dim::new(rank), steps])];
        let memory = state.reshape(&[state.dim(0)?, by_unit[0], by_unit[1]])?;
        memory.mul(&time_weights.reshape(&by_unit)?)?.sum(&[2], false)
    }
}

impl Semantics for Svdf {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [input, feature_weights, time_weights, bias, state] = exactly(&self.inputs)?;
        let products = Products { m, input, is_asymmetric: self.asymmetric_quantize_inputs };
        let features = products.of(&m[input].with_rank(2)?, feature_weights)?;
        let state = Self::advance(&m[state], &features, &m[time_weights])?;
        let sums = products.biased(self.filter(&state, &m[time_weights])?, bias)?;
        Ok(self.activation.apply(sums)?.overwriting(vec![state]))
    }
}
