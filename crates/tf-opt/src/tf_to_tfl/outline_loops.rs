//! Outlines the regions of `tfl.while` into functions, which is how TensorFlow's converter holds loops.

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::{Call, Func};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Diagnostic, Ir, OpId, OpState, Outline, SymbolTable, Use};

use super::prelude::*;

/// Moves the regions of each `tfl.while` into functions. Those copy the constants that they use. Any
/// other value from outside becomes one more operand and result of the loop.
pub static OUTLINE_LOOPS: Pass = Pass::new(
    "tfl-while-loop-outline",
    Anchor::Module,
    "Move the condition and the body of each tfl.while into functions",
    run,
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let loops = ir.walk(module).into_iter().filter(|&op| ir.is::<tfl::While>(op));
    let loops =
        loops.map(|op| Ok((op, blocks(ir, op)?))).collect::<Result<Vec<_>, Diagnostic>>()?;
    let mut symbols = SymbolTable::of(ir, module);
    let Some(functions) = ir.body(module) else {
        return Ok(());
    };
    // Inner loops first, so that no op is copied twice.
    for (op, blocks) in loops.into_iter().rev() {
        outline(ir, op, blocks, &mut symbols, functions);
    }
    Ok(())
}

fn blocks(ir: &Ir, op: OpId) -> Result<[BlockId; 2], Diagnostic> {
    let only = |at: usize| <[BlockId; 1]>::try_from(ir.blocks(ir.regions(op)[at])).ok();
    if let (Some([cond]), Some([body])) = (only(0), only(1))
        && let carried = ir.arguments(body).len()
        && ir.arguments(cond).len() == carried
        && carried <= ir.yielded(body).len().min(ir.operands(op).len())
        && ir.results(op).len() == ir.operands(op).len()
    {
        return Ok([cond, body]);
    }
    Err(ir.error(op, "needs two regions of one block, which take the values that it carries"))
}

/// What `block` uses from outside, with the uses in an op's regions before those of the op.
fn captures(ir: &Ir, block: BlockId) -> Vec<Value> {
    let inner = |op| ir.regions(op).iter().flat_map(|&region| ir.captures(region));
    let used = ir.ops(block).flat_map(|op| inner(op).chain(ir.operands(op).iter().copied()));
    used.filter(|&value| ir.defining_block(value) != Some(block)).collect()
}

fn outline(
    ir: &mut Ir,
    op: OpId,
    blocks: [BlockId; 2],
    symbols: &mut SymbolTable,
    functions: BlockId,
) {
    let carried = ir.arguments(blocks[0]).len();
    let passed = ir.operands(op)[carried..].to_vec();
    let mut added: IndexSet<Value> = blocks.iter().flat_map(|&block| captures(ir, block)).collect();
    let known: IndexSet<Value> = passed.iter().copied().collect();
    added.retain(|value| !known.contains(value));
    let only_calls = |block| matches!(ir.ops(block).take(3).collect::<Vec<_>>()[..], [call, _] if ir.is::<Call>(call));
    if added.is_empty() && blocks.into_iter().all(only_calls) {
        return;
    }
    added.retain(|&value| !ir.is_constant(value) && ir.producer::<tfl::NoValue>(value).is_none());
    for &value in &added {
        ir.push_operand(op, value);
        ir.insert_result(op, ir.results(op).len(), ir.ty(value));
    }

    let passed = ir.operands(op)[carried..].to_vec();
    let location = ir.location(op).clone();
    let stem = location.name().unwrap_or(ir.name(op));
    for (block, is_body) in blocks.into_iter().zip([false, true]) {
        let mut outline = Outline::of_block(ir, block);
        outline.inputs.extend(&passed);
        if is_body {
            outline.outputs.splice(carried.., passed.iter().copied());
        }
        let callee = symbols.fresh(&format!("{stem}_{}", if is_body { "body" } else { "cond" }));
        let function = outline.build(ir, At::End(functions), callee, &location);
        if is_body {
            return_argument_types(ir, function);
        }
        ir.ops(block).collect::<Vec<_>>().into_iter().for_each(|old| ir.erase(old));
        let call = Call { callee, operands: outline.inputs };
        let (_, results) = Func::signature(ir, function);
        let call = ir.build(At::End(block), &location, call, results);
        ir.build(
            At::End(block),
            &location,
            tfl::Yield { operands: ir.results(call).to_vec() },
            &[],
        );
    }
}

/// Casts each result of a loop's body to the type with which the next round takes it.
fn return_argument_types(ir: &mut Ir, function: OpId) {
    let (wanted, _) = Func::signature(ir, function);
    for exit in Func::returns(ir, function) {
        for (at, (x, &ty)) in ir.operands(exit).to_vec().into_iter().zip(wanted).enumerate() {
            let is_number =
                |ty: tensorkiln_ir::Type| ty.dtype().is_some_and(|dtype| dtype != DType::String);
            let cast = match is_number(ir.ty(x)) && is_number(ty) {
                _ if ir.ty(x) == ty => continue,
                true => OpState::of(tfl::Cast { input: x }),
                false => OpState::of(tf::Cast { x, truncate: false }),
            };
            let cast =
                ir.insert(At::Before(exit), cast.located(ir.location(exit)).returning(&[ty]));
            ir.set_operand(Use::new(exit, at), ir.result(cast));
        }
    }
    Func::update_type(ir, function);
}
