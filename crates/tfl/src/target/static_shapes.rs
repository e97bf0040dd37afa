//! For targets that plan their memory before they see an input.

use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::{Diagnostic, Ir, Value};

/// Each input with an unknown size, or else each op that makes one out of known sizes.
pub(super) fn misfits(ir: &Ir) -> Vec<Diagnostic> {
    let is_dynamic = |&value: &Value| ir.ty(value).shape().is_some_and(|it| it.sizes().is_none());
    let mut faults = Vec::new();
    for function in Func::all_public(ir) {
        let arguments = ir.body(function).map(|body| ir.arguments(body)).unwrap_or_default();
        for (argument, port) in arguments.iter().zip(EntryPoint::of(ir, function).inputs) {
            if is_dynamic(argument) {
                let name = port.name.escape_debug();
                let ty = ir.ty(*argument);
                let message = format!(
                    "the input '{name}' is a {ty}, but every size must be known; pass --input-shape {name}=SIZES"
                );
                faults.push(Diagnostic::new(ir.value_location(*argument).clone(), message));
            }
        }
    }
    if faults.is_empty() {
        let origins = ir.walk(ir.root()).into_iter().filter(|&op| {
            ir.results(op).iter().any(is_dynamic) && !ir.operands(op).iter().any(is_dynamic)
        });
        faults
            .extend(origins.map(|op| ir.fault(op, "gives a size that is known only when it runs")));
    }
    faults
}
