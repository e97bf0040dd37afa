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

impl Convolution {
    /// For each output pixel, its taps as `(filter pixel, input pixel)`, all in row-major order.
    fn taps(
        &self,
        input: &[usize],
        filter: &[usize],
        output: &[usize],
    ) -> Vec<Vec<(usize, usize)>> {
        let mut pixels = vec![vec![(0, 0)]];
        for (axis, window) in self.0.iter().enumerate() {
            let along = window.taps(input[axis], filter[axis], output[axis]);
            let extend = |outer: &[(usize, usize)], inner: &[(usize, usize)]| {
                let pairs =
                    outer.iter().flat_map(|outer| inner.iter().map(move |inner| (outer, inner)));
                pairs
                    .map(|(outer, inner)| {
                        (outer.0 * filter[axis] + inner.0, outer.1 * input[axis] + inner.1)
                    })
                    .collect()
            };
            pixels = pixels
                .iter()
                .flat_map(|outer| along.iter().map(move |inner| extend(outer, inner)))
                .collect();
        }
        pixels
    }

    fn run<T: Arithmetic>(&self, input: &Tensor, filter: &Tensor, sizes: &[usize]) -> Vec<T> {
        let mut result = vec![T::zeroed(); sizes.iter().product()];
        if input.is_empty() || filter.is_empty() {
            return result;
        }
        let spatial = self.0.len();
        let (channels, depth, outputs) =
            (input.sizes()[spatial + 1], filter.sizes()[spatial], sizes[spatial + 1]);
        let (per_group, image_length) = (outputs / (channels / depth), input.len() / sizes[0]);
        let taps = self.taps(&input.sizes()[1..], filter.sizes(), &sizes[1..]);
        let (images, weights) = (input.elements::<T>(), filter.elements::<T>());
        // For an output pixel, each filter pixel with the channels of the input pixel under it.
        let under = |pixel: usize| {
            let image = &images[pixel / taps.len() * image_length..];
            let taps = taps[pixel % taps.len()].iter();
            taps.map(move |&(tap, source)| (tap, &image[source * channels..][..channels]))
        };
        if depth == 1 && per_group == 1 {
            for_row_blocks(&mut result, outputs, |first, block| {
                Arch::new().dispatch(
                    #[inline(always)]
                    || {
                        for (pixel, sums) in (first..).zip(block.chunks_mut(outputs)) {
                            for (tap, features) in under(pixel) {
                                add_products(sums, features, &weights[tap * outputs..]);
                            }
                        }
                    },
                );
            });
            return result;
        }
        let patch = filter.len() / outputs;
        for group in 0..channels / depth {
            let panels = Panels::pack(&weights[group * per_group..], patch, per_group, outputs);
            for_row_blocks(&mut result, outputs, |first, block| {
                let mut patches = vec![T::zeroed(); block.len() / outputs * patch];
                for (pixel, row) in (first..).zip(patches.chunks_mut(patch)) {
                    for (tap, features) in under(pixel) {
                        row[tap * depth..][..depth]
                            .copy_from_slice(&features[group * depth..][..depth]);
                    }
                }
                panels.multiply(&patches, &mut block[group * per_group..], outputs);
            });
        }
        result
    }
}

#[inline(always)]
fn add_products<T: Arithmetic>(sums: &mut [T], features: &[T], weights: &[T]) {
    for ((sum, &feature), &weight) in sums.iter_mut().zip(features).zip(weights) {
        *sum = sum.add_product(feature, weight);
    }
}

impl Rule for Convolution {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let (input, filter, spatial) = (operands[0].dims()?, operands[1].dims()?, self.0.len());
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
            Tensor::from_carrier(dtype, sizes, self.run::<T>(&operands[0], &operands[1], sizes))
        })
    }
}
