//! LiteRT prepares a loop's body even if no round runs, and a write to a list of no rows fails that.
//! So a list of unknown length has one more row while it is in the loop.

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{Span, Tensor};
use tensorkiln_ir::{Ir, OpId, Use};

use super::prelude::*;

/// Pads the lists of unknown length that a loop fills, and cuts them again after it.
pub(crate) static ADD_SPARE_ROWS: Pass = Pass::new(
    "tfl-add-spare-rows",
    Anchor::Function,
    "Give a list that a loop fills a row to spare, so that it may be empty",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for op in ir.walk(function) {
        if ir.is::<tf::WhileRegion>(op) {
            for at in 0..ir.operands(op).len() {
                _ = add_spare_row(ir, op, at);
            }
        }
    }
    Ok(())
}

fn add_spare_row(ir: &mut Ir, looping: OpId, at: usize) -> Result<(), Declined> {
    let list = ir.operands(looping)[at];
    let rows = ir.ty(list).term()?;
    require!(!rows.dim(0)?.is_known());
    let measures = measures_if_only_filled(ir, looping, at).matched()?;
    let result = ir.results(looping)[at];
    let readers: Vec<Use> = ir.uses(result).collect();

    let mut amounts = vec![0_i64; 2 * rows.rank()?];
    amounts[1] = 1;
    let amounts = Tensor::from_values(DType::I32, &[rows.rank()?, 2], amounts)?;
    let padded = Rewriter::before(ir, looping, |rw| {
        let paddings = rw.add_constant(amounts);
        rw.add(tf::Pad { input: list, paddings })
    })?;
    let cut = Rewriter::before(ir, ir.next_op(looping).matched()?, |rw| {
        let mut l = Lowering::new(rw, &tfl::TARGET);
        let all_but_last = Span { begin: None, end: Some(-1), step: 1 };
        let cut = l.trace(result)?.slice_axis(0, all_but_last)?;
        l.write(&cut)
    })?;
    ir.set_operand(Use::new(looping, at), padded);
    measures.into_iter().for_each(|used| ir.set_operand(used, list));
    readers.into_iter().for_each(|used| ir.set_operand(used, cut));
    Ok(())
}

/// The uses that read the shape of the value that `looping` carries at `at`, if all others set an item.
fn measures_if_only_filled(ir: &Ir, looping: OpId, at: usize) -> Option<Vec<Use>> {
    let [cond, body] = ir.as_loop(looping)?;
    let is_measure = |used: &Use| ir.is::<tf::Shape>(used.user);
    let mut measures: Vec<Use> = ir.uses(ir.arguments(cond)[at]).collect();
    let mut list = ir.arguments(body)[at];
    loop {
        measures.extend(ir.uses(list).filter(is_measure));
        let others: Vec<Use> = ir.uses(list).filter(|used| !is_measure(used)).collect();
        let &[only] = &others[..] else { return None };
        if only == Use::new(ir.last_op(body)?, at) {
            let is_filled = list != ir.arguments(body)[at] && measures.iter().all(is_measure);
            return is_filled.then_some(measures);
        }
        (only.index() == 0 && ir.attrs(only.user).contains(tf::passes::ROW_WRITE)).then_some(())?;
        list = ir.result(only.user);
    }
}
