//! Changing the order of the axes that ops work on, in any dialect.
//!
//! An op takes part by being a [`Transposition`], by being elementwise, or by saying through
//! [`Relayout`] how it would work on transposed operands. [`transpose_around`] then gives it another
//! layout, and a [`Mover`] carries transposes through it until they meet and cancel.
//!
//! A dialect that describes its ops by [`AxisMap`]s can leave the choice to [`minimize_transposes`].

mod axis_map;
mod chains;
mod cost_model;
mod cut;
mod mover;
mod permutation;
mod planner;

pub use axis_map::{Arrangement, AxisMap, Labels};
pub use mover::{Direction, Mover};
pub use permutation::Permutation;
pub use planner::{Layouts, is_shared_weight, minimize_transposes};

use crate::interfaces::Pointwise;
use crate::rewrite::{Declined, Matched, Rewriter};
use crate::{At, Ir, OpId, OpState, Traits, Value, require};

/// An op that only reorders the axes of its first operand.
pub trait Transposition {
    /// The order, if it is known.
    fn permutation(&self, ir: &Ir) -> Option<Permutation>;

    /// An op of the same kind that transposes `x`. It may add the constants that this needs.
    fn like(&self, rw: &mut Rewriter<'_>, x: Value, by: &Permutation) -> OpState;
}

/// An op that can do its work on transposed operands by changing its attributes or other operands.
pub trait Relayout {
    /// The positions of the operands that share a layout.
    fn laid_out(&self) -> Vec<usize>;

    /// Edits `state`, a copy of the op, for those operands being transposed `by` a permutation, and
    /// gives how that transposes each of the leading results. The caller then puts in those operands
    /// and the results' types.
    fn permute(
        &self,
        rw: &mut Rewriter<'_>,
        state: &mut OpState,
        by: &Permutation,
    ) -> Result<Vec<Permutation>, Declined>;
}

/// Describes an op that transposes a value, as [`Transposition::like`] does.
pub type Transposer<'a> = &'a dyn Fn(&mut Rewriter<'_>, Value, &Permutation) -> OpState;

/// Makes `op` work on its operands transposed `by` a permutation, and transposes its results back.
/// It gives false and changes nothing if the op cannot.
pub fn transpose_around(ir: &mut Ir, op: OpId, by: &Permutation, transposer: Transposer) -> bool {
    let Some(positions) = transposable_operands(ir, op, by) else { return false };
    let Some(results) = permute(ir, op, by, |_| true) else { return false };
    transpose_operands(ir, op, &positions, by, transposer);
    restore_results(ir, op, &results, transposer);
    true
}

/// A transpose whose permutation is known.
struct Found {
    op: OpId,
    input: Value,
    by: Permutation,
    kind: Box<dyn Transposition>,
}

impl Found {
    fn at(ir: &Ir, op: OpId) -> Option<Self> {
        let kind = ir.interface::<dyn Transposition>(op)?;
        Some(Self { op, input: ir.operands(op)[0], by: kind.permutation(ir)?, kind })
    }
}

fn is_elementwise(ir: &Ir, op: OpId) -> bool {
    ir.has(op, Traits::ELEMENTWISE) || ir.def(op).get::<Pointwise>().is_some()
}

/// The positions of the operands that share a layout, if `op` can take them in another.
fn laid_out(ir: &Ir, op: OpId) -> Option<Vec<usize>> {
    match ir.interface::<dyn Relayout>(op) {
        Some(relayout) => Some(relayout.laid_out()),
        None => is_elementwise(ir, op).then(|| (0..ir.operands(op).len()).collect()),
    }
}

/// Like [`laid_out`], if each is known to have the rank of `by`. One that broadcasts may not.
fn transposable_operands(ir: &Ir, op: OpId, by: &Permutation) -> Option<Vec<usize>> {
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
fn permute(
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
    dynamic_update_slice(ir, op, state);
    Some(results)
}

/// Gives `op` the operands, attributes and result types of `state`.
fn dynamic_update_slice(ir: &mut Ir, op: OpId, state: OpState) {
    ir.set_operands(op, &state.operands);
    *ir.attrs_mut(op) = state.attrs;
    for (result, ty) in ir.results(op).to_vec().into_iter().zip(state.result_types) {
        ir.set_type(result, ty);
    }
}

fn add_transpose(
    rw: &mut Rewriter<'_>,
    x: Value,
    by: &Permutation,
    transposer: Transposer,
) -> Result<OpId, Declined> {
    let ty = by.apply_to_type(rw.ty(x)).matched()?;
    let state = transposer(rw, x, by).returning(&[ty]);
    Ok(rw.add_state(state))
}

/// `x`, transposed if `by` moves an axis.
fn transposed(
    rw: &mut Rewriter<'_>,
    x: Value,
    by: &Permutation,
    transposer: Transposer,
) -> Result<Value, Declined> {
    if by.is_identity() {
        return Ok(x);
    }
    add_transpose(rw, x, by, transposer).map(|op| rw.result(op))
}

/// Adds before `op` a transpose of `x`, whose type is known to allow that.
fn transpose(ir: &mut Ir, op: OpId, x: Value, by: &Permutation, transposer: Transposer) -> OpId {
    Rewriter::before(ir, op, |rw| add_transpose(rw, x, by, transposer))
        .expect("the type was checked")
}

/// Transposes the operands at `positions`, and gives the ops that do so.
fn transpose_operands(
    ir: &mut Ir,
    op: OpId,
    positions: &[usize],
    by: &Permutation,
    transposer: Transposer,
) -> Vec<OpId> {
    let wrap = |&at: &usize| {
        let added = transpose(ir, op, ir.operands(op)[at], by, transposer);
        ir.set_operand(crate::Use::new(op, at), ir.result(added));
        added
    };
    positions.iter().map(wrap).collect()
}

/// Undoes for their users how the leading results of `op` are transposed, and gives the ops that
/// do so.
fn restore_results(
    ir: &mut Ir,
    op: OpId,
    orders: &[Permutation],
    transposer: Transposer,
) -> Vec<OpId> {
    let changed = ir.results(op).to_vec().into_iter().zip(orders);
    let restore = |(result, order): (Value, &Permutation)| {
        let added = transpose(ir, op, result, &order.inverse(), transposer);
        ir.move_op(added, At::After(op));
        ir.replace_uses_if(result, ir.result(added), |_, used| used.user != added);
        added
    };
    changed.filter(|(_, order)| !order.is_identity()).map(restore).collect()
}

/// Makes the users of `op` read `equal`, if its type allows.
fn bypass(ir: &mut Ir, op: OpId, equal: Value) -> Option<()> {
    let result = ir.result(op);
    (!ir.needs_cast(result, equal)).then(|| ir.replace_uses(result, equal))
}
