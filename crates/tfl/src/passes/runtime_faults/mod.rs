//! Workarounds for correct programs that LiteRT or XNNPACK runs wrongly, a file per fault.

mod deduced_bounds;
mod early_preparation;
mod empty_slices;
mod in_place;
mod preparation;
mod repeated_reads;
mod reversals;
mod single_rows;

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::{Ir, OpId};

/// Rewrites what the runtime would mistreat. Run it after all that would drop the copies that it adds.
pub(crate) static AVOID_RUNTIME_FAULTS: Pass = Pass::new(
    "tfl-avoid-runtime-faults",
    Anchor::Function,
    "Rewrite the correct programs that LiteRT or XNNPACK would run wrongly",
    |ir, function, _| {
        avoid_runtime_faults(ir, function);
        Ok(())
    },
);

/// Runs [`AVOID_RUNTIME_FAULTS`] on all that is in `scope`, for a caller that is outside a pipeline.
pub(crate) fn avoid_runtime_faults(ir: &mut Ir, scope: OpId) {
    // These add reshapes, which share buffers.
    early_preparation::defer(ir, scope);
    single_rows::keep_resizing(ir, scope);
    deduced_bounds::hide(ir, scope);
    in_place::copy_shared_operands(ir, scope);
    empty_slices::keep_from_xnnpack(ir, scope);
    reversals::slice_backwards(ir, scope);
    repeated_reads::read_again(ir, scope);
}
