//! The general dot product (XLA's `dot_general`), as transposes and a batched matrix product.

use rayon::prelude::*;

use super::arithmetic::Arithmetic;
use super::matrix::{Panels, for_row_blocks};
use super::{Rule, Source, common_dtype};
use crate::carrier::with_carrier;
use crate::{DType, Dim, Result, Shape, Span, Tensor, Term, ensure};

/// A right-hand matrix with more elements is packed a band of columns at a time, so that no copy of it all is made.
const MAX_PACKED: usize = 1 << 21;
/// A right-hand matrix of at most this many elements is cheap enough to pack again for each slab of the left one.
const MAX_REPACKED: usize = 1 << 14;

/// Which axes of two tensors a product pairs up, each as `[left, right]`.
///
/// The result has the batch axes, then the left operand's other axes, then the right one's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contraction {
    /// Axes that run in step.
    pub batch: Vec<[usize; 2]>,
    /// Axes that are summed over.
    pub summed: Vec<[usize; 2]>,
}

impl Term {
    /// The general product of two tensors.
    pub fn dot(&self, other: &Term, contraction: Contraction) -> Result<Term> {
        Term::apply(contraction, &[self, other])
    }
}

impl Contraction {
    /// The batch, free and summed axes of the operand on `side`.
    pub fn axes(&self, side: usize, rank: usize) -> [Vec<usize>; 3] {
        let [batch, summed] = [&self.batch, &self.summed]
            .map(|pairs| pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>());
        let free =
            (0..rank).filter(|axis| !batch.contains(axis) && !summed.contains(axis)).collect();
        [batch, free, summed]
    }

    fn multiply<T: Arithmetic>(&self, lhs: &Tensor, rhs: &Tensor, count: usize) -> Vec<T> {
        let [left_batch, left_free, left_summed] = self.axes(0, lhs.sizes().len());
        let [right_batch, right_free, right_summed] = self.axes(1, rhs.sizes().len());
        let extent = |x: &Tensor, axes: &[usize]| {
            axes.iter().map(|&axis| x.sizes()[axis]).product::<usize>()
        };
        let rows = extent(lhs, &left_free);
        let depth = extent(lhs, &left_summed);
        let columns = extent(rhs, &right_free);
        let left = lhs.transposed(&[left_batch, left_free, left_summed].concat()).elements::<T>();
        let order = [right_batch, right_summed, right_free.clone()].concat();
        let mut result = vec![T::zeroed(); count];
        if depth == 0 {
            return result;
        }
        let band = if right_free.len() == 1 {
            MAX_PACKED.div_ceil(depth).next_power_of_two()
        } else {
            columns
        };
        for start in (0..columns).step_by(band) {
            let width = band.min(columns - start);
            let right = match width < columns {
                true => rhs.part(right_free[0], Span::at(start, width)),
                false => rhs.clone(),
            };
            let right = right.transposed(&order).unaligned::<T>();
            result.par_chunks_mut(rows * columns).enumerate().for_each(|(batch, product)| {
                let right = &right[batch * depth * width * size_of::<T>()..];
                let panels = Panels::pack(right, depth, width, width);
                for_row_blocks(product, columns, |first, block| {
                    let left =
                        &left[(batch * rows + first) * depth..][..block.len() / columns * depth];
                    panels.multiply(left, &mut block[start..], columns);
                });
            });
        }
        result
    }
}

impl Rule for Contraction {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let sides = [operands[0].dims()?, operands[1].dims()?];
        let mut free = Vec::new();
        for (side, dims) in sides.iter().enumerate() {
            let axes = self.axes(side, dims.len());
            ensure!(
                axes.concat().len() == dims.len(),
                "{self:?} does not name distinct axes of {dims:?}"
            );
            free.extend(axes[1].iter().map(|&axis| dims[axis]));
        }
        let paired = |pairs: &[[usize; 2]]| -> Result<Vec<Dim>> {
            pairs.iter().map(|&[left, right]| sides[0][left].unify(sides[1][right])).collect()
        };
        ensure!(
            paired(&self.summed).is_ok(),
            "cannot multiply shapes {:?} and {:?}",
            sides[0],
            sides[1]
        );
        Ok((common_dtype(operands)?, Shape::new([paired(&self.batch)?, free].concat())))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        with_carrier!(dtype, T => {
            let product = self.multiply::<T>(&operands[0], &operands[1], sizes.iter().product());
            Tensor::from_carrier(dtype, sizes, product)
        })
    }

    /// Rows of the left operand are multiplied apart, if the right one is small enough to pack again for each part.
    fn source(&self, index: usize, operand: &[usize], _: &[usize], axis: usize) -> Option<Source> {
        let [batch, free, _] = self.axes(index, operand.len());
        match index {
            _ if !batch.is_empty() => None,
            0 => free.get(axis).map(|&own| Source::Along(own)),
            _ => (operand.iter().product::<usize>() <= MAX_REPACKED).then_some(Source::Whole),
        }
    }

    fn products(&self, operands: &[Tensor], sizes: &[usize]) -> f64 {
        let summed = self.summed.iter().map(|&[left, _]| &operands[0].sizes()[left]);
        sizes.iter().chain(summed).map(|&size| size as f64).product()
    }
}
