//! The simple recurrent layer: one step, a sequence, and a sequence in both directions.

use tensorkiln_ir::interfaces::{Overwrites, Streaming};

use super::{ASYMMETRIC, Cell, Products, Sequence, run_once};
use crate::Activation;
use crate::ops::listed::{exactly, listed};
use crate::ops::prelude::*;

const TIME_MAJOR: Slot = Slot::Bool("time_major");

listed! { OPS;
    /// One step. The operands are the input, its weights, those of the state, a bias and the state.
    #[op(implements(Semantics), with = Overwrites(&[4]), with = Streaming)]
    Rnn "rnn" Rnn [Activation::SLOT, ASYMMETRIC] {
        #[op(name = "fused_activation_function", default = Activation::None)]
        activation: Activation,
        #[op(default)]
        asymmetric_quantize_inputs: bool,
    };
    /// An [`Rnn`] over a sequence.
    #[op(implements(Semantics), with = Overwrites(&[4]))]
    UnidirectionalSequenceRnn "unidirectional_sequence_rnn"
    SequenceRnn [TIME_MAJOR, Activation::SLOT, ASYMMETRIC] {
        #[op(name = "fused_activation_function", default = Activation::None)]
        activation: Activation,
        #[op(default)]
        time_major: bool,
        #[op(default)]
        asymmetric_quantize_inputs: bool,
    };
    /// After the sequence come the four other operands of an [`Rnn`] for each direction, a second
    /// sequence, and its weights for each direction.
    #[op(implements(Semantics), with = Overwrites(&[4, 8]))]
    BidirectionalSequenceRnn "bidirectional_sequence_rnn"
    BidirectionalSequenceRnn [TIME_MAJOR, Activation::SLOT, Slot::Bool("merge_outputs"), ASYMMETRIC] {
        #[op(name = "fused_activation_function", default = Activation::None)]
        activation: Activation,
        #[op(default)]
        time_major: bool,
        #[op(default)]
        merge_outputs: bool,
        #[op(default)]
        asymmetric_quantize_inputs: bool,
    };
}

struct SimpleCell<'m> {
    products: Products<'m>,
    /// The weights of the input and of the state, the bias, and the state.
    parameters: [Value; 4],
    auxiliary_weights: Option<Value>,
    activation: Activation,
}

impl<'m> SimpleCell<'m> {
    fn new(
        m: &'m Math<'m>,
        inputs: &[Value],
        activation: Activation,
        is_asymmetric: bool,
    ) -> Result<Self> {
        let [input, parameters @ ..] = exactly::<5>(inputs)?;
        let products = Products { m, input, is_asymmetric };
        Ok(Self { products, parameters, auxiliary_weights: None, activation })
    }
}

impl Cell for SimpleCell<'_> {
    fn states(&self) -> Vec<Value> {
        vec![self.parameters[3]]
    }

    fn step(&self, x: &Term, auxiliary: Option<&Term>, states: &[Term]) -> Result<Vec<Term>> {
        let [direct, recurrent, bias, _] = self.parameters;
        let mut sum = self.products.biased(self.products.of(x, direct)?, bias)?;
        if let Some((x, weights)) = auxiliary.zip(self.auxiliary_weights) {
            sum = sum.add(&self.products.of(x, weights)?)?;
        }
        Ok(vec![self.activation.of(sum.add(&self.products.of(&states[0], recurrent)?)?)?])
    }
}

impl Semantics for Rnn {
    fn define(&self, m: &Math) -> Result<Terms> {
        let cell =
            SimpleCell::new(m, &self.inputs, self.activation, self.asymmetric_quantize_inputs)?;
        run_once(m, self.inputs[0], &cell)
    }
}

impl Semantics for UnidirectionalSequenceRnn {
    fn define(&self, m: &Math) -> Result<Terms> {
        let cell =
            SimpleCell::new(m, &self.inputs, self.activation, self.asymmetric_quantize_inputs)?;
        Sequence::forward(m, &m[self.inputs[0]], self.time_major).run(&cell)
    }
}

impl Semantics for BidirectionalSequenceRnn {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [input, own @ .., second, forward_weights, backward_weights] =
            exactly::<12>(&self.inputs)?;
        let [forward, backward] =
            [(0, forward_weights), (4, backward_weights)].map(|(start, weights)| SimpleCell {
                products: Products { m, input, is_asymmetric: self.asymmetric_quantize_inputs },
                parameters: std::array::from_fn(|at| own[start + at]),
                auxiliary_weights: Some(weights),
                activation: self.activation,
            });
        Sequence::forward(m, &m[input], self.time_major).run_both_ways(
            [&forward, &backward],
            second,
            forward_weights,
            self.merge_outputs,
        )
    }
}
