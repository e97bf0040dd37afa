//! Recurrent layers as scans over their cells.

mod activation;
mod step;

use tensorkiln_ir::op::operators::widened;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Value};
use tensorkiln_nn::{self as nn, KEEP_CELLS_WHOLE};

use super::{cast, list, slice};
use crate::*;
use step::Step;

type Built<T = Value> = Result<T, Declined>;

/// Replaces each direction of an `LSTM`, a `GRU` or an `RNN` with an `nn.scan`.
pub static LOWER_RECURRENT: Pass = Pass::new(
    "onnx-lower-recurrent",
    Anchor::Function,
    "Replace LSTM, GRU and RNN layers with scans",
    |ir, function, context| {
        let keeps_cells_whole = context.options.flag(KEEP_CELLS_WHOLE);
        let rule = Rule::new("lower_recurrent", move |rw, op: OpId| {
            Layer::of(rw, op).matched()?.lower(rw, keeps_cells_whole)
        });
        nn::frontend::lower_all(ir, function, rule, |ir, op| Layer::of(ir, op).is_some())
    },
)
.with_options(&[KEEP_CELLS_WHOLE]);

#[derive(Clone, Copy)]
enum Cell {
    Lstm { initial_c: Option<Value>, peepholes: Option<Value>, input_forget: bool },
    Gru { linear_before_reset: bool },
    Rnn,
}

/// Any of the three layers, as a plain one with another cell.
struct Layer {
    cell: Cell,
    common: Rnn,
}

impl Layer {
    fn of(ir: &Ir, op: OpId) -> Option<Self> {
        macro_rules! layer {
            ($op:ident, $cell:expr; $($field:ident),*) => { Self { cell: $cell, common: Rnn { $($field: $op.$field),* } } };
            ($op:ident, $cell:expr) => {
                layer!($op, $cell; x, w, r, b, sequence_lens, initial_h, activation_alpha, activation_beta, activations, clip, direction, layout)
            };
        }
        let lstm = |op: Lstm| {
            layer!(
                op,
                Cell::Lstm {
                    initial_c: op.initial_c,
                    peepholes: op.p,
                    input_forget: op.input_forget
                }
            )
        };
        let gru = |op: Gru| layer!(op, Cell::Gru { linear_before_reset: op.linear_before_reset });
        ir.get(op)
            .map(lstm)
            .or_else(|| ir.get(op).map(gru))
            .or_else(|| Some(Self { cell: Cell::Rnn, common: ir.get(op)? }))
    }

    fn lower(&self, rw: &mut Rewriter, keeps_cells_whole: bool) -> Rewrite {
        rw.result_terms(rw.root())?;
        let Rnn { x, sequence_lens, direction, layout, .. } = self.common;
        let dtype = rw.ty(x).dtype().matched()?;
        let sequence = self.time_first(rw, x)?;
        let directions = 1 + usize::from(direction == Direction::Bidirectional);
        let activations = self.activations(directions)?;
        let mut results = Vec::new();
        for (way, activations) in activations.chunks(activations.len() / directions).enumerate() {
            let step = Step::of(rw, self, way, activations)?;
            let reverse = way == 1 || direction == Direction::Reverse;
            let states = self.first_states(rw, sequence, way)?;
            // LiteRT's fused cell only runs forwards.
            let flips = reverse && keeps_cells_whole && sequence_lens.is_none();
            let x = if flips { backwards(rw, sequence)? } else { sequence };
            let mut found =
                step.scan(rw, x, states, sequence_lens, reverse && !flips, keeps_cells_whole)?;
            found.rotate_right(1);
            if flips {
                found[0] = backwards(rw, found[0])?;
            }
            results.resize(found.len(), Vec::new());
            for (at, x) in found.into_iter().enumerate() {
                let axes = list(rw, [i64::from(at == 0)]);
                results[at].push(rw.add(Unsqueeze { x, axes })?);
            }
        }
        results.truncate(rw.results(rw.root()).len());
        let mut joined = Vec::new();
        for (at, inputs) in results.into_iter().enumerate() {
            let mut x = rw.add(Concat { inputs, axis: i64::from(at == 0) })?;
            if layout {
                x = rw.add(Transpose {
                    x,
                    perm: Some(if at == 0 { vec![2, 0, 1, 3] } else { vec![1, 0, 2] }),
                })?;
            }
            joined.push(cast(rw, x, dtype));
        }
        rw.replace_all(&joined)
    }

    /// A sequence or a state in wide floats, with the batch as its second axis.
    fn time_first(&self, rw: &mut Rewriter, x: Value) -> Built {
        let x = cast(rw, x, widened(rw.ty(x).dtype().matched()?));
        if self.common.layout { rw.add(Transpose { x, perm: Some(vec![1, 0, 2]) }) } else { Ok(x) }
    }

    fn first_states(&self, rw: &mut Rewriter, sequence: Value, way: usize) -> Built<Vec<Value>> {
        let given = match self.cell {
            Cell::Lstm { initial_c, .. } => vec![self.common.initial_h, initial_c],
            _ => vec![self.common.initial_h],
        };
        let state = |given: Option<Value>| {
            let Some(given) = given else {
                let batch = rw.add(Shape { x: sequence, start: 1, end: Some(2) })?;
                let width = rw.add(Shape { x: self.common.r, start: 2, end: None })?;
                let shape = rw.add(Concat { inputs: vec![batch, width], axis: 0 })?;
                let zero = Tensor::scalar(rw.ty(sequence).dtype().matched()?, 0.0);
                return rw.add(ConstantOfShape { shape, value: Some(zero.into()) });
            };
            let both = self.time_first(rw, given)?;
            row(rw, both, way)
        };
        given.into_iter().map(state).collect()
    }
}

fn number(rw: &mut Rewriter, like: Value, number: f64) -> Built {
    Ok(rw.add_constant(Tensor::scalar(rw.ty(like).dtype().matched()?, number)))
}

fn row(rw: &mut Rewriter, x: Value, at: usize) -> Built {
    let x = slice(rw, x, at..at + 1)?;
    let axes = Some(list(rw, [0]));
    rw.add(Squeeze { x, axes })
}

fn backwards(rw: &mut Rewriter, x: Value) -> Built {
    let [starts, ends, steps] = [-1, i64::MIN, -1].map(|number| list(rw, [number]));
    rw.add(Slice { x, starts, ends, axes: None, steps: Some(steps) })
}
