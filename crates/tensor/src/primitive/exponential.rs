//! The exponential and the logistic function of `f32`, in loops that vectorize. Networks spend much time on both.
//!
//! They are computed in `f64` to about 12 digits, and without fused multiply-add, so that all processors agree.

use std::f64::consts::{LN_2, LOG2_E};

/// Beyond this, an `f32` result is 0 or infinite.
const REACH: f64 = 110.0;
/// Adding this leaves the nearest integer in the low bits of an `f64`.
const NO_FRACTION: f64 = 1.5 * (1_u64 << 52) as f64;
const DEGREE: usize = 10;

/// The coefficients of the Taylor series.
const COEFFICIENTS: [f64; DEGREE + 1] = {
    let mut all = [1.0; DEGREE + 1];
    let mut power = 1;
    while power <= DEGREE {
        all[power] = all[power - 1] / power as f64;
        power += 1;
    }
    all
};

/// `2^n * exp(r)`, where `x = n * ln(2) + r`.
#[inline(always)]
fn wide(x: f32) -> f64 {
    let x = f64::from(x).clamp(-REACH, REACH);
    let shifted = x * LOG2_E + NO_FRACTION;
    let rest = x - (shifted - NO_FRACTION) * LN_2;
    let series = COEFFICIENTS.iter().rfold(0.0, |sum, coefficient| sum * rest + coefficient);
    series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

pub(super) fn exp(elements: &mut [f32]) {
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || elements.iter_mut().for_each(|x| *x = wide(*x) as f32),
    );
}

pub(super) fn logistic(elements: &mut [f32]) {
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || elements.iter_mut().for_each(|x| *x = (1.0 / (1.0 + wide(-*x))) as f32),
    );
}
