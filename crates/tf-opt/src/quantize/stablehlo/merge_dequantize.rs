//! Skips the requantization of a layer whose result is only dequantized.

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::{Call, Func};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Driver, Rewriter};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{At, Attrs, Ir, OpId, Symbol, SymbolTable, Use, Value, ValueMap};
use tensorkiln_stablehlo::*;

/// Makes each `quantized_*` function give floats to the calls that only dequantize its result. Other callers
/// keep the function as it was.
pub static MERGE_FUSION_WITH_DEQUANTIZE: Pass = Pass::new(
    "tf-stablehlo-merge-fusion-with-dequantize",
    Anchor::Module,
    "Dequantize the sums of a quantized function instead of its rounded result",
    run,
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let mut symbols = SymbolTable::of(ir, module);
    let mut mentions = FxHashMap::<Symbol, usize>::default();
    ir.symbols_used_within(module)
        .into_iter()
        .for_each(|name| *mentions.entry(name).or_default() += 1);
    let mut calls = dequantized_calls(ir, module);
    calls.retain(|(name, _)| {
        symbols.lookup(*name).is_some_and(|function| requantization(ir, function).is_some())
    });
    for (name, calls) in calls {
        let Some(mut function) = symbols.lookup(name) else { continue };
        let mut merged = name;
        if mentions[&name] > calls.len() || !ir.is_private(function) {
            function = ir.copy_op(function, At::After(function), &mut ValueMap::default());
            merged = symbols.fresh(name.as_str());
            ir.attrs_mut(function).set("sym_name", merged.as_str().to_owned());
            Func::make_private(ir, function);
        }
        return_floats(ir, function, name.as_str());
        for call in calls {
            let result = ir.result(call);
            ir.attrs_mut(call).set("callee", merged);
            ir.set_type(result, ir.ty(result).expressed());
            for cast in ir.users(result).collect::<Vec<_>>() {
                ir.replace_op(cast, &[result]);
            }
        }
    }
    Driver::new([]).without_folding().run(ir, module)?;
    Ok(())
}

/// The calls whose result is only dequantized, by callee.
fn dequantized_calls(ir: &Ir, module: OpId) -> Vec<(Symbol, Vec<OpId>)> {
    let callee = |op| {
        let Call { callee, .. } = ir.get(op)?;
        let &[result] = ir.results(op) else { return None };
        let is_dequantized = |user| {
            ir.is::<UniformDequantize>(user) && ir.ty(ir.result(user)) == ir.ty(result).expressed()
        };
        let has_one_scale = ir.ty(result).quantization()?.axis.is_none();
        (callee.as_str().starts_with("quantized_")
            && has_one_scale
            && ir.users(result).all(is_dequantized))
        .then_some((callee, op))
    };
    let mut calls: Vec<_> = Func::all_in(ir, module)
        .into_iter()
        .flat_map(|function| ir.walk(function))
        .filter_map(callee)
        .collect();
    calls.sort_by_key(|(name, _)| name.as_str());
    calls
        .chunk_by(|a, b| a.0 == b.0)
        .map(|same| (same[0].0, same.iter().map(|call| call.1).collect()))
        .collect()
}

/// The `return` of `function`, and the sums whose `uniform_quantize` it returns.
fn requantization(ir: &Ir, function: OpId) -> Option<(OpId, Value)> {
    let exit = ir.last_op(ir.only_block(function)?)?;
    let UniformQuantize { operand } = ir.producer(*ir.operands(exit).first()?)?;
    ir.ty(operand).quantization().map(|_| (exit, operand))
}

/// Rounding to the result's range did the work of the activation, which only the function's `name` tells.
fn return_floats(ir: &mut Ir, function: OpId, name: &str) {
    let Some((exit, operand)) = requantization(ir, function) else { return };
    let ty = ir.ty(ir.operands(exit)[0]).expressed();
    let floats = Rewriter::before(ir, exit, |rw| {
        let operand = rw.add_typed(UniformDequantize { operand }, ty);
        let dtype = ty.term()?.dtype();
        let mut number = |number: f64| {
            let constant = rw.add_state((DIALECT.constant)(Tensor::scalar(dtype, number).into()));
            rw.result(constant)
        };
        Ok(if name.contains("_relu6_") {
            let min = number(0.0);
            let max = number(6.0);
            rw.add_typed(Clamp { min, operand, max }, ty)
        } else if name.contains("_relu_") {
            let rhs = number(0.0);
            rw.add_typed(
                chlo::BroadcastMaximum { lhs: operand, rhs, broadcast_dimensions: None },
                ty,
            )
        } else {
            operand
        })
    });
    ir.set_operand(
        Use::new(exit, 0),
        floats.expect("the verifier has seen that the floats are known"),
    );
    Func::update_type(ir, function);
    Func::set_result_attrs(ir, function, vec![Attrs::new()]);
}
