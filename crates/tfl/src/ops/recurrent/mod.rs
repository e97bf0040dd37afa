//! The fused recurrent layers. Each starts from [`State`](super::State) tensors, and overwrites them.

pub(super) mod lstm;
pub mod lstm_operands;
pub(super) mod rnn;
pub(super) mod svdf;

pub use lstm::{Lstm, UnidirectionalSequenceLstm};
pub use svdf::Svdf;

use tensorkiln_ir::tensor::{Contraction, Dim, Shape};

use super::linear::{is_hybrid, rounded};
use super::prelude::*;

const ASYMMETRIC: Slot = Slot::Bool("asymmetric_quantize_inputs");

/// The matrix products of one op.
#[derive(Clone, Copy)]
struct Products<'m> {
    m: &'m Math<'m>,
    /// The op's first operand, which tells whether it is hybrid.
    input: Value,
    is_asymmetric: bool,
}

impl Products<'_> {
    /// Each row of `x` times `weights` of `[out, in]`. A hybrid kernel first rounds the row.
    fn of(self, x: &Term, weights: Value) -> Result<Term> {
        let rows = match is_hybrid(self.m, self.input, weights) {
            true => rounded(x, 1, !self.is_asymmetric)?,
            false => x.clone(),
        };
        let contraction = Contraction { batch: Vec::new(), summed: vec![[1, 1]] };
        rows.dot(&self.m[weights].with_rank(2)?, contraction)
    }

    /// `x` plus a vector that may be left out.
    fn biased(self, x: Term, bias: Value) -> Result<Term> {
        let Some(bias) = self.m.optional(bias) else { return Ok(x) };
        x.add(&bias.with_shape(&Shape::new([x.dim(-1)?]))?)
    }
}

/// One step of a layer.
trait Cell {
    /// The operands that hold the states. The first state is also the output.
    fn states(&self) -> Vec<Value>;

    /// The next states, from a row of `x` and of any `auxiliary` input for each member of the batch.
    fn step(&self, x: &Term, auxiliary: Option<&Term>, states: &[Term]) -> Result<Vec<Term>>;
}

/// What a layer runs over.
#[derive(Clone, Copy)]
struct Sequence<'m> {
    m: &'m Math<'m>,
    x: &'m Term,
    auxiliary: Option<&'m Term>,
    time_major: bool,
    is_backward: bool,
}

impl<'m> Sequence<'m> {
    fn forward(m: &'m Math<'m>, x: &'m Term, time_major: bool) -> Self {
        Self { m, x, auxiliary: None, time_major, is_backward: false }
    }

    /// The output of each step, and the states after the last. The steps are unrolled.
    fn scan(self, cell: &dyn Cell) -> Result<(Term, Vec<Term>)> {
        let [first, second, _] = self.x.dims_array()?;
        let axis = i64::from(!self.time_major);
        let [time, batch] = if self.time_major { [first, second] } else { [second, first] };
        let before = self.m.all(&cell.states());
        // A kernel asks only for the right number of elements.
        let as_rows = |state: &Term| match state.rank()? {
            2 => Ok(state.clone()),
            _ => state.reshape(&[batch, Dim::UNKNOWN]),
        };
        let mut states = before.iter().map(as_rows).collect::<Result<Vec<_>>>()?;
        if self.x.is_opaque() {
            let shape = Shape::new([first, second, states[0].dim(-1)?]);
            return Ok((Term::unknown(self.x.dtype(), shape), Vec::new()));
        }
        let steps = |x: &Term| {
            let mut steps = x.with_rank(3)?.unstack(axis, time.known()?)?;
            steps.iter().try_for_each(|step| step.dim(0)?.unify(batch).map(drop))?;
            if self.is_backward {
                steps.reverse();
            }
            Result::<_>::Ok(steps)
        };
        let auxiliary = self.auxiliary.map(steps).transpose()?.unwrap_or_default();
        let mut outputs = Vec::new();
        for (at, x) in steps(self.x)?.iter().enumerate() {
            let next = cell.step(x, auxiliary.get(at), &states)?;
            for (state, next) in states.iter_mut().zip(next) {
                *state = next.with_shape(state.shape())?.computed();
            }
            outputs.push(states[0].clone());
        }
        if self.is_backward {
            outputs.reverse();
        }
        let after = states.iter().zip(&before).map(|(state, old)| state.reshape(old.dims()?));
        Ok((Term::stack(&outputs, axis)?, after.collect::<Result<_>>()?))
    }

    fn run(self, cell: &dyn Cell) -> Result<Terms> {
        let (outputs, states) = self.scan(cell)?;
        Ok(Terms::from(outputs).overwriting(states))
    }

    /// Runs a cell forwards and another backwards. A `second` input goes to both if they have
    /// weights for it. Otherwise the backward cell reads it in place of the first.
    fn run_both_ways(
        self,
        [forward, backward]: [&dyn Cell; 2],
        second: Value,
        second_weights: Value,
        merges: bool,
    ) -> Result<Terms> {
        let second = self.m.optional(second);
        let auxiliary = second.filter(|_| self.m.optional(second_weights).is_some());
        let x = second.filter(|_| auxiliary.is_none()).unwrap_or(self.x);
        let (ahead, first_states) = Self { auxiliary, ..self }.scan(forward)?;
        let (back, last_states) =
            Self { x, auxiliary, is_backward: true, ..self }.scan(backward)?;
        let outputs =
            if merges { vec![Term::concat(&[ahead, back], -1)?] } else { vec![ahead, back] };
        Ok(Terms::from(outputs).overwriting([first_states, last_states].concat()))
    }
}

/// Runs `cell` once, on a matrix.
fn run_once(m: &Math, x: Value, cell: &dyn Cell) -> Result<Terms> {
    let sequence = m[x].with_rank(2)?.expand_dims(0)?;
    let (outputs, states) = Sequence::forward(m, &sequence, true).scan(cell)?;
    Ok(Terms::from(outputs.squeeze(&[0])?).overwriting(states))
}
