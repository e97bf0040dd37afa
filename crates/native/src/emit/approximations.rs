//! The functions of `f32` that networks use most, as polynomials, so that they vectorize.

use std::f64::consts::{LN_2, LOG2_E};

use tensorkiln_ir::tensor::{DType, Unary};

use super::microkernels::Microkernels;
use super::value::Value;

pub(super) fn approximate<'c>(
    isa: &dyn Microkernels,
    function: Unary,
    x: Value<'c>,
) -> Option<Value<'c>> {
    Some(match (function, x.dtype) {
        (Unary::Exp, DType::F32) => exp(isa, x),
        (Unary::Tanh, DType::F32) => tanh(isa, x),
        (Unary::Erf, DType::F32) => erf(x),
        (Unary::Erfc, DType::F32) => erfc(isa, x),
        _ => return None,
    })
}

/// Evaluates a polynomial by Horner's rule. The constant term comes first.
fn polynomial<'c>(x: Value<'c>, coefficients: &[f64]) -> Value<'c> {
    let coefficients = coefficients.iter().rev().map(|&coefficient| x.constant(coefficient));
    coefficients.reduce(|sum, next| sum.mul_add(x, next)).unwrap_or_else(|| x.constant(0.0))
}

/// `x` within `±bound`. A NaN stays.
fn limited(x: Value<'_>, bound: f64) -> Value<'_> {
    x.constant(bound).min(x.constant(-bound).max(x))
}

/// Range reduction to `2^n * exp(r)`, where `r` is small enough for six terms of the series.
fn exp<'c>(isa: &dyn Microkernels, x: Value<'c>) -> Value<'c> {
    /// Adding this rounds a small number to an integer.
    const NO_FRACTION: f64 = 1.5 * (1 << 23) as f64;
    /// The first digits of ln 2, whose product with `n` is exact.
    const LN_2_HEAD: f64 = 355.0 / 512.0;
    // Masked scores are common, and arithmetic that underflows is slow on many processors.
    let vanishes = x.is_below(-104.0);
    let x = vanishes.select(x.constant(0.0), x.constant(89.0).min(x));
    let shifted = x.mul_add(LOG2_E, NO_FRACTION);
    let n = shifted - NO_FRACTION;
    let r = n.mul_add(LN_2_HEAD - LN_2, n.mul_add(-LN_2_HEAD, x));
    let series =
        polynomial(r, &[1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0]);
    let scaled = isa.times_power_of_two(series, n).unwrap_or_else(|| {
        // The power is applied in two halves, since either end of the range is beyond one.
        let twice_biased =
            shifted.bits_as(DType::I32) - (i64::from((NO_FRACTION as f32).to_bits()) - 2 * 127);
        let half = twice_biased >> 1;
        series
            * (half << 23).bits_as(DType::F32)
            * ((twice_biased - half) << 23).bits_as(DType::F32)
    });
    vanishes.select(x.constant(0.0), scaled)
}

/// `1 - 2 / (exp(2x) + 1)`, and near 0 the Taylor series, since that difference would cancel there.
fn tanh<'c>(isa: &dyn Microkernels, x: Value<'c>) -> Value<'c> {
    let series = [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0];
    let magnitude = x.function("math.absf", &[]);
    let far = x.constant(-2.0) / (exp(isa, magnitude * 2.0) + 1.0) + 1.0;
    magnitude
        .is_below(0.3)
        .select(polynomial(x * x, &series) * x, x.is_below(0.0).select(-far, far))
}

/// An odd rational function, fitted for the least relative error. Beyond its range, `erf` rounds to 1.
fn erf(x: Value<'_>) -> Value<'_> {
    const RANGE: f64 = 3.95;
    const ABOVE: [f64; 6] = [
        1.128_379_14,
        0.191_550_741,
        0.052_875_507_2,
        3.808_181_39e-3,
        2.846_884_24e-4,
        2.025_907_86e-6,
    ];
    const BELOW: [f64; 6] =
        [1.0, 0.503_090_099, 0.114_559_805, 0.015_055_128_8, 1.170_731_06e-3, 3.783_183_59e-5];
    // A little further it exceeds 1 however it rounds, so the ends are exact.
    let x = limited(x, RANGE + 0.5);
    let square = x * x;
    limited(polynomial(square, &ABOVE) * x / polynomial(square, &BELOW), 1.0)
}

/// By formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
fn erfc<'c>(isa: &dyn Microkernels, x: Value<'c>) -> Value<'c> {
    const FACTOR: [f64; 5] =
        [0.254_829_592, -0.284_496_736, 1.421_413_741, -1.453_152_027, 1.061_405_429];
    let t = x.constant(1.0) / x.function("math.absf", &[]).mul_add(0.327_591_1, 1.0);
    // Subnormal results would slow everything down, for nothing that a network needs.
    let tail = polynomial(t, &FACTOR) * t * exp(isa, -x.constant(80.0).min(x * x));
    x.is_below(0.0).select(x.constant(2.0) - tail, tail)
}
