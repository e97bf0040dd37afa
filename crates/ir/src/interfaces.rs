//! Constant data that an op attaches with `#[op(with = ...)]`, so that passes which do not know
//! its dialect can still ask what it does.

use crate::tensor::{Binary, Error, Result, Term, Unary};
use crate::{Ir, OpId, Symbol};

/// The op calls a function with its operands and returns that function's results.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The attribute that names the function.
    pub callee: &'static str,
}

/// The op applies one function to each element, broadcasting its operands as NumPy does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pointwise {
    /// A function of one operand.
    Unary(Unary),
    /// A function of two operands.
    Binary(Binary),
    /// The operand times itself.
    Square,
    /// The operand, limited to a range.
    Clamp(f64, f64),
}

impl Ir {
    /// The function that `op` calls, if it is a [`Call`].
    pub fn callee(&self, op: OpId) -> Option<Symbol> {
        self.attrs(op).get(self.def(op).get::<Call>()?.callee)
    }
}

impl Pointwise {
    /// The function's value on `operands`.
    pub fn apply(self, operands: &[&Term]) -> Result<Term> {
        match (self, operands) {
            (Self::Unary(function), [x]) => x.unary(function),
            (Self::Binary(function), [x, y]) => x.binary(function, y),
            (Self::Square, [x]) => x.square(),
            (Self::Clamp(low, high), [x]) => x.clamp(low, high),
            _ => Err(Error::Invalid(format!("{self:?} does not take {} operands", operands.len()))),
        }
    }
}
