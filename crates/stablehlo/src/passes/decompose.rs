//! Decomposes CHLO ops into StableHLO, since a portable artifact cannot hold them.

use tensorkiln_ir::{Diagnostic, Diagnostics};

use super::prelude::*;
use crate::lowering::TARGET;

/// Replaces each CHLO op with the StableHLO ops of its definition.
pub static DECOMPOSE_CHLO: Pass = Pass::new(
    "chlo-legalize-to-stablehlo",
    Anchor::Function,
    "Decompose CHLO ops into StableHLO ops",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let reasons = Driver::new(rules![decompose]).without_folding().run(ir, function)?;
    let left = ir.walk(function).into_iter().filter(|&op| ir.def(op).is_in(&chlo::DIALECT));
    let why = |op| reasons.get(&op).cloned().unwrap_or(Diagnostic::unsupported("no way is known"));
    Diagnostics::check(left.map(|op| why(op).context("cannot be decomposed").of(ir, op)).collect())
}

/// A CHLO op becomes the StableHLO ops of its definition.
fn decompose(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).is_in(&chlo::DIALECT));
    match rw.get(op) {
        Some(chlo::Constant { value }) => rw.replace_with(Constant { value }),
        None => Lowering::new(rw, &TARGET).replace_by_definition(),
    }
}
