//! A scatter of one window, as JAX writes a row of a key-value cache.

use std::iter::zip;

use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{Binary, Comparison};

use super::prelude::*;

/// A `scatter` of one window becomes `dynamic_update_slice`, which touches no other rows. That clamps an index out of
/// bounds, where a scatter drops the update, so the old contents are then written back. The window's indexed axes must
/// have size 1, so that it is in or out as a whole.
pub(super) fn update_one_window(rw: &mut Rewriter, scatter: hlo::Scatter) -> Rewrite {
    let &[operand, indices, updates] = &scatter.operands[..] else {
        return Err(Declined::NO_MATCH);
    };
    let body = rw.entry(scatter.update_computation).matched()?;
    let dims = &scatter.scatter_dimension_numbers;
    require!(
        rw.arguments(body).get(1..) == Some(rw.yielded(body))
            && dims.input_batching_dims.is_empty()
    );
    require!(rw.ty(operand) == rw.ty(rw.output()) && rw.ty(operand).dtype().is_some());
    require!(
        rw.ty(updates).element() == rw.ty(operand).element() && rw.constant(indices).is_none()
    );

    let mut l = Lowering::new(rw, &tfl::TARGET);
    let x = l.trace(operand)?;
    let indices = l.trace(indices)?;
    let updates = l.trace(updates)?;
    let sizes = x.dims()?;
    let indexed = dims.scatter_dims_to_operand_dims.axes(sizes.len())?;
    let inserted = dims.inserted_window_dims.axes(sizes.len())?;
    let mut spanned = dims.update_window_dims.axes(updates.rank()?)?.into_iter();
    let size = |axis| {
        if inserted.contains(&axis) {
            Some(Dim::ONE)
        } else {
            updates.dim(spanned.next()? as i64).ok()
        }
    };
    let window: Vec<Dim> = (0..sizes.len()).map(size).collect::<Option<_>>().matched()?;
    let fits =
        |axis: usize| window[axis] == if indexed.contains(&axis) { Dim::ONE } else { sizes[axis] };
    require!(indices.shape().element_count() == Some(indexed.len()) && (0..sizes.len()).all(fits));
    require!(x.shape().element_count() > Some(0) && !indexed.is_empty());

    let positions = indices
        .to_narrow_index()?
        .reshape(&[Dim::new(indexed.len())])?
        .split_evenly(0, indexed.len())?;
    let mut start = vec![positions[0].integer(0).reshape(&[Dim::ONE])?; sizes.len()];
    let mut old = x.clone();
    let mut is_inside: Option<Term> = None;
    for (&axis, position) in zip(&indexed, &positions) {
        start[axis] = position.fitted(Dim::ONE, sizes[axis])?;
        old = old.gather(&start[axis], axis, 0)?;
        let stays = start[axis].compare(Comparison::Equal, position)?;
        is_inside =
            Some(is_inside.map_or(Ok(stays.clone()), |so_far| so_far.binary(Binary::And, &stays))?);
    }
    let block = is_inside.matched()?.select(&updates.reshape(&window)?, &old)?;
    let updated = x.dynamic_update_slice(&block, &Term::concat(&start, 0)?)?;
    l.replace_by(&[updated])
}
