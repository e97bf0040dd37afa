//! Visiting and copying nested ops.

use rustc_hash::FxHashMap;

use super::{At, BlockId, Ir, OpId, RegionId, Use, Value};

/// Which value stands for which in a copy.
pub type ValueMap = FxHashMap<Value, Value>;

impl Ir {
    /// `root` and every op in it, each before the ops that it holds. The list is a snapshot, so
    /// the caller may edit while going through it.
    pub fn walk(&self, root: OpId) -> Vec<OpId> {
        let mut found = Vec::new();
        let mut pending = vec![root];
        while let Some(op) = pending.pop() {
            found.push(op);
            pending.extend(self.next_op(op).filter(|_| op != root));
            let blocks = self.regions(op).iter().flat_map(|&region| self.blocks(region));
            pending.extend(blocks.rev().filter_map(|&block| self.first_op(block)));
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

    /// Puts a deep copy of `op` `at` a place. Operands go through `map`, which also learns the
    /// copy of every value that `op` defines.
    pub fn copy_op(&mut self, op: OpId, at: At, map: &mut ValueMap) -> OpId {
        let copy = self.copy_unmapped(op, map, &FxHashMap::default());
        // Mapped only now, because a use may be listed before its definition.
        for inner in self.walk(copy) {
            for index in 0..self.operands(inner).len() {
                if let Some(&mapped) = map.get(&self.operands(inner)[index]) {
                    self.set_operand(Use::new(inner, index), mapped);
                }
            }
        }
        self.move_op(copy, at);
        copy
    }

    fn copy_unmapped(
        &mut self,
        op: OpId,
        map: &mut ValueMap,
        siblings: &FxHashMap<BlockId, BlockId>,
    ) -> OpId {
        let mut state = self.state(op);
        for region in &mut state.regions {
            *region = self.copy_region(*region, map);
        }
        for successor in &mut state.successors {
            *successor = *siblings.get(successor).unwrap_or(successor);
        }
        let copy = self.create(state);
        map.extend(self.results(op).iter().copied().zip(self.results(copy).iter().copied()));
        copy
    }

    fn copy_region(&mut self, region: RegionId, map: &mut ValueMap) -> RegionId {
        let copy = self.new_region();
        let blocks = self.blocks(region).to_vec();
        let copies: FxHashMap<_, _> = blocks.iter().map(|&old| (old, self.new_block())).collect();
        for block in blocks {
            self.append_block(copy, copies[&block]);
            for argument in self.arguments(block).to_vec() {
                let location = self.value_location(argument).clone();
                map.insert(
                    argument,
                    self.add_argument(copies[&block], self.ty(argument), location),
                );
            }
            for op in self.ops(block).collect::<Vec<_>>() {
                let op = self.copy_unmapped(op, map, &copies);
                self.move_op(op, At::End(copies[&block]));
            }
        }
        copy
    }
}
