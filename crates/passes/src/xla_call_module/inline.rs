//! Replaces an `XlaCallModule` with the ops of its program.

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{At, Diagnostic, Diagnostics, Ir, OpId, Type, ValueMap};
use {tensorkiln_stablehlo as hlo, tensorkiln_tf_dialect as tf};

use super::program::Program;

/// Replaces each `tf.XlaCallModule` with the ops of its program. Of several platforms it takes the CPU.
pub static INLINE: Pass = Pass::new(
    "tf-inline-xla-call-module",
    Anchor::Module,
    "Replace XlaCallModule with its StableHLO ops",
    run,
);

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let calls: Vec<_> =
        ir.walk(module).into_iter().filter(|&op| ir.is::<tf::XlaCallModule>(op)).collect();
    if calls.is_empty() {
        return Ok(());
    }
    let mut errors = Vec::new();
    for op in calls {
        // The operands' shapes may follow from the programs before this one.
        let is_open = |ty: Type| ty.shape().is_some_and(|shape| shape.sizes().is_none());
        if ir.types(ir.operands(op)).into_iter().any(is_open) {
            tf::passes::SHAPE_INFERENCE.run_on(ir, module, context)?;
        }
        if let Some(Err(why)) = ir.get(op).map(|call| inline(ir, op, call)) {
            errors.push(why.context("cannot be inlined").of(ir, op));
        }
    }
    Diagnostics::check(errors)?;
    tf::passes::SHAPE_INFERENCE.run_on(ir, module, context)
}

fn inline(ir: &mut Ir, op: OpId, call: tf::XlaCallModule) -> Result<(), Diagnostic> {
    let mut program = Program::read(&call.module)?;
    program.run(&[&hlo::passes::RAISE_CALLS])?;
    let (wanted, results) = program.signature();
    let location = ir.location(op).clone();
    let mut operands = call.args;
    if call.platforms.len() > 1 {
        let index = call.platforms.iter().position(|platform| platform == "CPU").unwrap_or(0);
        let dtype = wanted.first().and_then(|ty| ty.dtype()).unwrap_or(DType::I32);
        let constant = (hlo::DIALECT.constant)(Tensor::scalar(dtype, index as i64).into());
        let constant = ir.insert(At::Before(op), constant.located(&location));
        operands.insert(0, ir.result(constant));
    }
    if operands.len() != wanted.len() {
        return Err(Diagnostic::invalid(format!(
            "its program takes {wanted:?}, not {:?}",
            ir.types(&operands)
        )));
    }
    Type::unify_all(&ir.types(ir.results(op)), results).ok_or_else(|| {
        Diagnostic::invalid(format!(
            "its program gives {results:?}, not {:?}",
            ir.types(ir.results(op))
        ))
    })?;
    let known = program.refine(&ir.types(&operands))?;
    let Program { ir: inner, main, .. } = program;
    let body = inner.only_block(main).expect("the program was checked for it");
    if let Some(name) = inner.symbols_used_within(main).first() {
        let message = format!("its program calls {name} in a way that cannot be inlined");
        return Err(Diagnostic::dynamic(message).help("fix its sizes with `input_shapes`"));
    }

    let mut copies = ValueMap::default();
    for ((&argument, operand), ty) in inner.arguments(body).iter().zip(operands).zip(known) {
        copies.insert(
            argument,
            if ir.ty(operand) == ty { operand } else { ir.cast(operand, ty, Some(&tf::DIALECT)) },
        );
    }
    for source in inner.ops(body).filter(|&source| inner.next_op(source).is_some()) {
        let copy = ir.import(&inner, source, At::Before(op), &mut copies);
        ir.walk(copy)
            .into_iter()
            .for_each(|copied| ir.set_location(copied, ir.location(copied).called_from(&location)));
    }
    for (result, value) in ir.results(op).to_vec().into_iter().zip(inner.yielded(body)) {
        ir.replace_uses_casting(result, copies[value], Some(&tf::DIALECT));
    }
    ir.erase(op);
    Ok(())
}
