//! Functionalization: PyTorch's views and writes in place, as values that never change.
//!
//! A tensor owns a storage or is a view of another. A write goes back through the views to the owner, each by the
//! inverse of its op. Any other view is then stale, and its op is repeated when it is next read.

use tensorkiln_aten as aten;
use tensorkiln_aten::declaration::Ints;
use tensorkiln_ir::op::{Arity, FieldKind};
use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{Diagnostic, Ir, OpId, Type, Value, ops};

use crate::builder::{Builder, scalar_type};
use crate::schema::TensorMeta;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TensorId(usize);

/// Which result of which op made a view, and from what.
#[derive(Clone, Copy)]
struct View {
    source: TensorId,
    op: OpId,
    result: usize,
}

struct Record<'g> {
    owner: TensorId,
    view: Option<View>,
    value: Value,
    /// How many writes to the storage `value` reflects.
    writes: usize,
    /// Of an owner: how it lies in its storage.
    meta: Option<&'g TensorMeta>,
    /// Of an owner: why a write could not be followed.
    sealed: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Tensors<'g>(Vec<Record<'g>>);

/// The position among the operands of a view's op of the tensor that its `result` shows.
pub(crate) fn viewed_operand(ir: &Ir, op: OpId, result: usize) -> usize {
    let takes_list = ir
        .def(op)
        .fields()
        .first()
        .is_some_and(|first| first.kind == FieldKind::Operands(Arity::Variable));
    if takes_list { result } else { 0 }
}

impl<'g> Tensors<'g> {
    /// A tensor with a storage of its own.
    pub(crate) fn own(&mut self, value: Value, meta: Option<&'g TensorMeta>) -> TensorId {
        let owner = TensorId(self.0.len());
        self.0.push(Record { owner, view: None, value, writes: 0, meta, sealed: None });
        owner
    }

    /// A `result` of `op`, which has just read `source`.
    pub(crate) fn view(&mut self, ir: &Ir, source: TensorId, op: OpId, result: usize) -> TensorId {
        let Record { owner, writes, .. } = self.0[source.0];
        let view = Some(View { source, op, result });
        self.0.push(Record {
            owner,
            view,
            value: ir.results(op)[result],
            writes,
            meta: None,
            sealed: None,
        });
        TensorId(self.0.len() - 1)
    }

    pub(crate) fn owner(&self, tensor: TensorId) -> (TensorId, Option<&'g TensorMeta>) {
        let owner = self.0[tensor.0].owner;
        (owner, self.0[owner.0].meta)
    }

    /// Makes a write to the storage of `tensor` an error, with this reason.
    pub(crate) fn seal(&mut self, tensor: TensorId, reason: &'static str) {
        let owner = self.0[tensor.0].owner;
        self.0[owner.0].sealed = Some(reason);
    }

    pub(crate) fn is_written(&self, tensor: TensorId) -> bool {
        self.0[self.0[tensor.0].owner.0].writes > 0
    }

    /// `tensor`, then what it is a view of, and so on to the owner.
    fn chain(&self, tensor: TensorId) -> impl Iterator<Item = TensorId> {
        std::iter::successors(Some(tensor), |id| Some(self.0[id.0].view?.source))
    }

    /// What `tensor` holds now.
    pub(crate) fn read(&mut self, b: &mut Builder, tensor: TensorId) -> Value {
        let writes = self.0[self.0[tensor.0].owner.0].writes;
        let stale =
            Vec::from_iter(self.chain(tensor).take_while(|id| self.0[id.0].writes != writes));
        for id in stale.into_iter().rev() {
            if let Some(view) = self.0[id.0].view {
                self.0[id.0].value = view.repeat(b, self.0[view.source.0].value, None);
                self.0[id.0].writes = writes;
            }
        }
        self.0[tensor.0].value
    }

    pub(crate) fn write(
        &mut self,
        b: &mut Builder,
        tensor: TensorId,
        mut value: Value,
    ) -> Result<(), Diagnostic> {
        let owner = &self.0[self.0[tensor.0].owner.0];
        if let Some(reason) = owner.sealed {
            return Err(Diagnostic::unsupported(format!("it writes in place to {reason}"))
                .help("write to a clone() of it"));
        }
        let writes = owner.writes + 1;
        self.read(b, tensor);
        for id in Vec::from_iter(self.chain(tensor)) {
            self.0[id.0].value = value;
            self.0[id.0].writes = writes;
            if let Some(view) = self.0[id.0].view {
                value = view.invert(b, self.0[view.source.0].value, value)?;
            }
        }
        Ok(())
    }
}

impl View {
    /// The same view of `source`, whose elements may be of another type.
    fn repeat(self, b: &mut Builder, source: Value, dtype: Option<DType>) -> Value {
        let mut state = b.ir.state(self.op);
        state.operands[viewed_operand(b.ir, self.op, self.result)] = source;
        let ty = &mut state.result_types[self.result];
        *ty = dtype.map_or(*ty, |dtype| ty.with_element(dtype));
        let op = b.insert(state);
        b.ir.results(op)[self.result]
    }

    /// `x`, with `src` in place of what this view shows of it.
    fn invert(self, b: &mut Builder, x: Value, src: Value) -> Result<Value, Diagnostic> {
        use aten::*;
        let Self { op, result, .. } = self;
        let ty = b.ir.ty(x);
        let part = |b: &mut Builder, dim, start, step| {
            b.add(SliceScatter { x, src, start, end: None, dim, step }, ty)
        };
        let is_reshape = b.ir.is_any(
            op,
            ops![View, Reshape, ReshapeAs, Flatten, Unflatten, Unsqueeze, Squeeze, Atleast],
        );
        Ok(if is_reshape {
            b.add(ReshapeAs { x: src, other: x }, ty)
        } else if let Some(Slice { start, dim, step, .. }) = b.ir.get(op) {
            part(b, dim, start, step)
        } else if let Some(Narrow { start, dim, .. }) = b.ir.get(op) {
            part(b, dim, Some(start), 1)
        } else if b.ir.is_any(op, ops![Split, Chunk]) {
            let dim = b.ir.attrs(op).get("dim").unwrap_or(0);
            let mut start = b.int(0);
            for earlier in 0..result {
                let other = b.size(b.ir.results(op)[earlier], dim);
                start = b.add(Add { x: start, other, alpha: None }, scalar_type(DType::I64));
            }
            part(b, dim, Some(start), 1)
        } else if let Some(Select { index, dim, .. }) = b.ir.get(op) {
            b.add(SelectScatter { x, src, index, dim }, ty)
        } else if let Some(Unbind { dim, .. }) = b.ir.get(op) {
            let index = b.int(result as i64);
            b.add(SelectScatter { x, src, index, dim }, ty)
        } else if let Some(Diagonal { offset, dim1, dim2, .. }) = b.ir.get(op) {
            b.add(DiagonalScatter { x, src, offset, dim1, dim2 }, ty)
        } else if let Some(Permute { dims, .. }) = b.ir.get(op) {
            let places = Ints((0..dims.len() as i64).collect());
            b.add(Movedim { x: src, source: places, destination: dims }, ty)
        } else if let Some(Movedim { source, destination, .. }) = b.ir.get(op) {
            b.add(Movedim { x: src, source: destination, destination: source }, ty)
        } else if b.ir.is_any(op, ops![Transpose, T, Adjoint, Bitcast]) {
            let mut own_inverse = b.ir.state(op).returning(&[ty]);
            own_inverse.operands[0] = src;
            let inverse = b.insert(own_inverse);
            b.ir.result(inverse)
        } else if b.ir.is::<ViewAsReal>(op) {
            b.add(ViewAsComplex { x: src }, ty)
        } else if b.ir.is::<ViewAsComplex>(op) {
            b.add(ViewAsReal { x: src }, ty)
        } else if b.ir.is_any(op, ops![RealPart, ImaginaryPart]) {
            let error = Diagnostic::unsupported("it writes in place to a part of a complex tensor");
            return Err(error.help("make a new one with torch.complex"));
        } else {
            // The same view of the positions tells where each element goes.
            let end = b.add(SymNumel { x }, scalar_type(DType::I64));
            let counted = b.add(
                Arange { start: None, end, step: None },
                Type::tensor(Shape::of_rank(1), DType::I64),
            );
            let positions = b.add(ReshapeAs { x: counted, other: x }, ty.with_element(DType::I64));
            let index = self.repeat(b, positions, Some(DType::I64));
            b.add(Put { x, index, source: src, accumulate: false }, ty)
        })
    }
}
