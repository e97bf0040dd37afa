//! Liveness within a block: when a tensor can be freed, and which need not be stored at all.

use rustc_hash::FxHashMap;

use crate::interfaces::Pointwise;
use crate::{BlockId, Ir, OpId, Traits, Value};

/// For each op of `block`, the results of that block which nothing needs after it.
pub(super) fn last_uses(ir: &Ir, block: BlockId) -> FxHashMap<OpId, Vec<Value>> {
    let mut dying = FxHashMap::<_, Vec<_>>::default();
    for op in ir.ops(block) {
        for &result in ir.results(op) {
            let last = ir.users(result).try_fold(op, |last, user| {
                let user = ir.ancestor_in(block, user)?;
                Some(if ir.is_before(last, user) { user } else { last })
            });
            if let Some(last) = last {
                dying.entry(last).or_default().push(result);
            }
        }
    }
    dying
}

/// Whether `result` goes only to one elementwise op of the same block. It is then left deferred, so
/// that a run of such ops passes over memory once.
pub(super) fn feeds_one_formula(ir: &Ir, op: OpId, result: Value) -> bool {
    let mut users = ir.users(result);
    let (Some(user), None) = (users.next(), users.next()) else { return false };
    let is_elementwise =
        ir.has(user, Traits::ELEMENTWISE) || ir.def(user).get::<Pointwise>().is_some();
    is_elementwise && ir.results(op).len() == 1 && ir.parent_block(user) == ir.parent_block(op)
}
