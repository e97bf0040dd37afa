//! Gives a program with dynamic shapes the static ones that follow from its arguments.

use tensorkiln_ir::tensor::{self, Term};
use tensorkiln_ir::transforms::shapes::propagate_shapes;
use tensorkiln_ir::{Dense, Diagnostic, Traits};

use super::prelude::*;
use super::{canonical, raise};

/// Propagates shapes, computes sizes, and makes dynamic ops static. It folds no weights. It fails if one of
/// JAX's shape assertions does. Calls keep their types, so inline first.
pub static REFINE_SHAPES: Pass = Pass::new(
    "stablehlo-refine-shapes",
    Anchor::Function,
    "Refine types, and make dynamic ops static",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let rules = [rules![fold_sizes], canonical::to_static_rules(), raise::dynamic_rules()];
    let driver = Driver::new(rules.into_iter().flatten()).without_folding();
    propagate_shapes(ir, function);
    // A size that is folded, or a call that is raised, lets shapes pass further.
    loop {
        driver.run(ir, function)?;
        if !propagate_shapes(ir, function) {
            break;
        }
    }
    for op in ir.walk(function) {
        match ir.get::<CustomCall>(op) {
            Some(call) if call.call_target_name == CustomCall::SHAPE_ASSERTION => {
                check_assertion(ir, op)?
            }
            _ => check_shapes(ir, op)?,
        }
    }
    Ok(())
}

/// An op with a small result that follows from shapes, such as `get_dimension_size(x) * 2`, becomes
/// a constant.
fn fold_sizes(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).is_in(&DIALECT) && rw.results(op).len() == 1);
    require!(rw.has(op, Traits::PURE) && !rw.has(op, Traits::CONSTANT));
    let ty = rw.ty(rw.output());
    let count = ty.shape().and_then(tensor::Shape::element_count).matched()?;
    require!(count <= Term::MAX_PARTIAL && ty.dtype().is_some_and(|dtype| dtype.is_real()));
    let sizes = rw.term(rw.output())?.tensor().ok().matched()?.clone();
    let value = Dense::with_element(sizes, ty.element()).filter(|value| value.ty() == ty);
    let constant = rw.add_state((DIALECT.constant)(value.matched()?));
    rw.replace(rw.result(constant))
}

fn check_shapes(ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
    let is_open =
        |&result: &Value| ir.ty(result).shape().is_some_and(|shape| shape.sizes().is_none());
    if ir.def(op).is_in(&DIALECT)
        && ir.results(op).iter().any(is_open)
        && let Err(why @ tensor::Error::Invalid(_)) = ir.infer_types(op)
    {
        return Err(ir.error(op, format!("does not fit these shapes: {why}")));
    }
    Ok(())
}

fn check_assertion(ir: &mut Ir, op: OpId) -> Result<(), Diagnostic> {
    let known =
        |&value: &Value| ir.term(value).ok()?.tensor().ok()?.to_vec::<i64>().first().copied();
    match ir.operands(op).first().and_then(known) {
        Some(0) => Err(ir.error(
            op,
            format!("fails: {}", assertion_message(ir, op, ir.operands(op).iter().map(known))),
        )),
        Some(_) => {
            ir.erase(op);
            Ok(())
        }
        None => Ok(()),
    }
}
