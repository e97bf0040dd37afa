//! Gathers the ops of each TPU computation of a TF1 graph in one island.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Diagnostic, Ir, OpId, Symbol, SymbolTable, ops};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_executor::Island;
use tensorkiln_tf_executor::passes::{graphs, merge_islands, producers};

/// Merges the islands of one op that belong to the same TPU computation.
pub static TPU_V1_ISLAND_COARSENING: Pass = Pass::new(
    "tf-executor-tpu-v1-island-coarsening",
    Anchor::Module,
    "Merge the islands of each TPU computation",
    |ir, module, context| ir.atomically(|ir| run(ir, module, context)),
);

/// The ops at a computation's boundary, with the name of the older form that has no struct.
type Boundary = (OpList, &'static str);
const INPUTS: Boundary =
    (ops![tf::TpuReplicatedInput, tf::TpuPartitionedInput, tf::Identity], "tf.TPUPartitionedInput");
const OUTPUTS: Boundary = (
    ops![tf::TpuReplicatedOutput, tf::TpuPartitionedOutput, tf::Identity],
    "tf.TPUPartitionedOutput",
);

/// The name of a computation. Those without replicas share the empty one.
type Cluster = String;

fn cluster_of(ir: &Ir, op: OpId) -> Option<Cluster> {
    let text = |name| ir.attrs(op).get::<String>(name);
    text(tf::COMPILATION_STATUS).or_else(|| {
        (text(tf::COMPILE_DEVICE_TYPE)? == "TPU")
            .then(|| text(tf::REPLICATION_INFO).unwrap_or_default())
    })
}

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let functions = Func::all_in(ir, module);
    let clusters_in = |&function: &OpId| {
        let clusters = ir.walk(function).into_iter().filter_map(|op| cluster_of(ir, op));
        Some((ir.symbol(function)?, clusters.collect()))
    };
    let held: FxHashMap<Symbol, FxHashSet<Cluster>> =
        functions.iter().filter_map(clusters_in).collect();
    let compiled_whole = called_on_tpu(ir, module);
    for function in functions {
        if compiled_whole.contains(&function) {
            ir.attrs_mut(function).set("_skip_island_outlining", ());
            continue;
        }
        for (_, graph) in graphs(ir, function) {
            for (cluster, islands) in Members::of(ir, graph, &held)?.by_cluster() {
                gather(ir, graph, &cluster, &islands)?;
            }
        }
    }
    Ok(())
}

/// The functions that a `TPUPartitionedCall` leads to.
fn called_on_tpu(ir: &Ir, module: OpId) -> FxHashSet<OpId> {
    let table = SymbolTable::of(ir, module);
    let calls = ir.walk(module).into_iter().filter(|&op| ir.is::<tf::TpuPartitionedCall>(op));
    let mut pending: Vec<Symbol> = calls.flat_map(|call| ir.symbols_named_by(call)).collect();
    let mut reached = FxHashSet::default();
    while let Some(symbol) = pending.pop() {
        if let Some(function) = table.lookup(symbol).filter(|&function| reached.insert(function)) {
            pending.extend(ir.symbols_used_within(function));
        }
    }
    reached
}

#[derive(Clone, Copy)]
enum Side {
    Inputs,
    Outputs,
}

/// The computation that each island of a graph belongs to.
struct Members<'a> {
    ir: &'a Ir,
    graph: BlockId,
    clusters: FxHashMap<OpId, Cluster>,
}

impl<'a> Members<'a> {
    fn of(
        ir: &'a Ir,
        graph: BlockId,
        held: &FxHashMap<Symbol, FxHashSet<Cluster>>,
    ) -> Result<Self, Diagnostic> {
        let mut members = Self { ir, graph, clusters: FxHashMap::default() };
        let marked: Vec<(OpId, Cluster)> =
            ir.ops(graph).filter_map(|node| Some((node, members.mark(node)?))).collect();
        members.clusters.extend(marked.iter().cloned());
        for (island, cluster) in &marked {
            members.add_boundary(*island, cluster, Side::Inputs)?;
            members.add_boundary(*island, cluster, Side::Outputs)?;
        }
        members.drop_loose_identities();

        // An op that names a function joins the first computation before it that has ops there.
        let mut begun = IndexMap::new();
        for node in ir.ops(graph) {
            if let Some(cluster) = members.mark(node) {
                begun.insert(cluster, ());
            } else if let Some(op) = Island::wrapped_op(ir, node) {
                let named: Vec<_> =
                    ir.symbols_named_by(op).iter().filter_map(|symbol| held.get(symbol)).collect();
                let cluster =
                    begun.keys().find(|&cluster| named.iter().any(|held| held.contains(cluster)));
                members.clusters.extend(cluster.map(|cluster| (node, cluster.clone())));
            }
        }
        Ok(members)
    }

    fn mark(&self, node: OpId) -> Option<Cluster> {
        cluster_of(self.ir, Island::wrapped_op(self.ir, node)?)
    }

    fn holds(&self, node: OpId, is_wanted: impl FnOnce(OpId) -> bool) -> bool {
        Island::wrapped_op(self.ir, node).is_some_and(is_wanted)
    }

    /// The islands that give data to `island`, or that take it from there.
    fn neighbours(&self, island: OpId, side: Side) -> Vec<OpId> {
        let ir = self.ir;
        let mut found: Vec<OpId> = match side {
            Side::Inputs => {
                let operands = Island::wrapped_op(ir, island).map_or(&[][..], |op| ir.operands(op));
                operands.iter().filter_map(|&operand| ir.defining_op(operand)).collect()
            }
            Side::Outputs => {
                let users = ir.results(island).iter().flat_map(|&result| ir.users(result));
                users.filter_map(|user| ir.parent_op(user)).collect()
            }
        };
        found.retain(|&op| ir.is::<Island>(op) && ir.parent_block(op) == Some(self.graph));
        found
    }

    /// Adds the unmarked ops through which data reaches or leaves `start`.
    fn add_boundary(
        &mut self,
        start: OpId,
        cluster: &Cluster,
        side: Side,
    ) -> Result<(), Diagnostic> {
        let ((kinds, older), back) = match side {
            Side::Inputs => (INPUTS, Side::Outputs),
            Side::Outputs => (OUTPUTS, Side::Inputs),
        };
        let mut pending = vec![start];
        while let Some(island) = pending.pop() {
            for next in self.neighbours(island, side) {
                let is_boundary = |op| self.ir.is_any(op, kinds) || self.ir.name(op) == older;
                if !self.holds(next, is_boundary) || self.mark(next).is_some() {
                    continue;
                }
                if self.clusters.get(&next) == Some(cluster) {
                    continue;
                }
                let mut others = self
                    .neighbours(next, back)
                    .into_iter()
                    .filter_map(|neighbour| self.mark(neighbour));
                if let Some(other) = others.find(|other| other != cluster) {
                    let cause = format!("serves the TPU computations {cluster:?} and {other:?}");
                    return Err(self.ir.error(next, cause).help("give each an op of its own"));
                }
                if let Entry::Vacant(free) = self.clusters.entry(next) {
                    free.insert(cluster.clone());
                    pending.push(next);
                }
            }
        }
        Ok(())
    }

    /// An unmarked identity belongs to a computation only if it lies wholly inside.
    fn drop_loose_identities(&mut self) {
        let mut pending: Vec<OpId> = self.ir.ops(self.graph).collect();
        while let Some(node) = pending.pop() {
            let Some(cluster) = self.clusters.get(&node) else { continue };
            if !self.holds(node, |op| self.ir.is::<tf::Identity>(op)) || self.mark(node).is_some() {
                continue;
            }
            let sides = [Side::Inputs, Side::Outputs].map(|side| self.neighbours(node, side));
            let is_inside = |node: &OpId| self.clusters.get(node) == Some(cluster);
            if sides[1].is_empty() || !sides.iter().flatten().all(is_inside) {
                self.clusters.remove(&node);
                pending.extend(sides.concat());
            }
        }
    }

    /// The islands of each computation, all in order.
    fn by_cluster(mut self) -> IndexMap<Cluster, Vec<OpId>> {
        let marks = self.ir.ops(self.graph).filter_map(|node| self.mark(node));
        let mut groups: IndexMap<_, _> = marks.map(|cluster| (cluster, Vec::new())).collect();
        for node in self.ir.ops(self.graph) {
            if let Some(cluster) = self.clusters.remove(&node) {
                groups[&cluster].push(node);
            }
        }
        groups
    }
}

fn gather(ir: &mut Ir, graph: BlockId, cluster: &str, islands: &[OpId]) -> Result<(), Diagnostic> {
    let mut islands = islands.to_vec();
    islands.sort_by(|&a, &b| ir.compare_order(a, b));
    let [first, .., last] = islands[..] else { return Ok(()) };
    let start = ir.previous_op(first);
    let end = ir.next_op(last).expect("a graph ends in a fetch");
    let is_marked =
        |&node: &OpId| Island::wrapped_op(ir, node).and_then(|op| cluster_of(ir, op)).is_some();
    let place = islands.iter().copied().find(is_marked).unwrap_or(first);
    let merged = merge_islands(ir, graph, place, &islands);
    for op in ir.walk(merged) {
        let is_own = ir.parent_op(op) == Some(merged) && cluster_of(ir, op).is_none();
        if let Some(tf::Identity { input }) = ir.get(op).filter(|_| is_own) {
            ir.replace_op(op, &[input]);
        }
    }
    let cycle = format!(
        "holds the TPU computation {cluster:?}, which depends on itself through ops outside it"
    );
    sort(ir, graph, start, end).ok_or_else(|| ir.error(merged, cycle))
}

/// Moves as little as it must to put the nodes between `start` and `end` after those that they use.
fn sort(ir: &mut Ir, graph: BlockId, start: Option<OpId>, end: OpId) -> Option<()> {
    let first = start.map_or(ir.first_op(graph), |start| ir.next_op(start));
    let nodes = std::iter::successors(first, |&node| ir.next_op(node));
    let nodes: Vec<OpId> = nodes.take_while(|&node| node != end).collect();
    let position: FxHashMap<OpId, usize> = nodes.iter().copied().zip(0..).collect();
    let mut missing = vec![0; nodes.len()];
    let mut consumers = vec![Vec::new(); nodes.len()];
    for (at, &node) in nodes.iter().enumerate() {
        for &producer in producers(ir, graph, node).filter_map(|producer| position.get(&producer)) {
            missing[at] += 1;
            consumers[producer].push(at);
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&at| missing[at] == 0).map(Reverse).collect();
    for _ in 0..nodes.len() {
        let Reverse(at) = ready.pop()?;
        ir.move_op(nodes[at], At::Before(end));
        for &consumer in &consumers[at] {
            missing[consumer] -= 1;
            ready.extend((missing[consumer] == 0).then_some(Reverse(consumer)));
        }
    }
    Some(())
}
