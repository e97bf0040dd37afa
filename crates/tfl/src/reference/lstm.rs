//! The LSTMs with 8 bits outside, and 16 for their gates and their cell.

use std::cell::OnceCell;
use std::sync::OnceLock;

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::DType::{F32, I8, I16, I32, I64, U8};
use tensorkiln_ir::tensor::primitive::Requantize;
use tensorkiln_ir::tensor::{Binary, Dim, Error, Result, Tensor, Term, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::fixed_point::{Fixed16, shift_right, shift_right_ties_up};
use super::formula::Formula;
use super::multiplier::{Multiplier, Multipliers, power_of_two, store, truncate};
use super::sums::{Factor, by_matrix, sums};
use crate::INTERMEDIATES;
use crate::builtin::Opcode;
use crate::lstm_operands::*;

/// The order of the gates in a run of operands.
const INPUT_GATE: usize = 0;
const FORGET_GATE: usize = 1;
const CELL_GATE: usize = 2;
const OUTPUT_GATE: usize = 3;

/// The integer bits of a gate before its activation.
const GATE_BITS: i32 = 3;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Vec<Term>>> {
    match call.code {
        Opcode::Lstm if call.operands.len() == 5 => return basic(call),
        Opcode::Lstm | Opcode::UnidirectionalSequenceLstm => {}
        _ => return None,
    }
    let x = call.quantized(0).filter(|x| x.encoding.dtype == I8)?;
    let output = call.quantized(OUTPUT_STATE).filter(|state| state.encoding.dtype == I8)?;
    let cell = call.quantized(CELL_STATE).filter(|state| state.encoding.dtype == I16)?;
    let inner: Vec<Type> = call.attr(INTERMEDIATES)?;
    if inner.len() == 12 {
        // That kernel reads some of its scales from beyond the end of their array.
        return Some(Err(Error::Unsupported("an LSTM whose gates have 8 bits".into())));
    }
    let hidden = Encoding::of(*inner.get(4)?).filter(|hidden| hidden.dtype == I8)?;
    let result = Encoding::of(call.result_type()?)?;
    let exponent = power_of_two(cell.encoding.scale).filter(|power| (-15..=-9).contains(power));
    let Some(exponent) = exponent else {
        let message = "LiteRT needs a power of two from 2^-15 to 2^-9 as the cell's scale";
        return Some(Err(Error::Invalid(message.into())));
    };
    let matrices = Default::default();
    Some(Lstm { call, inner, hidden, result, cell, exponent, matrices }.run(&x, output))
}

struct Lstm<'a> {
    call: &'a Call<'a>,
    /// The types of the gates before their layer norms.
    inner: Vec<Type>,
    /// Of the output before its projection.
    hidden: Encoding,
    result: Encoding,
    /// The cell before the first step.
    cell: Quantized,
    /// The cell's scale is 2 to this power.
    exponent: i32,
    /// By operand, so that all steps of a trace share their weights.
    matrices: [OnceCell<Result<Term>>; PROJECTION + 1],
}

/// What a step starts from, with a row for each member of the batch.
struct State {
    x: Quantized,
    output: Quantized,
    cell: Formula,
}

fn saturate(x: &Formula) -> Formula {
    x.clamp(i16::MIN.into(), i16::MAX.into())
}

/// Limits `x` to `±limit`, which counts if it is at least one step.
fn clip(x: Formula, limit: Option<f32>, encoding: Encoding) -> Formula {
    match ((limit.unwrap_or(0.0) / encoding.scale) as i32).min(encoding.greatest) {
        steps @ 1.. => x.clamp(-steps, steps),
        _ => x,
    }
}

/// `parameters` as one `i32` for each column of `rows`.
fn along(rows: &Formula, parameters: &Term) -> Formula {
    rows.then(|rows| {
        let row = if parameters.rank()? == 1 { parameters.clone() } else { parameters.flat()? };
        let count = row.dim(0)?;
        let units = rows.dim(-1)?;
        ensure!(count == units, "{count} parameters do not fit {units} units");
        row.convert(I32)
    })
}

/// Applies a `function` of 16 bits. Known rows are short, so each step of the formula would cost
/// more than its arithmetic. They are looked up in a `table` that is filled once.
fn activated(
    x: &Formula,
    table: &OnceLock<Formula>,
    function: impl Fn(Fixed16) -> Fixed16,
) -> Formula {
    let formula = |x: Formula| function(Fixed16::new(x)).raw();
    match x.known() {
        Some(_) => {
            table.get_or_init(|| formula(Formula::every(I16)).computed()).at(&x.to(I16).unsigned())
        }
        None => formula(x.clone()),
    }
}

fn logistic(x: &Formula) -> Formula {
    static TABLE: OnceLock<Formula> = OnceLock::new();
    activated(x, &TABLE, |x| x.logistic(GATE_BITS))
}

/// For up to six `integer_bits`.
fn tanh(x: &Formula, integer_bits: i32) -> Formula {
    static TABLES: [OnceLock<Formula>; 7] = [const { OnceLock::new() }; 7];
    activated(x, &TABLES[integer_bits as usize], |x| x.tanh(integer_bits))
}

/// The basic kernel, on `uint8`. It has fixed scales for all but its weights.
fn basic(call: &Call<'_>) -> Option<Result<Vec<Term>>> {
    /// The integer bits of the cell state.
    const CELL_BITS: i32 = 4;
    let of_type = |at: usize, dtype| call.quantized(at).filter(|x| x.encoding.dtype == dtype);
    let x = of_type(0, U8)?;
    let output = of_type(1, U8)?;
    let weights = of_type(2, U8)?;
    let bias = of_type(3, I32)?;
    let cell = of_type(4, I16)?;
    let next_cell = Encoding::of(call.ir.ty(*call.ir.results(call.op).get(1)?))?;
    let outside = Encoding { zero: 128, ..x.encoding };
    let step = || {
        let is_fixed = power_of_two(next_cell.scale) == Some(CELL_BITS - 15);
        ensure!(is_fixed, "LiteRT needs 2^-11 as the cell's scale");
        let joined = Term::concat(&[x.stored.with_rank(2)?, output.stored], 1)?.computed();
        let rows = Factor::new(joined.clone(), outside);
        let matrix = Factor::new(weights.stored.transpose(&[1, 0])?, weights.encoding);
        let sums = biased(Formula(sums([&rows, &matrix], 1, I32, &by_matrix)), Some(&bias.stored));
        let ratio = Multiplier::new(bias.encoding.scale).shifted(15 - GATE_BITS);
        // Its matrix product rounds ties up.
        let bits = -ratio.exponent.min(0);
        let raised = ratio.shifted(bits).times(&sums, Requantize::PLAIN);
        let steps = if bits > 0 { shift_right_ties_up(&raised, bits) } else { raised };
        let gates = saturate(&steps).computed().0?;
        let parts = gates.split_evenly(1, 4)?;
        let [admit, news, forget, emit] = std::array::from_fn(|at| Formula::from(&parts[at]));
        let cell = Fixed16::new(Formula::from(&cell.stored.with_shape(parts[0].shape())?).to(I32));
        let added = Fixed16::new(logistic(&admit)) * Fixed16::new(tanh(&news, GATE_BITS));
        let kept = Fixed16::new(logistic(&forget)) * cell;
        let cell = saturate(&(added.shifted(-CELL_BITS).raw() + kept.raw())).computed();
        let narrow = Fixed16::new(cell.clone()).shifted(CELL_BITS - GATE_BITS).raw();
        let output = Fixed16::new(logistic(&emit)) * Fixed16::new(tanh(&narrow, GATE_BITS));
        let output = store(&shift_right(&output.raw(), 8), outside);
        Ok(vec![output.computed().0?, cell.to(I16).0?, joined, gates.convert(I16)?])
    };
    Some(step())
}

impl Lstm<'_> {
    /// The outputs, and the states after the last step. The steps are unrolled.
    fn run(&self, x: &Quantized, mut output: Quantized) -> Result<Vec<Term>> {
        let shapes = [&output, &self.cell].map(|state| state.stored.shape().clone());
        let is_one_step = self.call.code == Opcode::Lstm;
        let sequence = if is_one_step { x.stored.expand_dims(0)? } else { x.stored.clone() };
        let sequence = sequence.with_rank(3)?;
        let axis = i64::from(!is_one_step && self.call.attr("time_major") != Some(true));
        let rows = [sequence.dim(1 - axis)?, Dim::UNKNOWN];
        let mut cell = self.cell.steps().then(|cell| cell.reshape(&rows));
        output.stored = output.stored.reshape(&rows)?;
        let mut outputs = Vec::new();
        for stored in sequence.unstack(axis, sequence.dim(axis)?.known()?)? {
            let mut state = State { x: Quantized { stored, encoding: x.encoding }, output, cell };
            let hidden = self.step(&mut state)?;
            State { output, cell, .. } = state;
            output.stored = self.project(&hidden, output.encoding)?.computed();
            outputs.push(output.stored.clone());
        }
        let cell = cell.then(|steps| steps.offset(self.cell.encoding.zero.into())?.convert(I16));
        let states =
            [output.stored.reshape(shapes[0].dims()?)?, cell.0?.reshape(shapes[1].dims()?)?];
        let outputs = if is_one_step { output.stored } else { Term::stack(&outputs, axis)? };
        Ok([vec![outputs.computed()], states.into()].concat())
    }

    /// Updates the cell, and gives the output before its projection, with 30 bits after the point.
    fn step(&self, state: &mut State) -> Result<Formula> {
        let forget = logistic(&self.gate(FORGET_GATE, state)?);
        let admit = match self.call.term(DIRECT_WEIGHTS) {
            Some(_) => logistic(&self.gate(INPUT_GATE, state)?),
            None => forget.like(Fixed16::ONE) - &forget,
        };
        let news = tanh(&self.gate(CELL_GATE, state)?, GATE_BITS);
        let kept = shift_right(&(forget * &state.cell), 15);
        let added = shift_right(&(admit * news), 30 + self.exponent);
        state.cell =
            clip(saturate(&(kept + added)), self.call.attr("cell_clip"), self.cell.encoding)
                .computed();
        Ok(logistic(&self.gate(OUTPUT_GATE, state)?) * tanh(&state.cell, 15 + self.exponent))
    }

    fn parameter(&self, operand: usize) -> Result<Quantized> {
        let missing = || Error::Invalid(format!("operand {operand} needs integers with one scale"));
        self.call.quantized(operand).filter(|x| x.encoding.dtype.bits() <= 16).ok_or_else(missing)
    }

    /// `x` times the weights at `operand`, plus any bias, in steps of `scale`.
    fn dense(
        &self,
        x: &Quantized,
        operand: usize,
        bias: Option<&Term>,
        scale: f32,
    ) -> Result<Term> {
        let weights = self.parameter(operand)?;
        let matrix = self.matrices[operand].get_or_init(|| {
            let matrix = weights.stored.transpose(&[1, 0])?;
            if self.call.is_known() { Ok(matrix) } else { matrix.convert(I32) }
        });
        let matrix = Factor::new(matrix.clone()?, Encoding { zero: 0, ..weights.encoding });
        let rows = Factor::new(x.stored.clone(), x.encoding);
        let sums = biased(Formula(sums([&rows, &matrix], 1, I32, &by_matrix)), bias);
        let ratio = Multiplier::new(weights.encoding.scale * x.encoding.scale / scale);
        ratio.times(&sums, Requantize::PLAIN).0
    }

    /// A gate before its activation.
    fn gate(&self, gate: usize, state: &State) -> Result<Formula> {
        let has_norm = self.call.term(NORMS + gate).is_some();
        let scale = match Encoding::of(self.inner[gate]) {
            Some(encoding) if has_norm => encoding.scale,
            _ => 2_f32.powi(GATE_BITS - 15),
        };
        let bias = self.call.term(BIASES + gate);
        let cell = state.cell.0.clone()?;
        let dense = |x: &Quantized, weights: usize, bias: Option<&Term>| {
            let terms = self.dense(x, weights + gate, bias, scale)?;
            let shape = terms.shape();
            ensure!(shape == cell.shape(), "a gate of {shape} does not fit the cell");
            Result::<_>::Ok(Formula::from(&terms))
        };
        let direct = dense(&state.x, DIRECT_WEIGHTS, bias.filter(|_| !has_norm))?;
        let mut sums =
            saturate(&(saturate(&direct) + dense(&state.output, RECURRENT_WEIGHTS, None)?));
        let peephole = PEEPHOLES + gate.min(CELL_GATE);
        if gate != CELL_GATE && self.call.term(peephole).is_some() {
            let weights = self.parameter(peephole)?;
            let ratio = Multiplier::new(2_f32.powi(self.exponent) * weights.encoding.scale / scale);
            let terms = &state.cell * along(&state.cell, &weights.stored);
            sums = saturate(&(sums + ratio.times(&terms, Requantize::PLAIN)));
        }
        if has_norm {
            let units = cell.dim(-1)?.known()?;
            sums = layer_norm(&sums.computed(), units, &self.parameter(NORMS + gate)?, bias);
        }
        Ok(sums)
    }

    /// The next output state, from what [`step`](Self::step) gave.
    fn project(&self, hidden: &Formula, output: Encoding) -> Result<Term> {
        let to_hidden = Multiplier::new(2_f32.powi(-30) / self.hidden.scale);
        if self.call.term(PROJECTION).is_none() {
            return to_hidden.times(hidden, self.hidden).0;
        }
        // Before a projection, the kernel takes the zero point with the other sign.
        let encoding = Encoding { zero: -self.hidden.zero, ..self.hidden };
        let hidden = Quantized { stored: to_hidden.times(hidden, encoding).0?, encoding };
        let steps = self.dense(&hidden, PROJECTION, self.call.term(PROJECTION + 1), output.scale);
        clip(store(&Formula(steps), output), self.call.attr("proj_clip"), self.result).0
    }
}

pub(super) fn biased(rows: Formula, bias: Option<&Term>) -> Formula {
    bias.map_or_else(|| rows.clone(), |bias| &rows + along(&rows, bias))
}

/// Normalizes with ten bits after the point, and gives a gate's scale.
fn layer_norm(rows: &Formula, units: usize, weights: &Quantized, bias: Option<&Term>) -> Formula {
    const ONE: i32 = 1 << 10;
    let scale = weights.encoding.scale;
    let total = |x: &Formula| x.to(I64).along_rows(Binary::Add);
    let mean = total(rows) * ONE / units as f64;
    let squares = total(&(rows * rows)) * ((ONE * ONE) as usize / units) as i32;
    let variance = (squares - &mean * &mean) / (ONE * ONE);
    let least = truncate(&Tensor::scalar(F32, 10_000.0 * scale).into());
    let reciprocal =
        Multipliers::reciprocal_root(&variance.to(I32).unless(&variance.is_below(1), least));
    let normal = reciprocal.times(&(rows * ONE - mean.to(I32)), Requantize::PLAIN);
    let scaled = biased(normal * along(rows, &weights.stored), bias);
    let ratio = Multiplier::new(scale).shifted(15 - GATE_BITS);
    saturate(&ratio.times(&shift_right(&scaled, 10), Requantize::PLAIN))
}
