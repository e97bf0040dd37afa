//! Producer-consumer fusion: which nodes are computed inside the kernel that uses them, and which are stored.

use rustc_hash::FxHashSet;
use tensorkiln_ir::tensor::primitive::Primitive;

use crate::graph::{Block, Graph, Kind, NodeId};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    Unused,
    /// Fused into the kernel that computes this node, or a block's results.
    Fused(NodeId),
    Stored,
}

pub(super) fn is_elementwise(graph: &Graph, id: NodeId) -> bool {
    let node = &graph.nodes[id];
    match &node.kind {
        Kind::Step(Primitive::Bitcast(_)) => {
            graph.nodes[node.operands[0]].dtype.size() == node.dtype.size()
        }
        Kind::Step(primitive) => {
            matches!(
                primitive,
                Primitive::Unary(_)
                    | Primitive::Binary(_)
                    | Primitive::Comparison(_)
                    | Primitive::Select(_)
                    | Primitive::Convert(_)
            )
        }
        _ => false,
    }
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
        for &id in block.nodes.iter().rev() {
            let node = &self.graph.nodes[id];
            if let Kind::Loop { blocks, .. } | Kind::Branch { blocks, .. } = &node.kind {
                self.placements[id] = Placement::Stored;
                blocks.iter().for_each(|inner| self.block(inner));
            }
            let is_formula = is_elementwise(self.graph, id);
            let end = match self.placements[id] {
                Placement::Unused => continue,
                Placement::Fused(end) if is_formula && ends.contains(&end) => end,
                _ => id,
            };
            ends.extend(is_formula.then_some(end));
            for &operand in &node.operands {
                let count = |id: NodeId| self.graph.nodes[id].sizes.iter().product::<usize>();
                let repeats = (is_formula
                    || matches!(node.kind, Kind::Step(Primitive::Broadcast(_))))
                    && count(operand) < count(id);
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
