//! Replaces composites with their decompositions.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::transforms::shapes::propagate_shapes;
use tensorkiln_ir::{Ir, OpId};

use crate::Composite;

/// Inlines every composite.
pub static INLINE_COMPOSITES: Pass = Pass::new(
    "tfl-inline-composites",
    Anchor::Module,
    "Replace each composite with its decomposition",
    |ir, _, _| {
        inline_composites(ir, |_, _| true);
        Ok(())
    },
);

/// Replaces each composite that is `wanted` with the ops of its decomposition. [`INLINE_COMPOSITES`] wants all.
pub fn inline_composites(ir: &mut Ir, wanted: impl Fn(&Ir, OpId) -> bool) {
    for function in Func::all_in(ir, ir.root()) {
        let mut has_changed = false;
        for op in ir.walk(function) {
            has_changed |= ir.is::<Composite>(op) && wanted(ir, op) && Composite::inline(ir, op);
        }
        if has_changed {
            // A decomposition may leave sizes open that its operands fix.
            propagate_shapes(ir, function);
        }
    }
}
