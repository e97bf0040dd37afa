//! From the ops of any dialect to StableHLO's. Each is lowered through its own definition, so the
//! rules here are only for control flow and for sizes that are computed as the model runs.

mod dynamic;

pub(crate) use dynamic::LOWER_COMPUTED_BOUNDS;

use tensorkiln_ir::control::Branch;
use tensorkiln_ir::dialects::{builtin, func, tensor};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{
    Attrs, Diagnostic, Diagnostics, Ir, Op, OpId, Registry, Semantics, Symbol, SymbolTable, Traits,
    Value, require, rules,
};
use tensorkiln_stablehlo as hlo;

/// Replaces every op with StableHLO ops, and fails with all that it cannot. Calls must be inlined,
/// and ranks known. The default signature becomes `@main`, which is what JAX calls.
pub static LEGALIZE: Pass = Pass::new(
    "legalize-to-stablehlo",
    Anchor::Module,
    "Convert the ops of any dialect to StableHLO",
    run,
);

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let foreign =
        |ir: &Ir| ir.walk(module).into_iter().filter(|&op| is_foreign(ir, op)).collect::<Vec<_>>();
    foreign(ir).into_iter().for_each(|op| _ = lower_control_flow(ir, op));
    context.convert(
        ir,
        module,
        rules![lower_constant, lower_cast, lower_by_definition, dynamic::lower],
    )?;
    let error = |op| {
        let why = context.reasons.get(&op).cloned();
        let why = why.unwrap_or(Diagnostic::unsupported("StableHLO has nothing like it"));
        why.context("cannot be converted").of(ir, op)
    };
    Diagnostics::check(
        foreign(ir).into_iter().filter(|&op| !ir.has(op, Traits::CONSTANT)).map(error).collect(),
    )?;
    *ir.attrs_mut(module) = Attrs::new();
    // XLA's loaders give a program the sizes of its inputs only if it says that it needs them.
    let is_open = |&value: &Value| ir.ty(value).shape().is_none_or(|shape| shape.sizes().is_none());
    let entries = func::Func::all_public(ir).into_iter().filter_map(|function| ir.body(function));
    if entries.flat_map(|entry| ir.arguments(entry)).any(is_open) {
        ir.attrs_mut(module).set("jax.uses_shape_polymorphism", true);
    }
    let has_main = SymbolTable::of(ir, module).lookup(Symbol::new("main")).is_some();
    if let Some(&first) = func::Func::all_public(ir).first().filter(|_| !has_main) {
        ir.attrs_mut(first).set("sym_name", "main".to_owned());
    }
    Ok(())
}

/// Whether `op` is of a dialect that a StableHLO program cannot hold.
pub fn is_foreign(ir: &Ir, op: OpId) -> bool {
    ![&hlo::DIALECT, &hlo::chlo::DIALECT, &func::DIALECT]
        .iter()
        .any(|dialect| ir.def(op).is_in(dialect))
        && !ir.is::<builtin::Module>(op)
}

fn lower_control_flow(ir: &mut Ir, op: OpId) -> Option<()> {
    let (def, blocks) = match ir.as_branch(op) {
        Some((Branch::If, blocks)) => (hlo::If::def(), blocks),
        Some((_, blocks)) => (hlo::Case::def(), blocks),
        None => (hlo::While::def(), ir.as_loop(op)?.to_vec()),
    };
    let ends: Vec<_> = blocks.into_iter().filter_map(|block| ir.last_op(block)).collect();
    for (op, def) in ends.into_iter().map(|end| (end, hlo::Return::def())).chain([(op, def)]) {
        ir.set_def(op, def);
        *ir.attrs_mut(op) = Attrs::new();
    }
    Some(())
}

fn lower_constant(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(is_foreign(rw, op) && rw.has(op, Traits::CONSTANT));
    let tensor = rw.constant(rw.output()).matched()?.clone();
    require!(tensor.dtype() != DType::String && !is_quantized(rw, rw.output()));
    let constant = rw.add_state((hlo::DIALECT.constant)(tensor.into()));
    rw.replace(rw.result(constant))
}

/// `tensor.cast(x)` becomes `convert(x)`, which may state another shape too, or just `x` if the types are equal.
fn lower_cast(rw: &mut Rewriter, tensor::Cast { source }: tensor::Cast) -> Rewrite {
    let ty = rw.ty(rw.output());
    if ty == rw.ty(source) {
        return rw.replace(source);
    }
    let converted = rw.add_typed(hlo::Convert { operand: source }, ty);
    rw.replace(converted)
}

fn lower_by_definition(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(
        is_foreign(rw, op)
            && rw.interface::<dyn Semantics>(op).is_some()
            && rw.has(op, Traits::PURE)
    );
    if rw.operands(op).iter().chain(rw.results(op)).any(|&value| is_quantized(rw, value)) {
        let error = Diagnostic::unsupported("quantized values are not supported");
        return Err(error.help("start from the model in floats, and pass `quantize`").into());
    }
    let mut l = Lowering::new(rw, &hlo::TARGET);
    let results = l.define(op, Lowering::trace)?;
    replace_by(l, &results)
}

fn is_quantized(ir: &Ir, value: Value) -> bool {
    ir.ty(value).quantization().is_some()
}

/// Like [`Lowering::replace_by`], also where the root's types say more than its operands'.
fn replace_by(mut l: Lowering, terms: &[Term]) -> Rewrite {
    let mut values = Vec::new();
    let used = l
        .results(l.root())
        .iter()
        .rposition(|&result| !l.is_unused(result))
        .map_or(0, |last| last + 1);
    for (term, result) in terms.iter().take(used).zip(l.results(l.root()).to_vec()) {
        let operand = l.write(term).map_err(|why| {
            let is_open = l
                .operands(l.root())
                .iter()
                .any(|&input| l.ty(input).shape().is_some_and(|shape| shape.sizes().is_none()));
            if is_open {
                Diagnostic::from(why).help("fixing sizes with `input_shapes` may help").into()
            } else {
                why
            }
        })?;
        let ty = l.ty(result).unify(l.ty(operand)).matched()?;
        values.push(if ty == l.ty(operand) {
            operand
        } else {
            l.add_typed(hlo::Convert { operand }, ty)
        });
    }
    l.replace_all(&values)
}

pub(crate) fn register(registry: Registry) -> Registry {
    hlo::register(registry).with_passes(&[&LEGALIZE, &LOWER_COMPUTED_BOUNDS])
}
