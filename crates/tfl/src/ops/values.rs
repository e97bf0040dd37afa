//! Constants, and ops that make a tensor from a few numbers.

use tensorkiln_ir::{Attr, Datum, Diagnostic, Execute, Interpreter, OpId};

use super::prelude::*;

pub(super) const OPS: OpList = ops![PseudoConst, PseudoQconst, NoValue, Shape, Fill, Range];

/// A constant, which files store as a tensor and not as an op.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.pseudo_const", pure, constant)]
pub struct PseudoConst {
    /// The elements.
    pub value: Attr,
}

/// A quantized constant. `value` holds its stored integers.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.pseudo_qconst", pure, constant)]
pub struct PseudoQconst {
    /// The result's type.
    pub qtype: tensorkiln_ir::Type,
    /// The stored integers.
    pub value: Attr,
}

/// Stands for an operand that is left out. Its result has the type `none`.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.no_value", pure, implements(Execute))]
pub struct NoValue {
    /// A unit attribute, which MLIR's form of the op has.
    pub value: (),
}

impl Execute for NoValue {
    fn execute(
        &self,
        _: &mut Interpreter<'_>,
        _: OpId,
        _: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        Ok(vec![Datum::Nothing])
    }
}

/// The size of each axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.shape", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::Shape).options(OptionsTable::Shape, &[Slot::ResultType]))]
pub struct Shape {
    /// The input.
    pub input: Value,
}

impl Semantics for Shape {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].shape_vector(m.result_dtype().unwrap_or(I32)).into())
    }
}

/// A tensor that repeats a scalar.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.fill", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::Fill))]
pub struct Fill {
    /// The result's sizes.
    pub dims: Value,
    /// The scalar.
    pub input: Value,
}

impl Semantics for Fill {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].with_rank(0)?.broadcast_to(&m[self.dims].to_dims()?)?.into())
    }
}

/// The numbers from `start` up to but excluding `limit`, `delta` apart.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.range", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::Range))]
pub struct Range {
    /// The first number.
    pub start: Value,
    /// The bound, which is left out.
    pub limit: Value,
    /// The step.
    pub delta: Value,
}

impl Semantics for Range {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::range(&m[self.start], &m[self.limit], &m[self.delta])?.into())
    }
}
