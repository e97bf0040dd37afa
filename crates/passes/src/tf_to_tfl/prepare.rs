//! Removes what only TensorFlow's runtime, training or debugging needs.

use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Driver, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{Ir, OpId, Traits, Type, Use, Value, rules};
use tensorkiln_tf_dialect as tf;

/// Drops identities, assertions and dead ops, and makes every read of a variable a plain one.
pub static PREPARE: Pass = Pass::new(
    "tfl-prepare-tf",
    Anchor::Function,
    "Drop the tf ops that inference does not need",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let Some(body) = ir.only_block(function) else { return Ok(()) };
    for op in ir.ops(body).collect::<Vec<_>>() {
        bypass(ir, op);
    }
    for op in ir.ops(body).collect::<Vec<_>>().into_iter().rev() {
        if is_dispensable(ir, op) {
            ir.erase(op);
        }
    }
    restore_result_types(ir, function);
    Driver::new(rules![read_before_gathering]).without_folding().run(ir, function)?;
    Ok(())
}

/// If `op` only passes its operands on, lets its users use those, and keeps what it says of shapes.
fn bypass(ir: &mut Ir, op: OpId) -> Option<()> {
    let asserted = ir.get::<tf::EnsureShape>(op).map(|ensure| ensure.shape);
    let passes_on = ir.has(op, Traits::FORWARDS) || asserted.is_some() || ir.is::<tf::Cast>(op);
    (passes_on && ir.operands(op).len() >= ir.results(op).len()).then_some(())?;
    let pairs: Vec<(Value, Value)> =
        ir.operands(op).iter().copied().zip(ir.results(op).iter().copied()).collect();
    let known = |&(operand, result): &(Value, Value)| {
        let asserted =
            Type::tensor(asserted.clone().unwrap_or(Shape::UNRANKED), ir.ty(result).element());
        ir.ty(operand).unify(ir.ty(result))?.unify(asserted)
    };
    let types: Vec<Type> = pairs.iter().map(known).collect::<Option<_>>()?;
    for ((operand, result), ty) in pairs.into_iter().zip(types) {
        // An argument's type is the interface, which users chose.
        if ty != ir.ty(operand)
            && ir.defining_op(operand).is_some_and(|op| ir.def(op).is_in(&tf::DIALECT))
        {
            ir.refine_type(operand, ty, &tf::DIALECT, accepts_any_type);
        }
        ir.replace_uses_if(result, operand, accepts_any_type);
    }
    Some(())
}

fn accepts_any_type(ir: &Ir, used: Use) -> bool {
    ir.accepts_refinement(used) || ir.is::<Return>(used.user)
}

/// Callers rely on the function's type. Shape inference, which updates them too, may refine it.
fn restore_result_types(ir: &mut Ir, function: OpId) {
    let (_, types) = Func::signature(ir, function);
    for exit in Func::returns(ir, function) {
        for (index, &ty) in types.iter().enumerate() {
            let value = ir.operands(exit)[index];
            if ir.ty(value) != ty {
                let cast = ir.cast(value, ty, Some(&tf::DIALECT));
                ir.set_operand(Use::new(exit, index), cast);
            }
        }
    }
}

fn is_dispensable(ir: &Ir, op: OpId) -> bool {
    let only_checks = ir.is::<tf::Assert>(op)
        || ir.is::<tf::CheckNumerics>(op)
        || ir.is::<tf::DisableCopyOnRead>(op);
    let is_harmless = only_checks || ir.attrs(op).get(tf::IS_STATELESS) == Some(true);
    ir.is_dead(op) || is_harmless && ir.results(op).iter().all(|&result| ir.is_unused(result))
}

fn read_before_gathering(rw: &mut Rewriter, gather: tf::ResourceGather) -> Rewrite {
    let tf::ResourceGather { resource, indices, batch_dims } = gather;
    let params = rw.add(tf::ReadVariableOp { resource })?;
    let axis = rw.add_constant(Tensor::scalar(DType::I32, batch_dims));
    rw.replace_with(tf::GatherV2 { params, indices, axis, batch_dims })
}
