//! Producer-consumer fusion: which nodes are computed inside the kernel that uses them, and which are stored.

use rustc_hash::FxHashSet;
use tensorkiln_ir::tensor::primitive::Primitive;

use crate::graph::{Block, Graph, Kind, NodeId};
use crate::program::Operation;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    Unused,
    /// Fused into the kernel that computes this node, or a block's results.
    Fused(NodeId),
    Stored,
}

/// What the node `id` applies to each element, if it is elementwise.
pub(super) fn operation(graph: &Graph, id: NodeId) -> Option<Operation> {
    let node = &graph.nodes[id];
    let operand = |at: usize| &graph.nodes[node.operands[at]];
    Some(match *node.primitive()? {
        Primitive::Unary(function) => Operation::Unary(function),
        Primitive::Binary(function) => Operation::Binary(function),
        Primitive::Comparison(relation) => Operation::Compare(relation),
        Primitive::Select(_) => Operation::Select,
        Primitive::Convert(_) => Operation::Convert,
        Primitive::Bitcast(_) if operand(0).dtype.size() == node.dtype.size() => Operation::Bitcast,
        Primitive::Requantize(result) => {
            let is_at_least =
                |at, least| operand(at).range.is_some_and(|range| range.least >= least);
            Operation::Requantize { result, shrinks: is_at_least(1, 0) && is_at_least(2, 1) }
        }
        _ => return None,
    })
}

pub(super) fn placements(graph: &Graph) -> Vec<Placement> {
    let mut planner = Planner {
        graph,
        placements: vec![Placement::Unused; graph.nodes.len()],
        homes: vec![0; graph.nodes.len()],
        blocks: 0,
    };
    planner.block(&graph.body);
    planner.placements
}

struct Planner<'a> {
    graph: &'a Graph,
    placements: Vec<Placement>,
    /// The number of each node's block.
    homes: Vec<usize>,
    blocks: usize,
}

impl Planner<'_> {
    /// Goes backwards, so that all uses of a node are known when its own turn comes.
    fn block(&mut self, block: &Block) {
        self.blocks += 1;
        let home = self.blocks;
        block.nodes.iter().for_each(|&id| self.homes[id] = home);
        block.results.iter().for_each(|&id| self.used(id, home, Some(usize::MAX), false));
        // The last of the elementwise nodes that each such node flows into.
        let mut ends = FxHashSet::default();
        // The nodes whose kernel has a reduction, and so cannot take another.
        let mut reducing = FxHashSet::default();
        for &id in block.nodes.iter().rev() {
            let node = &self.graph.nodes[id];
            if let Kind::Loop { blocks, .. } | Kind::Branch { blocks, .. } = &node.kind {
                self.placements[id] = Placement::Stored;
                blocks.iter().for_each(|inner| self.block(inner));
            }
            if matches!(node.kind, Kind::Check(_)) {
                self.placements[id] = Placement::Stored;
            }
            if let Placement::Fused(user) = self.placements[id] {
                match node.primitive() {
                    // Otherwise the sums that it narrows would be stored.
                    Some(Primitive::Requantize(result))
                        if result.dtype.bits() < 32 && reducing.contains(&user) =>
                    {
                        self.placements[id] = Placement::Stored;
                    }
                    Some(Primitive::Contraction(_) | Primitive::Convolution(_)) => {
                        reducing.insert(user);
                    }
                    _ => reducing.extend(reducing.contains(&user).then_some(id)),
                }
            }
            if let Some(Primitive::Reduce(_)) = node.primitive() {
                reducing.insert(id);
            }
            let is_formula = operation(self.graph, id).is_some();
            let end = match self.placements[id] {
                Placement::Unused => continue,
                Placement::Fused(end) if is_formula && ends.contains(&end) => end,
                _ => id,
            };
            ends.extend(is_formula.then_some(end));
            for &operand in &node.operands {
                let repeats = (is_formula
                    || matches!(node.kind, Kind::Step(Primitive::Broadcast(_))))
                    && self.graph.nodes[operand].len() < node.len();
                self.used(operand, home, Some(end).filter(|_| !repeats), is_formula);
            }
        }
    }

    /// Records a use from the block `home`, on the way to `end`. Only a formula can use a node twice in passing.
    fn used(&mut self, id: NodeId, home: usize, end: Option<NodeId>, is_formula: bool) {
        self.placements[id] = match (self.placements[id], end.filter(|_| self.homes[id] == home)) {
            (Placement::Unused, Some(end)) => Placement::Fused(end),
            (Placement::Fused(known), Some(end)) if known == end && is_formula => {
                Placement::Fused(end)
            }
            _ => Placement::Stored,
        };
    }
}
