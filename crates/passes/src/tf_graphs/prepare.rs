//! Removes what only TensorFlow's runtime or debugging needs.

use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::transforms::simplify_control_flow;
use tensorkiln_ir::{Ir, OpId, OpState, Traits, Type, Use, Value, rules};
use tensorkiln_tf_dialect as tf;

/// Drops identities, assertions and dead ops, and makes every access to a variable a plain read or write.
pub(crate) static PREPARE: Pass = Pass::new(
    "tfl-prepare-tf",
    Anchor::Function,
    "Drop the tf ops that inference does not need",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    if ir.only_block(function).is_none() {
        return Ok(());
    }
    // What control flow no longer passes on may be dead, and the reverse.
    loop {
        ir.walk(function).into_iter().skip(1).for_each(|op| _ = bypass(ir, op));
        for op in ir.walk(function).into_iter().skip(1).rev() {
            if is_dispensable(ir, op) {
                ir.erase(op);
            }
        }
        if !simplify_control_flow(ir, function) {
            break;
        }
    }
    restore_result_types(ir, function);
    Driver::new(
        rules![read_before_gathering, read_before_applying]
            .into_iter()
            .chain(super::training::rules()),
    )
    .without_folding()
    .run(ir, function)?;
    Ok(())
}

/// If `op` only passes its operands on, lets its users use those, and keeps what it says of shapes.
fn bypass(ir: &mut Ir, op: OpId) -> Option<()> {
    let asserted = ir.get::<tf::EnsureShape>(op).map(|ensure| ensure.shape);
    let passes_on = ir.def(op).is_in(&tf::DIALECT) && ir.has(op, Traits::FORWARDS)
        || asserted.is_some()
        || ir.is::<tf::Cast>(op)
        || ir.is::<tensorkiln_ir::dialects::tensor::Cast>(op);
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
        || ir.is::<tf::DisableCopyOnRead>(op)
        || ir.name(op) == "tf.PrintV2";
    let is_harmless = only_checks || ir.attrs(op).get(tf::IS_STATELESS) == Some(true);
    ir.is_dead(op) || is_harmless && ir.results(op).iter().all(|&result| ir.is_unused(result))
}

/// `ResourceGather(v, i)` becomes `GatherV2(ReadVariableOp(v), i)`.
fn read_before_gathering(rw: &mut Rewriter, gather: tf::ResourceGather) -> Rewrite {
    let tf::ResourceGather { resource, indices, batch_dims } = gather;
    let params = rw.add(tf::ReadVariableOp { resource })?;
    let axis = rw.add_constant(Tensor::scalar(DType::I32, batch_dims));
    rw.replace_with(tf::GatherV2 { params, indices, axis, batch_dims })
}

/// An op on a variable becomes a read, the same op on the value, and a write if it updates the variable.
fn read_before_applying(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let compound: tf::OnValue = *rw.def(op).get().matched()?;
    let resource = rw.operands(op)[0];
    let mut state = rw.state(op);
    state.def = (compound.op)();
    state.operands[0] = rw.add(tf::ReadVariableOp { resource })?;
    if compound.by_rows {
        let input = state.operands[1];
        let dim = rw.add_constant(Tensor::scalar(DType::I32, -1_i64));
        let ty = Type::tensor(Shape::UNRANKED, rw.ty(input).element());
        state.operands[1] = rw.add_typed(tf::ExpandDims { input, dim }, ty);
    }
    if !state.result_types.is_empty() {
        return rw.replace_with_state(state);
    }
    let ty = rw.ty(state.operands[0]);
    let changed = rw.add_state(state.returning(&[ty]));
    rw.add_state(OpState::of(tf::AssignVariableOp { resource, value: rw.result(changed) }));
    rw.replace_all(&[])
}
