//! What ops of several families declare about themselves, for the passes that ask.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::{Ir, OpId};

use crate::Broadcasts;

/// Marks an activation of one operand for which [`Pointwise`] has no function.
#[derive(Clone, Copy, Debug)]
pub struct Nonlinearity;

/// Whether `op` is a function of each element, or of each pair after broadcasting.
pub(crate) fn is_elementwise(ir: &Ir, op: OpId) -> bool {
    let def = ir.def(op);
    def.get::<Pointwise>().is_some()
        || def.get::<Nonlinearity>().is_some()
        || def.get::<Broadcasts>().is_some()
}

/// How an op that only moves elements moves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Movement {
    /// Keeps them in order, under another shape.
    Reshape,
    /// Permutes the axes.
    Transpose,
    /// Reverses along axes.
    Reverse,
    /// Repeats along axes.
    Broadcast,
    /// Takes a range of each axis.
    Slice,
    /// Takes those at listed positions of an axis.
    Gather,
    /// Gives several parts of one tensor.
    Split,
    /// Joins all its operands.
    Concatenate,
    /// Adds a border.
    Pad,
}

impl Movement {
    /// What `op` declares.
    pub fn of(ir: &Ir, op: OpId) -> Option<Self> {
        ir.def(op).get().copied()
    }
}
