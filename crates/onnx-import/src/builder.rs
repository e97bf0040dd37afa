//! Adds ops to the block that is being filled, and infers their types.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::tensor::{DType, Shape, Tensor, Term};
use tensorkiln_ir::{At, BlockId, Diagnostic, Ir, Location, Op, OpId, OpState, Type, Value};
use tensorkiln_onnx::{self as onnx, Gives, Inference};

use crate::Result;

pub(crate) struct Builder {
    pub(crate) ir: Ir,
    pub(crate) block: BlockId,
    /// The location of the node that is being read.
    pub(crate) location: Location,
    inference: Inference,
}

impl Builder {
    pub(crate) fn new(ir: Ir, block: BlockId) -> Self {
        Self { ir, block, location: Location::UNKNOWN, inference: Inference::default() }
    }

    /// Adds an op as it is described.
    pub(crate) fn place(&mut self, state: OpState) -> OpId {
        self.ir.insert(At::End(self.block), state.located(&self.location))
    }

    /// Adds an op with `count` results. `dtype` is the element type of the first, if the op does not tell that.
    pub(crate) fn insert(
        &mut self,
        state: OpState,
        count: usize,
        dtype: Option<DType>,
    ) -> Result<Vec<Value>> {
        let element = |at| dtype.filter(|_| at == 0).or_else(|| Gives::dtype(&self.ir, &state, at));
        let types = (0..count)
            .map(|at| Some(Type::tensor(Shape::UNRANKED, element(at)?)))
            .collect::<Option<Vec<_>>>();
        let op = self.place(
            state.returning(&types.ok_or_else(|| Diagnostic::invalid("it needs an input"))?),
        );
        self.ir.def(op).check(&self.ir, op)?;
        self.inference.visit(&mut self.ir, op)?;
        Ok(self.ir.results(op).to_vec())
    }

    pub(crate) fn add(&mut self, op: impl Op) -> Result<Value> {
        Ok(self.insert(OpState::of(op), 1, None)?[0])
    }

    pub(crate) fn add_as(&mut self, op: impl Op, dtype: DType) -> Result<Value> {
        Ok(self.insert(OpState::of(op), 1, Some(dtype))?[0])
    }

    pub(crate) fn add_all<const N: usize>(&mut self, op: impl Op) -> Result<[Value; N]> {
        let results = self.insert(OpState::of(op), N, None)?;
        Ok(std::array::from_fn(|at| results[at]))
    }

    /// Erases the ops of `block` that follow `mark`, or all.
    pub(crate) fn undo(&mut self, block: BlockId, mark: Option<OpId>) {
        while let Some(last) = self.ir.last_op(block).filter(|&last| Some(last) != mark) {
            self.ir.erase(last);
        }
    }

    pub(crate) fn term(&mut self, value: Value) -> Result<Term> {
        Ok(self.inference.term(&self.ir, value)?)
    }

    /// The one number that `value` is, if that is known.
    pub(crate) fn number(&mut self, value: Value) -> Option<f64> {
        self.term(value).ok()?.number()
    }

    pub(crate) fn dtype(&self, value: Value) -> DType {
        self.ir.ty(value).dtype().expect("the reader makes only tensors")
    }

    pub(crate) fn rank(&mut self, value: Value) -> Result<usize> {
        Ok(self.term(value)?.rank()?)
    }

    /// The size of an axis, which must be known.
    pub(crate) fn known_size(&mut self, value: Value, axis: i64) -> Result<i64> {
        Ok(self.term(value)?.dim(axis)?.known()? as i64)
    }

    pub(crate) fn constant(&mut self, tensor: Tensor) -> Value {
        let op = self.place(arith::constant(tensor.into()));
        self.ir.result(op)
    }

    pub(crate) fn scalar(&mut self, dtype: DType, number: f64) -> Value {
        self.constant(Tensor::scalar(dtype, number))
    }

    pub(crate) fn ints(&mut self, numbers: &[i64]) -> Value {
        self.constant(Tensor::vector(DType::I64, numbers.to_vec()))
    }

    pub(crate) fn cast(&mut self, input: Value, dtype: DType) -> Result<Value> {
        if self.dtype(input) == dtype {
            Ok(input)
        } else {
            self.add_as(onnx::Cast { input, saturate: true }, dtype)
        }
    }

    pub(crate) fn shape(&mut self, x: Value) -> Result<Value> {
        self.add(onnx::Shape { x, start: 0, end: None })
    }

    /// The size of an axis, as a vector of one `i64`.
    pub(crate) fn size(&mut self, x: Value, axis: i64) -> Result<Value> {
        self.add(onnx::Shape { x, start: axis, end: axis.checked_add(1).filter(|&end| end != 0) })
    }

    /// The one element of `x`, as a scalar of `dtype`.
    pub(crate) fn single(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let x =
            if self.ir.ty(x).shape() == Some(&Shape::of(&[])) { x } else { self.reshape(x, &[])? };
        self.cast(x, dtype)
    }

    /// A size of 0 keeps that of the axis.
    pub(crate) fn reshape(&mut self, x: Value, sizes: &[i64]) -> Result<Value> {
        let shape = self.ints(sizes);
        self.add(onnx::Reshape { x, shape, allowzero: false })
    }

    pub(crate) fn reshape_like(&mut self, x: Value, other: Value) -> Result<Value> {
        let shape = self.shape(other)?;
        self.add(onnx::Reshape { x, shape, allowzero: true })
    }

    pub(crate) fn unsqueeze(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        let axes = self.ints(axes);
        self.add(onnx::Unsqueeze { x, axes })
    }

    pub(crate) fn transpose(&mut self, x: Value, order: &[i64]) -> Result<Value> {
        self.add(onnx::Transpose { x, perm: Some(order.to_vec()) })
    }

    /// Moves the axis `from` so that it becomes the axis `to`.
    pub(crate) fn move_axis(&mut self, x: Value, from: i64, to: i64) -> Result<Value> {
        if from == to {
            return Ok(x);
        }
        let like = self.term(x)?;
        let mut order = Vec::from_iter(0..like.rank()? as i64);
        let moved = order.remove(like.axis(from)?);
        order.insert(like.axis(to)?, moved);
        self.transpose(x, &order)
    }

    /// What Python's `start:end:step` keeps of `axis`.
    pub(crate) fn slice(
        &mut self,
        x: Value,
        axis: i64,
        [start, end, step]: [i64; 3],
    ) -> Result<Value> {
        let [starts, ends, axes, steps] =
            [start, end, axis, step].map(|number| self.ints(&[number]));
        self.add(onnx::Slice { x, starts, ends, axes: Some(axes), steps: Some(steps) })
    }

    pub(crate) fn row(&mut self, x: Value, at: i64) -> Result<Value> {
        let indices = self.constant(Tensor::scalar(DType::I64, at));
        self.add(onnx::Gather { x, indices, axis: 0 })
    }

    /// `a + b`, if there is a `b`.
    pub(crate) fn plus(&mut self, a: Value, b: Option<Value>) -> Result<Value> {
        b.map_or(Ok(a), |b| self.add(onnx::Add { a, b }))
    }

    pub(crate) fn times(&mut self, a: Value, factor: f64) -> Result<Value> {
        if factor == 1.0 {
            return Ok(a);
        }
        let b = self.scalar(self.dtype(a), factor);
        self.add(onnx::Mul { a, b })
    }

    /// A tensor of the sizes in the vector `shape` that repeats `number`.
    pub(crate) fn filled(&mut self, shape: Value, dtype: DType, number: f64) -> Result<Value> {
        self.add_as(
            onnx::ConstantOfShape { shape, value: Some(Tensor::scalar(dtype, number).into()) },
            dtype,
        )
    }
}
