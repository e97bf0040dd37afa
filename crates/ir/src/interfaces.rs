//! Op interfaces. Constant data that an op attaches with `#[op(with = ...)]`, so that passes which do not know its
//! dialect can still ask what it does.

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

/// The role of an op in quantization.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantization {
    /// Quantizes, dequantizes or requantizes, as its types say.
    Cast,
    /// Rounds floats to the grid of a range that it is given.
    Fake,
    /// Rounds floats to a grid that it chooses for them as the model runs.
    Dynamic,
    /// Sees the stored integers, and not the numbers that they stand for.
    Bitcast,
}

/// The op names or uses a variable or a table. All but `Open` take a handle as their first operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Gives a handle to what its attributes name.
    Open,
    /// Gives a variable's value.
    Read,
    /// Stores a variable's value, or a table's keys and values.
    Write,
    /// Takes keys and a default, and gives their values in a table.
    Find,
    /// Gives the number of a table's keys.
    Count,
}

/// The op updates its operands at these positions in place, as a fused recurrent layer does its state.
#[derive(Clone, Copy, Debug)]
pub struct Overwrites(pub &'static [usize]);

/// The op processes one step of a stream per call, so the interpreter keeps the state that it
/// [`Overwrites`] between calls. Without this mark, each call starts from zeros.
#[derive(Clone, Copy, Debug)]
pub struct Streaming;

/// The op's result is a state tensor. It starts as zeros, and on a device it keeps between calls
/// what an op that [`Overwrites`] it has stored.
#[derive(Clone, Copy, Debug)]
pub struct Lasting;

/// The op calls the function that this attribute names, unless that has run already.
#[derive(Clone, Copy, Debug)]
pub struct CallOnce(pub &'static str);

impl Ir {
    /// The name of the variable or table that `op` [opens](Access::Open).
    pub fn resource_name(&self, op: OpId) -> Option<String> {
        let attrs = (self.def(op).get() == Some(&Access::Open)).then(|| self.attrs(op))?;
        let text = |name| attrs.get::<String>(name).filter(|text| !text.is_empty());
        let table = attrs.get::<i64>("table_id").map(|number| format!("table {number}"));
        Some(
            [text("container"), text("shared_name"), table]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(":"),
        )
    }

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
