//! The interpolation filters of a resize.

use tensorkiln_ir::string_enum;

use super::*;

/// The weights of a resize are computed ahead and stored in the model, so a few bytes could ask for gigabytes.
const MAX_FILTER_WEIGHTS: usize = 1 << 22;
/// A weight of a matrix needs no index and no step of its own, so there may be more.
const MAX_MATRIX_WEIGHTS: usize = 1 << 26;

string_enum! {
    /// How a sample is made from the pixels around it.
    pub enum Kernel { Nearest = "nearest", Linear = "linear", Cubic = "cubic" }
}

/// Keys' cubic (1981) at a `distance` of at most 2.
pub fn cubic(distance: &Term, a: f64) -> Result<Term> {
    let near = distance.polynomial(&[1.0, 0.0, -(a + 3.0), a + 2.0])?;
    distance.is_below(1.0)?.select(&near, &distance.polynomial(&[-4.0 * a, 8.0 * a, -5.0 * a, a])?)
}

/// The weight of a tap at any `distance`: a triangle for the linear `kernel`, and else the [`cubic`] with this `a`.
pub fn filter_weight(kernel: Kernel, distance: &Term, a: f64) -> Result<Term> {
    match kernel {
        Kernel::Linear => distance.literal(1.0).sub(distance)?.max(&distance.literal(0.0)),
        _ => cubic(&distance.min(&distance.literal(2.0))?, a),
    }
}

/// Fails if a filter of so many `taps` for each of the new `positions` has too many weights.
pub fn check_filter_size(taps: usize, positions: Dim) -> Result<()> {
    ensure!(
        positions.get().is_none_or(|count| count.saturating_mul(taps) <= MAX_FILTER_WEIGHTS),
        "a filter of {taps} taps for {positions} positions has over {MAX_FILTER_WEIGHTS} weights. \
         Resize fewer positions, or linearly without antialiasing"
    );
    Ok(())
}

/// Multiplies `axis` by a matrix with a row of weights per new position.
pub(crate) fn matmul_along(x: &Term, axis: usize, weights: &Term) -> Result<Term> {
    tensordot(x, weights, vec![[axis, 1]])?.move_axis(x.rank()? - 1, axis)
}

/// Multiplies `axis` by a matrix with a row of weights per new position, each scaled to a sum of 1. `weights` builds
/// the matrix, and is called only if that is within the limit.
pub fn resampled(
    x: &Term,
    axis: usize,
    to: Dim,
    weights: impl FnOnce() -> Result<Term>,
) -> Result<Term> {
    let from = x.dim(axis as i64)?;
    let count = to.get().zip(from.get()).map(|(to, from)| to.saturating_mul(from));
    ensure!(
        count <= Some(MAX_MATRIX_WEIGHTS),
        "resampling {from} positions to {to} takes a matrix of over {MAX_MATRIX_WEIGHTS} weights. \
         Shorten the axis first, with a pooling of a fixed window"
    );
    let weights = weights()?;
    matmul_along(x, axis, &weights.div(&weights.sum(&[1], true)?)?.computed())
}
