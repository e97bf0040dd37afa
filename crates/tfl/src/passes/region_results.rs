//! LiteRT's `WHILE` and `IF` share buffers with their subgraphs, which makes them wrong for some
//! results unless those are copied first.

use rustc_hash::FxHashSet;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Ir, OpId, Use, Value};

use crate::{Cast, If, Shape, While};

/// Copies what a region must not yield directly. Run it after all that would drop the copies.
pub static COPY_REGION_RESULTS: Pass = Pass::new(
    "tfl-copy-region-results",
    Anchor::Function,
    "Copy the results of loops and branches that LiteRT would lose",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for op in ir.walk(function) {
        if let Some(body) = ir.get(op).and_then(|looping: While| ir.entry(looping.body)) {
            copy_results(ir, body, moved_arguments(ir, body));
        } else if ir.is::<If>(op) {
            for branch in
                ir.regions(op).iter().filter_map(|&region| ir.entry(region)).collect::<Vec<_>>()
            {
                copy_results(ir, branch, unwritten_results(ir, branch));
            }
        }
    }
    Ok(())
}

/// A loop overwrites its arguments with its results one by one, so one that moves may be gone.
fn moved_arguments(ir: &Ir, body: BlockId) -> Vec<usize> {
    let arguments = ir.arguments(body);
    let results = ir.yielded(body);
    let moves =
        |&at: &usize| arguments.contains(&results[at]) && arguments.get(at) != Some(&results[at]);
    (0..results.len()).filter(moves).collect()
}

/// A branch has each result written straight to its place outside. That misses the second place of
/// one result, and results that follow from shapes, which are computed before the branch runs.
fn unwritten_results(ir: &Ir, branch: BlockId) -> Vec<usize> {
    let mut early = FxHashSet::<Value>::default();
    let is_copy =
        |op| ir.get(op).is_some_and(|Cast { input }| ir.ty(input) == ir.ty(ir.result(op)));
    for op in ir.ops(branch).filter(|&op| !is_copy(op)) {
        let is_early = |operand: &Value| early.contains(operand) || ir.constant(*operand).is_some();
        if ir.is::<Shape>(op) || !ir.operands(op).is_empty() && ir.operands(op).iter().all(is_early)
        {
            early.extend(ir.results(op));
        }
    }
    let results = ir.yielded(branch);
    let is_lost = |&at: &usize| {
        let is_computed =
            ir.defining_block(results[at]) == Some(branch) && ir.constant(results[at]).is_none();
        early.contains(&results[at]) || is_computed && results[..at].contains(&results[at])
    };
    (0..results.len()).filter(is_lost).collect()
}

/// Yields casts in place of the results at `positions`. A cast is the one copy that no kernel does early or in place.
fn copy_results(ir: &mut Ir, block: BlockId, positions: Vec<usize>) -> Option<()> {
    let end = ir.last_op(block)?;
    for at in positions {
        let input = ir.operands(end)[at];
        let location = ir.location(end).clone();
        let copy = ir.build(At::Before(end), &location, Cast { input }, &[ir.ty(input)]);
        ir.set_operand(Use::new(end, at), ir.result(copy));
    }
    Some(())
}
