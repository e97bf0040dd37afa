//! The error for operators that have no definition.

use tensorkiln_ir::pass::{Anchor, Pass};

use crate::Foreign;

/// Fails with all unknown operators, each with its nodes.
pub static REFUSE_FOREIGN_OPS: Pass = Pass::new(
    "onnx-refuse-foreign-ops",
    Anchor::Module,
    "Fail if any operator is unknown",
    |ir, module, _| {
        Foreign::refuse(ir.walk(module).into_iter().filter_map(|op| {
            let Foreign { domain, op_type, .. } = ir.get(op)?;
            Some([domain, op_type, ir.location(op).name().unwrap_or_default().to_owned()])
        }))
    },
);
