//! Removes the control nodes that spell out the order of ops with side effects.

use tensorkiln_ir::pass::{Anchor, Pass};

use crate::ControlNode;

/// Replaces each [`ControlNode`] with its op. The order in the block still satisfies every edge.
pub static UNPIN: Pass = Pass::new(
    "tfl-unpin-ops",
    Anchor::Function,
    "Replace control nodes with their ops",
    |ir, function, _| {
        ControlNode::unwrap_all(ir, function);
        Ok(())
    },
);
