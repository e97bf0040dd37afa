//! The fused LSTM with 8 bits outside, and 16 for its gates and its cell.

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::DType::{I8, I16};
use tensorkiln_ir::tensor::{Dim, Error, Result, Tensor, Term, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized, tensor_of};
use super::fixed_point::{Fixed16, shift_right};
use super::multiplier::{Multiplier, power_of_two, truncate};
use super::sums::{Factor, Sums, by_matrix};
use crate::{INTERMEDIATES, UnidirectionalSequenceLstm};

/// Positions among the operands. The plural ones start a run of one per gate.
const DIRECT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const PEEPHOLES: usize = 9;
const BIASES: usize = 12;
const PROJECTION: usize = 16;
const OUTPUT_STATE: usize = 18;
const CELL_STATE: usize = 19;
const NORMS: usize = 20;

/// The order of the gates in such a run. The cell gate has no peephole.
const INPUT_GATE: usize = 0;
const FORGET_GATE: usize = 1;
const CELL_GATE: usize = 2;
const OUTPUT_GATE: usize = 3;

/// The integer bits of a gate before its activation.
const GATE_BITS: i32 = 3;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Tensor>> {
    let op = call.ir.get::<UnidirectionalSequenceLstm>(call.op)?;
    let x = call.quantized(0).filter(|x| x.encoding.dtype == I8)?;
    let output = call.quantized(OUTPUT_STATE).filter(|state| state.encoding.dtype == I8)?;
    let cell = call.quantized(CELL_STATE).filter(|state| state.encoding.dtype == I16)?;
    let inner: Vec<Type> = call.attr(INTERMEDIATES)?;
    let hidden = Encoding::of(*inner.get(4)?).filter(|hidden| hidden.dtype == I8)?;
    let lstm = Lstm { call, op, inner, hidden, result: Encoding::of(call.result_type()?)? };
    Some(lstm.run(&x, output, &cell))
}

struct Lstm<'a> {
    call: &'a Call<'a>,
    op: UnidirectionalSequenceLstm,
    /// The types of the gates before their layer norms.
    inner: Vec<Type>,
    /// Of the output before its projection.
    hidden: Encoding,
    result: Encoding,
}

/// A row for each member of the batch.
type Rows = Vec<i32>;

fn saturate(x: i32) -> i32 {
    x.clamp(i16::MIN.into(), i16::MAX.into())
}

/// Limits `x` to `±limit`, which counts if it is at least one step.
fn clip(x: i32, limit: f32, encoding: Encoding) -> i32 {
    match ((limit / encoding.scale) as i32).min(encoding.greatest) {
        steps @ 1.. => x.clamp(-steps, steps),
        _ => x,
    }
}

/// Pairs each element of `rows`, which have `length`, with that of `row` in the same column.
fn along<'a>(
    rows: &'a mut Rows,
    length: usize,
    row: &'a Tensor,
) -> Result<impl Iterator<Item = (&'a mut i32, i32)>> {
    ensure!(row.len() == length, "{} parameters do not fit {length} units", row.len());
    Ok(rows.iter_mut().zip(row.to_vec::<i64>().into_iter().map(|value| value as i32).cycle()))
}

impl Lstm<'_> {
    fn run(&self, x: &Quantized, mut output: Quantized, cell: &Quantized) -> Result<Tensor> {
        let exponent = power_of_two(cell.encoding.scale).filter(|power| (-15..=-9).contains(power));
        let exponent = exponent.ok_or(Error::Invalid(
            "LiteRT needs a power of two from 2^-15 to 2^-9 as the cell's scale".into(),
        ))?;
        let sequence = Term::from(x.stored.clone()).with_rank(3)?;
        let axis = i64::from(!self.op.time_major);
        let batch = sequence.dim(1 - axis)?.known()?;
        let sizes = [batch, cell.stored.len() / batch];
        let mut state = State { sizes, exponent, cell: cell.steps().collect() };
        output.stored =
            Term::from(output.stored).reshape(&[Dim::new(batch), Dim::UNKNOWN])?.tensor()?.clone();
        let mut outputs = Vec::new();
        for stored in sequence.unstack(axis, sequence.dim(axis)?.known()?)? {
            let x = Quantized { stored: stored.tensor()?.clone(), encoding: x.encoding };
            let hidden = self.step([&x, &output], &mut state, cell.encoding)?;
            output.stored = self.project(hidden, sizes, output.encoding)?;
            outputs.push(Term::from(output.stored.clone()));
        }
        Term::stack(&outputs, axis)?.tensor().cloned()
    }

    /// Updates the cell, and gives the steps of the output before its projection.
    fn step(&self, inputs: [&Quantized; 2], state: &mut State, cell: Encoding) -> Result<Rows> {
        let activated = |gate: usize, state: &State, function: fn(Fixed16, i32) -> Fixed16| {
            let sums = self.gate(gate, inputs, state)?.into_iter();
            Result::<Rows>::Ok(
                sums.map(|sum| function(Fixed16::new(sum), GATE_BITS).raw()).collect(),
            )
        };
        let forget = activated(FORGET_GATE, state, Fixed16::logistic)?;
        let admit = match self.call.tensor(DIRECT_WEIGHTS) {
            Some(_) => activated(INPUT_GATE, state, Fixed16::logistic)?,
            None => forget.iter().map(|kept| Fixed16::ONE.raw() - kept).collect(),
        };
        let news = activated(CELL_GATE, state, Fixed16::tanh)?;
        for (at, value) in state.cell.iter_mut().enumerate() {
            let kept = shift_right(forget[at].wrapping_mul(*value), 15);
            let added = shift_right(admit[at] * news[at], 30 + state.exponent);
            *value = clip(saturate(kept + added), self.op.cell_clip, cell);
        }
        let to_hidden = Multiplier::new(2_f32.powi(-30) / self.hidden.scale);
        let shown = |(gate, &cell): (i32, &i32)| {
            to_hidden.times(gate * Fixed16::new(cell).tanh(15 + state.exponent).raw())
        };
        let output = activated(OUTPUT_GATE, state, Fixed16::logistic)?;
        Ok(output.into_iter().zip(&state.cell).map(shown).collect())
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
        bias: Option<&Tensor>,
        scale: f32,
    ) -> Result<(Vec<usize>, Rows)> {
        let weights = self.parameter(operand)?;
        let matrix = Term::from(weights.stored).transpose(&[1, 0])?;
        let matrix = Factor::new(matrix, Encoding { zero: 0, ..weights.encoding });
        let sums =
            Sums::of(&Factor::new(x.stored.clone().into(), x.encoding), &matrix, 1, &by_matrix)?;
        let mut rows: Rows = sums.values.iter().map(|&sum| sum as i32).collect();
        if let Some(bias) = bias {
            along(&mut rows, sums.channels(), bias)?
                .for_each(|(sum, bias)| *sum = sum.wrapping_add(bias));
        }
        let ratio = Multiplier::new(weights.encoding.scale * x.encoding.scale / scale);
        Ok((sums.sizes, rows.into_iter().map(|sum| ratio.times(sum)).collect()))
    }

    /// A gate before its activation.
    fn gate(&self, gate: usize, [x, output]: [&Quantized; 2], state: &State) -> Result<Rows> {
        let has_norm = self.call.tensor(NORMS + gate).is_some();
        let scale = match Encoding::of(self.inner[gate]) {
            Some(encoding) if has_norm => encoding.scale,
            _ => 2_f32.powi(GATE_BITS - 15),
        };
        let bias = self.call.tensor(BIASES + gate);
        let mut sums = vec![0; state.cell.len()];
        let mut add = |terms: Rows| {
            sums.iter_mut()
                .zip(terms)
                .for_each(|(sum, term)| *sum = saturate(term.wrapping_add(*sum)));
        };
        for (x, weights, bias) in
            [(x, DIRECT_WEIGHTS, bias.filter(|_| !has_norm)), (output, RECURRENT_WEIGHTS, None)]
        {
            let (sizes, terms) = self.dense(x, weights + gate, bias, scale)?;
            ensure!(
                sizes == state.sizes && terms.len() == state.cell.len(),
                "a gate of {sizes:?} does not fit the cell"
            );
            add(terms);
        }
        let peephole = PEEPHOLES + gate.min(CELL_GATE);
        if gate != CELL_GATE && self.call.tensor(peephole).is_some() {
            let weights = self.parameter(peephole)?;
            let ratio =
                Multiplier::new(2_f32.powi(state.exponent) * weights.encoding.scale / scale);
            let mut terms = state.cell.clone();
            along(&mut terms, state.sizes[1], &weights.stored)?
                .for_each(|(cell, weight)| *cell = ratio.times(cell.wrapping_mul(weight)));
            add(terms);
        }
        if has_norm {
            layer_norm(&mut sums, state.sizes[1], &self.parameter(NORMS + gate)?, bias)?;
        }
        Ok(sums)
    }

    /// The next output state, from the steps of the output before its projection.
    fn project(&self, steps: Rows, sizes: [usize; 2], output: Encoding) -> Result<Tensor> {
        let store = |hidden: Encoding| {
            tensor_of(I8, &sizes, steps.iter().map(|&steps| hidden.store(steps)))
        };
        if self.call.tensor(PROJECTION).is_none() {
            return store(self.hidden);
        }
        // Before a projection, the kernel takes the zero point with the other sign.
        let encoding = Encoding { zero: -self.hidden.zero, ..self.hidden };
        let hidden = Quantized { stored: store(encoding)?, encoding };
        let (sizes, steps) =
            self.dense(&hidden, PROJECTION, self.call.tensor(PROJECTION + 1), output.scale)?;
        let stored = |steps: i32| clip(output.store(steps), self.op.proj_clip, self.result);
        tensor_of(I8, &sizes, steps.into_iter().map(stored))
    }
}

struct State {
    /// The batch, and the number of units.
    sizes: [usize; 2],
    /// The cell's scale is 2 to this power.
    exponent: i32,
    cell: Rows,
}

/// Normalizes with ten bits after the point, and gives a gate's scale.
fn layer_norm(
    rows: &mut Rows,
    units: usize,
    weights: &Quantized,
    bias: Option<&Tensor>,
) -> Result<()> {
    const ONE: i64 = 1 << 10;
    let scale = weights.encoding.scale;
    for row in rows.chunks_mut(units) {
        let mean = row.iter().map(|&x| i64::from(x)).sum::<i64>() * ONE / units as i64;
        let squares: i64 = row.iter().map(|&x| i64::from(x * x)).sum();
        let variance = (squares * (ONE * ONE / units as i64) - mean * mean) / (ONE * ONE);
        let variance = if variance < 1 { truncate(10_000.0 * scale) } else { variance as i32 };
        let reciprocal = Multiplier::reciprocal_root(variance);
        row.iter_mut().for_each(|x| *x = reciprocal.times(*x * ONE as i32 - mean as i32));
    }
    along(rows, units, &weights.stored)?.for_each(|(x, weight)| *x = x.wrapping_mul(weight));
    if let Some(bias) = bias {
        along(rows, units, bias)?.for_each(|(x, bias)| *x = x.wrapping_add(bias));
    }
    let ratio = Multiplier::new(scale).shifted(15 - GATE_BITS);
    rows.iter_mut().for_each(|x| *x = saturate(ratio.times(shift_right(*x, 10))));
    Ok(())
}
