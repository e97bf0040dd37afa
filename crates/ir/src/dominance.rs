//! Dominator trees, by the iterative algorithm of Cooper, Harvey and Kennedy (2001). A block dominates another
//! if every path from the entry to that one passes through it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{BlockId, Ir, RegionId};

/// The dominator tree of one region.
pub(crate) struct Dominators {
    /// The position of each reachable block in reverse postorder.
    rank: FxHashMap<BlockId, usize>,
    /// By rank, the rank of the immediate dominator.
    idom: Vec<usize>,
}

impl Dominators {
    pub(crate) fn of(ir: &Ir, region: RegionId) -> Self {
        let order = reverse_postorder(ir, region);
        let rank: FxHashMap<_, _> = order.iter().copied().zip(0..).collect();
        let mut predecessors = vec![Vec::new(); order.len()];
        for (from, &block) in order.iter().enumerate() {
            successors(ir, block).iter().for_each(|to| predecessors[rank[to]].push(from));
        }
        // The earliest predecessor comes before its block, so this is a tree to start from.
        let mut idom: Vec<usize> = (predecessors.iter().enumerate())
            .map(|(block, from)| if block == 0 { 0 } else { from[0] })
            .collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for block in 1..order.len() {
                let meet = (predecessors[block].iter())
                    .fold(idom[block], |meet, &from| common_ancestor(&idom, meet, from));
                changed |= std::mem::replace(&mut idom[block], meet) != meet;
            }
        }
        Self { rank, idom }
    }

    /// A block that is never reached is dominated by every block.
    pub(crate) fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        match (self.rank.get(&above), self.rank.get(&below)) {
            (_, None) => true,
            (None, _) => false,
            (Some(&above), Some(&below)) => common_ancestor(&self.idom, above, below) == above,
        }
    }
}

fn common_ancestor(idom: &[usize], mut a: usize, mut b: usize) -> usize {
    while a != b {
        if a > b { a = idom[a] } else { b = idom[b] }
    }
    a
}

fn successors(ir: &Ir, block: BlockId) -> &[BlockId] {
    ir.last_op(block).map_or(&[], |terminator| ir.successors(terminator))
}

fn reverse_postorder(ir: &Ir, region: RegionId) -> Vec<BlockId> {
    let mut order = Vec::new();
    let mut seen: FxHashSet<BlockId> = ir.entry(region).into_iter().collect();
    let mut path: Vec<_> =
        seen.iter().map(|&entry| (entry, successors(ir, entry).iter())).collect();
    while let Some((block, rest)) = path.last_mut() {
        match rest.find(|&&next| seen.insert(next)) {
            Some(&next) => path.push((next, successors(ir, next).iter())),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
