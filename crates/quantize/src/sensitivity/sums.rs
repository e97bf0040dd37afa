//! Sums over tensors and their gradients.

use std::iter::zip;

use tensorkiln_ir::tensor::Tensor;

const LANES: usize = 16;
/// So many terms are added in `f32`, before their sum joins one in `f64`.
const RUN: usize = 4096;

/// The sum of `term` over pairs of elements, in lanes so that the compiler vectorizes it.
#[inline(always)]
fn sum_of(left: &[f32], right: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    let of_run = |(left, right): (&[f32], &[f32])| {
        let mut sums = [0.0; LANES];
        for (left, right) in zip(left.chunks(LANES), right.chunks(LANES)) {
            for ((sum, &a), &b) in sums.iter_mut().zip(left).zip(right) {
                let term = term(a, b);
                *sum += if term.abs() < f32::INFINITY { term } else { 0.0 };
            }
        }
        f64::from(sums.iter().sum::<f32>())
    };
    zip(left.chunks(RUN), right.chunks(RUN)).map(of_run).sum()
}

/// Two estimates of one harm. The square of a projection also sees errors that agree in sign, as clipping gives.
/// The sum of squares does not, but varies far less between samples.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    /// How far the errors move the probes, to the first order.
    pub(super) projection: f64,
    /// The expected square of that if the errors have random signs.
    pub(super) squares: f64,
}

impl Estimate {
    /// Deferred `errors` are computed a slab at a time, since those of a language model's logits are vast.
    pub(super) fn of(gradient: &Tensor, errors: &Tensor) -> Self {
        let gradient = gradient.elements();
        let slabs = errors.slabs();
        let mut sum = Self::default();
        for (at, slab) in slabs.iter().enumerate() {
            let slopes = &gradient[slabs.start(at)..];
            let errors = slab.elements();
            sum.projection += sum_of(slopes, &errors, |slope, error| slope * error);
            sum.squares += sum_of(slopes, &errors, |slope, error| (slope * error).powi(2));
        }
        sum
    }

    pub(super) fn of_term(term: f32) -> Self {
        Self { projection: term.into(), squares: f64::from(term).powi(2) }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.projection += other.projection;
        self.squares += other.squares;
    }

    pub(super) fn harm(samples: impl Iterator<Item = Self>, count: usize) -> f64 {
        let sums = samples.fold([0.0; 2], |[coherent, random], sample| {
            [coherent + sample.projection.powi(2), random + sample.squares]
        });
        sums[0].max(sums[1]) / count as f64
    }
}
