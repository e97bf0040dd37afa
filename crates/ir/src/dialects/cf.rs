//! The branch of the `cf` dialect.

use crate::{BlockId, Dialect, Op, OpId, Value, Verifier, Verify, check, ops};

/// The `cf` dialect.
pub static DIALECT: Dialect =
    Dialect { ops: &[ops![Branch]], allows_undeclared_ops: true, ..Dialect::named("cf") };

/// Continues in another block.
#[derive(Clone, Debug, Op)]
#[op(name = "cf.br", dialect = DIALECT, results = 0, pure, terminator, implements(Verify))]
#[op(syntax = "{dest}{?({operands} : {operand_types})?} {attrs}")]
pub struct Branch {
    /// The arguments of that block.
    pub operands: Vec<Value>,
    /// The block.
    pub dest: BlockId,
}

impl Verify for Branch {
    fn verify(&self, v: &Verifier<'_>, _: OpId) -> Result<(), String> {
        let wanted = v.types(v.arguments(self.dest));
        check!(v.types(&self.operands) == wanted, "must pass its successor {wanted:?}");
        Ok(())
    }
}
