//! Gives one op another layout, with transposes around it.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::layout::{
    Permutation, Relayout, Transposer, overwrite, restore_results, transpose_operands,
};
use tensorkiln_ir::rewrite::{Matched, Rewriter};
use tensorkiln_ir::{Ir, OpId, Traits, require};

/// Makes `op` work on its operands transposed `by` a permutation, and transposes its results back.
/// It gives false and changes nothing if the op cannot.
pub(super) fn transpose_around(
    ir: &mut Ir,
    op: OpId,
    by: &Permutation,
    transposer: Transposer,
) -> bool {
    let Some(positions) = transposable_operands(ir, op, by) else { return false };
    let Some(results) = permute(ir, op, by, |_| true) else { return false };
    transpose_operands(ir, op, &positions, by, transposer);
    restore_results(ir, op, &results, transposer);
    true
}

fn is_elementwise(ir: &Ir, op: OpId) -> bool {
    ir.has(op, Traits::ELEMENTWISE) || ir.def(op).get::<Pointwise>().is_some()
}

/// The positions of the operands that share a layout, if `op` can take them in another.
pub(super) fn laid_out(ir: &Ir, op: OpId) -> Option<Vec<usize>> {
    match ir.interface::<dyn Relayout>(op) {
        Some(relayout) => Some(relayout.laid_out()),
        None => is_elementwise(ir, op).then(|| (0..ir.operands(op).len()).collect()),
    }
}

/// Like [`laid_out`], if each is known to have the rank of `by`. One that broadcasts may not.
pub(super) fn transposable_operands(ir: &Ir, op: OpId, by: &Permutation) -> Option<Vec<usize>> {
    let positions = laid_out(ir, op)?;
    let may_broadcast = is_elementwise(ir, op) && positions.len() > 1;
    let fits = |&at: &usize| {
        let ty = ir.ty(ir.operands(op)[at]);
        let is_ranked = ty.shape().is_some_and(|shape| shape.rank().is_some());
        by.apply_to_type(ty).is_some() && (is_ranked || !may_broadcast)
    };
    positions.iter().all(fits).then_some(positions)
}

/// Changes all of `op` but its laid out operands, and gives how its leading results are now
/// transposed. It changes nothing unless that is `acceptable`.
pub(super) fn permute(
    ir: &mut Ir,
    op: OpId,
    by: &Permutation,
    acceptable: impl FnOnce(&[Permutation]) -> bool,
) -> Option<Vec<Permutation>> {
    let plan = |rw: &mut Rewriter<'_>| {
        let mut state = rw.state(op);
        let results = match rw.interface::<dyn Relayout>(op) {
            Some(relayout) => relayout.permute(rw, &mut state, by)?,
            None => vec![by.clone(); state.result_types.len()],
        };
        require!(acceptable(&results));
        for (ty, order) in state.result_types.iter_mut().zip(&results) {
            *ty = order.apply_to_type(*ty).matched()?;
        }
        Ok((state, results))
    };
    let (state, results) = Rewriter::before(ir, op, plan).ok()?;
    overwrite(ir, op, state);
    Some(results)
}
