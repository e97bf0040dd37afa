//! LSTM fusion: matches loops by what they compute, whichever framework wrote them.
//!
//! A cell is `c = σ(f)·c + σ(i)·tanh(g)` and `h = σ(o)·tanh(c)`, where each gate is an affine
//! function of `h` and of one row of a sequence.

mod affine;

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Shape, Span};
use tensorkiln_ir::{Ir, OpId, Type, Value, require, rules};

use crate::*;
use affine::Affine;

/// Replaces the loops that are plain LSTMs with the fused op, and records why it leaves others.
pub static FUSE_LSTM: Pass = Pass::new(
    "tfl-fuse-lstm",
    Anchor::Function,
    "Replace LSTM loops with the fused op, whose state lasts between calls",
    |ir, function, _| {
        for (op, why) in Driver::new(rules![fuse_lstm]).run(ir, function)? {
            if !ir.is_erased(op) {
                ir.attrs_mut(op).set(NOT_FUSED, why.to_string());
            }
        }
        Ok(())
    },
);

/// The attribute in which [`FUSE_LSTM`] says why it left a loop.
pub const NOT_FUSED: &str = "tfl.not_fused";

/// The values of a loop's body that make it a cell.
struct Cell {
    /// Before their activations: input, forget, cell and output.
    gates: [Value; 4],
    /// The positions among the carried values of the output and of the cell state.
    positions: [usize; 2],
}

impl Cell {
    fn find(ir: &Ir, arguments: &[Value], yielded: &[Value]) -> impl Iterator<Item = Self> {
        let product =
            |value| ir.producer(value).filter(|mul: &Mul| mul.activation == Activation::None);
        // The gate of `σ(gate) · other`, and `other`.
        let gated = move |value| {
            let Mul { lhs, rhs, .. } = product(value)?;
            [(lhs, rhs), (rhs, lhs)]
                .into_iter()
                .find_map(|(a, b)| Some((ir.producer::<Logistic>(a)?.x, b)))
        };
        (0..yielded.len()).filter_map(move |output| {
            let (reveal, squashed) = gated(yielded[output])?;
            let next = ir.producer::<Tanh>(squashed)?.x;
            let cell = yielded.iter().position(|&value| value == next)?;
            let Add { lhs, rhs, activation: Activation::None } = ir.producer(next)? else {
                return None;
            };
            let mut kept = gated(lhs)?;
            let mut new = gated(rhs)?;
            if new.1 == arguments[cell] {
                (kept, new) = (new, kept);
            }
            let gates = [new.0, kept.0, ir.producer::<Tanh>(new.1)?.x, reveal];
            (kept.1 == arguments[cell]).then_some(Self { gates, positions: [output, cell] })
        })
    }
}

/// The first element of `index` in each round of the loop `op`.
fn indices(ir: &Ir, op: OpId, index: Value) -> Result<Vec<i64>, Declined> {
    let mut found = Vec::new();
    ir.rounds(op, |known| found.push(known(index).and_then(|term| term.partial_ints())))
        .map_err(Declined::because)?;
    found
        .into_iter()
        .map(|entries| entries.ok()?.first().copied()?)
        .collect::<Option<_>>()
        .matched()
}

fn counts_up(indices: &[i64], length: usize) -> bool {
    indices.iter().copied().eq(0..length as i64)
}

/// A `while` that runs an LSTM cell forwards over a sequence, from zero states, becomes `unidirectional_sequence_lstm`.
fn fuse_lstm(rw: &mut Rewriter, cycle: While) -> Rewrite {
    let op = rw.root();
    let [_, body] = rw.as_loop(rw.root()).matched()?;
    require!(rw.is_removable(op));
    let arguments = rw.arguments(body).to_vec();
    let yielded = rw.yielded(body).to_vec();
    let affine =
        |cell: Cell| Some((Affine::of(rw, body, arguments[cell.positions[0]], cell.gates)?, cell));
    let found = Cell::find(rw, &arguments, &yielded).find_map(affine);
    let (gates, cell) = found
        .ok_or(Declined::because("it is not an LSTM with sigmoid and tanh and without a mask"))?;
    let sequence = gates.read.params;
    let [output, _] = cell.positions;
    let fixed = "its batch or length is not fixed; pass `input_shapes`";
    let sizes = rw.ty(sequence).shape().and_then(Shape::sizes).ok_or(Declined::because(fixed))?;
    let (&[length, batch, _], units) = (&sizes[..], gates.units) else {
        return Err(Declined::NO_MATCH);
    };
    require!(
        counts_up(&indices(rw, op, gates.read.indices)?, length),
        "it does not read its sequence from start to end"
    );
    let is_zero = |at: usize| {
        rw.constant(cycle.input[at]).is_some_and(|start| start.uniform_value() == Some(0.0))
    };
    require!(cell.positions.into_iter().all(is_zero), "it starts from a state that is not zero");

    let state = Type::tensor(Shape::of(&[batch, units]), DType::F32);
    let none = build::no_value(rw);
    let weights = gates.weights(rw)?;
    let states = [(); 2].map(|()| rw.add_typed(State {}, state));
    // A transpose before the loop is left out. The one added after it then meets the model's own.
    let swap = [1, 0, 2];
    let swapped = rw.producer(sequence).ok().filter(|transpose: &Transpose| {
        rw.term(transpose.perm).and_then(|perm| perm.sizes()) == Ok(swap.to_vec())
    });
    let (input, time_major) =
        swapped.map_or((sequence, true), |transpose| (transpose.input, false));
    let outputs = rw.add(UnidirectionalSequenceLstm {
        time_major,
        ..UnidirectionalSequenceLstm::plain(input, weights, states, none)
    })?;
    let in_time_order = build::transpose(rw, outputs, if time_major { &[0, 1, 2] } else { &swap })?;

    let mut results = cycle.input;
    for at in (0..results.len()).filter(|&at| !rw.is_unused(rw.results(op)[at])).collect::<Vec<_>>()
    {
        let dims = rw.ty(rw.results(op)[at]).term()?.dims()?.to_vec();
        let is_output = |value| {
            value == yielded[output]
                || rw.producer(value).is_ok_and(|reshape: Reshape| reshape.input == yielded[output])
        };
        let written = rw.producer(yielded[at]).ok().filter(|write: &DynamicUpdateSlice| {
            write.operand == arguments[at] && is_output(write.update)
        });
        let rows = written.map(|write| indices(rw, op, write.start_indices)).transpose()?;
        let fits = |count: usize| dims == [count, batch, units].map(Dim::new);
        results[at] = match rows {
            Some(rows) if fits(length) && counts_up(&rows, length) => in_time_order,
            _ if length > 0 && (is_output(yielded[at]) || rows.is_some() && fits(1)) => {
                let mut l = Lowering::new(rw, &TARGET);
                let last = l
                    .trace(outputs)?
                    .slice_axis(usize::from(!time_major), Span::at(length - 1, 1))?;
                l.write(&last.reshape(&dims)?)?
            }
            _ => {
                return Err(Declined::because(
                    "its cell state is used, which the fused op does not give",
                ));
            }
        };
    }
    rw.replace_all(&results)
}
