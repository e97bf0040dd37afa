//! Correct programs that LiteRT runs wrongly, a file per fault. Each is avoided by copying an operand.

mod deduced_bounds;
mod in_place;

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::{Ir, OpId};

/// Copies the operands that the runtime would mistreat. Run it after all that would drop the copies.
pub static AVOID_RUNTIME_FAULTS: Pass = Pass::new(
    "tfl-avoid-runtime-faults",
    Anchor::Function,
    "Copy the operands that LiteRT would overwrite too early or take for scalars",
    |ir, function, _| {
        avoid_runtime_faults(ir, function);
        Ok(())
    },
);

/// [`AVOID_RUNTIME_FAULTS`] on all that is in `scope`.
pub fn avoid_runtime_faults(ir: &mut Ir, scope: OpId) {
    // Hiding adds reshapes, which share buffers.
    deduced_bounds::hide(ir, scope);
    in_place::copy_shared_operands(ir, scope);
}
