//! Cluster formation: greedily groups the ops of each device into launches. No group may depend on
//! itself through an op outside it.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{Ir, OpId};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_dialect::devices::DEVICE;
use tensorkiln_tf_dialect::effects::SideEffects;

use super::gather::Dependencies;
use super::launches::placement;
use crate::{DIALECT, Launch};

/// Puts the ops of a block that name the same device into as few launches as their order allows.
pub static CLUSTER_FORMATION: Pass = Pass::new(
    "tf-device-cluster-formation",
    Anchor::Module,
    "Gather the ops of each device in launches",
    run,
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let effects = SideEffects::of(ir, module);
    // What is inside control flow or a launch runs where that does.
    let is_open = |op: &OpId| !ir.def(*op).is_in(&tf::DIALECT) && !ir.def(*op).is_in(&DIALECT);
    let regions = ir.walk(module).into_iter().filter(is_open).flat_map(|op| ir.regions(op));
    let blocks = regions.flat_map(|&region| ir.blocks(region)).copied();
    let placed = blocks.filter(|&block| ir.ops(block).any(|op| placement(ir, op).is_some()));
    let all: Vec<Dependencies> =
        placed.map(|block| Dependencies { block, order: effects.order(ir, block) }).collect();
    for deps in all {
        for (device, members) in groups(ir, &deps).into_values() {
            members.iter().for_each(|&op| drop(ir.attrs_mut(op).remove(DEVICE)));
            let launch = deps.gather(ir, &members, |body| Launch::on(&device, body));
            launch.expect("no group depends on itself");
        }
    }
    Ok(())
}

/// The groups by their first ops. An op joins the latest of its device, unless it has to wait for
/// an op outside that depends on the group, or for side effects that come after the group's.
fn groups(ir: &Ir, deps: &Dependencies) -> IndexMap<OpId, (String, Vec<OpId>)> {
    let mut groups: IndexMap<OpId, (String, Vec<OpId>)> = IndexMap::new();
    let mut open = FxHashMap::<String, OpId>::default();
    let mut group_of = FxHashMap::default();
    // For each group, and each op in none, the open groups that it depends on.
    let mut upstream: FxHashMap<OpId, FxHashSet<OpId>> = FxHashMap::default();
    for op in ir.ops(deps.block) {
        let inputs = deps
            .all(ir, op)
            .into_iter()
            .map(|input| group_of.get(&input).copied().unwrap_or(input));
        let inputs: Vec<OpId> = inputs.collect();
        let indirect: FxHashSet<OpId> =
            inputs.iter().filter_map(|input| upstream.get(input)).flatten().copied().collect();
        let reached = open
            .values()
            .copied()
            .filter(|group| indirect.contains(group) || inputs.contains(group));
        let reached: FxHashSet<OpId> = reached.collect();
        let Some(device) = placement(ir, op) else {
            upstream.insert(op, reached);
            continue;
        };
        let can_join = |first: &OpId| {
            let last = groups[first].1[groups[first].1.len() - 1];
            !indirect.contains(first)
                && deps
                    .order
                    .predecessors(op)
                    .iter()
                    .all(|&predecessor| !ir.is_before(last, predecessor))
        };
        let first = open.get(&device).copied().filter(can_join).unwrap_or(op);
        if first == op {
            upstream.insert(op, reached);
        } else {
            // What depends on this group now depends on those too, so they must not grow.
            open.retain(|_, group| !reached.contains(group) || upstream[&first].contains(group));
        }
        open.insert(device.clone(), first);
        group_of.insert(op, first);
        groups.entry(first).or_insert((device, Vec::new())).1.push(op);
    }
    groups
}
