//! Sums over tensors and their gradients.

use std::iter::zip;

use tensorkiln_ir::tensor::Tensor;

const LANES: usize = 16;
/// So many terms are added in `f32`, before their sum joins one in `f64`.
const RUN: usize = 4096;

pub(super) fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec()
}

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

/// How far `errors` move the probes, to the first order.
pub(super) fn projection(gradient: &[f32], errors: &[f32]) -> f64 {
    sum_of(gradient, errors, |slope, error| slope * error)
}

/// The expected square of that if the errors have random signs.
pub(super) fn weighted_energy(gradient: &[f32], errors: &[f32]) -> f64 {
    sum_of(gradient, errors, |slope, error| (slope * error).powi(2))
}

/// Two estimates of one harm. The square of a projection also sees errors that agree in sign, as clipping gives.
/// The sum of squares does not, but varies far less between samples.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub(super) projection: f64,
    pub(super) squares: f64,
}

impl Estimate {
    pub(super) fn of(gradient: &[f32], errors: &[f32]) -> Self {
        Self {
            projection: projection(gradient, errors),
            squares: weighted_energy(gradient, errors),
        }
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
