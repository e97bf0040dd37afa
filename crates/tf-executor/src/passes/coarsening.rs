//! Island coarsening: merges each island into its nearest consumer or producer, up to a fixed point.
//! The graph stays in topological order. Groups are planned on indices, so each op moves only once.

use std::collections::VecDeque;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Ir, OpId, Value};

use super::{graphs, producers};
use crate::Island;
use crate::types::split_controls;

/// Merges each island with its nearest consumer or producer, as long as that is an island too.
pub static ISLAND_COARSENING: Pass = Pass::new(
    "tf-executor-island-coarsening",
    Anchor::Function,
    "Merge the islands of a graph",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for (_, graph) in graphs(ir, function) {
        funnel_fetch(ir, graph);
        let nodes: Vec<OpId> = ir.ops(graph).collect();
        for (place, members) in Plan::new(ir, graph, &nodes).groups().into_iter().enumerate() {
            if members.len() > 1 {
                merge_islands(
                    ir,
                    graph,
                    nodes[place],
                    &members.into_iter().map(|at| nodes[at]).collect::<Vec<_>>(),
                );
            }
        }
    }
    Ok(())
}

/// Routes all that the graph fetches through one last island, which gives independent islands a
/// common consumer to merge with.
fn funnel_fetch(ir: &mut Ir, graph: BlockId) {
    let Some(fetch) = ir.last_op(graph) else { return };
    let (data, controls) = split_controls(ir, ir.operands(fetch));
    let fetched = data.len() + controls.len().min(1);
    let data = data.to_vec();
    let controls = controls.to_vec();
    let location = ir.location(fetch).clone();
    let body = ir.new_body(&[]);
    let funnel = Island::close(ir, At::Before(fetch), &location, body, controls, data);
    let fetches = ir.results(funnel)[..fetched].to_vec();
    ir.set_operands(fetch, &fetches);
}

/// The ops of a graph by position, in groups. A group is known by the position where it will stand.
struct Plan {
    is_island: Vec<bool>,
    producers: Vec<Vec<usize>>,
    consumers: Vec<Vec<usize>>,
    group_of: Vec<usize>,
    members: Vec<VecDeque<usize>>,
}

impl Plan {
    fn new(ir: &Ir, graph: BlockId, nodes: &[OpId]) -> Self {
        let position: FxHashMap<OpId, usize> = nodes.iter().copied().zip(0..).collect();
        let producers: Vec<Vec<usize>> = nodes
            .iter()
            .map(|&node| producers(ir, graph, node).map(|op| position[&op]).collect())
            .collect();
        let mut consumers = vec![Vec::new(); nodes.len()];
        for (consumer, producers) in producers.iter().enumerate() {
            producers.iter().for_each(|&producer| consumers[producer].push(consumer));
        }
        Self {
            is_island: nodes.iter().map(|&node| ir.is::<Island>(node)).collect(),
            producers,
            consumers,
            group_of: (0..nodes.len()).collect(),
            members: (0..nodes.len()).map(|node| [node].into()).collect(),
        }
    }

    /// For each position, the ops of the group that stands there, in order.
    fn groups(mut self) -> Vec<VecDeque<usize>> {
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for group in (0..self.members.len()).rev() {
                changed |= self.join(group, self.neighbours(group, &self.consumers).min());
            }
            for group in 0..self.members.len() {
                changed |= self.join(group, self.neighbours(group, &self.producers).max());
            }
        }
        self.members
    }

    fn neighbours(&self, group: usize, edges: &[Vec<usize>]) -> impl Iterator<Item = usize> {
        let ends = self.members[group].iter().flat_map(|&member| &edges[member]);
        ends.map(|&end| self.group_of[end]).filter(move |&other| other != group)
    }

    /// Moves `group` to its `nearest` neighbour. Nothing between the two depends on it or feeds it.
    fn join(&mut self, group: usize, nearest: Option<usize>) -> bool {
        let Some(target) =
            nearest.filter(|&target| self.is_island[group] && self.is_island[target])
        else {
            return false;
        };
        let moved = std::mem::take(&mut self.members[group]);
        moved.iter().for_each(|&member| self.group_of[member] = target);
        if group < target {
            moved.into_iter().rev().for_each(|member| self.members[target].push_front(member));
        } else {
            self.members[target].extend(moved);
        }
        true
    }
}

/// Replaces `islands` of `graph` with one that stands where `place` does.
pub fn merge_islands(ir: &mut Ir, graph: BlockId, place: OpId, islands: &[OpId]) -> OpId {
    let members: FxHashSet<OpId> = islands.iter().copied().collect();
    let is_inside =
        |ir: &Ir, op| ir.ancestor_in(graph, op).is_some_and(|node| members.contains(&node));
    let mut controls: IndexSet<Value> =
        islands.iter().flat_map(|&island| ir.operands(island)).copied().collect();
    controls.retain(|&control| !ir.defining_op(control).is_some_and(|op| members.contains(&op)));

    let mut exported = Vec::new();
    let mut yielded = Vec::new();
    let bodies: Vec<BlockId> = islands.iter().filter_map(|&island| ir.body(island)).collect();
    for (&island, &body) in islands.iter().zip(&bodies) {
        for (result, inner) in
            ir.results(island).to_vec().into_iter().zip(ir.yielded(body).to_vec())
        {
            ir.replace_uses_if(result, inner, |ir, used| is_inside(ir, used.user));
            if !ir.is_unused(result) {
                exported.push(result);
                yielded.push(inner);
            }
        }
    }

    let body = ir.new_body(&[]);
    let location = ir.location(place).clone();
    for old in bodies {
        ir.move_contents(old, At::End(body.1));
    }
    let merged = Island::close(
        ir,
        At::Before(place),
        &location,
        body,
        controls.into_iter().collect(),
        yielded,
    );
    let results = ir.results(merged).to_vec();
    for (&old, &new) in exported.iter().zip(&results) {
        ir.set_type(new, ir.ty(old));
        ir.replace_uses(old, new);
    }
    for &island in islands {
        ir.replace_uses(Island::control(ir, island), results[exported.len()]);
        ir.erase(island);
    }
    merged
}
