//! The regions on scalars that reductions, scatters and sorts apply.

use tensorkiln_ir::BlockId;
use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::text::List;

use super::prelude::*;
use crate::verify::only_block;

/// A region as an elementwise function.
pub(super) struct Body<'m> {
    m: &'m Math<'m>,
    pub(super) block: BlockId,
}

impl<'m> Body<'m> {
    pub(super) fn new(m: &'m Math<'m>, region: RegionId) -> Result<Self> {
        let block =
            only_block(m.ir(), region).ok_or(Error::Invalid("a body needs one block".into()))?;
        Ok(Self { m, block })
    }

    /// Fails unless the body goes from elements of the types `from` to elements of the types `to`.
    pub(super) fn check(&self, from: &[DType], to: &[DType]) -> Result<()> {
        let ir = self.m.ir();
        let arguments = self.dtypes(ir.arguments(self.block))?;
        let results = self.dtypes(ir.yielded(self.block))?;
        ensure!(
            arguments == from && results == to,
            "the body must go from [{}] to [{}]",
            List(from),
            List(to)
        );
        Ok(())
    }

    fn dtypes(&self, values: &[Value]) -> Result<Vec<DType>> {
        let dtype = |&value: &Value| {
            let ty = self.m.ir().ty(value);
            ensure!(
                ty.shape().is_some_and(|shape| shape.rank() == Some(0)),
                "a body works on tensors of rank 0, not on {ty}"
            );
            Ok(ty.expressed().term()?.dtype())
        };
        values.iter().map(dtype).collect()
    }

    /// For a body that combines two lists like `xs` into one, `xs` in the types that it computes in.
    /// Those may be wider.
    pub(super) fn promoted(&self, xs: &[Term]) -> Result<Vec<Term>> {
        let wide = self.dtypes(self.m.ir().yielded(self.block))?;
        ensure!(wide.len() == xs.len(), "the body must give {} result(s)", xs.len());
        self.check(&wide.repeat(2), &wide)?;

        let promote = |(x, to): (&Term, DType)| {
            ensure!(is_promotable(x.dtype(), to), "{} cannot be promoted to {to}", x.dtype());
            x.convert(to)
        };
        xs.iter().zip(wide).map(promote).collect()
    }

    pub(super) fn call(&self, arguments: &[Term]) -> Result<Vec<Term>> {
        self.m.apply(self.block, arguments, self.m.ir().yielded(self.block))
    }

    pub(super) fn combine(&self, left: &[Term], right: &[Term]) -> Result<Vec<Term>> {
        self.call(&[left, right].concat())
    }

    /// The primitive that the body is, if it is one that can reduce.
    pub(super) fn as_function(&self) -> Option<Binary> {
        let ir = self.m.ir();
        let (&[a, b], &[result]) = (ir.arguments(self.block), ir.yielded(self.block)) else {
            return None;
        };
        let op = ir.defining_op(result)?;
        let dtype = ir.ty(result).dtype()?;
        let &Pointwise::Binary(function) = ir.def(op).get()? else { return None };
        let function = match function {
            Binary::Add | Binary::Max if dtype == DType::Bool => Binary::Or,
            Binary::Mul | Binary::Min if dtype == DType::Bool => Binary::And,
            _ => function,
        };
        ((ir.operands(op) == [a, b] || ir.operands(op) == [b, a])
            && function.identity(dtype).is_ok())
        .then_some(function)
    }

    /// Whether the body gives its second list of arguments.
    pub(super) fn replaces(&self) -> bool {
        let arguments = self.m.ir().arguments(self.block);
        let results = self.m.ir().yielded(self.block);
        arguments.get(results.len()..) == Some(results)
    }
}

pub(super) fn is_promotable(from: DType, to: DType) -> bool {
    let kind = |dtype: DType| [dtype.is_integer(), dtype.is_float(), dtype.is_complex()];
    kind(from) == kind(to) && from.bits() <= to.bits()
}

/// Whether combining the scalar `x` by `function` changes nothing.
pub(super) fn is_identity(x: &Term, function: Binary) -> Result<bool> {
    let identity = function.identity(x.dtype())?;
    Ok(x.tensor().is_ok_and(|x| {
        x.computed() == identity
            || identity.uniform_value() == Some(0.0) && x.uniform_value() == Some(0.0)
    }))
}

/// The terms of `values`, which are at least one and must have one shape.
pub(super) fn alike(m: &Math, values: &[Value]) -> Result<Vec<Term>> {
    ensure!(!values.is_empty(), "there must be at least one input");
    let shape =
        values.iter().try_fold(Shape::UNRANKED, |shape, &value| shape.unify(m[value].shape()))?;
    values.iter().map(|&value| m[value].with_shape(&shape)).collect()
}

/// Splits operands that are two lists of one length.
pub(super) fn halves(operands: &[Value]) -> Result<(&[Value], &[Value])> {
    ensure!(operands.len().is_multiple_of(2), "each input needs a partner");
    Ok(operands.split_at(operands.len() / 2))
}

/// If only the types of some `operands` are known, results with the element types of `like` and the
/// shape `dims`. Applying the body would tell no more.
pub(super) fn only_types(operands: &[&[Term]], like: &[Term], dims: &[Dim]) -> Option<Terms> {
    let unknown = |x: &Term| Term::unknown(x.dtype(), Shape::new(dims.iter().copied()));
    operands
        .iter()
        .copied()
        .flatten()
        .any(Term::is_opaque)
        .then(|| like.iter().map(unknown).collect::<Vec<_>>().into())
}
