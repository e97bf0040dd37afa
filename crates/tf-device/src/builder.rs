//! A builder that inserts `tf` ops in sequence.

use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{At, Attr, Attrs, Ir, Location, Op, OpId, OpState, Type, Value};
use tensorkiln_tf_dialect as tf;

use crate::Launch;

/// Puts ops just before one that is there.
pub(crate) struct Builder<'a> {
    pub(crate) ir: &'a mut Ir,
    next: OpId,
    location: Location,
    /// What each new op gets besides its own attributes.
    pub(crate) marks: Attrs,
}

impl<'a> Builder<'a> {
    pub(crate) fn before(ir: &'a mut Ir, next: OpId) -> Self {
        Self { location: ir.location(next).clone(), ir, next, marks: Attrs::new() }
    }

    /// `op` must not end its block.
    pub(crate) fn after(ir: &'a mut Ir, op: OpId) -> Self {
        let next = ir.next_op(op).expect("a terminator follows");
        Self { location: ir.location(op).clone(), ir, next, marks: Attrs::new() }
    }

    pub(crate) fn insert(&mut self, mut state: OpState, results: &[Type]) -> OpId {
        state.attrs.set_all(&self.marks);
        self.ir.insert(At::Before(self.next), state.located(&self.location).returning(results))
    }

    /// An op with one result.
    pub(crate) fn value(&mut self, op: impl Op, ty: Type) -> Value {
        let op = self.insert(OpState::of(op), &[ty]);
        self.ir.result(op)
    }

    /// An op with one result that has these sizes, and the elements of `like`.
    pub(crate) fn sized(&mut self, op: impl Op, sizes: &[usize], like: Value) -> Value {
        self.value(op, Type::tensor(Shape::of(sizes), self.ir.ty(like).element()))
    }

    /// An op in a launch of its own, which it gives.
    pub(crate) fn launch(&mut self, device: &str, op: impl Op, results: &[Type]) -> OpId {
        let op = self.insert(OpState::of(op), results);
        Launch::around(self.ir, op, device)
    }

    pub(crate) fn constant(&mut self, tensor: Tensor) -> Value {
        let ty = Type::tensor(tensor.shape(), tensor.dtype());
        self.value(tf::Const { value: Attr::Dense(tensor.into()) }, ty)
    }

    pub(crate) fn integers(&mut self, dtype: DType, sizes: &[usize], values: &[usize]) -> Value {
        let values: Vec<i64> = values.iter().map(|&value| value as i64).collect();
        self.constant(Tensor::from_values(dtype, sizes, values).expect("the sizes fit the values"))
    }

    pub(crate) fn vector(&mut self, dtype: DType, values: &[usize]) -> Value {
        self.integers(dtype, &[values.len()], values)
    }

    /// Pads `input`, whose sizes are `sizes`, with zeros before and after each axis.
    pub(crate) fn pad(
        &mut self,
        input: Value,
        sizes: &[usize],
        amounts: &[[usize; 2]],
        dtype: DType,
    ) -> Value {
        // TensorFlow's own passes leave this constant unmarked.
        let marks = std::mem::take(&mut self.marks);
        let paddings = self.integers(dtype, &[amounts.len(), 2], amounts.as_flattened());
        self.marks = marks;
        let padded: Vec<usize> =
            sizes.iter().zip(amounts).map(|(size, [low, high])| low + size + high).collect();
        self.sized(tf::Pad { input, paddings }, &padded, input)
    }

    pub(crate) fn slice(
        &mut self,
        input: Value,
        start: &[usize],
        sizes: &[usize],
        dtype: DType,
    ) -> Value {
        let begin = self.vector(DType::I64, start);
        let size = self.vector(dtype, sizes);
        self.sized(tf::Slice { input, begin, size }, sizes, input)
    }
}
