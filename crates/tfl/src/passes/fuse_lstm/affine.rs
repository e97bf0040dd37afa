//! Recovers each LSTM gate as an affine map of the input and the hidden state, however its matmuls are concatenated or
//! split.

use tensorkiln_ir::rewrite::{Declined, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Span, Tensor, Term};
use tensorkiln_ir::{BlockId, Ir, Owner, Value};

use crate::*;

/// How many ops deep a gate is followed.
const MAX_DEPTH: usize = 10;

/// A value as `x · parts[0] + h · parts[1] + parts[2]`, for the row `x` of a sequence and the last
/// output `h`. The last part is one row.
type Parts = [Option<Term>; 3];

pub(super) struct Affine {
    gates: Vec<[Term; 3]>,
    /// The op that gives `x`.
    pub(super) read: Gather,
    pub(super) units: usize,
}

impl Affine {
    pub(super) fn of(ir: &Ir, body: BlockId, output: Value, gates: [Value; 4]) -> Option<Self> {
        let mut reader = Reader { ir, body, output, row: None };
        let units = reader.width(output)?;
        let complete = |gate| {
            let [direct, recurrent, bias] =
                reader.parts(gate, MAX_DEPTH).filter(|_| reader.width(gate) == Some(units))?;
            let zeros = Tensor::scalar(DType::F32, 0.0_f32).splat(&[1, units]).ok()?;
            Some([direct?, recurrent?, bias.unwrap_or(zeros.into())])
        };
        let gates = gates.into_iter().map(complete).collect::<Option<_>>()?;
        Some(Self { gates, read: ir.producer(reader.row?)?, units })
    }

    /// Each gate's weights for `x`, then each one's for `h`, then the biases.
    pub(super) fn weights(&self, rw: &mut Rewriter) -> Result<[[Value; 4]; 3], Declined> {
        let mut all = [[self.read.params; 4]; 3];
        for (gate, parts) in self.gates.iter().enumerate() {
            for (kind, part) in parts.iter().enumerate() {
                let stored = if kind == 2 { part.squeeze(&[0])? } else { part.transpose(&[1, 0])? };
                all[kind][gate] = rw.add_known(&stored)?;
            }
        }
        Ok(all)
    }
}

struct Reader<'a> {
    ir: &'a Ir,
    body: BlockId,
    output: Value,
    row: Option<Value>,
}

impl Reader<'_> {
    /// The size of the last axis of a value of `f32`.
    fn width(&self, value: Value) -> Option<usize> {
        let ty = self.ir.ty(value);
        ty.shape()?.dims().ok()?.last()?.get().filter(|_| ty.dtype() == Some(DType::F32))
    }

    fn parts(&mut self, value: Value, depth: usize) -> Option<Parts> {
        let ir = self.ir;
        let width = self.width(value)?;
        let identity = || {
            Term::from(Tensor::vector(DType::F32, vec![1.0_f32; width])).to_diagonal_matrices().ok()
        };
        if value == self.output {
            return Some([None, identity(), None]);
        }
        if let Some(known) = ir.constant(value) {
            return Some([
                None,
                None,
                Some(Term::from(known.clone()).reshape(&[Dim::ONE, Dim::new(width)]).ok()?),
            ]);
        }
        let op = ir.defining_op(value)?;
        let depth = depth.checked_sub(1)?;
        if let Some(Gather { params, axis: 0, batch_dims: 0, .. }) = ir.get(op) {
            let is_outside = ir.defining_block(params) != Some(self.body);
            return (is_outside && *self.row.get_or_insert(value) == value)
                .then(|| [identity(), None, None]);
        }
        if Activation::fused_in(ir, op) != Activation::None {
            return None;
        }
        if let Some(Add { lhs, rhs, .. }) = ir.get(op) {
            return sum(self.parts(lhs, depth)?, self.parts(rhs, depth)?);
        }
        if let Some(FullyConnected { input, filter, bias, .. }) = ir.get(op) {
            let filter = Term::from(ir.constant(filter)?.clone());
            let product =
                each(self.parts(input, depth)?, |part| part.matmul(&filter, [false, true]).ok())?;
            return if ir.ty(bias).is_none() {
                Some(product)
            } else {
                sum(product, self.parts(bias, depth)?)
            };
        }
        if let Some(Concatenation { values, axis, .. }) = ir.get(op) {
            (ir.ty(value).term().ok()?.axis(axis.into()) == ir.ty(value).term().ok()?.axis(-1))
                .then_some(())?;
            let mut total = [None, None, None];
            let mut before = 0;
            for part in values {
                let amounts = [[0, 0], [before, width.checked_sub(before + self.width(part)?)?]];
                total = sum(
                    total,
                    each(self.parts(part, depth)?, |term| {
                        term.pad(&amounts, &term.literal(0.0)).ok()
                    })?,
                )?;
                before += self.width(part)?;
            }
            return Some(total);
        }
        let (source, first) = self.moved_columns(value)?;
        each(self.parts(source, depth)?, |part| part.slice_axis(1, Span::at(first, width)).ok())
    }

    /// If `value` is a run of the columns of another, that one and where the run starts.
    fn moved_columns(&self, value: Value) -> Option<(Value, usize)> {
        let (ir, Owner::Result(op, at)) = (self.ir, self.ir.owner(value)) else { return None };
        let moves = ir.is::<Reshape>(op)
            || ir.is::<Slice>(op)
            || ir.is::<StridedSlice>(op)
            || ir.is::<Split>(op)
            || ir.is::<SplitV>(op);
        let source =
            *ir.operands(op).iter().find(|&&operand| moves && self.width(operand).is_some())?;
        // An unknown batch is tried as two rows.
        let dims: Vec<Dim> = ir
            .ty(source)
            .shape()?
            .dims()
            .ok()?
            .iter()
            .map(|dim| Dim::new(dim.get().unwrap_or(2)))
            .collect();
        let numbered = Term::iota(DType::F32, Dim::product(&dims)).ok()?.reshape(&dims).ok()?;
        let results = ir.evaluate(op, |operand| {
            if operand == source { Ok(numbered.clone()) } else { ir.term(operand) }
        });
        let found = results.ok()?[at].tensor().ok()?.to_vec::<i64>();
        let from = self.width(source)?;
        let to = self.width(value)?;
        let first = *found.first()? as usize;
        let rows = Dim::product(&dims).get()? / from;
        let expected = (0..rows)
            .flat_map(|row| (first..first + to).map(move |column| (row * from + column) as i64));
        (first + to <= from && found.into_iter().eq(expected)).then_some((source, first))
    }
}

fn each([a, b, c]: Parts, change: impl Fn(Term) -> Option<Term>) -> Option<Parts> {
    let changed = |part: Option<Term>| part.map_or(Some(None), |part| change(part).map(Some));
    Some([changed(a)?, changed(b)?, changed(c)?])
}

fn sum(mut total: Parts, other: Parts) -> Option<Parts> {
    for (so_far, part) in total.iter_mut().zip(other) {
        *so_far = match (so_far.take(), part) {
            (Some(a), Some(b)) => Some(a.add(&b).ok()?),
            (a, b) => a.or(b),
        };
    }
    Some(total)
}
