//! From `tf_device` back to a plain graph, whose nodes each name their device.

use indexmap::IndexSet;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::{Ir, OpId};
use tensorkiln_tf_device as device;
use tensorkiln_tf_executor::{Island, passes::split_island};

pub(super) const LEGACY_EXPORT: PassOption = PassOption::flag_on_by_default(
    "legacy-graph-export",
    "Keep islands whole; otherwise give each op its own, tagged with its replica and region",
);

/// Replaces each launch with its ops, which then name its device.
pub static LAUNCH_TO_ATTRIBUTE: Pass = Pass::new(
    "tf-launch-to-device-attribute",
    Anchor::Function,
    "Replace each launch with its ops, which then name its device",
    launches_to_attributes,
)
.with_options(&[LEGACY_EXPORT]);

fn launches_to_attributes(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let holders = device::passes::dissolve_launches(ir, function)?;
    if !context.options.flag(LEGACY_EXPORT) {
        for holder in IndexSet::<OpId>::from_iter(holders) {
            if ir.is::<Island>(holder) {
                split_island(ir, holder);
            }
        }
    }
    Ok(())
}
