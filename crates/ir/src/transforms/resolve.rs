//! Partial evaluation: shape propagation, constant folding and the removal of known branches each reveal what
//! the others need, so they take turns.

use super::shapes::propagate_shapes;
use super::{CANONICALIZE, simplify_control_flow};
use crate::pass::{Anchor, Pass};

/// Propagates shapes, folds constants and simplifies control flow, until control flow no longer
/// changes.
pub static RESOLVE: Pass = Pass::new(
    "resolve",
    Anchor::Module,
    "Propagate shapes, fold constants and inline known branches until nothing changes",
    |ir, module, context| loop {
        propagate_shapes(ir, module);
        CANONICALIZE.run_on(ir, module, context)?;
        if !simplify_control_flow(ir, module) {
            // Folding has made more sizes known.
            propagate_shapes(ir, module);
            return Ok(());
        }
    },
);
