//! Scaling integers by real numbers, with integer arithmetic alone (Jacob et al., 2018).

use super::fixed_point::{Fixed32, shift_right};

/// A float's integer part. One that has none in 32 bits gives the least integer, as on x86-64.
#[inline]
pub(super) fn truncate(number: impl Into<f64>) -> i32 {
    let number = number.into();
    if number < -f64::from(i32::MIN) { number as i32 } else { i32::MIN }
}

/// The exponent of a scale that kernels take for a power of two.
pub(super) fn power_of_two(scale: f32) -> Option<i32> {
    let exponent = libm::log2f(scale);
    ((exponent - exponent.round()).abs() < 1e-3).then_some(exponent.round() as i32)
}

/// The real number `fraction / 2³¹ * 2^exponent`.
#[derive(Clone, Copy)]
pub(super) struct Multiplier {
    pub(super) fraction: i32,
    pub(super) exponent: i32,
}

impl Multiplier {
    /// The nearest with a fraction from 1/2 up to 1, or 0 for a number below 2⁻³².
    pub(super) fn new(real: impl Into<f64>) -> Self {
        let (fraction, exponent) = libm::frexp(real.into());
        let nearest = match i32::try_from((fraction * 2_f64.powi(31)).round() as i64) {
            Ok(fraction) => Self { fraction, exponent },
            Err(_) => Self { fraction: 1 << 30, exponent: exponent + 1 },
        };
        if nearest.exponent < -31 { Self { fraction: 0, exponent: 0 } } else { nearest }
    }

    /// `1 / x` for a positive `x` with `integer_bits`.
    pub(super) fn reciprocal(x: i32, integer_bits: i32) -> Self {
        let zeros = x.leading_zeros();
        let after_leading_one = Fixed32::new(x.wrapping_shl(zeros) ^ i32::MIN);
        let fraction = after_leading_one.reciprocal_of_one_plus().raw();
        Self { fraction, exponent: zeros as i32 - integer_bits }
    }

    /// `1 / √x`, by five steps of Newton's method. It is 1 for all `x` up to 1.
    pub(super) fn reciprocal_root(x: i32) -> Self {
        if x <= 1 {
            return Self { fraction: i32::MAX, exponent: 0 };
        }
        // A power of 4 brings `x` between 2²⁷ and 2²⁹. The iteration has three integer bits.
        let power = (x.leading_zeros() as i32 - 1) / 2 - 1;
        let normal = if power < 0 { x >> 2 } else { x << (2 * power) };
        let half = Fixed32::new(normal >> 1).shifted(-1);
        let three_halves = Fixed32::new(3 << 27);
        let improved = |root: Fixed32, _| {
            let cube = (root * root * root).shifted(6);
            (three_halves * root - half * cube).shifted(3)
        };
        let root = (0..5).fold(Fixed32::new(1 << 28), improved) * Fixed32::ROOT_OF_HALF;
        let exponent = power - 11;
        Self { fraction: root.raw() << exponent.max(0), exponent: exponent.min(0) }
    }

    /// This number times `2^bits`.
    pub(super) fn shifted(self, bits: i32) -> Self {
        Self { exponent: self.exponent + bits, ..self }
    }

    /// The product with `x`. It rounds after the fraction and again after the shift.
    #[inline]
    pub(super) fn times(self, x: i32) -> i32 {
        let raised = x.wrapping_shl(self.exponent.max(0) as u32);
        Self { exponent: self.exponent.min(0), ..self }.shrink(raised)
    }

    /// The product in kernels that take the multiplier to be below 1. It is wrong for any other.
    #[inline]
    pub(super) fn shrink(self, x: i32) -> i32 {
        shift_right((Fixed32::new(x) * Fixed32::new(self.fraction)).raw(), -self.exponent)
    }

    /// The product with an accumulator of 64 bits. It uses 15 bits of the fraction, and rounds once.
    #[inline]
    pub(super) fn times_wide(self, x: i64) -> i32 {
        let shift = (15 - self.exponent) as u32;
        let half = 1_i64.wrapping_shl(shift.wrapping_sub(1));
        x.wrapping_mul(self.short_fraction().into()).wrapping_add(half).wrapping_shr(shift) as i32
    }

    /// The fraction, rounded to 15 bits.
    #[inline]
    pub(super) fn short_fraction(self) -> i32 {
        self.fraction.saturating_add(1 << 15) >> 16
    }
}
