//! Finding and freezing the variables of a SavedModel that are never written.

use rustc_hash::FxHashMap;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::{Diagnostic, Diagnostics, Ir, OpId, Value};

use super::freeze::{HandleUses, freeze};
use crate::saved_model::{GlobalTensor, SEMANTICS, bound_inputs};
use crate::transfer::CallGraph;

/// Marks the global tensors that are only read as immutable, and deletes those that are not used.
pub static OPTIMIZE_GLOBAL_TENSORS: Pass = Pass::new(
    "tf-saved-model-optimize-global-tensors",
    Anchor::Module,
    "Mark variables that are only read as immutable",
    optimize,
);

const ALLOW_MUTABLE: PassOption =
    PassOption::flag("allow-mutable-tensors", "Leave mutable variables alone instead of failing");

/// Turns immutable global tensors into constants, and removes the arguments bound to them.
pub static FREEZE_GLOBAL_TENSORS: Pass = Pass::new(
    "tf-saved-model-freeze-global-tensors",
    Anchor::Module,
    "Replace reads of immutable variables with constants",
    freeze_globals,
)
.with_options(&[ALLOW_MUTABLE]);

/// The global tensors of a SavedModel, each with the arguments that are bound to it.
fn globals(ir: &Ir, module: OpId) -> Vec<(OpId, GlobalTensor, Vec<Value>)> {
    let Some(body) = ir.body(module).filter(|_| ir.attrs(module).contains(SEMANTICS)) else {
        return Vec::new();
    };
    let mut handles = FxHashMap::<_, Vec<_>>::default();
    for (symbol, argument) in bound_inputs(ir, module) {
        handles.entry(symbol).or_default().push(argument);
    }
    let global = |op| Some((op, ir.get(op)?, handles.remove(&ir.symbol(op)?).unwrap_or_default()));
    ir.ops(body).filter_map(global).collect()
}

fn optimize(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let calls = CallGraph::of(ir, module);
    for (op, global, handles) in globals(ir, module) {
        // Whoever can name a variable can write it.
        if ir.attrs(op).contains(crate::ENTRY_ATTRS.signature) {
            continue;
        }
        if calls.mentions(op) == 0 {
            ir.erase(op);
        } else if global.value.is_some() && HandleUses::trace(ir, &calls, &handles).is_ok() {
            ir.attrs_mut(op).remove("is_mutable");
        }
    }
    Ok(())
}

fn freeze_globals(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let calls = CallGraph::of(ir, module);
    let mut frozen = Vec::new();
    let mut variables = Vec::new();
    let mut errors = Vec::new();
    for (op, global, handles) in globals(ir, module) {
        let obstacle = match global.value {
            _ if global.is_mutable.is_some() => Diagnostic::unsupported("is mutable")
                .help("tf-saved-model-optimize-global-tensors clears that if it is only read"),
            _ if handles.is_empty() => {
                Diagnostic::unsupported("is bound to no argument, so it would be left over")
            }
            None => Diagnostic::invalid("has no value"),
            Some(value) => {
                variables.push((HandleUses::trace(ir, &calls, &handles)?, value));
                frozen.push(op);
                continue;
            }
        };
        if !context.options.flag(ALLOW_MUTABLE) {
            errors.push(obstacle.of(ir, op));
        }
    }
    Diagnostics::check(errors)?;
    freeze(ir, variables);
    frozen.into_iter().for_each(|op| ir.erase(op));
    Ok(())
}
