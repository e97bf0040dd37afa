//! The cast of the `tensor` dialect.

use crate::{Dialect, Op, OpId, Value, Verifier, Verify, check, ops};

/// The `tensor` dialect.
pub static DIALECT: Dialect =
    Dialect { ops: &[ops![Cast]], allows_undeclared_ops: true, ..Dialect::named("tensor") };

/// The same tensor, with a more or less specific shape in its type.
#[derive(Clone, Debug, Op)]
#[op(name = "tensor.cast", dialect = DIALECT, pure, forwards, implements(Verify))]
#[op(syntax = "{source} {attrs} : {operand_types} to {result_types}")]
pub struct Cast {
    /// The tensor.
    pub source: Value,
}

impl Verify for Cast {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let from = v.ty(self.source);
        let to = v.ty(v.result(op));
        check!(from.unify(to).is_some(), "cannot cast {from} to {to}");
        Ok(())
    }
}
