//! The matrix product (GEMM) under dot products and convolutions, with packed panels and register tiles.
//!
//! Each result adds its products in order, and rounds each apart. Vectors run across results, so
//! the bits depend neither on the processor nor on the number of threads.

use bytemuck::{Zeroable, cast_slice, pod_read_unaligned};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::arithmetic::Arithmetic;

/// The columns of a panel: two AVX2 vectors of `f32`, or one of AVX-512.
const WIDTH: usize = 16;
/// The most rows in one task. They stay in the cache while the panels stream past.
const MAX_BLOCK: usize = 96;

/// A right-hand matrix, as panels of [`WIDTH`] columns that are each contiguous.
pub(super) struct Panels<T> {
    rows: Vec<[T; WIDTH]>,
    depth: usize,
    columns: usize,
}

impl<T: Arithmetic> Panels<T> {
    /// Packs the first `columns` of `depth` rows that start `stride` apart. None of these is 0.
    /// The matrix is given as bytes, since weights in a mapped file may have any alignment.
    pub(super) fn pack(matrix: &[u8], depth: usize, columns: usize, stride: usize) -> Self {
        let mut rows: Vec<[T; WIDTH]> = bytemuck::zeroed_vec(depth * columns.div_ceil(WIDTH));
        let size = size_of::<T>();
        // A band of rows at a time, so that both the reads and the writes come in long runs.
        for band in (0..depth).step_by(WIDTH) {
            for (panel, column) in (0..columns).step_by(WIDTH).enumerate() {
                for row in band..depth.min(band + WIDTH) {
                    let source = &matrix[(row * stride + column) * size..];
                    let target = bytemuck::bytes_of_mut(&mut rows[panel * depth + row]);
                    copy_start(target, source, (columns - column) * size);
                }
            }
        }
        Self { rows, depth, columns }
    }

    /// Writes `left · self` to the starts of the rows of `result`, which lie `stride` apart.
    pub(super) fn multiply(&self, left: &[T], result: &mut [T], stride: usize) {
        Arch::new().dispatch(Product { panels: self, left, result, stride });
    }
}

/// Calls `work` on all cores with blocks of the rows of `result`, and the number of the first.
pub(super) fn for_row_blocks<T: Send>(
    result: &mut [T],
    columns: usize,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    let rows = (result.len() / columns).div_ceil(rayon::current_num_threads()).clamp(1, MAX_BLOCK);
    let work = |(block, part): (usize, &mut [T])| work(block * rows, part);
    match rayon::current_num_threads() {
        1 => result.chunks_mut(rows * columns).enumerate().for_each(work),
        _ => result.par_chunks_mut(rows * columns).enumerate().for_each(work),
    }
}

struct Product<'a, T> {
    panels: &'a Panels<T>,
    left: &'a [T],
    result: &'a mut [T],
    stride: usize,
}

impl<T: Arithmetic> WithSimd for Product<'_, T> {
    type Output = ();

    /// Inlined, so that it is compiled once for each instruction set.
    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let Panels { depth, .. } = *self.panels;
        let count = self.left.len() / depth;
        for (index, panel) in self.panels.rows.chunks(depth).enumerate() {
            let mut row = 0;
            while row < count {
                let column = index * WIDTH;
                // Twelve vectors of sums, and the operands, just fill sixteen registers.
                row += match (size_of::<T::Vector<S>>() == size_of::<[T; WIDTH]>(), count - row) {
                    (true, 12..) => self.tile::<S, 12, 1>(simd, panel, row, column),
                    (true, 4..) => self.tile::<S, 4, 1>(simd, panel, row, column),
                    (true, _) => self.tile::<S, 1, 1>(simd, panel, row, column),
                    (false, 6..) => self.tile::<S, 6, 2>(simd, panel, row, column),
                    (false, 4..) => self.tile::<S, 4, 2>(simd, panel, row, column),
                    (false, _) => self.tile::<S, 1, 2>(simd, panel, row, column),
                };
            }
        }
    }
}

impl<T: Arithmetic> Product<'_, T> {
    /// Computes `HEIGHT` rows of one panel, `VECTORS` vectors of columns at a time, and gives `HEIGHT`.
    #[inline(always)]
    fn tile<S: Simd, const HEIGHT: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        panel: &[[T; WIDTH]],
        row: usize,
        column: usize,
    ) -> usize {
        let depth = panel.len();
        let lanes = size_of::<[T::Vector<S>; VECTORS]>() / size_of::<T>();
        let mut left = [self.left; HEIGHT];
        for (at, factors) in left.iter_mut().enumerate() {
            *factors = &factors[(row + at) * depth..][..depth];
        }
        let width = WIDTH.min(self.panels.columns - column);
        for first in (0..width).step_by(lanes) {
            let mut sums: [[T::Vector<S>; VECTORS]; HEIGHT] = [Zeroable::zeroed(); HEIGHT];
            for (step, weights) in panel.iter().enumerate() {
                let weights: [T::Vector<S>; VECTORS] =
                    pod_read_unaligned(cast_slice(&weights[first..][..lanes]));
                for at in 0..HEIGHT {
                    let factor = left[at][step];
                    for (sum, weights) in sums[at].iter_mut().zip(weights) {
                        *sum = factor.scale_onto(simd, weights, *sum);
                    }
                }
            }
            let count = lanes.min(width - first);
            for (at, sums) in sums.into_iter().enumerate() {
                let target = &mut self.result[(row + at) * self.stride + column + first..];
                if count == lanes {
                    target[..lanes].copy_from_slice(cast_slice(&sums));
                } else {
                    target[..count]
                        .iter_mut()
                        .zip(cast_slice(&{ sums }))
                        .for_each(|(to, from)| *to = *from);
                }
            }
        }
        HEIGHT
    }
}

/// Copies at most `limit` elements. Most often that fills `target`, whose length is a constant
/// once this is inlined, and so takes a few instructions instead of a call.
#[inline(always)]
fn copy_start<T: Copy>(target: &mut [T], source: &[T], limit: usize) {
    if limit >= target.len() {
        target.copy_from_slice(&source[..target.len()]);
    } else {
        target[..limit].copy_from_slice(&source[..limit]);
    }
}
