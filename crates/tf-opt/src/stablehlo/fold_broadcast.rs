//! Constant folding of multiplications and broadcasts, without the usual limit on size.

use tensorkiln_ir::Dense;
use tensorkiln_ir::tensor::{Error, Term};

use super::prelude::*;

/// Replaces a constant times a constant, or times the broadcast of one, with the product.
pub static FOLD_BROADCAST: Pass = Pass::new(
    "constant-fold-broadcast-pass",
    Anchor::Function,
    "Multiply constants by broadcast constants, whatever their size",
    |ir, function, _| {
        Driver::new(rules![fold_repeated_number, fold_product])
            .without_folding()
            .run(ir, function)?;
        Ok(())
    },
);

/// `broadcast_in_dim(constant)` becomes a constant if all its elements are equal.
fn fold_repeated_number(rw: &mut Rewriter, broadcast: BroadcastInDim) -> Rewrite {
    require!(rw.constant(broadcast.operand).and_then(|constant| constant.uniform()).is_some());
    replace_with_constant(rw)
}

fn fold_product(rw: &mut Rewriter, Multiply { lhs, rhs }: Multiply) -> Rewrite {
    require!(
        rw.constant(lhs)
            .or(rw.constant(rhs))
            .is_some_and(|constant| !constant.dtype().is_complex())
    );
    replace_with_constant(rw)
}

fn replace_with_constant(rw: &mut Rewriter) -> Rewrite {
    let constant =
        |value| rw.constant(value).cloned().map(Term::from).ok_or(Error::Unknown("a factor"));
    let factor = |value| match rw.defining_op(value).filter(|&op| rw.is::<BroadcastInDim>(op)) {
        Some(broadcast) => Ok(rw.evaluate(broadcast, constant)?.remove(0)),
        None => constant(value),
    };
    let result = rw.evaluate(rw.root(), factor)?.remove(0);
    let value =
        Dense::with_element(result.tensor()?.clone(), rw.ty(rw.output()).element()).matched()?;
    require!(value.ty() == rw.ty(rw.output()));
    rw.replace_with_state((DIALECT.constant)(value))
}
