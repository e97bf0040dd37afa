//! Adds ops to the block that is being filled.

use tensorkiln_aten as aten;
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::tensor::{DType, Shape, Tensor, Term};
use tensorkiln_ir::{At, BlockId, Diagnostic, Ir, Location, Op, OpId, OpState, Type, Value};

pub(crate) struct Builder<'a> {
    pub(crate) ir: &'a mut Ir,
    pub(crate) block: BlockId,
    /// The location of the node that is being read.
    pub(crate) location: Location,
    /// Whether inputs have sizes that the file leaves open, so that inference may know more than it declares.
    pub(crate) refines: bool,
}

pub(crate) fn scalar_type(dtype: DType) -> Type {
    Type::tensor(Shape::of(&[]), dtype)
}

impl Builder<'_> {
    pub(crate) fn insert(&mut self, state: OpState) -> OpId {
        let op = self.ir.insert(At::End(self.block), state.located(&self.location));
        let inferred = self.refines.then(|| self.ir.infer_types(op).ok()).flatten();
        for (result, ty) in
            self.ir.results(op).to_vec().into_iter().zip(inferred.unwrap_or_default())
        {
            self.ir.set_type(result, ty.unify(self.ir.ty(result)).unwrap_or(self.ir.ty(result)));
        }
        op
    }

    /// Adds an op whose one result has the type `ty`.
    pub(crate) fn add(&mut self, op: impl Op, ty: Type) -> Value {
        let op = self.insert(OpState::of(op).returning(&[ty]));
        self.ir.result(op)
    }

    pub(crate) fn constant(&mut self, tensor: Tensor) -> Value {
        let op = self
            .ir
            .insert(At::End(self.block), arith::constant(tensor.into()).located(&self.location));
        self.ir.result(op)
    }

    pub(crate) fn int(&mut self, number: i64) -> Value {
        self.constant(Tensor::scalar(DType::I64, number))
    }

    pub(crate) fn size(&mut self, x: Value, dim: i64) -> Value {
        self.add(aten::SymSize { x, dim }, scalar_type(DType::I64))
    }

    /// Scalars of `i64` as a vector.
    pub(crate) fn list(&mut self, tensors: Vec<Value>) -> Value {
        let ty = Type::tensor(Shape::of(&[tensors.len()]), DType::I64);
        match tensors.is_empty() {
            true => self.constant(Tensor::vector::<i64>(DType::I64, Vec::new())),
            false => self.add(aten::Stack { tensors, dim: 0 }, ty),
        }
    }

    /// `x` with elements of `dtype`.
    pub(crate) fn cast(&mut self, x: Value, dtype: DType) -> Result<Value, Diagnostic> {
        let ty = self.ir.ty(x).with_element(dtype);
        Ok(match self.ir.constant(x) {
            _ if ty == self.ir.ty(x) => x,
            Some(number) if number.len() == 1 => {
                self.constant(Term::from(number.clone()).convert(dtype)?.tensor()?.clone())
            }
            _ => self.add(aten::To { x }, ty),
        })
    }
}
