//! The assumptions that the exporter records.

use tensorkiln_ir::control::is_true;
use tensorkiln_ir::{Datum, Diagnostic, ErrorKind, Execute, Interpreter, Op, OpId, Value, ops};

use super::prelude::*;

pub(super) const OPS: OpList = ops![Assert];

/// What the exporter assumed about sizes or values. The interpreter checks it.
#[derive(Clone, Debug, Op)]
#[op(name = "aten.assert", results = 0, implements(Execute))]
pub struct Assert {
    /// One boolean.
    pub x: Value,
    /// The assumption, in words.
    #[op(default)]
    pub assert_msg: String,
}

impl Assert {
    /// Fails unless `condition` holds.
    pub(crate) fn check(&self, condition: &Tensor, kind: ErrorKind) -> Result<(), Diagnostic> {
        let broken = || {
            let message = format!(
                "finds that the inputs break an assumption of the export: {}",
                self.assert_msg
            );
            Diagnostic::new(kind, message)
                .help("export the module with an example like these inputs")
        };
        is_true(condition).then_some(()).ok_or_else(broken)
    }
}

impl Execute for Assert {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let checked = self.check(operands[0].tensor()?, ErrorKind::Execution);
        checked.map(|()| Vec::new()).map_err(|error| error.of(interpreter.ir(), op))
    }
}
