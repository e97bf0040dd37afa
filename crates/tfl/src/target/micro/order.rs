//! Operator scheduling for the least peak memory, by beam search over topological orders. Ops with side effects keep
//! their order.
//!
//! The best order is NP-hard to find. The search adds one op at a time to the most promising partial
//! orders, so it is exact for a graph with few branches, and takes polynomial time for any.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::{At, BlockId, Ir, OpId, Traits, Value};

use super::arena::{self, Arena};
use crate::builtin::Builtin;

/// How many partial orders of each length are kept.
const BEAM_WIDTH: usize = 64;
/// How many of the ops that could come next are tried from each end of the block. Those at its
/// start keep to the given order, and those at its end tend to free what is live.
const CHOICES_PER_END: usize = 8;

/// Ops with effects keep their order. Nothing changes unless the arena shrinks.
pub(in crate::target) fn for_least_memory(ir: &mut Ir) {
    let regions = ir.walk(ir.root()).into_iter().skip(1).flat_map(|op| ir.regions(op).to_vec());
    let blocks: Vec<BlockId> = regions.filter_map(|region| ir.entry(region)).collect();
    let mut least = Arena::of(ir).size();
    for block in blocks {
        let Some(end) = ir.last_op(block).filter(|&last| ir.has(last, Traits::TERMINATOR)) else {
            continue;
        };
        let graph = Graph::of(ir, block, end);
        for found in [graph.search(), graph.depth_first()].iter().filter(|order| !order.is_sorted())
        {
            let before: Vec<OpId> = ir.ops(block).filter(|&op| op != end).collect();
            found.iter().for_each(|&at| ir.move_op(graph.nodes[at].op, At::Before(end)));
            let size = Arena::of(ir).size();
            if size < least {
                least = size;
            } else {
                before.iter().for_each(|&op| ir.move_op(op, At::Before(end)));
            }
        }
    }
}

/// A block's ops by their position, without constants and the like, which come first in any order.
struct Graph {
    nodes: Vec<Node>,
    tensors: Vec<Tensor>,
    /// The bytes of the block's arguments that are read or given back.
    initial: u64,
}

struct Node {
    op: OpId,
    awaits: Vec<usize>,
    followers: Vec<usize>,
    reads: Vec<usize>,
    /// The bytes that it adds while it runs, and those of them that outlive it.
    writes: u64,
    leaves: u64,
}

struct Tensor {
    bytes: u64,
    readers: Vec<usize>,
    is_yielded: bool,
}

/// The beginning of an order.
#[derive(Clone)]
struct Prefix {
    done: Vec<u64>,
    ready: Vec<usize>,
    live: u64,
    peak: u64,
}

fn is_in(set: &[u64], at: usize) -> bool {
    set[at / 64] >> (at % 64) & 1 == 1
}

impl Graph {
    fn of(ir: &Ir, block: BlockId, end: OpId) -> Self {
        let is_node = |&op: &OpId| {
            op != end && (Builtin::of(ir, op).is_some() || !arena::inputs(ir, op).is_empty())
        };
        let yielded: FxHashSet<Value> = ir.operands(end).iter().copied().collect();
        let used_bytes = |values: &[Value]| -> u64 {
            let used = values.iter().filter(|&&value| ir.users(value).next().is_some());
            used.map(|&value| arena::planned_bytes(ir, value)).sum()
        };
        let mut graph = Self {
            nodes: Vec::new(),
            tensors: Vec::new(),
            initial: used_bytes(ir.arguments(block)),
        };
        let mut positions = FxHashMap::default();
        let mut tensors = FxHashMap::default();
        let mut last_effect = None;
        for (at, op) in ir.ops(block).filter(is_node).enumerate() {
            let mut inputs = arena::inputs(ir, op);
            inputs.retain(|&input| ir.defining_block(input) == Some(block));
            let producer = |&value: &Value| positions.get(&ir.defining_op(value)?).copied();
            let mut awaits: Vec<usize> = inputs.iter().filter_map(producer).collect();
            if !ir.has(op, Traits::PURE) {
                awaits.extend(last_effect.replace(at));
            }
            awaits.sort_unstable();
            awaits.dedup();
            awaits.iter().for_each(|&earlier| graph.nodes[earlier].followers.push(at));
            let read = |value: Value| {
                let number = *tensors.entry(value).or_insert_with(|| {
                    let bytes = arena::planned_bytes(ir, value);
                    let is_yielded = yielded.contains(&value);
                    graph.tensors.push(Tensor { bytes, readers: Vec::new(), is_yielded });
                    graph.tensors.len() - 1
                });
                graph.tensors[number].readers.push(at);
                number
            };
            let reads = inputs
                .into_iter()
                .filter(|&value| arena::planned_bytes(ir, value) > 0)
                .map(read)
                .collect();
            let results = ir.results(op).iter().map(|&result| arena::planned_bytes(ir, result));
            let writes = results.sum::<u64>() + arena::scratch_bytes(ir, op);
            let leaves = used_bytes(ir.results(op));
            graph.nodes.push(Node { op, awaits, followers: Vec::new(), reads, writes, leaves });
            positions.insert(op, at);
        }
        graph
    }

    fn search(&self) -> Vec<usize> {
        let count = self.nodes.len();
        // No order stays below what one op needs, so up to there only the live bytes tell prefixes apart.
        let needs = |node: &Node| {
            node.writes + node.reads.iter().map(|&at| self.tensors[at].bytes).sum::<u64>()
        };
        let mut beam = vec![Prefix {
            done: vec![0; count.div_ceil(64)],
            ready: (0..count).filter(|&at| self.nodes[at].awaits.is_empty()).collect(),
            live: self.initial,
            peak: self.nodes.iter().map(needs).max().unwrap_or(0),
        }];
        // For each length and prefix, the shorter prefix and the node that it was made from.
        let mut origins: Vec<Vec<(usize, usize)>> = Vec::new();
        for _ in 0..count {
            let mut choices = Vec::new();
            for (from, prefix) in beam.iter().enumerate() {
                let (early, late) = prefix.ready.split_at(prefix.ready.len().min(CHOICES_PER_END));
                for &next in early.iter().chain(late.iter().rev().take(CHOICES_PER_END)) {
                    let peak = prefix.peak.max(prefix.live + self.nodes[next].writes);
                    choices.push((peak, self.live_after(prefix, next), from, next));
                }
            }
            choices.sort_unstable();
            let mut longer = Vec::new();
            let mut made_from = Vec::new();
            let mut seen = FxHashSet::default();
            for (peak, live, from, next) in choices {
                let prefix = Prefix { peak, live, ..self.extended(&beam[from], next) };
                if seen.insert(prefix.done.clone()) {
                    longer.push(prefix);
                    made_from.push((from, next));
                }
                if longer.len() == BEAM_WIDTH {
                    break;
                }
            }
            beam = longer;
            origins.push(made_from);
        }
        let backwards = origins.iter().rev().scan(0, |prefix, made_from| {
            let (from, node) = made_from[*prefix];
            *prefix = from;
            Some(node)
        });
        let mut order: Vec<usize> = backwards.collect();
        order.reverse();
        order
    }

    /// Computes nothing before it is needed. The search can miss that order among many branches alike.
    fn depth_first(&self) -> Vec<usize> {
        let mut order = Vec::new();
        let mut is_seen = vec![false; self.nodes.len()];
        let ends = (0..self.nodes.len()).rev().filter(|&at| self.nodes[at].followers.is_empty());
        let mut stack: Vec<_> = ends.map(|at| (at, false)).collect();
        while let Some((at, is_ready)) = stack.pop() {
            if is_ready {
                order.push(at);
            } else if !std::mem::replace(&mut is_seen[at], true) {
                stack.push((at, true));
                stack.extend(self.nodes[at].awaits.iter().map(|&earlier| (earlier, false)));
            }
        }
        order
    }

    fn live_after(&self, prefix: &Prefix, next: usize) -> u64 {
        let is_freed = |tensor: &&Tensor| {
            !tensor.is_yielded
                && tensor
                    .readers
                    .iter()
                    .rev()
                    .all(|&reader| reader == next || is_in(&prefix.done, reader))
        };
        let read = self.nodes[next].reads.iter().map(|&at| &self.tensors[at]);
        prefix.live + self.nodes[next].leaves
            - read.filter(is_freed).map(|tensor| tensor.bytes).sum::<u64>()
    }

    fn extended(&self, prefix: &Prefix, next: usize) -> Prefix {
        let mut longer = prefix.clone();
        longer.done[next / 64] |= 1 << (next % 64);
        longer.ready.retain(|&node| node != next);
        for &follower in &self.nodes[next].followers {
            if self.nodes[follower].awaits.iter().rev().all(|&node| is_in(&longer.done, node)) {
                longer
                    .ready
                    .insert(longer.ready.partition_point(|&node| node < follower), follower);
            }
        }
        longer
    }
}
