//! The fused LSTM.

use tensorkiln_ir::interfaces::Overwrites;
use tensorkiln_ir::tensor::{Contraction, Unary};
use tensorkiln_ir::{Ir, OpId};

use super::linear::{is_hybrid, rounded};
use super::prelude::*;
use super::{Activation, Lstm, State};

pub(super) const OPS: OpList = ops![UnidirectionalSequenceLstm];

/// Runs an LSTM over a sequence, from its [`State`](super::State), and gives each step's output.
/// It overwrites that state.
///
/// After the sequence, the operands are per gate (input, forget, cell, output) four weights for the
/// input and four for the last output. Three peepholes, four biases, a projection and its bias,
/// the output state and the cell state follow, and perhaps four scales of a layer norm.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.unidirectional_sequence_lstm", implements(Semantics))]
#[op(with = Overwrites(&[1 + STATES, 2 + STATES]))]
#[op(with = Builtin::new(Opcode::UnidirectionalSequenceLstm)
    .options(OptionsTable::UnidirectionalSequenceLstm, &[
    Activation::SLOT,
    Slot::Float("cell_clip"),
    Slot::Float("proj_clip"),
    Slot::Bool("time_major"),
    Slot::Bool("asymmetric_quantize_inputs"),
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

const RECURRENT: usize = 4;
const PEEPHOLES: usize = 8;
const BIASES: usize = 11;
const PROJECTION: usize = 15;
const STATES: usize = 17;
const NORMS: usize = 19;

impl State {
    /// The positions of the operands that `op` overwrites, but that are no states yet.
    pub(crate) fn missing(ir: &Ir, op: OpId) -> Vec<usize> {
        let is_lstm = ir.is::<UnidirectionalSequenceLstm>(op) || ir.is::<Lstm>(op);
        let is_plain = |&at: &usize| {
            ir.operands(op).get(at).is_some_and(|&operand| ir.producer::<State>(operand).is_none())
        };
        (1 + STATES..1 + NORMS).filter(|at| is_lstm && is_plain(at)).collect()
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

    /// The next output and cell state.
    fn step(&self, m: &Math, x: &Term, [output, cell]: [Term; 2]) -> Result<[Term; 2]> {
        let given = |at: usize| m.optional(*self.parameters.get(at)?);
        let is_symmetric = self.asymmetric_quantize_inputs != Some(true);
        let as_factor = |x: &Term, at: usize| match is_hybrid(m, self.input, self.parameters[at]) {
            true => rounded(x, 1, is_symmetric),
            false => Ok(x.clone()),
        };
        let times = |x: &Term, at: usize| match given(at) {
            Some(diagonal) if diagonal.rank()? == 1 => x.mul(diagonal),
            _ => as_factor(x, at)?.dot(
                &m[self.parameters[at]],
                Contraction { batch: Vec::new(), summed: vec![[1, 1]] },
            ),
        };
        let plus = |x: Term, at: usize| given(at).map_or(Ok(x.clone()), |bias| x.add(bias));
        let gate = |number: usize, peephole: Option<(usize, &Term)>| {
            let mut sum = times(x, number)?.add(&times(&output, RECURRENT + number)?)?;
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
            plus(sum, BIASES + number)
        };
        let clipped = |x: Term, limit: f32| {
            if limit > 0.0 { x.clamp((-limit).into(), limit.into()) } else { Ok(x) }
        };
        let forget = gate(1, Some((1, &cell)))?.unary(Unary::Logistic)?;
        let admit = match given(0) {
            Some(_) => gate(0, Some((0, &cell)))?.unary(Unary::Logistic)?,
            None => forget.literal(1.0).sub(&forget)?,
        };
        let news = admit.mul(&self.activation.of(gate(2, None)?)?)?;
        let cell = clipped(forget.mul(&cell)?.add(&news)?, self.cell_clip)?.computed();
        let mut output = gate(3, Some((2, &cell)))?
            .unary(Unary::Logistic)?
            .mul(&self.activation.of(cell.clone())?)?;
        if given(PROJECTION).is_some() {
            output = clipped(plus(times(&output, PROJECTION)?, PROJECTION + 1)?, self.proj_clip)?;
        }
        Ok([output.computed(), cell])
    }
}

impl Semantics for UnidirectionalSequenceLstm {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(self.parameters.len() >= NORMS, "an LSTM has 20 or 24 operands");
        let input = &m[self.input];
        let axis = i64::from(!self.time_major);
        let [first, second, _] = input.dims_array()?;
        let [output, cell] = [0, 1].map(|at| &m[self.parameters[STATES + at]]);
        if input.is_opaque() {
            let shape = tensorkiln_ir::tensor::Shape::new([first, second, output.dim(-1)?]);
            return Ok(Term::unknown(input.dtype(), shape).into());
        }
        let mut state = [output.clone(), cell.clone()];
        let mut outputs = Vec::new();
        for x in input.unstack(axis, if self.time_major { first } else { second }.known()?)? {
            state = self.step(m, &x, state)?;
            outputs.push(state[0].clone());
        }
        Ok(Terms::from(Term::stack(&outputs, axis)?).overwriting(state.into()))
    }
}
