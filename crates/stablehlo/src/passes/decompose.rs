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
    let why = |op| reasons.get(&op).map_or("no way is known", String::as_str);
    tensorkiln_ir::Diagnostics::check(
        left.map(|op| ir.error(op, format!("cannot be decomposed: {}", why(op)))).collect(),
    )
}

fn decompose(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).is_in(&chlo::DIALECT));
    match rw.get(op) {
        Some(chlo::Constant { value }) => rw.replace_with(Constant { value }),
        None => Lowering::new(rw, &TARGET).replace_by_definition(),
    }
}
