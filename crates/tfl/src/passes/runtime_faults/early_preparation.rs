//! LiteRT prepares both branches of an `IF` and the body of a `WHILE` before it looks at the condition.
//! So a region fails on the very sizes that its condition rules out, such as an argmax of nothing.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{BlockId, Ir, OpId, Value};

use super::preparation::{Prepared, hide_shape, is_deferred, is_open, open_values};
use crate::{Activated, Cast, DynamicUpdateSlice, Shape};

/// How many ops of a condition are searched for a size.
const MAX_STEPS: usize = 32;

pub(super) fn defer(ir: &mut Ir, scope: OpId) {
    for op in ir.walk(scope) {
        let (blocks, is_guard) = match (ir.as_loop(op), ir.as_branch(op)) {
            (Some([cond, body]), _) => {
                (vec![body], ir.ops(cond).any(|inner| ir.is::<Shape>(inner)))
            }
            (_, Some((_, blocks))) => (blocks, follows_from_size(ir, ir.operands(op)[0])),
            _ => continue,
        };
        for block in blocks {
            let open = open_values(ir, block);
            if open.is_empty() || is_deferred(ir, block) {
                continue;
            }
            let may_fail = is_guard && ir.ops(block).any(|inner| may_reject_sizes(ir, inner))
                || [0, 1].into_iter().any(|size| fails_on(ir, block, &open, size));
            if may_fail {
                open.into_iter().for_each(|value| hide_shape(ir, block, value));
            }
        }
    }
}

fn follows_from_size(ir: &Ir, condition: Value) -> bool {
    let mut ops = Vec::from_iter(ir.defining_op(condition));
    for next in 0..MAX_STEPS {
        let Some(&op) = ops.get(next) else { break };
        if ir.is::<Shape>(op) {
            return true;
        }
        let is_index =
            |operand: &&Value| !ir.ty(**operand).expressed().dtype().is_some_and(DType::is_float);
        ops.extend(
            ir.operands(op).iter().filter(is_index).filter_map(|&operand| ir.defining_op(operand)),
        );
    }
    false
}

/// Whether the kernel of `op` may reject some size of an operand.
fn may_reject_sizes(ir: &Ir, op: OpId) -> bool {
    let operands = ir.operands(op);
    let is_scalar =
        |operand: &&Value| ir.ty(**operand).shape().and_then(|shape| shape.rank()) == Some(0);
    let is_pointwise =
        ir.def(op).get::<Pointwise>().is_some() || ir.def(op).get::<Activated>().is_some();
    let maps_one_tensor =
        is_pointwise && operands.iter().filter(is_scalar).count() + 1 == operands.len();
    let takes_any =
        maps_one_tensor || ir.is::<Shape>(op) || ir.is::<Cast>(op) || ir.next_op(op).is_none();
    !takes_any && operands.iter().any(|&operand| is_open(ir, operand))
}

/// Whether a shape rule fails if each unknown size of the `open` values is `size`.
fn fails_on(ir: &Ir, block: BlockId, open: &[Value], size: usize) -> bool {
    let is_loop = ir.block_owner(block).is_some_and(|owner| ir.as_loop(owner).is_some());
    let failed = Prepared::of(ir, block, open, |_, _| size).failed;
    // A loop would pay in each round. The lists that one fills get a spare row instead.
    failed.into_iter().any(|op| !(is_loop && ir.is::<DynamicUpdateSlice>(op)))
}
