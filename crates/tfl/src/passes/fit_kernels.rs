use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::{OpId, require, rules};

use crate::TARGET;
use crate::builtin::Builtin;

/// Rewrites each op whose kernel lacks its element type or its rank, through the op's definition.
pub static FIT_KERNELS: Pass = Pass::new(
    "tfl-fit-kernels",
    Anchor::Function,
    "Rewrite the ops whose kernels lack their type or rank",
    |ir, function, _| {
        Ok(Driver::new(rules![refit]).without_folding().run(ir, function).map(drop)?)
    },
);

fn refit(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(Builtin::of(rw, op).matched()?.check(rw, op).is_err());
    Lowering::new(rw, &TARGET).replace_by_definition().map_err(|_| Declined::NO_MATCH)
}
