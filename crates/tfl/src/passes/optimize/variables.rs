//! Store-to-load forwarding and redundant load elimination for variables, within a block.

use std::iter::successors;

use tensorkiln_ir::rewrite::{Declined, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{require, rules};

use crate::{AssignVariable, ReadVariable, VarHandle};

pub(super) fn rules() -> Vec<Rule> {
    rules![reuse_value_of_variable]
}

/// `read_variable(v)` becomes the value last written to or read from `v`, unless another side effect lies between.
fn reuse_value_of_variable(rw: &mut Rewriter, read: ReadVariable) -> Rewrite {
    /// How many ops back are searched, which keeps the pass linear.
    const REACH: usize = 256;
    let name = |handle| rw.producer(handle).map(|op: VarHandle| (op.container, op.shared_name));
    let own = name(read.resource_id)?;
    for op in successors(rw.previous_op(rw.root()), |&op| rw.previous_op(op)).take(REACH) {
        let (handle, value) = match (rw.get(op), rw.get(op)) {
            (Some(AssignVariable { resource_id, value }), _) => (resource_id, value),
            (_, Some(ReadVariable { resource_id })) => (resource_id, rw.result(op)),
            _ => {
                require!(rw.is_removable(op));
                continue;
            }
        };
        if name(handle)? == own {
            return rw.replace(value);
        }
    }
    Err(Declined::NO_MATCH)
}
