//! The check for static shapes, which targets with static memory planning need.

use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::{Diagnostic, Ir, Value};

/// Each input with an unknown size, or else each op that makes one out of known sizes.
pub(super) fn unsupported_ops(ir: &Ir) -> Vec<Diagnostic> {
    // The handle of a variable has no elements, and old files give it no rank.
    let is_dynamic = |&value: &Value| {
        let ty = ir.ty(value).stored();
        ty.dtype().is_some() && ty.shape().is_some_and(|shape| shape.sizes().is_none())
    };
    let mut errors = Vec::new();
    for function in Func::all_public(ir) {
        let arguments = ir.body(function).map(|body| ir.arguments(body)).unwrap_or_default();
        for (argument, port) in arguments.iter().zip(EntryPoint::of(ir, function).inputs) {
            if is_dynamic(argument) {
                let name = port.name.escape_debug();
                let ty = ir.ty(*argument);
                let message = format!("the input '{name}' is a {ty}, but every size must be known");
                let help = format!("pass `input_shapes` {name}=SIZES");
                errors
                    .push(Diagnostic::dynamic(message).help(help).at(ir.value_location(*argument)));
            }
        }
    }
    if errors.is_empty() {
        let origins = ir.walk(ir.root()).into_iter().filter(|&op| {
            ir.results(op).iter().any(is_dynamic) && !ir.operands(op).iter().any(is_dynamic)
        });
        errors.extend(origins.map(|op| {
            Diagnostic::dynamic("gives a size that is known only when it runs").of(ir, op)
        }));
    }
    errors
}
