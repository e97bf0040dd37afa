//! One direction of a recurrent layer: its weights, the scan over time, and the equations of each cell.

use tensorkiln_ir::Value;
use tensorkiln_ir::op::operators::widened;
use tensorkiln_ir::rewrite::{Matched, Rewriter};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_nn as nn;

use super::activation::Activation;
use super::{Built, Cell, Layer, number, row};
use crate::passes::{cast, list};
use crate::*;

/// Cuts `axis` of `x` into parts that are these multiples of `width`.
fn parts<const N: usize>(
    rw: &mut Rewriter,
    x: Value,
    axis: i64,
    width: i64,
    multiples: [i64; N],
) -> Built<[Value; N]> {
    let split = Some(list(rw, multiples.map(|multiple| multiple * width)));
    let first = rw.add(Split { x, split, axis })?;
    rw.results(rw.defining_op(first).matched()?).try_into().ok().matched()
}

/// `x · weightsᵀ + bias`.
fn linear(rw: &mut Rewriter, x: Value, weights: Value, bias: Option<Value>) -> Built {
    let b = rw.add(Transpose { x: weights, perm: None })?;
    let a = rw.add(MatMul { a: x, b })?;
    bias.map_or(Ok(a), |b| rw.add(Add { a, b }))
}

/// The cell of one direction.
pub(super) struct Step<'a> {
    cell: Cell,
    /// For the input and for the hidden state.
    weights: [Value; 2],
    biases: [Option<Value>; 2],
    peepholes: Option<[Value; 3]>,
    width: i64,
    clip: Option<f64>,
    activations: &'a [Activation],
}

impl<'a> Step<'a> {
    pub(super) fn of(
        rw: &mut Rewriter,
        &Layer { cell, ref common }: &Layer,
        way: usize,
        activations: &'a [Activation],
    ) -> Built<Self> {
        let own = |rw: &mut Rewriter, both: Value| {
            let both = cast(rw, both, widened(rw.ty(both).dtype().matched()?));
            row(rw, both, way)
        };
        let [_, gates, width] = rw.ty(common.r).term()?.dims_array()?;
        let gates = gates.known()? as i64;
        let width = width.known()? as i64;
        let biases = common
            .b
            .map(|b| own(rw, b).and_then(|b| parts(rw, b, 0, gates, [1, 1])))
            .transpose()?;
        let peepholes = match cell {
            Cell::Lstm { peepholes: Some(p), .. } => {
                Some(own(rw, p).and_then(|p| parts(rw, p, 0, width, [1, 1, 1]))?)
            }
            _ => None,
        };
        let weights = [own(rw, common.w)?, own(rw, common.r)?];
        Ok(Self {
            cell,
            weights,
            biases: biases.map_or([None; 2], |pair| pair.map(Some)),
            peepholes,
            width,
            clip: common.clip,
            activations,
        })
    }

    /// Gives the last states, and then the outputs. Past its length, a sequence keeps its states and gives zeros.
    pub(super) fn scan(
        &self,
        rw: &mut Rewriter,
        x: Value,
        mut states: Vec<Value>,
        lengths: Option<Value>,
        reverse: bool,
        keeps_cells_whole: bool,
    ) -> Built<Vec<Value>> {
        let given = |rw: &mut Rewriter, x| linear(rw, x, self.weights[0], self.biases[0]);
        let mut sequences = vec![if keeps_cells_whole { x } else { given(rw, x)? }];

        if let Some(lengths) = lengths {
            let [start, delta] =
                [0_i64, 1].map(|number| rw.add_constant(Tensor::scalar(DType::I64, number)));
            let limit = rw.add(Shape { x, start: 0, end: Some(1) })?;
            let steps = rw.add(Range { start, limit, delta })?;
            let each_step = list(rw, [1, 2]);
            let each_sequence = list(rw, [1]);
            let a = rw.add(Unsqueeze { x: steps, axes: each_step })?;
            let lengths = cast(rw, lengths, DType::I64);
            let b = rw.add(Unsqueeze { x: lengths, axes: each_sequence })?;
            sequences.push(rw.add(Less { a, b })?);
            // An empty sequence ends with zeros, whatever it starts with.
            let condition = rw.add(Less { a: start, b })?;
            let zero = number(rw, x, 0.0)?;
            states = states
                .into_iter()
                .map(|x| rw.add(Where { condition, x, y: zero }))
                .collect::<Built<_>>()?;
        }
        let count = states.len();
        nn::Scan::of_cell(rw, states, sequences, reverse, |rw, arguments| {
            let (states, rows) = arguments.split_at(count);
            let given = if keeps_cells_whole { given(rw, rows[0])? } else { rows[0] };
            let mut next = self.next(rw, given, states)?;
            next.push(next[0]);
            if let Some(&condition) = rows.get(1) {
                let others = [states, &[number(rw, given, 0.0)?]].concat();
                next = next
                    .into_iter()
                    .zip(others)
                    .map(|(x, y)| rw.add(Where { condition, x, y }))
                    .collect::<Built<_>>()?;
            }
            Ok(next)
        })
    }

    fn activate(&self, rw: &mut Rewriter, which: usize, mut x: Value) -> Built {
        if let Some(clip) = self.clip {
            let [min, max] = [number(rw, x, -clip)?, number(rw, x, clip)?].map(Some);
            x = rw.add(Clip { x, min, max })?;
        }
        self.activations[which].apply(rw, x)
    }

    /// The next states, from what the input has `given` to the gates.
    fn next(&self, rw: &mut Rewriter, given: Value, states: &[Value]) -> Built<Vec<Value>> {
        let all_gates = |rw: &mut Rewriter| {
            let b = linear(rw, states[0], self.weights[1], self.biases[1])?;
            rw.add(Add { a: given, b })
        };
        match self.cell {
            Cell::Rnn => {
                let gate = all_gates(rw)?;
                Ok(vec![self.activate(rw, 0, gate)?])
            }
            Cell::Lstm { input_forget, .. } => {
                let gates = all_gates(rw)?;
                self.lstm(rw, gates, states[1], input_forget)
            }
            Cell::Gru { linear_before_reset } => {
                Ok(vec![self.gru(rw, given, states[0], linear_before_reset)?])
            }
        }
    }

    /// The next hidden state and memory. The `gates` come in the order input, output, forget, candidate.
    fn lstm(
        &self,
        rw: &mut Rewriter,
        gates: Value,
        memory: Value,
        input_forget: bool,
    ) -> Built<Vec<Value>> {
        let gates = parts(rw, gates, 1, self.width, [1; 4])?;
        let gate = |rw: &mut Rewriter, at: usize, memory: Value| {
            let mut sum = gates[at];
            if let Some(peepholes) = self.peepholes {
                let b = rw.add(Mul { a: memory, b: peepholes[at] })?;
                sum = rw.add(Add { a: sum, b })?;
            }
            self.activate(rw, 0, sum)
        };
        let input = gate(rw, 0, memory)?;
        let one = number(rw, input, 1.0)?;
        let forget =
            if input_forget { rw.add(Sub { a: one, b: input })? } else { gate(rw, 2, memory)? };
        let candidate = self.activate(rw, 1, gates[3])?;
        let kept = rw.add(Mul { a: forget, b: memory })?;
        let added = rw.add(Mul { a: input, b: candidate })?;
        let memory = rw.add(Add { a: kept, b: added })?;
        let output = gate(rw, 1, memory)?;
        let activated = self.activations[2].apply(rw, memory)?;
        Ok(vec![rw.add(Mul { a: output, b: activated })?, memory])
    }

    /// The next hidden state. The gates come in the order update, reset, candidate.
    fn gru(
        &self,
        rw: &mut Rewriter,
        given: Value,
        hidden: Value,
        linear_before_reset: bool,
    ) -> Built {
        let weights = self.weights[1];
        let bias = self.biases[1];
        let [given_gates, given_candidate] = parts(rw, given, 1, self.width, [2, 1])?;
        let gates = |rw: &mut Rewriter, b| {
            let sum = rw.add(Add { a: given_gates, b })?;
            let gates = self.activate(rw, 0, sum)?;
            parts(rw, gates, 1, self.width, [1, 1])
        };
        let (update, recurrent) = if linear_before_reset {
            let all = linear(rw, hidden, weights, bias)?;
            let [own, candidate] = parts(rw, all, 1, self.width, [2, 1])?;
            let [update, reset] = gates(rw, own)?;
            (update, rw.add(Mul { a: reset, b: candidate })?)
        } else {
            let weights = parts(rw, weights, 0, self.width, [2, 1])?;
            let biases = bias.map(|bias| parts(rw, bias, 0, self.width, [2, 1])).transpose()?;
            let own = linear(rw, hidden, weights[0], biases.map(|pair| pair[0]))?;
            let [update, reset] = gates(rw, own)?;
            let kept = rw.add(Mul { a: reset, b: hidden })?;
            (update, linear(rw, kept, weights[1], biases.map(|pair| pair[1]))?)
        };
        let sum = rw.add(Add { a: given_candidate, b: recurrent })?;
        let candidate = self.activate(rw, 1, sum)?;
        let change = rw.add(Sub { a: hidden, b: candidate })?;
        let kept = rw.add(Mul { a: change, b: update })?;
        rw.add(Add { a: kept, b: candidate })
    }
}
