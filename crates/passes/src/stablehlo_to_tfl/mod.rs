//! From StableHLO's ops to LiteRT's. Nearly every op is lowered through its own definition, so the
//! rules here are only for what a definition cannot show.

mod dynamic;
mod elementwise;
mod searches;

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Driver, Lowering};
use tensorkiln_ir::{Ir, OpId, Registry, Semantics, Traits, transforms};

use prelude::*;

/// Replaces StableHLO and CHLO ops with `tfl` ops. It leaves the ops that it cannot convert, and
/// records why for `tfl-runtime-verify` to report. Inline calls first.
pub static LEGALIZE: Pass = Pass::new(
    "tfl-legalize-stablehlo",
    Anchor::Function,
    "Convert StableHLO ops to tfl ops",
    legalize,
);

fn legalize(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    if !ir.walk(function).into_iter().any(|op| is_source(ir, op)) {
        return Ok(());
    }
    transforms::SIMPLIFY_CONTROL_FLOW.run_on(ir, function, context)?;
    transforms::CSE.run_on(ir, function, context)?;
    let preparing = rules![drop_barrier, drop_needless_call, searches::lower_arg_reduction];
    Driver::new(preparing.into_iter().chain((hlo::DIALECT.canonical_rules)()))
        .without_folding()
        .run(ir, function)?;
    // Elementwise ops go while broadcasts can still be seen, and activations are found while `erf` can.
    context.convert(ir, function, rules![elementwise::lower_unless_special])?;
    tfl::passes::RECOVER_ACTIVATIONS.run_on(ir, function, context)?;
    let rules = rules![
        dynamic::lower_slice,
        dynamic::lower_pad,
        explain_call,
        elementwise::lower,
        lower_by_definition
    ];
    context.convert(ir, function, rules)?;
    tfl::passes::LEGALIZE_CONTROL_FLOW.run_on(ir, function, context)
}

/// Whether `op` is one to lower. The body of a reduction is part of that op's definition.
fn is_source(ir: &Ir, op: OpId) -> bool {
    let in_body =
        ir.ancestors(op).skip(1).any(|outer| ir.interface::<dyn Semantics>(outer).is_some());
    (ir.def(op).is_in(&hlo::DIALECT) || ir.def(op).is_in(&hlo::chlo::DIALECT)) && !in_body
}

fn lower_by_definition(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(
        is_source(rw, op)
            && rw.interface::<dyn Semantics>(op).is_some()
            && !rw.has(op, Traits::ELEMENTWISE)
    );
    Lowering::new(rw, &tfl::TARGET).replace_by_definition()
}

fn drop_barrier(rw: &mut Rewriter, barrier: hlo::OptimizationBarrier) -> Rewrite {
    rw.replace_all(&barrier.operand)
}

/// LiteRT checks the shapes that it is given by running on them.
fn drop_needless_call(rw: &mut Rewriter, call: hlo::CustomCall) -> Rewrite {
    require!(!call.has_side_effect || call.call_target_name == hlo::CustomCall::SHAPE_ASSERTION);
    rw.replace_all(&[])
}

fn explain_call(_: &mut Rewriter, call: hlo::CustomCall) -> Rewrite {
    let target = call.call_target_name;
    Err(Declined::because(match target.starts_with("stablehlo.dynamic_") {
        true => format!("'{target}' needs sizes that are not known; fix them with --input-shape"),
        false => format!("'{target}' is code outside the model, which LiteRT does not have"),
    }))
}

pub(crate) fn register(registry: Registry) -> Registry {
    hlo::register(registry).with_dialect(&tfl::DIALECT).with_passes(&[&LEGALIZE])
}

/// What every rule needs.
mod prelude {
    pub(super) use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter};
    pub(super) use tensorkiln_ir::tensor::{DType, Dim, Term};
    pub(super) use tensorkiln_ir::{Value, require, rules};
    pub(super) use {tensorkiln_stablehlo as hlo, tensorkiln_tfl as tfl};
}
