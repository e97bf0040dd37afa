//! Dominance among the blocks of a region. A block dominates another if every path from the entry
//! to that one passes through it. The tree is petgraph's (Cooper, Harvey and Kennedy, 2001).

use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use crate::{BlockId, Ir, RegionId};

/// The dominator tree of one region.
pub(crate) struct Dominators {
    nodes: FxHashMap<BlockId, NodeIndex>,
    tree: dominators::Dominators<NodeIndex>,
}

impl Dominators {
    /// `region` must have a block. Branches that leave it are ignored, since the verifier reports them.
    pub(crate) fn of(ir: &Ir, region: RegionId) -> Self {
        let blocks = ir.blocks(region);
        let mut graph = DiGraph::<(), ()>::new();
        let nodes: FxHashMap<_, _> =
            blocks.iter().map(|&block| (block, graph.add_node(()))).collect();
        for block in blocks {
            let successors = ir.last_op(*block).into_iter().flat_map(|end| ir.successors(end));
            for &next in successors.filter_map(|next| nodes.get(next)) {
                graph.add_edge(nodes[block], next, ());
            }
        }
        Self { tree: dominators::simple_fast(&graph, nodes[&blocks[0]]), nodes }
    }

    /// Both blocks must be in the region. One that is never reached is dominated by every block.
    pub(crate) fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        let above = self.nodes[&above];
        let chain = self.tree.dominators(self.nodes[&below]);
        chain.is_none_or(|mut chain| chain.any(|node| node == above))
    }
}
