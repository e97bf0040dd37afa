//! The steps that the passes of front ends share, whatever their dialect.

use tensorkiln_ir::pass::PassResult;
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewriter, Rule};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::transforms::widen::Role;
use tensorkiln_ir::{Diagnostics, Dialect, Ir, OpId, Traits, Value, require};

/// Declines unless the root's first result and `operands` are of `f32`, the one type that `nn` layers take.
pub fn require_f32(
    rw: &Rewriter,
    operands: impl IntoIterator<Item = Value>,
) -> Result<(), Declined> {
    let &result = rw.results(rw.root()).first().matched()?;
    let is_f32 = |value| rw.ty(value).dtype() == Some(DType::F32);
    require!(is_f32(result) && operands.into_iter().all(is_f32));
    Ok(())
}

/// Applies `rule` throughout `function`. Each op that is left and `is_illegal` is an error, with the rule's reason.
pub fn lower_all(
    ir: &mut Ir,
    function: OpId,
    rule: Rule,
    is_illegal: fn(&Ir, OpId) -> bool,
) -> PassResult {
    let reasons = Driver::new([rule]).without_folding().run(ir, function)?;
    let left = ir.walk(function).into_iter().filter(|&op| is_illegal(ir, op));
    let error = |op| match reasons.get(&op) {
        Some(reason) => reason.clone().of(ir, op),
        None => ir.error(op, "is malformed"),
    };
    Diagnostics::check(left.map(error).collect())
}

/// The [`Role`] that `op` declares for the widening of floats.
pub fn declared_role(ir: &Ir, op: OpId) -> Role {
    ir.def(op).get().copied().unwrap_or(Role::Other)
}

/// Whether `op` is among those that the reader of `dialect` builds: its own, those of `nn`, and constants.
pub fn is_built_by(ir: &Ir, op: OpId, dialect: &'static Dialect) -> bool {
    let def = ir.def(op);
    def.is_in(dialect) || def.is_in(&crate::DIALECT) || def.has(Traits::CONSTANT)
}
