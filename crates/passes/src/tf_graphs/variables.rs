//! Checks that variables keep their shapes. Shape inference takes each variable to keep the shape of its stored value.
//! That holds by induction if every write then has that shape.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::{Diagnostic, Diagnostics, Ir, OpId};
use tensorkiln_tf_dialect as tf;

/// Fails for each write that may change a variable's shape.
pub(crate) static CHECK_VARIABLES: Pass = Pass::new(
    "tf-check-variables",
    Anchor::Module,
    "Report the writes that may change a variable's shape",
    |ir, module, _| {
        Diagnostics::check(
            ir.walk(module).into_iter().filter_map(|op| reshaping(ir, op)).collect::<Vec<_>>(),
        )
    },
);

fn reshaping(ir: &Ir, op: OpId) -> Option<Diagnostic> {
    let tf::AssignVariableOp { resource, value } = ir.get(op)?;
    let held = tf::variable_type(ir, resource).ok()?;
    let written = ir.ty(value);
    // A variable that declares its shape takes no other, so unknown sizes are its own.
    let is_resizable = ir
        .defining_op(resource)
        .is_some_and(|handle| ir.attrs(handle).contains(tf::saved_model::RESIZABLE));
    let keeps_shape =
        if is_resizable { written.refines(held) } else { written.unify(held).is_some() };
    (!keeps_shape).then(|| {
        let way_out = "give it a fixed shape, or pass it as an input and an output";
        let problem = format!("it writes {written} to a variable that holds {held}, and a variable cannot change its shape");
Diagnostic::unsupported(problem).context("cannot be converted").help(way_out).of(ir, op)
    })
}
