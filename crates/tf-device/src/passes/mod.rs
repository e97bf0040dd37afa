//! The passes that hold for any kind of device.

mod formation;
pub(crate) mod gather;
mod launches;
mod lifting;
mod outlining;

pub use formation::CLUSTER_FORMATION;
pub(crate) use launches::dissolve;
pub use launches::{ATTRIBUTE_TO_LAUNCH, dissolve_launches};
pub use lifting::RESOURCE_LIFTING;
pub use outlining::{CLUSTER_OUTLINING, LAUNCH_OUTLINING};

use tensorkiln_ir::{Ir, Op, OpId};

/// The ops of one kind in `root`, in order, but each after those that it holds.
pub(crate) fn inner_first<T: Op>(ir: &Ir, root: OpId) -> Vec<OpId> {
    fn visit(ir: &Ir, op: OpId, wanted: &dyn Fn(OpId) -> bool, found: &mut Vec<OpId>) {
        for block in ir.blocks_in(op) {
            ir.ops(block).for_each(|inner| visit(ir, inner, wanted, found));
        }
        found.extend(wanted(op).then_some(op));
    }
    let mut found = Vec::new();
    visit(ir, root, &|op| ir.is::<T>(op), &mut found);
    found
}
