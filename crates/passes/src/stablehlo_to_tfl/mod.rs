//! From StableHLO's ops to LiteRT's. Nearly every op is lowered through its own definition, so the
//! rules here are only for what a definition cannot show.

mod composites;
mod dynamic;
mod elementwise;
mod searches;
mod updates;

pub(crate) use composites::KEEP_COMPOSITES;

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::{Diagnostic, Ir, OpId, Registry, Traits};

use crate::to_tfl;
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
    let preparing = rules![
        drop_barrier,
        drop_needless_call,
        searches::lower_arg_reduction,
        updates::update_one_window
    ];
    Driver::new(preparing.into_iter().chain((hlo::DIALECT.canonical_rules)()))
        .without_folding()
        .run(ir, function)?;
    // Elementwise ops go first, while broadcasts can still be seen.
    context.convert(ir, function, rules![elementwise::lower])?;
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

fn is_source(ir: &Ir, op: OpId) -> bool {
    (ir.def(op).is_in(&hlo::DIALECT) || ir.def(op).is_in(&hlo::chlo::DIALECT))
        && !to_tfl::is_in_formula(ir, op)
}

fn lower_by_definition(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(is_source(rw, op) && !rw.has(op, Traits::ELEMENTWISE));
    to_tfl::lower_by_definition(rw, op)
}

/// `optimization_barrier(x)` becomes `x`.
fn drop_barrier(rw: &mut Rewriter, barrier: hlo::OptimizationBarrier) -> Rewrite {
    rw.replace_all(&barrier.operand)
}

/// Erases an unused `custom_call` that is pure or a shape assertion. LiteRT checks shapes as it runs.
fn drop_needless_call(rw: &mut Rewriter, call: hlo::CustomCall) -> Rewrite {
    require!(!call.has_side_effect || call.call_target_name == hlo::CustomCall::SHAPE_ASSERTION);
    rw.replace_all(&[])
}

fn explain_call(_: &mut Rewriter, call: hlo::CustomCall) -> Rewrite {
    let target = call.call_target_name;
    let reason = match target.starts_with("stablehlo.dynamic_") {
        true => Diagnostic::dynamic(format!("'{target}' needs sizes that are not known"))
            .help("fix them with `input_shapes`"),
        false => Diagnostic::unsupported(format!(
            "'{target}' is code outside the model, which LiteRT does not have"
        )),
    };
    Err(reason.into())
}

pub(crate) fn register(registry: Registry) -> Registry {
    registry.with_passes(&[&LEGALIZE, &KEEP_COMPOSITES])
}

/// What every rule needs.
mod prelude {
    pub(super) use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter};
    pub(super) use tensorkiln_ir::tensor::{DType, Dim, Term};
    pub(super) use tensorkiln_ir::{Value, require, rules};
    pub(super) use {tensorkiln_stablehlo as hlo, tensorkiln_tfl as tfl};
}
