//! Regions, blocks, and order maintenance for the ops in a block: their sequence numbers always ascend, with
//! gaps, so that "comes before" is one comparison and an insertion renumbers only its neighbourhood.

use super::{BlockData, BlockId, Ir, OpId, Owner, RegionData, RegionId, Value};
use crate::{Location, Type};

/// A place in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    /// Just before an op.
    Before(OpId),
    /// Just after an op.
    After(OpId),
    /// Before all ops of a block.
    Start(BlockId),
    /// After all ops of a block.
    End(BlockId),
}

/// The distance between the sequence numbers of ops that were appended one after another.
const GAP: u64 = 1 << 24;

impl Ir {
    /// A region with no blocks, for an op that is yet to be created.
    pub fn new_region(&mut self) -> RegionId {
        let region = RegionId::next_in(&self.regions);
        self.regions.push(RegionData::default());
        region
    }

    /// A block that is in no region yet.
    pub fn new_block(&mut self) -> BlockId {
        let block = BlockId::next_in(&self.blocks);
        self.blocks.push(BlockData::default());
        block
    }

    /// A new region and its one block, which has arguments of the given types.
    pub fn new_body(&mut self, arguments: &[Type]) -> (RegionId, BlockId) {
        let region = self.new_region();
        let block = self.new_block();
        self.append_block(region, block);
        for &ty in arguments {
            self.add_argument(block, ty, Location::UNKNOWN);
        }
        (region, block)
    }

    /// Makes a new block the last of `region`.
    pub fn append_block(&mut self, region: RegionId, block: BlockId) {
        assert!(self.blocks[block].region.replace(region).is_none(), "the block has a region");
        self.regions[region].blocks.push(block);
    }

    /// The blocks of `region`, entry block first.
    pub fn blocks(&self, region: RegionId) -> &[BlockId] {
        &self.regions[region].blocks
    }

    /// The blocks of all regions of `op`, in order.
    pub fn blocks_in(&self, op: OpId) -> impl DoubleEndedIterator<Item = BlockId> {
        self.regions(op).iter().flat_map(|&region| self.blocks(region)).copied()
    }

    /// The entry block of `region`, unless the region is empty.
    pub fn entry(&self, region: RegionId) -> Option<BlockId> {
        self.blocks(region).first().copied()
    }

    /// The entry block of the first region of `op`.
    pub fn body(&self, op: OpId) -> Option<BlockId> {
        self.entry(*self.regions(op).first()?)
    }

    /// The block of an op that has exactly one.
    pub fn only_block(&self, op: OpId) -> Option<BlockId> {
        let &[region] = self.regions(op) else { return None };
        let &[block] = self.blocks(region) else { return None };
        Some(block)
    }

    /// The arguments of `block`.
    pub fn arguments(&self, block: BlockId) -> &[Value] {
        &self.blocks[block].arguments
    }

    /// Gives `block` one more argument.
    pub fn add_argument(&mut self, block: BlockId, ty: Type, location: Location) -> Value {
        let value = self.new_value(ty, Owner::Argument(block, self.arguments(block).len()));
        self.blocks[block].arguments.push(value);
        self.blocks[block].argument_locations.push(location);
        value
    }

    /// Changes where argument number `index` of `block` is said to come from.
    pub fn set_argument_location(&mut self, block: BlockId, index: usize, location: Location) {
        self.blocks[block].argument_locations[index] = location;
    }

    /// Keeps only the arguments whose position passes `keep`. The others must be unused.
    pub fn retain_arguments(&mut self, block: BlockId, keep: impl Fn(usize) -> bool) {
        let data = &mut self.blocks[block];
        let arguments = std::mem::take(&mut data.arguments);
        let locations = std::mem::take(&mut data.argument_locations);
        for (index, (value, location)) in arguments.into_iter().zip(locations).enumerate() {
            if keep(index) {
                self.values[value].owner = Owner::Argument(block, data.arguments.len());
                data.arguments.push(value);
                data.argument_locations.push(location);
            }
        }
    }

    /// The ops of `block`, in order.
    pub fn ops(&self, block: BlockId) -> impl Iterator<Item = OpId> {
        std::iter::successors(self.first_op(block), |&op| self.next_op(op))
    }

    /// The first op of `block`.
    pub fn first_op(&self, block: BlockId) -> Option<OpId> {
        self.blocks[block].first
    }

    /// The last op of `block`, which in a verified program is its terminator if it needs one.
    pub fn last_op(&self, block: BlockId) -> Option<OpId> {
        self.blocks[block].last
    }

    /// The operands of the last op of `block`.
    pub fn yielded(&self, block: BlockId) -> &[Value] {
        self.last_op(block).map_or(&[], |terminator| self.operands(terminator))
    }

    /// The op after `op` in its block.
    pub fn next_op(&self, op: OpId) -> Option<OpId> {
        self.ops[op].next
    }

    /// The op before `op` in its block.
    pub fn previous_op(&self, op: OpId) -> Option<OpId> {
        self.ops[op].previous
    }

    /// Whether `first` comes before `second`, both being in one block.
    pub fn is_before(&self, first: OpId, second: OpId) -> bool {
        self.ops[first].order < self.ops[second].order
    }

    /// The order of two ops of one block, for sorting.
    pub fn compare_order(&self, first: OpId, second: OpId) -> std::cmp::Ordering {
        self.ops[first].order.cmp(&self.ops[second].order)
    }

    /// The block that holds `op`.
    pub fn parent_block(&self, op: OpId) -> Option<BlockId> {
        self.ops[op].block
    }

    /// The region that holds `block`.
    pub fn parent_region(&self, block: BlockId) -> Option<RegionId> {
        self.blocks[block].region
    }

    /// The op that holds `block`.
    pub fn block_owner(&self, block: BlockId) -> Option<OpId> {
        self.regions[self.parent_region(block)?].op
    }

    /// The op that holds `op`.
    pub fn parent_op(&self, op: OpId) -> Option<OpId> {
        self.block_owner(self.parent_block(op)?)
    }

    /// Moves `op` to another place.
    ///
    /// # Panics
    /// If the place is next to an op that is in no block, or next to `op` itself.
    pub fn move_op(&mut self, op: OpId, at: At) {
        self.detach(op);
        let block_of = |anchor| self.parent_block(anchor).expect("the anchor is in a block");
        let (block, previous, next) = match at {
            At::Before(next) => (block_of(next), self.previous_op(next), Some(next)),
            At::After(previous) => (block_of(previous), Some(previous), self.next_op(previous)),
            At::Start(block) => (block, None, self.first_op(block)),
            At::End(block) => (block, self.last_op(block), None),
        };
        self.ops[op].block = Some(block);
        self.connect(block, previous, Some(op));
        self.connect(block, Some(op), next);
        self.number(op);
    }

    /// Moves all of `block` but its terminator, and lists what it moved. Each op goes to `at` in
    /// turn, so only [`At::Before`] and [`At::End`] keep their order.
    pub fn move_contents(&mut self, block: BlockId, at: At) -> Vec<OpId> {
        let mut moved: Vec<OpId> = self.ops(block).collect();
        moved.pop();
        moved.iter().for_each(|&op| self.move_op(op, at));
        moved
    }

    pub(super) fn detach(&mut self, op: OpId) {
        let data = &mut self.ops[op];
        let previous = data.previous.take();
        let next = data.next.take();
        if let Some(block) = data.block.take() {
            self.connect(block, previous, next);
        }
    }

    /// Makes `right` follow `left`, where `None` stands for that end of the block.
    fn connect(&mut self, block: BlockId, left: Option<OpId>, right: Option<OpId>) {
        match left {
            Some(left) => self.ops[left].next = right,
            None => self.blocks[block].first = right,
        }
        match right {
            Some(right) => self.ops[right].previous = left,
            None => self.blocks[block].last = left,
        }
    }

    /// Gives a newly placed op its sequence number. Where there is no gap, the shortest run of
    /// `n` following ops that spans more than `n²` numbers is spread out, which costs amortized
    /// logarithmic time (Dietz and Sleator, 1987).
    fn number(&mut self, op: OpId) {
        let floor = self.previous_op(op).map_or(0, |previous| self.ops[previous].order);
        let mut slots = 2;
        let mut ceiling = self.next_op(op);
        while let Some(above) = ceiling.filter(|&at| self.ops[at].order - floor <= slots * slots) {
            slots += 1;
            ceiling = self.next_op(above);
        }
        let step = ceiling.map_or(GAP, |above| (self.ops[above].order - floor) / slots);
        let mut current = Some(op);
        let mut order = floor;
        while let Some(at) = current.filter(|_| current != ceiling) {
            order += step;
            self.ops[at].order = order;
            current = self.next_op(at);
        }
    }
}
