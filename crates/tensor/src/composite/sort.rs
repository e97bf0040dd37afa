//! Stable sorting and top-k. Keys use an argsort. Any other comparator uses a bitonic sorting network
//! (Batcher, 1968), whose every stage compares whole tensors.

use super::folding::each;
use crate::{Comparison, DType, Dim, Result, Tensor, Term, Unary, ensure};

/// The tables of a network are built eagerly.
const MAX_LENGTH: usize = 1 << 24;

impl Term {
    /// Stably sorts tensors of one shape together along `axis`. `precedes` is an elementwise strict
    /// weak order on two lists of elements. The last result holds the original positions, as `i32`.
    pub fn sort(
        xs: &[Term],
        axis: usize,
        precedes: impl Fn(&[Term], &[Term]) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        let dims = xs[0].dims()?;
        let length = dims[axis].known()?;
        let rank = dims.len();
        ensure!(length <= MAX_LENGTH, "cannot sort {length} elements; the limit is {MAX_LENGTH}");
        let positions = Term::positions(DType::I32, dims[axis], axis, rank)?.broadcast_to(dims)?;
        let mut rows = [xs, &[positions]].concat();
        for mask in bitonic_stages(length) {
            // An element whose partner would lie past the end stays, as if that one were greater.
            let partners = (0..length)
                .map(|at| Some(at ^ mask).filter(|&partner| partner < length).unwrap_or(at));
            let is_first =
                partners.clone().enumerate().map(|(at, partner)| i64::from(at < partner));
            let is_first = Term::from(Tensor::vector(DType::Bool, is_first.collect()));
            let partners =
                Tensor::vector(DType::I32, partners.map(|at| at as i64).collect()).into();
            let others = each(&rows, |x| Ok(x.gather(&partners, axis, 0)?.computed()))?;
            let own = &rows[..xs.len()];
            let other = &others[..xs.len()];
            let came_earlier = rows[xs.len()].compare(Comparison::Less, &others[xs.len()])?;
            let leads = came_earlier
                .select(&precedes(other, own)?.unary(Unary::Not)?, &precedes(own, other)?)?;
            let stays =
                leads.compare(Comparison::Equal, &is_first.spread(&[axis], rank)?)?.computed();
            let next = rows
                .iter()
                .zip(&others)
                .map(|(own, other)| Ok(stays.select(own, other)?.computed()));
            rows = next.collect::<Result<_>>()?;
        }
        Ok(rows)
    }

    /// The `count` greatest elements along the last axis in descending order, and their positions.
    /// Floats are in [total order](Self::total_order), and of equal elements the first comes first.
    pub fn top(&self, count: Dim) -> Result<[Term; 2]> {
        let keys = if self.dtype().is_float() { self.total_order()? } else { self.clone() };
        let positions = keys.ranking(count)?.computed();
        let last = self.axis(-1)?;
        Ok([self.gather(&positions, last, last)?, positions])
    }

    /// Stably sorts tensors of this shape along `axis`, by these real keys.
    pub fn sort_by(&self, xs: &[Term], axis: usize, descending: bool) -> Result<Vec<Term>> {
        let flip = if self.dtype().is_float() { Unary::Neg } else { Unary::Not };
        let keys = if descending { self.clone() } else { self.unary(flip)? };
        let last = self.axis(-1)?;
        let positions = keys.move_axis(axis, last)?.ranking(self.dims()?[axis])?.computed();
        each(xs, |x| x.move_axis(axis, last)?.gather(&positions, last, last)?.move_axis(last, axis))
    }
}

/// The stages of a bitonic sorter. In each, position `i` meets position `i ^ mask`, and the lower
/// position keeps the lesser element.
fn bitonic_stages(length: usize) -> impl Iterator<Item = usize> {
    let levels = length.next_power_of_two().ilog2();
    (1..=levels).flat_map(|level| {
        std::iter::once((1 << level) - 1).chain((0..level - 1).rev().map(|bit| 1 << bit))
    })
}
