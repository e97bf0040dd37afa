//! Visiting nested ops.

use rustc_hash::FxHashSet;

use super::{BlockId, Ir, OpId, RegionId, Value};

impl Ir {
    /// `root` and every op in it, each before the ops that it holds. The list is a snapshot, so
    /// the caller may edit while going through it.
    pub fn walk(&self, root: OpId) -> Vec<OpId> {
        let mut found = Vec::new();
        // The next op to visit, and where to go on once its block ends.
        let mut next = Some(root);
        let mut pending = Vec::new();
        while let Some(op) = next.or_else(|| pending.pop()) {
            found.push(op);
            next = self.next_op(op).filter(|_| op != root);
            if !self.regions(op).is_empty() {
                pending.extend(next.take());
                pending.extend(self.blocks_in(op).rev().filter_map(|block| self.first_op(block)));
            }
        }
        found
    }

    /// `op` and the ops around it, from the inside out.
    pub fn ancestors(&self, op: OpId) -> impl Iterator<Item = OpId> {
        std::iter::successors(Some(op), |&inner| self.parent_op(inner))
    }

    /// The op of `block` that is or holds `op`.
    pub fn ancestor_in(&self, block: BlockId, op: OpId) -> Option<OpId> {
        self.ancestors(op).find(|&outer| self.parent_block(outer) == Some(block))
    }

    /// The arguments of the blocks in `op`, and then its results.
    pub fn defined_by(&self, op: OpId) -> Vec<Value> {
        let arguments = self.blocks_in(op).flat_map(|block| self.arguments(block));
        arguments.chain(self.results(op)).copied().collect()
    }

    /// The operands of `op`, and then what its regions [capture](Self::captures).
    pub fn needed_by(&self, op: OpId) -> impl Iterator<Item = Value> {
        let captured = self.regions(op).iter().flat_map(|&region| self.captures(region));
        self.operands(op).iter().copied().chain(captured)
    }

    /// The values from outside that the ops in `region` use, each once, in order of first use.
    pub fn captures(&self, region: RegionId) -> Vec<Value> {
        let outermost = self.blocks(region).iter().flat_map(|&block| self.ops(block));
        let inside: Vec<OpId> = outermost.flat_map(|op| self.walk(op)).collect();
        let blocks: FxHashSet<_> = inside.iter().map(|&op| self.parent_block(op)).collect();
        let used = inside.iter().flat_map(|&op| self.operands(op)).copied();
        let mut seen = FxHashSet::default();
        used.filter(|&value| !blocks.contains(&self.defining_block(value)) && seen.insert(value))
            .collect()
    }
}
