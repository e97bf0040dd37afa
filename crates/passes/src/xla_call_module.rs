//! jax2tf and Keras put a StableHLO artifact into a TensorFlow graph as one op.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult, Pipeline};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{
    At, Attr, Diagnostics, Ir, OpId, Registry, Symbol, SymbolTable, Type, ValueMap, bytecode,
    transforms,
};
use {tensorkiln_stablehlo as hlo, tensorkiln_tf_dialect as tf};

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
    let mut faults = Vec::new();
    for op in calls {
        // The operands' shapes may follow from the programs before this one.
        tf::passes::SHAPE_INFERENCE.run_on(ir, module, context)?;
        if let Some(Err(why)) = ir.get(op).map(|call| inline(ir, op, call)) {
            faults.push(ir.fault(op, format!("cannot be inlined: {why}")));
        }
    }
    Diagnostics::check(faults)?;
    tf::passes::SHAPE_INFERENCE.run_on(ir, module, context)
}

/// The program as the one function that it has left once its calls are inlined.
fn program(module: &Attr) -> Result<(Ir, OpId), String> {
    let Attr::String(bytes) = module else { return Err("it holds no program".into()) };
    let mut inner = bytecode::read(&hlo::register(Registry::new()), bytes.clone())
        .map_err(|faults| faults.to_string())?;
    Pipeline::of(&[&hlo::passes::RAISE_CALLS, &transforms::INLINE])
        .run(&mut inner)
        .map_err(|faults| faults.to_string())?;
    let main = SymbolTable::of(&inner, inner.root())
        .lookup(Symbol::new("main"))
        .filter(|&main| inner.only_block(main).is_some());
    let main = main.ok_or("its program has no function @main of one block")?;
    Ok((inner, main))
}

fn inline(ir: &mut Ir, op: OpId, call: tf::XlaCallModule) -> Result<(), String> {
    let (mut inner, main) = program(&call.module)?;
    let (location, mut operands) = (ir.location(op).clone(), call.args);
    if call.platforms.len() > 1 {
        let index = call.platforms.iter().position(|platform| platform == "CPU").unwrap_or(0);
        let dtype =
            Func::signature(&inner, main).0.first().and_then(|ty| ty.dtype()).unwrap_or(DType::I32);
        let constant = (hlo::DIALECT.constant)(Tensor::scalar(dtype, index as i64).into());
        let constant = ir.insert(At::Before(op), constant.located(&location));
        operands.insert(0, ir.result(constant));
    }
    let (wanted, results) = Func::signature(&inner, main);
    let known = Type::unify_all(&ir.types(&operands), wanted);
    let known = known
        .ok_or_else(|| format!("its program takes {wanted:?}, not {:?}", ir.types(&operands)))?;
    Type::unify_all(&ir.types(ir.results(op)), results).ok_or_else(|| {
        format!("its program gives {results:?}, not {:?}", ir.types(ir.results(op)))
    })?;

    // Ops that name functions become plain ones when their sizes are known.
    let body = inner.only_block(main).expect("the program was checked for it");
    for (argument, &ty) in inner.arguments(body).to_vec().into_iter().zip(&known) {
        inner.refine_type(argument, ty, &hlo::DIALECT, Ir::accepts_refinement);
    }
    Func::update_type(&mut inner, main);
    Pipeline::of(&[&hlo::passes::REFINE_SHAPES, &transforms::INLINE])
        .run(&mut inner)
        .map_err(|faults| faults.to_string())?;
    if let Some(name) = inner.symbols_used_within(main).first() {
        return Err(format!(
            "its program calls {name} in a way that cannot be inlined; fix its sizes with --input-shape"
        ));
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
            .for_each(|it| ir.set_location(it, ir.location(it).called_from(&location)));
    }
    for (result, value) in ir.results(op).to_vec().into_iter().zip(inner.yielded(body)) {
        ir.replace_uses_casting(result, copies[value], Some(&tf::DIALECT));
    }
    ir.erase(op);
    Ok(())
}

pub(crate) fn register(registry: Registry) -> Registry {
    hlo::register(registry).with_dialect(&tf::DIALECT).with_passes(&[&INLINE])
}
