//! Recurrent layers as scans over their cells.

use tensorkiln_ir::op::operators::widened;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Ir, OpId, OpState, Value, require};
use tensorkiln_nn::{self as nn, KEEP_CELLS_WHOLE};

use super::{cast, list};
use crate::*;

type Built<T = Value> = Result<T, Declined>;

/// Replaces each direction of an `LSTM`, a `GRU` or an `RNN` with an `nn.scan`.
pub static LOWER_RECURRENT: Pass = Pass::new(
    "onnx-lower-recurrent",
    Anchor::Function,
    "Replace LSTM, GRU and RNN layers with scans",
    |ir, function, context| {
        let is_whole = context.options.flag(KEEP_CELLS_WHOLE);
        let rule = Rule::new("lower_recurrent", move |rw, op: OpId| {
            Layer::of(rw, op).matched()?.lower(rw, is_whole)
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

    fn lower(&self, rw: &mut Rewriter, is_whole: bool) -> Rewrite {
        rw.result_terms(rw.root())?;
        let Rnn { x, sequence_lens, direction, layout, .. } = self.common;
        let dtype = rw.ty(x).dtype().matched()?;
        let sequence = self.time_first(rw, x)?;
        let ways = 1 + usize::from(direction == Direction::Bidirectional);
        let activations = self.activations(ways)?;
        let mut results = Vec::new();
        for (way, activations) in activations.chunks(activations.len() / ways).enumerate() {
            let step = Step::of(rw, self, way, activations)?;
            let reverse = way == 1 || direction == Direction::Reverse;
            let states = self.first_states(rw, sequence, way)?;
            // LiteRT's fused cell only runs forwards.
            let turns = reverse && is_whole && sequence_lens.is_none();
            let x = if turns { backwards(rw, sequence)? } else { sequence };
            let mut found = step.scan(rw, x, states, sequence_lens, reverse && !turns, is_whole)?;
            found.rotate_right(1);
            if turns {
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

    /// The activations of each direction in turn. Each takes the next `alpha` and `beta` if it has such.
    fn activations(&self, ways: usize) -> Built<Vec<Activation>> {
        let defaults: &[&str] = match self.cell {
            Cell::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
            Cell::Gru { .. } => &["Sigmoid", "Tanh"],
            Cell::Rnn => &["Tanh"],
        };
        let Rnn { activations, activation_alpha, activation_beta, .. } = &self.common;
        let count = defaults.len() * ways;
        require!(
            activations.is_empty() || activations.len() >= count,
            "it needs {count} activations"
        );
        let [mut alphas, mut betas] =
            [activation_alpha, activation_beta].map(|list| list.iter().copied());
        let activation = |at: usize| {
            let name = activations.get(at).map_or(defaults[at % defaults.len()], String::as_str);
            let mut alpha = |default| alphas.next().unwrap_or(default);
            let mut beta = |default| betas.next().unwrap_or(default);
            Ok(match &*name.to_lowercase() {
                "relu" => Activation::Plain(|x| OpState::of(Relu { x })),
                "tanh" => Activation::Plain(|x| OpState::of(Tanh { x })),
                "sigmoid" => Activation::Plain(|x| OpState::of(Sigmoid { x })),
                "softsign" => Activation::Plain(|x| OpState::of(Softsign { x })),
                "softplus" => Activation::Plain(|x| OpState::of(Softplus { x })),
                "leakyrelu" => Activation::With([alpha(0.01), 0.0], |x, [alpha, _]| {
                    OpState::of(LeakyRelu { x, alpha })
                }),
                "thresholdedrelu" => Activation::With([alpha(1.0), 0.0], |x, [alpha, _]| {
                    OpState::of(ThresholdedRelu { x, alpha })
                }),
                "elu" => Activation::With([alpha(1.0), 0.0], |x, [alpha, _]| {
                    OpState::of(Elu { x, alpha })
                }),
                "hardsigmoid" => Activation::With([alpha(0.2), beta(0.5)], |x, [alpha, beta]| {
                    OpState::of(HardSigmoid { x, alpha, beta })
                }),
                "affine" => Activation::Affine([alpha(1.0), beta(0.0)]),
                "scaledtanh" => Activation::ScaledTanh([alpha(1.0), beta(1.0)]),
                _ => return Err(Declined::because(format!("there is no activation '{name}'"))),
            })
        };
        (0..count).map(activation).collect()
    }
}

#[derive(Clone, Copy)]
enum Activation {
    Plain(fn(Value) -> OpState),
    With([f64; 2], fn(Value, [f64; 2]) -> OpState),
    Affine([f64; 2]),
    ScaledTanh([f64; 2]),
}

impl Activation {
    fn apply(self, rw: &mut Rewriter, x: Value) -> Built {
        let state = match self {
            Self::Plain(op) => op(x),
            Self::With(numbers, op) => op(x, numbers),
            Self::Affine([alpha, beta]) => {
                OpState::of(Add { a: times(rw, x, alpha)?, b: number(rw, x, beta)? })
            }
            Self::ScaledTanh([alpha, beta]) => {
                let x = times(rw, x, beta)?;
                OpState::of(Mul { a: rw.add(Tanh { x })?, b: number(rw, x, alpha)? })
            }
        };
        let op = rw.add_state(state.returning(&[rw.ty(x)]));
        Ok(rw.result(op))
    }
}

fn number(rw: &mut Rewriter, like: Value, number: f64) -> Built {
    Ok(rw.add_constant(Tensor::scalar(rw.ty(like).dtype().matched()?, number)))
}

fn times(rw: &mut Rewriter, a: Value, factor: f64) -> Built {
    let b = number(rw, a, factor)?;
    rw.add(Mul { a, b })
}

fn row(rw: &mut Rewriter, x: Value, at: usize) -> Built {
    let x = super::slice(rw, x, at..at + 1)?;
    let axes = Some(list(rw, [0]));
    rw.add(Squeeze { x, axes })
}

fn backwards(rw: &mut Rewriter, x: Value) -> Built {
    let [starts, ends, steps] = [-1, i64::MIN, -1].map(|number| list(rw, [number]));
    rw.add(Slice { x, starts, ends, axes: None, steps: Some(steps) })
}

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
struct Step<'a> {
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
    fn of(
        rw: &mut Rewriter,
        &Layer { cell, ref common }: &Layer,
        way: usize,
        activations: &'a [Activation],
    ) -> Built<Self> {
        let own = |rw: &mut Rewriter, both: Value| {
            let both = cast(rw, both, widened(rw.ty(both).dtype().matched()?));
            row(rw, both, way)
        };
        let [_, gates, width] =
            rw.ty(common.r).term()?.dims_array()?.map(|size| size.known().map(|size| size as i64));
        let [gates, width] = [gates?, width?];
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
    fn scan(
        &self,
        rw: &mut Rewriter,
        x: Value,
        states: Vec<Value>,
        lengths: Option<Value>,
        reverse: bool,
        is_whole: bool,
    ) -> Built<Vec<Value>> {
        let given = |rw: &mut Rewriter, x| linear(rw, x, self.weights[0], self.biases[0]);
        let mut sequences = vec![if is_whole { x } else { given(rw, x)? }];
        let mut states = states;
        if let Some(lengths) = lengths {
            let [start, delta] =
                [0_i64, 1].map(|number| rw.add_constant(Tensor::scalar(DType::I64, number)));
            let limit = rw.add(Shape { x, start: 0, end: Some(1) })?;
            let steps = rw.add(Range { start, limit, delta })?;
            let [each_step, each_sequence] = [list(rw, [1, 2]), list(rw, [1])];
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
            let given = if is_whole { given(rw, rows[0])? } else { rows[0] };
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
        let (weights, bias, hidden) = (self.weights[1], self.biases[1], states[0]);
        let all_gates = |rw: &mut Rewriter| {
            let b = linear(rw, hidden, weights, bias)?;
            rw.add(Add { a: given, b })
        };
        match self.cell {
            Cell::Rnn => {
                let gate = all_gates(rw)?;
                Ok(vec![self.activate(rw, 0, gate)?])
            }
            Cell::Lstm { input_forget, .. } => {
                let gates = all_gates(rw)?;
                let gates = parts(rw, gates, 1, self.width, [1; 4])?;
                let gate = |rw: &mut Rewriter, at: usize, memory: Value| {
                    let peeped = self
                        .peepholes
                        .map(|each| rw.add(Mul { a: memory, b: each[at] }))
                        .transpose()?;
                    let sum = peeped.map_or(Ok(gates[at]), |b| rw.add(Add { a: gates[at], b }))?;
                    self.activate(rw, 0, sum)
                };
                let input = gate(rw, 0, states[1])?;
                let one = number(rw, input, 1.0)?;
                let forget = if input_forget {
                    rw.add(Sub { a: one, b: input })?
                } else {
                    gate(rw, 2, states[1])?
                };
                let new = self.activate(rw, 1, gates[3])?;
                let [a, b] =
                    [rw.add(Mul { a: forget, b: states[1] })?, rw.add(Mul { a: input, b: new })?];
                let memory = rw.add(Add { a, b })?;
                let [a, b] = [gate(rw, 1, memory)?, self.activations[2].apply(rw, memory)?];
                Ok(vec![rw.add(Mul { a, b })?, memory])
            }
            Cell::Gru { linear_before_reset } => {
                let [given_gates, given_new] = parts(rw, given, 1, self.width, [2, 1])?;
                let gates = |rw: &mut Rewriter, b| {
                    let sum = rw.add(Add { a: given_gates, b })?;
                    let gates = self.activate(rw, 0, sum)?;
                    parts(rw, gates, 1, self.width, [1, 1])
                };
                let (update, recurrent) = if linear_before_reset {
                    let all = linear(rw, hidden, weights, bias)?;
                    let [own, new] = parts(rw, all, 1, self.width, [2, 1])?;
                    let [update, reset] = gates(rw, own)?;
                    (update, rw.add(Mul { a: reset, b: new })?)
                } else {
                    let weights = parts(rw, weights, 0, self.width, [2, 1])?;
                    let biases =
                        bias.map(|bias| parts(rw, bias, 0, self.width, [2, 1])).transpose()?;
                    let own = linear(rw, hidden, weights[0], biases.map(|pair| pair[0]))?;
                    let [update, reset] = gates(rw, own)?;
                    let kept = rw.add(Mul { a: reset, b: hidden })?;
                    (update, linear(rw, kept, weights[1], biases.map(|pair| pair[1]))?)
                };
                let sum = rw.add(Add { a: given_new, b: recurrent })?;
                let new = self.activate(rw, 1, sum)?;
                let change = rw.add(Sub { a: hidden, b: new })?;
                let a = rw.add(Mul { a: change, b: update })?;
                Ok(vec![rw.add(Add { a, b: new })?])
            }
        }
    }
}
