//! Moves scattered ops of a block into one region, keeping data and side-effect dependencies.

use rustc_hash::FxHashSet;
use tensorkiln_ir::{At, BlockId, Ir, Op, OpId, RegionId};
use tensorkiln_tf_dialect::effects::Order;

use crate::ops::enclose;

/// The data and side-effect dependencies within a block. Moving or nesting its ops keeps them valid.
pub(crate) struct Dependencies {
    pub(crate) block: BlockId,
    pub(crate) order: Order,
}

impl Dependencies {
    /// The ops whose results `op`, or anything in it, uses.
    pub(crate) fn data(&self, ir: &Ir, op: OpId) -> Vec<OpId> {
        let used = ir.walk(op).into_iter().flat_map(|inner| ir.operands(inner));
        self.others(ir, op, used.filter_map(|&value| ir.defining_op(value)))
    }

    /// Those, and the ops whose side effects must come first.
    pub(crate) fn all(&self, ir: &Ir, op: OpId) -> Vec<OpId> {
        let earlier = ir.walk(op).into_iter().flat_map(|inner| self.order.predecessors(inner));
        [self.data(ir, op), self.others(ir, op, earlier.copied())].concat()
    }

    fn others(&self, ir: &Ir, op: OpId, found: impl Iterator<Item = OpId>) -> Vec<OpId> {
        found
            .filter_map(|inner| ir.ancestor_in(self.block, inner))
            .filter(|&other| other != op)
            .collect()
    }

    /// Moves `members` into a new op where the last one stands. The ops between
    /// them go after it if they need a member, unless a member needs them too. If such an op takes
    /// a result, there is no place for it: it is given back, and nothing is changed.
    pub(crate) fn gather<T: Op>(
        &self,
        ir: &mut Ir,
        members: &[OpId],
        holder: impl FnOnce(RegionId) -> T,
    ) -> Result<OpId, OpId> {
        // Gathering others may have moved some of them.
        let mut members = members.to_vec();
        members.sort_by(|&a, &b| ir.compare_order(a, b));
        let first = members[0];
        let last = members[members.len() - 1];
        let next = |&op: &OpId| ir.next_op(op).filter(|_| op != last);
        let span: Vec<OpId> = std::iter::successors(Some(first), next).collect();
        let inside: FxHashSet<OpId> = members.iter().copied().collect();
        let mut needed = inside.clone();
        let mut late = inside.clone();
        let mut followers = Vec::new();
        for &op in span.iter().rev() {
            if needed.contains(&op) {
                needed.extend(self.all(ir, op));
            }
        }
        for op in span.into_iter().filter(|op| !inside.contains(op)) {
            if needed.contains(&op) {
                if self.data(ir, op).iter().any(|producer| late.contains(producer)) {
                    return Err(op);
                }
            } else if self.all(ir, op).iter().any(|predecessor| late.contains(predecessor)) {
                late.insert(op);
                followers.push(op);
            }
        }
        let holder = enclose(ir, At::Before(last), &members, holder);
        followers.into_iter().rev().for_each(|op| ir.move_op(op, At::After(holder)));
        Ok(holder)
    }
}
