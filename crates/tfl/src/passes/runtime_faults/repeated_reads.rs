//! XNNPACK drops the copy that reads a variable if one op alone uses it, and gives that op the variable
//! itself. It does so only for the first operand that names the copy, and then crashes on the others.
//! So each of those gets a read of its own.

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{At, Ir, OpId, Use};

use crate::{AssignVariable, ReadVariable};

pub(super) fn read_again(ir: &mut Ir, scope: OpId) {
    for op in ir.walk(scope) {
        let Some(read) = ir.get::<ReadVariable>(op) else { continue };
        let value = ir.result(op);
        let ty = ir.ty(value);
        // XNNPACK leaves scalars and integers to LiteRT.
        let is_delegated = ty.expressed().dtype().is_some_and(DType::is_float)
            && ty.shape().and_then(|shape| shape.rank()).is_some_and(|rank| rank > 0);
        // It drops a write too, if a later one follows.
        let is_certain = |used: &Use| !ir.is::<AssignVariable>(used.user);
        let uses: Vec<Use> = ir.uses(value).filter(is_certain).collect();
        let Some((first, others)) = uses.split_first().filter(|_| is_delegated) else { continue };
        let is_near = ir.parent_block(first.user) == ir.parent_block(op)
            && ir.next_op(first.user).is_some()
            && ir.regions(first.user).is_empty();
        if is_near && others.iter().all(|other| other.user == first.user) {
            for &other in others {
                let again = ir.build(At::After(op), &ir.location(op).clone(), read.clone(), &[ty]);
                ir.set_operand(other, ir.result(again));
            }
        }
    }
}
