//! The exporter's assertions, which no back end runs.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::{Diagnostics, ErrorKind};

use crate::Assert;

/// Erases each [`Assert`]. It fails if one is known to be false.
pub static DROP_ASSERTIONS: Pass = Pass::new(
    "aten-drop-assertions",
    Anchor::Function,
    "Check the assertions that can be decided, and erase all",
    |ir, function, _| {
        let mut errors = Vec::new();
        for op in ir.walk(function) {
            let Some(assertion) = ir.get::<Assert>(op) else { continue };
            // One in a branch may never run.
            let condition = ir.constant(assertion.x).filter(|_| ir.parent_op(op) == Some(function));
            let broken = condition
                .and_then(|condition| assertion.check(condition, ErrorKind::Options).err());
            errors.extend(broken.map(|error| error.of(ir, op)));
            ir.erase(op);
        }
        Diagnostics::check(errors)
    },
);
