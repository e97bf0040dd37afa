//! The interpolation filters of a resize.

use tensorkiln_ir::string_enum;

use super::*;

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

/// Multiplies `axis` by a matrix with a row of weights per new position.
pub(crate) fn matmul_along(x: &Term, axis: usize, weights: &Term) -> Result<Term> {
    tensordot(x, weights, vec![[axis, 1]])?.move_axis(x.rank()? - 1, axis)
}

/// Multiplies `axis` by a matrix with a row of weights per new position, each scaled to a sum of 1.
pub fn resampled(x: &Term, axis: usize, weights: &Term) -> Result<Term> {
    matmul_along(x, axis, &weights.div(&weights.sum(&[1], true)?)?.computed())
}
