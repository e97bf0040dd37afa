//! Channels-last convolution, as im2col and a matrix product per group. Depthwise convolution is a direct loop.

use pulp::Arch;

use super::arithmetic::Arithmetic;
use super::matrix::{Panels, for_row_blocks};
use super::{Rule, Window, common_dtype};
use crate::carrier::with_carrier;
use crate::{DType, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// Correlates `[batch, spatial.., channels]` with `[taps.., channels / groups, outputs]`.
    ///
    /// There is one window per spatial axis. A filter with fewer channels than the input makes
    /// the convolution grouped, and one with a single channel makes it depthwise.
    pub fn convolve(&self, filter: &Term, windows: &[Window]) -> Result<Term> {
        let rank = windows.len() + 2;
        Term::apply(
            Convolution(windows.to_vec()),
            &[&self.with_rank(rank)?, &filter.with_rank(rank)?],
        )
    }
}

/// See [`Term::convolve`].
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution(pub Vec<Window>);

/// Where a filter's pixels land on a batch of images, for each output pixel.
struct Taps {
    /// Per row of the output, the `(filter pixel, input pixel)` at which each row under it starts.
    rows: Vec<Vec<(usize, usize)>>,
    /// Per position in such a row, the pairs of distances from those starts.
    columns: Vec<Vec<(usize, usize)>>,
}

impl Taps {
    fn new(windows: &[Window], input: &[usize], filter: &[usize], output: &[usize]) -> Taps {
        let mut taps = Taps {
            rows: vec![vec![(0, 0)]],
            columns: (0..input[0]).map(|image| vec![(0, image)]).collect(),
        };
        for (axis, window) in windows.iter().enumerate() {
            let size = input[axis + 1];
            let length = filter[axis];
            let row =
                |at| taps.under(at).map(|(tap, pixel)| (tap * length, pixel * size)).collect();
            let rows = (0..taps.rows.len() * taps.columns.len()).map(row).collect();
            taps = Taps { rows, columns: window.taps(size, length, output[axis + 1]) };
        }
        taps
    }

    /// The `(filter pixel, input pixel)` pairs of an output pixel, all in row-major order.
    #[inline(always)]
    fn under(&self, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
        let columns = &self.columns[pixel % self.columns.len()];
        let starts = self.rows[pixel / self.columns.len()].iter();
        starts.flat_map(|start| columns.iter().map(|step| (start.0 + step.0, start.1 + step.1)))
    }
}

impl Convolution {
    /// `finish` gets each run of results, with the position of the first, while it is in the cache.
    pub(super) fn run<T: Arithmetic>(
        &self,
        input: &Tensor,
        filter: &Tensor,
        sizes: &[usize],
        finish: &(dyn Fn(usize, &mut [T]) + Sync),
    ) -> Vec<T> {
        let mut result = bytemuck::zeroed_vec(sizes.iter().product());
        if input.is_empty() || filter.is_empty() {
            finish(0, &mut result);
            return result;
        }
        let spatial = self.0.len();
        let channels = input.sizes()[spatial + 1];
        let depth = filter.sizes()[spatial];
        let outputs = sizes[spatial + 1];
        let per_group = outputs / (channels / depth);
        let patch = filter.len() / outputs;
        let taps = Taps::new(&self.0, input.sizes(), filter.sizes(), sizes);
        let images = input.elements::<T>();
        if depth == 1 && per_group == 1 {
            let weights = filter.elements::<T>();
            for_row_blocks(&mut result, outputs, |first, block| {
                Arch::new().dispatch(
                    #[inline(always)]
                    || depthwise(&taps, [&images, &weights], channels, first, block),
                );
                finish(first * outputs, block);
            });
            return result;
        }
        let stays = |window: &Window| {
            window.stride == 1
                && window.input_dilation == 1
                && window.padding_amounts(1, 1) == [0, 0]
        };
        let is_pointwise = patch == depth && depth == channels && self.0.iter().all(stays);
        let weights = filter.unaligned::<T>();
        let group_weights = |group: usize| {
            Panels::pack(&weights[group * per_group * size_of::<T>()..], patch, per_group, outputs)
        };
        let groups: Vec<_> = (0..channels / depth).map(group_weights).collect();
        for_row_blocks(&mut result, outputs, |first, block| {
            let length = block.len() / outputs * patch;
            let mut patches = vec![T::zeroed(); if is_pointwise { 0 } else { length }];
            for (group, panels) in groups.iter().enumerate() {
                for (pixel, row) in (first..).zip(patches.chunks_mut(patch)) {
                    taps.under(pixel).for_each(|(tap, source)| {
                        let features = &images[source * channels + group * depth..];
                        copy_features(&mut row[tap * depth..][..depth], features);
                    });
                }
                let rows = if is_pointwise { &images[first * patch..][..length] } else { &patches };
                panels.multiply(rows, &mut block[group * per_group..], outputs);
            }
            finish(first * outputs, block);
        });
        result
    }
}

/// Copies the three channels of an RGB pixel inline, since a call to `memcpy` would dominate.
#[inline(always)]
fn copy_features<T: Copy>(target: &mut [T], features: &[T]) {
    match target.len() {
        3 => [target[0], target[1], target[2]] = [features[0], features[1], features[2]],
        length => target.copy_from_slice(&features[..length]),
    }
}

/// Convolves each channel apart, for the output pixels in `block`, which start at `first`.
#[inline(always)]
fn depthwise<T: Arithmetic>(
    taps: &Taps,
    [images, weights]: [&[T]; 2],
    channels: usize,
    first: usize,
    block: &mut [T],
) {
    let mut factors = Vec::new();
    for (pixel, sums) in (first..).zip(block.chunks_mut(channels)) {
        factors.clear();
        taps.under(pixel).for_each(|(tap, source)| {
            factors.push([
                &images[source * channels..][..channels],
                &weights[tap * channels..][..channels],
            ]);
        });
        let done = sum_products::<T, 48>(&factors, sums, 0);
        let done = sum_products::<T, 8>(&factors, sums, done);
        sum_products::<T, 1>(&factors, sums, done);
    }
}

/// Fills `sums` from `start` on, `LANES` at a time in registers, and gives how far that reaches.
#[inline(always)]
fn sum_products<T: Arithmetic, const LANES: usize>(
    factors: &[[&[T]; 2]],
    sums: &mut [T],
    mut start: usize,
) -> usize {
    while let Some(target) = sums[start..].first_chunk_mut::<LANES>() {
        let mut lanes = [T::zeroed(); LANES];
        for [features, weights] in factors {
            let features = &features[start..][..LANES];
            let weights = &weights[start..][..LANES];
            for lane in 0..LANES {
                lanes[lane] = lanes[lane].add_product(features[lane], weights[lane]);
            }
        }
        *target = lanes;
        start += LANES;
    }
    start
}

impl Rule for Convolution {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let input = operands[0].dims()?;
        let filter = operands[1].dims()?;
        let spatial = self.0.len();
        let outputs = filter[spatial + 1];
        if let (Some(channels), Some(depth)) = (input[spatial + 1].get(), filter[spatial].get()) {
            let fits =
                depth > 0 && channels % depth == 0 && outputs.divide(channels / depth).is_ok();
            ensure!(
                fits,
                "a filter from {depth} to {outputs} channels does not fit an input with {channels}"
            );
        }
        let mut dims = vec![input[0]];
        for (axis, window) in self.0.iter().enumerate() {
            dims.push(window.positions(input[axis + 1], filter[axis])?);
        }
        dims.push(outputs);
        Ok((common_dtype(operands)?, Shape::new(dims)))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        with_carrier!(dtype, T => {
            Tensor::from_carrier(dtype, sizes, self.run::<T>(&operands[0], &operands[1], sizes, &|_, _| ()))
        })
    }

    fn products(&self, operands: &[Tensor], sizes: &[usize]) -> f64 {
        let per_output = operands[1].sizes().iter().rev().skip(1);
        sizes.iter().chain(per_output).map(|&size| size as f64).product()
    }
}
