//! Converts between an op's `device` attribute and a launch around it.

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, Diagnostics, Ir, OpId};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_dialect::devices::DEVICE;

use super::inner_first;
use crate::{Launch, PARALLEL_IDS};

/// Wraps each `tf` op that names a device in a launch of its own.
pub static ATTRIBUTE_TO_LAUNCH: Pass = Pass::new(
    "tf-device-attribute-to-launch",
    Anchor::Function,
    "Wrap each op that names a device in a launch",
    to_launches,
);

/// The device that the `tf` op `op` names.
pub(super) fn placement(ir: &Ir, op: OpId) -> Option<String> {
    let device = ir.attrs(op).get::<String>(DEVICE);
    device.filter(|device| !device.is_empty() && ir.def(op).is_in(&tf::DIALECT))
}

fn to_launches(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for op in ir.walk(function) {
        if let Some(device) = placement(ir, op).filter(|_| ir.next_op(op).is_some()) {
            ir.attrs_mut(op).remove(DEVICE);
            Launch::around(ir, op, &device);
        }
    }
    Ok(())
}

/// Replaces each launch in `scope` with its ops, and has the `tf` ops among those name its device.
/// It gives the ops that held launches. If an op names another device, it changes nothing.
pub fn dissolve_launches(ir: &mut Ir, scope: OpId) -> Result<Vec<OpId>, Diagnostics> {
    let launches = inner_first::<Launch>(ir, scope);
    let placed = |ir: &Ir, launch| {
        let mut ops = ir.walk(launch);
        ops.retain(|&op| ir.def(op).is_in(&tf::DIALECT));
        ops
    };
    let mut errors = Vec::new();
    for &launch in &launches {
        let device = ir.attrs(launch).attr(DEVICE);
        let holds_ops = |&op: &OpId| ir.is::<Launch>(op) && !placed(ir, op).is_empty();
        let inner = ir.walk(launch).into_iter().filter(holds_ops);
        for op in placed(ir, launch).into_iter().chain(inner) {
            let own = ir.attrs(op).attr(DEVICE).filter(|own| own.as_str() != Some(""));
            if let Some((own, device)) = own.zip(device).filter(|(own, device)| own != device) {
                errors
                    .push(ir.error(op, format!("names the device {own} in a launch on {device}")));
            }
        }
        if ir.body(launch).is_some_and(|body| ir.yielded(body).len() != ir.results(launch).len()) {
            errors.push(ir.error(launch, "does not return a value for each of its results"));
        }
    }
    Diagnostics::check(errors)?;

    let mut holders = Vec::new();
    for launch in launches {
        for name in [DEVICE, PARALLEL_IDS] {
            if let Some(attr) = ir.attrs(launch).attr(name).cloned() {
                placed(ir, launch)
                    .into_iter()
                    .for_each(|op| ir.attrs_mut(op).set(name, attr.clone()));
            }
        }
        holders.extend(ir.parent_op(launch));
        dissolve(ir, launch);
    }
    Ok(holders)
}

/// Replaces an op of one block with the ops in it.
pub(crate) fn dissolve(ir: &mut Ir, holder: OpId) {
    let Some(body) = ir.body(holder) else { return };
    ir.move_contents(body, At::Before(holder));
    for (result, given) in ir.results(holder).to_vec().into_iter().zip(ir.yielded(body).to_vec()) {
        ir.replace_uses_casting(result, given, Some(&tf::DIALECT));
    }
    ir.erase(holder);
}
