//! Gathers, and the positions that they read.

use super::*;

/// The elements of `x` at `indices` along `axis`. The other axes run in step.
pub fn gather(x: &Term, indices: &Term, axis: usize) -> Result<Term> {
    let last = x.axis(-1)?;
    x.move_axis(axis, last)?
        .gather(&indices.move_axis(axis, last)?, last, last)?
        .move_axis(last, axis)
}

/// The first `dims` of each axis of `x`, but for the axis that stays `whole`.
pub fn leading_block(x: &Term, dims: &[Dim], whole: Option<usize>) -> Result<Term> {
    let mut axes = dims.iter().enumerate().filter(|&(axis, _)| Some(axis) != whole);
    axes.try_fold(x.with_rank(dims.len())?, |x, (axis, &dim)| {
        match dim.is_known() || x.dims()?[axis].is_known() {
            true => x.slice_from(axis, &index(0), dim),
            false => Ok(x),
        }
    })
}

/// Where among all elements of `x` each of `indices` along `axis` points, as a vector. The other axes run in step.
pub fn flat_positions(m: &Math, x: &Term, indices: &Term, axis: usize) -> Result<Term> {
    let indices = indices.with_rank(x.rank()?)?.to_index()?;
    let dims = indices.dims()?;
    let mut rows = indices.integer(0);
    for (own, (&size, &length)) in x.dims()?.iter().zip(dims).enumerate() {
        let position = match own == axis {
            true => m.checked(&indices, size)?,
            false => Term::positions(indices.dtype(), length, own, dims.len())?,
        };
        rows = rows.mul(&Term::of_size(indices.dtype(), size))?.add(&position)?;
    }
    rows.with_shape(indices.shape())?.flat()
}

/// The elements of each matrix whose column has this `relation` to their row plus `diagonal`, and else zeros.
pub fn triangle(x: &Term, relation: Comparison, diagonal: &Option<Term>) -> Result<Term> {
    let rows = Term::positions(DType::I32, x.dim(-2)?, 0, 2)?;
    let edges = rows.plus(&diagonal.as_ref().map(Term::to_narrow_index).transpose()?)?;
    let is_kept = Term::iota(DType::I32, x.dim(-1)?)?.compare(relation, &edges)?;
    is_kept.select(x, &x.literal(0.0))
}
