//! Top-k indices along the last axis, by a stable descending argsort.

use super::Rule;
use crate::carrier::{Carrier, with_carrier};
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// The positions of the `count` greatest elements along the last axis as `i32`, in descending
    /// order. Of equal elements the first comes first, and NaN comes last.
    pub fn ranking(&self, count: Dim) -> Result<Term> {
        Term::apply(Ranking { count }, &[self])
    }
}

/// See [`Term::ranking`].
#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    /// How many positions of each row are given.
    pub count: Dim,
}

fn ranking<T: Carrier>(row: &[T], count: usize) -> Vec<i64> {
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    let descending = |a: T, b: T| b.partial_cmp(&a).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
    let mut positions: Vec<usize> = (0..row.len()).collect();
    positions.sort_by(|&a, &b| descending(row[a], row[b]));
    positions[..count].iter().map(|&at| at as i64).collect()
}

impl Rule for Ranking {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let last = operands[0].axis(-1)?;
        let mut dims = operands[0].dims()?.to_vec();
        let length = std::mem::replace(&mut dims[last], self.count);
        let count = self.count;
        let fits = !length.is_known() || count.get() <= length.get();
        ensure!(fits, "{length} elements have no top {count}");
        Ok((DType::I32, Shape::new(dims)))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let x = &operands[0];
        let last = sizes.len() - 1;
        let positions = with_carrier!(x.dtype(), T => {
            x.elements::<T>().chunks(x.sizes()[last]).flat_map(|row| ranking(row, sizes[last])).collect()
        });
        Tensor::from_carrier::<i64>(dtype, sizes, positions)
    }
}
