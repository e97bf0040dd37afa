//! Layout transformation: permutes the axes that ops work on, in any dialect.
//!
//! An op takes part by being a [`Transposition`], by being elementwise, or by saying through
//! [`Relayout`] how it would work on transposed operands.
//!
//! A dialect that describes its ops by [`AxisMap`]s can leave the choice to [`minimize_transposes`].

mod axis_map;
mod chains;
mod cost_model;
mod permutation;
mod planner;

pub use axis_map::{Arrangement, AxisMap, Labels};
pub use permutation::Permutation;
pub use planner::{Layouts, is_shared_weight, minimize_transposes};

use crate::rewrite::{Declined, Matched, Rewriter};
use crate::{At, Ir, OpId, OpState, Use, Value};

/// An op that only reorders the axes of its first operand.
pub trait Transposition {
    /// The order, if it is known.
    fn permutation(&self, ir: &Ir) -> Option<Permutation>;

    /// An op of the same kind that transposes `x`. It may add the constants that this needs.
    fn like(&self, rw: &mut Rewriter<'_>, x: Value, by: &Permutation) -> OpState;
}

/// An op that can work on transposed operands if its attributes or other operands are adjusted,
/// such as a convolution with a `data_format`.
pub trait Relayout {
    /// The positions of the operands that share a layout.
    fn laid_out(&self) -> Vec<usize>;

    /// Adjusts `state`, a copy of the op, for the [`laid_out`](Self::laid_out) operands being
    /// transposed `by` a permutation. It returns the permutation of each of the leading results.
    /// The caller then sets those operands and the result types.
    fn permute(
        &self,
        rw: &mut Rewriter<'_>,
        state: &mut OpState,
        by: &Permutation,
    ) -> Result<Vec<Permutation>, Declined>;
}

/// Describes an op that transposes a value, as [`Transposition::like`] does.
pub type Transposer<'a> = &'a dyn Fn(&mut Rewriter<'_>, Value, &Permutation) -> OpState;

/// A transpose whose permutation is known.
pub struct KnownTranspose {
    /// The op itself.
    pub op: OpId,
    /// What it transposes.
    pub input: Value,
    /// The order that it gives the axes.
    pub by: Permutation,
    /// Makes others of its kind.
    pub kind: Box<dyn Transposition>,
}

impl KnownTranspose {
    /// `None` if `op` is no such transpose.
    pub fn at(ir: &Ir, op: OpId) -> Option<Self> {
        let kind = ir.interface::<dyn Transposition>(op)?;
        Some(Self { op, input: ir.operands(op)[0], by: kind.permutation(ir)?, kind })
    }
}

/// Gives `op` the operands, attributes and result types of `state`.
pub fn overwrite(ir: &mut Ir, op: OpId, state: OpState) {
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
///
/// # Panics
/// If [`Permutation::apply_to_type`] declines the type of one.
pub fn transpose_operands(
    ir: &mut Ir,
    op: OpId,
    positions: &[usize],
    by: &Permutation,
    transposer: Transposer,
) -> Vec<OpId> {
    let wrap = |&at: &usize| {
        let added = transpose(ir, op, ir.operands(op)[at], by, transposer);
        ir.set_operand(Use::new(op, at), ir.result(added));
        added
    };
    positions.iter().map(wrap).collect()
}

/// Transposes the leading results of `op` back from `orders`, so that their users see the old
/// layout. It returns the transposes.
///
/// # Panics
/// If [`Permutation::apply_to_type`] declines the type of one.
pub fn restore_results(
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

/// Replaces the result of `op` with `equal`. `None` if that would need a cast.
pub fn bypass(ir: &mut Ir, op: OpId, equal: Value) -> Option<()> {
    let result = ir.result(op);
    (!ir.needs_cast(result, equal)).then(|| ir.replace_uses(result, equal))
}
