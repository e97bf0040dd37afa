//! `Loop`, and the `nn.while` that it and other operators are built on.
//!
//! The types of the carried values are a fixed point: the body is read again with the join of what enters and what it
//! yields, until that no longer changes.

use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{BlockId, Ir, Location, OpState, RegionId, Type, Value};
use {tensorkiln_nn as nn, tensorkiln_onnx as onnx};

use crate::Result;
use crate::binding::{Binding, Form, List};
use crate::graph::Importer;
use crate::node::Node;

/// What one round of a loop gets or gives.
pub(crate) struct Round {
    /// Whether the loop may go on, as a scalar.
    pub(crate) keep_going: Value,
    pub(crate) carried: Vec<Binding>,
    /// A row of each stacked result.
    pub(crate) rows: Vec<Value>,
}

/// The body of a loop. It also gets the number of the round, as an `i32`.
type Body<'b, 'm> = &'b mut dyn FnMut(&mut Importer<'m>, Value, Round) -> Result<Round>;

impl<'m> Importer<'m> {
    /// Adds a loop of at most `count` rounds, and gives the carried values and then the stacked results.
    pub(crate) fn repeat(
        &mut self,
        count: Option<Value>,
        keep_going: Option<Value>,
        first: Vec<Binding>,
        body: Body<'_, 'm>,
    ) -> Result<Vec<Binding>> {
        let may_skip = count.is_some_and(|count| self.may_be_zero(count));
        let count = count.map(|count| self.rounds(count)).transpose()?;
        let keep_going = keep_going.unwrap_or_else(|| self.b.scalar(DType::Bool, 1.0));
        let outer = self.b.block;
        let mut forms =
            first.iter().map(|binding| binding.form(&self.b.ir)).collect::<Result<Vec<_>>>()?;
        loop {
            let counters =
                [DType::I32, DType::Bool].map(|dtype| Type::tensor(Shape::of(&[]), dtype));
            let (region, block) =
                self.b.ir.new_body(&[&counters, &Form::all_types(&forms)?[..]].concat());
            let state = self.b.ir.arguments(block).to_vec();
            self.b.block = block;
            let next = body(
                self,
                state[0],
                Round {
                    keep_going: state[1],
                    carried: Form::bind(&forms, &state[2..]),
                    rows: Vec::new(),
                },
            );
            let built = next.and_then(|next| {
                let looser = Form::all_joined(&self.b.ir, &forms, &next.carried)?;
                if looser != forms {
                    forms = looser;
                    return Ok(None);
                }
                let carries = Carries { outer, block, forms: &forms, first: &first, may_skip };
                self.close(carries, count, keep_going, next).map(Some)
            });
            self.b.block = outer;
            if let Ok(Some((carried, condition))) = built {
                let types = self.b.ir.types(self.b.ir.arguments(block));
                let op = self.b.place(
                    OpState::of(nn::While { carried, condition, body: region }).returning(&types),
                );
                let (kept, stacks) = self.b.ir.results(op).split_at(state.len());
                let mut results = Form::bind(&forms, &kept[2..]);
                let stacks = stacks.to_vec();
                let rounds = kept[0];
                for stack in stacks {
                    let rows = if may_skip { self.written(stack, rounds)? } else { stack };
                    results.push(Binding::Tensor(rows));
                }
                return Ok(results);
            }
            self.b.undo(block, None);
            built?;
        }
    }

    /// Whether a loop may have no rounds, other than over an empty tensor.
    fn may_be_zero(&mut self, count: Value) -> bool {
        let is_size = self.b.ir.producer::<onnx::Shape>(count).is_some();
        !is_size && self.b.number(count).is_none_or(|count| count < 1.0)
    }

    /// `count` as a scalar of `i32`. A loop without an end has the greatest `i64`.
    fn rounds(&mut self, count: Value) -> Result<Value> {
        let dtype = self.b.dtype(count);
        let is_size = self.b.ir.producer::<onnx::Shape>(count).is_some();
        let [min, max] = [0.0, i32::MAX.into()].map(|bound| Some(self.b.scalar(dtype, bound)));
        let count = if is_size { count } else { self.b.add(onnx::Clip { x: count, min, max })? };
        self.b.single(count, DType::I32)
    }

    /// The rows of `stack` that so many `rounds` have written.
    fn written(&mut self, stack: Value, rounds: Value) -> Result<Value> {
        let starts = self.b.ints(&[0]);
        let ends = self.b.unsqueeze(rounds, &[0])?;
        self.b.add(onnx::Slice { x: stack, starts, ends, axes: None, steps: None })
    }

    /// Ends the body, and gives the loop's operands and its condition.
    fn close(
        &mut self,
        carries: Carries,
        count: Option<Value>,
        keep_going: Value,
        next: Round,
    ) -> Result<(Vec<Value>, RegionId)> {
        let Carries { outer, block, forms, first, may_skip } = carries;
        let b = &mut self.b;
        let position = b.ir.arguments(block)[0];
        let kept_going = b.ir.arguments(block)[1];
        let never_stops = b.number(keep_going) == Some(1.0)
            && (is_passed_on(&b.ir, next.keep_going, kept_going)
                || b.number(next.keep_going) == Some(1.0));
        let mut yielded = vec![b.add(nn::Advance { position, step: 1 })?, next.keep_going];
        yielded.extend(Form::all_values(b, forms, &next.carried)?);
        b.block = outer;
        let mut operands = vec![b.scalar(DType::I32, 0.0), keep_going];
        operands.extend(Form::all_values(b, forms, first)?);
        for row in next.rows {
            b.block = outer;
            let ty = b.ir.ty(row);
            // A stack whose size is known ahead is written in place. Any other grows.
            let sizes = ty.shape().and_then(Shape::sizes).zip(count.filter(|_| never_stops));
            let (start, stack_type) = match &sizes {
                Some((sizes, count)) => {
                    let mut length = b.unsqueeze(*count, &[0])?;
                    if may_skip {
                        let min = Some(b.scalar(DType::I32, 1.0));
                        length = b.add(onnx::Clip { x: length, min, max: None })?;
                    }
                    let inputs = vec![
                        b.cast(length, DType::I64)?,
                        b.ints(&Vec::from_iter(sizes.iter().map(|&size| size as i64))),
                    ];
                    let shape = b.add(onnx::Concat { inputs, axis: 0 })?;
                    let zeros = b.filled(shape, b.dtype(row), 0.0)?;
                    (zeros, b.ir.ty(zeros))
                }
                None => (List::empty(b, ty)?.rows, Form::Sequence(Some(ty)).types()?[0]),
            };
            operands.push(start);
            b.block = block;
            let stack = b.ir.add_argument(block, stack_type, Location::UNKNOWN);
            yielded.push(match sizes {
                Some(_) => b.add(nn::WithRow { sequence: stack, position, row })?,
                None => List { rows: stack, ..List::empty(b, ty)? }.with(b, row, None)?.rows,
            });
        }
        b.block = block;
        b.place(OpState::of(nn::Yield { operands: yielded }));

        let (condition, test) = b.ir.new_body(&b.ir.types(b.ir.arguments(block)));
        b.block = test;
        let position = b.ir.arguments(test)[0];
        let kept_going = b.ir.arguments(test)[1];
        let holds =
            match count.map(|limit| b.add(onnx::Less { a: position, b: limit })).transpose()? {
                Some(has_rounds) if never_stops => has_rounds,
                Some(has_rounds) => b.add(onnx::And { a: has_rounds, b: kept_going })?,
                None => kept_going,
            };
        b.place(OpState::of(nn::Yield { operands: vec![holds] }));
        Ok((operands, condition))
    }
}

/// What a loop carries, and where.
struct Carries<'a> {
    outer: BlockId,
    block: BlockId,
    forms: &'a [Form],
    first: &'a [Binding],
    /// Whether it may have no rounds. LiteRT prepares its body even then, so each stack needs a row.
    may_skip: bool,
}

/// Whether `value` is `original`, perhaps cast to its own type.
fn is_passed_on(ir: &Ir, value: Value, original: Value) -> bool {
    value == original
        || ir.producer(value).is_some_and(|onnx::Cast { input, .. }| input == original)
}

/// The outputs of a body: `count` carried values, and then rows.
pub(crate) fn carried_and_rows(
    mut outputs: Vec<Binding>,
    count: usize,
) -> Result<(Vec<Binding>, Vec<Value>)> {
    let rows = outputs.split_off(count.min(outputs.len()));
    Ok((outputs, rows.iter().map(Binding::tensor).collect::<Result<_>>()?))
}

pub(crate) fn read_loop(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let count = node.optional(0)?;
    let keep_going =
        node.optional(1)?.map(|condition| importer.b.single(condition, DType::Bool)).transpose()?;
    let first = node.bindings(2)?;
    let graph = node.graph("body")?;
    let length = first.len();
    // Some exporters count and decide in vectors of one element.
    let is_vector = |at: usize| {
        graph
            .inputs
            .get(at)
            .and_then(|input| input.ty.tensor.as_ref()?.shape.as_ref())
            .is_some_and(|shape| shape.dims.len() == 1)
    };
    importer.repeat(count, keep_going, first, &mut |importer, position, round| {
        let mut arguments = Vec::new();
        for (at, scalar) in
            [importer.b.cast(position, DType::I64)?, round.keep_going].into_iter().enumerate()
        {
            arguments.push(Binding::Tensor(if is_vector(at) {
                importer.b.unsqueeze(scalar, &[0])?
            } else {
                scalar
            }));
        }
        let mut outputs =
            importer.subgraph(node.scope, graph, [arguments, round.carried].concat())?.into_iter();
        let keep_going = outputs.next().unwrap_or(Binding::Nothing).tensor()?;
        let (carried, rows) = carried_and_rows(outputs.collect(), length)?;
        Ok(Round { keep_going: importer.b.single(keep_going, DType::Bool)?, carried, rows })
    })
}
