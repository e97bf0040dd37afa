//! The LSTM: one step, a sequence, and a sequence in both directions.

use tensorkiln_ir::interfaces::{Overwrites, Streaming};
use tensorkiln_ir::tensor::Unary;
use tensorkiln_ir::{Ir, OpId, RegionId};

use super::lstm_operands::{self, CELL_STATE, OUTPUT_STATE};
use super::{ASYMMETRIC, Cell, Products, Sequence, run_once};
use crate::ops::listed::{exactly, listed};
use crate::ops::prelude::*;
use crate::{Activation, State};

pub(in crate::ops) const FUSED: OpList = ops![UnidirectionalSequenceLstm];

const CELL_CLIP: Slot = Slot::Float("cell_clip");
const PROJ_CLIP: Slot = Slot::Float("proj_clip");

/// Runs an LSTM over a sequence, from its [`State`], and gives each step's output.
/// It overwrites that state.
///
/// After the sequence, the operands are per gate (input, forget, cell, output) four weights for the
/// input and four for the last output. Three peepholes, four biases, a projection and its bias,
/// the output state and the cell state follow, and perhaps four scales of a layer norm.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.unidirectional_sequence_lstm", implements(Semantics))]
#[op(with = Overwrites(&[OUTPUT_STATE, CELL_STATE]))]
#[op(with = Builtin::new(Opcode::UnidirectionalSequenceLstm)
    .options(OptionsTable::UnidirectionalSequenceLstm, &[
    Activation::SLOT,
    CELL_CLIP,
    PROJ_CLIP,
    Slot::Bool("time_major"),
    ASYMMETRIC,
    Slot::Bool("diagonal_recurrent_tensors"),
]))]
pub struct UnidirectionalSequenceLstm {
    /// The sequence.
    pub input: Value,
    /// The other operands, in the order above.
    pub parameters: Vec<Value>,
    /// Applied to the cell gate and to the cell state.
    #[op(name = "fused_activation_function")]
    pub activation: Activation,
    /// The bound on the cell state's magnitude, or 0 for none.
    #[op(default)]
    pub cell_clip: f32,
    /// The bound on the projection's magnitude, or 0 for none.
    #[op(default)]
    pub proj_clip: f32,
    /// Whether time is the first axis, and the batch the second.
    pub time_major: bool,
    /// Whether the floats that meet quantized weights are rounded with a zero point.
    pub asymmetric_quantize_inputs: Option<bool>,
}

listed! { OPS;
    /// One step of an LSTM, with the operands of a [`UnidirectionalSequenceLstm`].
    ///
    /// The basic kernel has five instead: the input, the last output, the weights of both for all
    /// gates, their biases, and the cell state. It gives the output, the cell state, and two steps
    /// on the way.
    #[op(implements(Semantics), with = Overwrites(&[OUTPUT_STATE, CELL_STATE]), with = Streaming)]
    pub Lstm "lstm" Lstm [
        Activation::SLOT, CELL_CLIP, PROJ_CLIP, Slot::Choice("kernel_type", &["FULL", "BASIC"]), ASYMMETRIC,
    ] {
        /// Applied to the cell gate and to the cell state.
        #[op(name = "fused_activation_function", default = Activation::None)]
        pub activation: Activation,
        /// The bound on the cell state's magnitude, or 0 for none.
        #[op(default)]
        pub cell_clip: f32,
        /// The bound on the projection's magnitude, or 0 for none.
        #[op(default)]
        pub proj_clip: f32,
        /// Whether the floats that meet quantized weights are rounded with a zero point.
        pub asymmetric_quantize_inputs: Option<bool>,
        /// TensorFlow gives the op one region, which it leaves empty.
        pub regions: Vec<RegionId>,
    };
    /// After the sequence come the weights and biases of a [`UnidirectionalSequenceLstm`] for each
    /// direction, the states of each, a second sequence, and its weights per direction and gate.
    #[op(implements(Semantics), with = Overwrites(&[35, 36, 37, 38]))]
    BidirectionalSequenceLstm "bidirectional_sequence_lstm" BidirectionalSequenceLstm [
        Activation::SLOT, CELL_CLIP, PROJ_CLIP, Slot::Bool("merge_outputs"), Slot::BoolOr("time_major", true),
        ASYMMETRIC,
    ] {
        #[op(name = "fused_activation_function", default = Activation::None)]
        activation: Activation,
        #[op(default)]
        cell_clip: f32,
        #[op(default)]
        proj_clip: f32,
        #[op(default)]
        merge_outputs: bool,
        #[op(default = true)]
        time_major: bool,
        #[op(default)]
        asymmetric_quantize_inputs: bool,
    };
}

/// Positions among the operands that follow the input.
const RECURRENT: usize = lstm_operands::RECURRENT_WEIGHTS - 1;
const PEEPHOLES: usize = lstm_operands::PEEPHOLES - 1;
const BIASES: usize = lstm_operands::BIASES - 1;
const PROJECTION: usize = lstm_operands::PROJECTION - 1;
const STATES: usize = OUTPUT_STATE - 1;
const NORMS: usize = lstm_operands::NORMS - 1;

impl State {
    /// The positions of the operands that `op` overwrites, but that are no states yet.
    pub(crate) fn missing(ir: &Ir, op: OpId) -> Vec<usize> {
        let is_lstm = ir.is::<UnidirectionalSequenceLstm>(op) || ir.is::<Lstm>(op);
        let is_plain = |&at: &usize| {
            ir.operands(op).get(at).is_some_and(|&operand| ir.producer::<State>(operand).is_none())
        };
        (OUTPUT_STATE..=CELL_STATE).filter(|at| is_lstm && is_plain(at)).collect()
    }
}

impl UnidirectionalSequenceLstm {
    /// A plain LSTM, from the weights for input and output and the biases of each gate.
    pub fn plain(
        input: Value,
        [direct, recurrent, biases]: [[Value; 4]; 3],
        states: [Value; 2],
        none: Value,
    ) -> Self {
        let parameters =
            [&direct[..], &recurrent, &[none; 3], &biases, &[none; 2], &states, &[none; 4]]
                .concat();
        Self {
            input,
            parameters,
            activation: Activation::Tanh,
            cell_clip: 0.0,
            proj_clip: 0.0,
            time_major: true,
            asymmetric_quantize_inputs: None,
        }
    }
}

struct LstmCell<'m> {
    products: Products<'m>,
    parameters: &'m [Value],
    /// Those of a second input, per gate.
    auxiliary_weights: &'m [Value],
    activation: Activation,
    cell_clip: f32,
    proj_clip: f32,
}

fn clipped(x: Term, limit: f32) -> Result<Term> {
    if limit > 0.0 { x.clamp((-limit).into(), limit.into()) } else { Ok(x) }
}

/// The next cell state. With no input gate, it admits as much as it forgets.
fn updated(cell: &Term, admit: Option<Term>, forget: Term, news: &Term) -> Result<Term> {
    let forget = forget.unary(Unary::Logistic)?;
    let admit = match admit {
        Some(gate) => gate.unary(Unary::Logistic)?,
        None => forget.literal(1.0).sub(&forget)?,
    };
    forget.mul(cell)?.add(&admit.mul(news)?)
}

impl Cell for LstmCell<'_> {
    fn states(&self) -> Vec<Value> {
        self.parameters[STATES..NORMS].to_vec()
    }

    fn step(&self, x: &Term, auxiliary: Option<&Term>, states: &[Term]) -> Result<Vec<Term>> {
        let Self { products, parameters, activation, .. } = *self;
        let output = &states[0];
        let cell = &states[1];
        let given = |at: usize| products.m.optional(*parameters.get(at)?);
        let times = |x: &Term, at: usize| match given(at) {
            Some(diagonal) if diagonal.rank()? == 1 => x.mul(diagonal),
            _ => products.of(x, parameters[at]),
        };
        let gate = |number: usize, peephole: Option<(usize, &Term)>| {
            let mut sum = times(x, number)?.add(&times(output, RECURRENT + number)?)?;
            if let Some((x, &weights)) = auxiliary.zip(self.auxiliary_weights.get(number)) {
                sum = sum.add(&products.of(x, weights)?)?;
            }
            if let Some((weights, cell)) =
                peephole.and_then(|(at, cell)| Some((given(PEEPHOLES + at)?, cell)))
            {
                sum = sum.add(&cell.mul(weights)?)?;
            }
            if let Some(scale) = given(NORMS + number) {
                let centered = sum.sub(&sum.mean(&[1], true)?)?;
                sum = centered
                    .mul(&centered.square()?.mean(&[1], true)?.offset(1e-8)?.unary(Unary::Rsqrt)?)?
                    .mul(scale)?;
            }
            products.biased(sum, parameters[BIASES + number])
        };
        let admit = given(0).map(|_| gate(0, Some((0, cell)))).transpose()?;
        let cell =
            updated(cell, admit, gate(1, Some((1, cell)))?, &activation.of(gate(2, None)?)?)?;
        let cell = clipped(cell, self.cell_clip)?.computed();
        let mut output = gate(3, Some((2, &cell)))?
            .unary(Unary::Logistic)?
            .mul(&activation.of(cell.clone())?)?;
        if given(PROJECTION).is_some() {
            let projected =
                products.biased(times(&output, PROJECTION)?, parameters[PROJECTION + 1]);
            output = clipped(projected?, self.proj_clip)?;
        }
        Ok(vec![output, cell])
    }
}

impl Semantics for UnidirectionalSequenceLstm {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(self.parameters.len() >= NORMS, "an LSTM has 20 or 24 operands");
        let Self { input, ref parameters, activation, cell_clip, proj_clip, .. } = *self;
        let is_asymmetric = self.asymmetric_quantize_inputs == Some(true);
        let products = Products { m, input, is_asymmetric };
        let cell = LstmCell {
            products,
            parameters,
            auxiliary_weights: &[],
            activation,
            cell_clip,
            proj_clip,
        };
        Sequence::forward(m, &m[input], self.time_major).run(&cell)
    }
}

impl Semantics for Lstm {
    fn define(&self, m: &Math) -> Result<Terms> {
        if let Ok(operands) = exactly(&self.inputs) {
            return basic_step(m, operands);
        }
        ensure!(self.inputs.len() > NORMS, "an LSTM has 5, 20 or 24 operands");
        let Self { activation, cell_clip, proj_clip, .. } = *self;
        let input = self.inputs[0];
        let is_asymmetric = self.asymmetric_quantize_inputs == Some(true);
        let products = Products { m, input, is_asymmetric };
        let parameters = &self.inputs[1..];
        let cell = LstmCell {
            products,
            parameters,
            auxiliary_weights: &[],
            activation,
            cell_clip,
            proj_clip,
        };
        run_once(m, input, &cell)
    }
}

/// The basic kernel ignores the op's options, and has its gates in another order.
fn basic_step(m: &Math, [input, output, weights, biases, cell]: [Value; 5]) -> Result<Terms> {
    let products = Products { m, input, is_asymmetric: false };
    let joined = Term::concat(&[m[input].with_rank(2)?, m[output].clone()], 1)?;
    let gates = products.biased(products.of(&joined, weights)?, biases)?.computed();
    let parts = gates.split_evenly(1, 4)?;
    let [admit, news, forget, emit] = std::array::from_fn(|at| parts[at].clone());
    let cell = m[cell].with_shape(news.shape())?;
    let cell = updated(&cell, Some(admit), forget, &news.unary(Unary::Tanh)?)?.computed();
    let output = emit.unary(Unary::Logistic)?.mul(&cell.unary(Unary::Tanh)?)?;
    Ok(vec![output, cell, joined, gates].into())
}

impl Semantics for BidirectionalSequenceLstm {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [input, operands @ ..] = exactly::<48>(&self.inputs)?;
        let (weights, rest) = operands.split_at(2 * STATES);
        let (states, rest) = rest.split_at(4);
        let second = rest[0];
        let second_weights = &rest[1..];
        let parameters = [0, 1]
            .map(|way| [&weights[way * STATES..][..STATES], &states[way * 2..][..2]].concat());
        let [forward, backward] = [0, 1].map(|way| LstmCell {
            products: Products { m, input, is_asymmetric: self.asymmetric_quantize_inputs },
            parameters: &parameters[way],
            auxiliary_weights: &second_weights[way * 4..][..4],
            activation: self.activation,
            cell_clip: self.cell_clip,
            proj_clip: self.proj_clip,
        });
        // The first gate is left out if it is coupled to the second.
        Sequence::forward(m, &m[input], self.time_major).run_both_ways(
            [&forward, &backward],
            second,
            second_weights[1],
            self.merge_outputs,
        )
    }
}
