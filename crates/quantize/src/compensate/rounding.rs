//! Error-compensating rounding, GPTQ (Frantar et al., 2022), in the form that Chee et al. (2023) call LDLQ.
//!
//! With the inputs' second moments factored as `L D Lᵀ`, the error of a row's output is a sum of one square per column.
//! Rounding from the last column to the first, each weight can offset what the later ones have added to its square.

use std::iter::zip;
use std::ops::Range;

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{Contraction, DType, Dim, Result, Span, Tensor, Term};

use crate::weights::{nearest, step_limits};

/// Wider layers are rounded in bands of columns, which keeps the time linear and the moments small.
pub(super) const MAX_BAND: usize = 2048;
/// The columns whose corrections come from one matrix product.
const BLOCK: usize = 64;
/// The rows that are rounded together.
const SLAB: usize = 1024;
/// The least share by which the diagonal is raised.
const DAMPING: f64 = 0.01;
/// Few inputs show correlations by chance. With as many inputs as columns, the diagonal is raised by this share.
const CHANCE: f64 = 0.2;

/// The second moments of a layer's inputs.
pub(super) struct Moments {
    /// The mean square of each column.
    pub(super) powers: Vec<f32>,
    bands: Vec<Band>,
}

struct Band {
    /// Its columns by rising power. The strongest are rounded first, while most others can still make up for their
    /// error.
    order: Vec<usize>,
    /// `Lᵀ`, in that order.
    factor: Term,
}

fn matrix(rows: usize, columns: usize, elements: Vec<f32>) -> Result<Term> {
    Ok(Tensor::from_values(DType::F32, &[rows, columns], elements)?.into())
}

fn product(left: &Term, right: &Term, summed: [usize; 2]) -> Result<Term> {
    left.dot(right, Contraction { batch: Vec::new(), summed: vec![summed] })
}

impl Moments {
    /// The moments of the rows of `inputs`, which have `depth` columns. If the weights are also an embedding table,
    /// each weight's own error matters too, and counts as much as an input of the median power.
    pub(super) fn of(inputs: &[&Tensor], depth: usize, is_table: bool) -> Result<Self> {
        let count = inputs.iter().map(|input| input.len() / depth).sum::<usize>() as f64;
        let mut this = Self { powers: Vec::new(), bands: Vec::new() };
        let width = depth.div_ceil(depth.div_ceil(MAX_BAND));
        for start in (0..depth).step_by(width) {
            let size = width.min(depth - start);
            let mut sums = vec![0.0; size * size];
            for &input in inputs {
                let rows = Term::from(input.clone()).reshape(&[Dim::UNKNOWN, Dim::new(depth)])?;
                let rows = rows.slice_axis(1, Span::at(start, size))?;
                // The matrix is symmetric, so a strip of it goes only as far as the diagonal.
                for first in (0..size).step_by(4 * BLOCK) {
                    let end = size.min(first + 4 * BLOCK);
                    let sides =
                        [first, 0].map(|from| rows.slice_axis(1, Span::at(from, end - from)));
                    let [strip, all] = sides;
                    let found = product(&strip?, &all?, [0, 0])?.tensor()?.to_vec::<f32>();
                    for (sums, row) in zip(sums[first * size..].chunks_mut(size), found.chunks(end))
                    {
                        zip(sums, row).for_each(|(sum, &more)| *sum += f64::from(more));
                    }
                }
            }
            if is_table {
                let mut diagonal = Vec::from_iter(sums.iter().step_by(size + 1).copied());
                let (_, &mut median, _) = diagonal.select_nth_unstable_by(size / 2, f64::total_cmp);
                sums.iter_mut().step_by(size + 1).for_each(|sum| *sum += median);
            }
            this.powers.extend((0..size).map(|at| (sums[at * size + at] / count) as f32));
            this.bands.push(Band::of(
                &sums,
                start..start + size,
                DAMPING.max(CHANCE * size as f64 / count),
            )?);
        }
        Ok(this)
    }

    /// The integers of the matrix `weights`. The mappings of `uniform` cover equal runs of it.
    pub(super) fn round(&self, weights: &Term, uniform: &Uniform) -> Result<Vec<i8>> {
        let depth = self.powers.len();
        let rows = weights.dim(0)?.known()?;
        let mappings = Vec::from_iter(uniform.mappings.iter());
        let run = rows * depth / mappings.len();
        let mut stored = Vec::with_capacity(rows * depth);
        for first in (0..rows).step_by(SLAB) {
            let slab = weights.slice_axis(0, Span::at(first, SLAB.min(rows - first)))?;
            let columns = slab.transpose(&[1, 0])?.tensor()?.to_vec::<f32>();
            let height = columns.len() / depth;
            stored.resize((first + height) * depth, 0);
            for band in &self.bands {
                band.round(&columns, height, |column, row, wanted| {
                    let at = (first + row) * depth + column;
                    let mapping = mappings[at / run];
                    let [low, high] = step_limits(uniform.storage, mapping).map(|end| end as f32);
                    let steps = nearest((wanted / mapping.scale as f32).clamp(low, high));
                    stored[at] = (steps as i64 + mapping.zero_point) as i8;
                    steps * mapping.scale as f32
                })?;
            }
        }
        Ok(stored)
    }
}

impl Band {
    /// `sums` holds the lower triangle of the second moments of `columns`.
    fn of(sums: &[f64], columns: Range<usize>, damping: f64) -> Result<Self> {
        let size = columns.len();
        let entry = |a: usize, b: usize| sums[a.max(b) * size + a.min(b)];
        let mut order = Vec::from_iter(0..size);
        order.sort_by(|&a, &b| entry(a, a).total_cmp(&entry(b, b)));
        // Unlike a mean, the median is not swayed by a few vast channels.
        let floor = (DAMPING * entry(order[size / 2], order[size / 2])).max(1e-30);
        let damped =
            |(a, b)| if a == b { entry(a, a) * (1.0 + damping) + floor } else { entry(a, b) };
        let sorted =
            order.iter().flat_map(|&a| order.iter().map(move |&b| (a, b))).map(damped).collect();
        let root =
            Term::from(Tensor::from_values(DType::F64, &[size, size], sorted)?).cholesky()?;
        let root = root.tensor()?.to_vec::<f64>();
        let unit = |(column, row): (usize, usize)| {
            (root[row * size + column] / root[column * size + column]) as f32
        };
        let transposed = (0..size * size)
            .map(|at| unit((at / size, at % size)))
            .map(|x| if x.is_finite() { x } else { 0.0 });
        let order = order.into_iter().map(|at| columns.start + at).collect();
        Ok(Self { order, factor: matrix(size, size, transposed.collect())? })
    }

    /// `columns` holds `height` weights for each column. `store` rounds what is wanted for a column and a row.
    fn round(
        &self,
        columns: &[f32],
        height: usize,
        mut store: impl FnMut(usize, usize, f32) -> f32,
    ) -> Result<()> {
        let size = self.order.len();
        let mut errors = vec![0.0; size * height];
        for start in (0..size).step_by(BLOCK).rev() {
            let end = size.min(start + BLOCK);
            let strip = self.factor.slice_axis(0, Span::at(start, end - start))?;
            let later = matrix(size - end, height, errors[end * height..].to_vec())?;
            let offsets =
                product(&strip.slice_axis(1, Span::at(end, size - end))?, &later, [1, 0])?;
            let mut offsets = offsets.tensor()?.to_vec::<f32>();
            let within =
                strip.slice_axis(1, Span::at(start, end - start))?.tensor()?.to_vec::<f32>();
            for at in (0..end - start).rev() {
                let column = self.order[start + at];
                let (earlier, own) = offsets.split_at_mut(at * height);
                let errors = &mut errors[(start + at) * height..][..height];
                for (row, (error, (&weight, offset))) in
                    zip(&mut *errors, zip(&columns[column * height..], &*own)).enumerate()
                {
                    *error = weight - store(column, row, weight + offset);
                }
                for (offsets, shares) in zip(earlier.chunks_mut(height), within.chunks(end - start))
                {
                    zip(offsets, &*errors)
                        .for_each(|(offset, error)| *offset += shares[at] * error);
                }
            }
        }
        Ok(())
    }
}
