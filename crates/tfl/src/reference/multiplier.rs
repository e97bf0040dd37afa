//! Scaling integers by real numbers, with integer arithmetic alone (Jacob et al., 2018).

use tensorkiln_ir::tensor::DType::{I32, I64};
use tensorkiln_ir::tensor::primitive::Requantize;

use super::fixed_point::{Fixed32, leading_zeros, requantize, shift_right};
use super::formula::Formula;

/// Each float's integer part. One that has none in 32 bits gives the least integer, as on x86-64.
pub(super) fn truncate(numbers: &Formula) -> Formula {
    let numbers = numbers.computed();
    Formula::from(i32::MIN).unless(&numbers.is_below(-f64::from(i32::MIN)), numbers.to(I32))
}

/// The integers of `result` that lie `steps` above its zero point.
pub(super) fn store(steps: &Formula, result: impl Into<Requantize>) -> Formula {
    let Requantize { dtype, zero, least, greatest } = result.into();
    (steps + zero).clamp(least, greatest).to(dtype)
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

    /// This number times `2^bits`.
    pub(super) fn shifted(self, bits: i32) -> Self {
        Self { exponent: self.exponent + bits, ..self }
    }

    /// The binary logarithm, if that is whole.
    pub(super) fn whole_logarithm(self) -> Option<i32> {
        (self.fraction == 1 << 30).then_some(self.exponent - 1)
    }

    /// See [`Multipliers::times`].
    pub(super) fn times(self, x: &Formula, result: impl Into<Requantize>) -> Formula {
        Multipliers::of(&[self]).times(x, result)
    }

    /// See [`Multipliers::shrink`].
    pub(super) fn shrink(self, x: &Formula, result: impl Into<Requantize>) -> Formula {
        Multipliers::of(&[self]).shrink(x, result)
    }

    /// The fraction, rounded to 15 bits.
    pub(super) fn short_fraction(self) -> i32 {
        self.fraction.saturating_add(1 << 15) >> 16
    }
}

/// The product of an accumulator of 64 bits with its channel's ratio, as `i32`. It uses 15 bits of
/// the fraction, and rounds once.
pub(super) fn times_wide(x: &Formula, ratios: &[Multiplier]) -> Formula {
    let constant =
        |part: fn(&Multiplier) -> i64| Formula::per_channel(I64, ratios.iter().map(part));
    let fraction = constant(|ratio| ratio.short_fraction().into());
    let half = constant(|ratio| 1 << ((14 - ratio.exponent) & 63));
    let shift = constant(|ratio| ((15 - ratio.exponent) & 63).into());
    ((x * fraction + half) >> shift).to(I32)
}

/// A [`Multiplier`] for each channel, row or element.
#[derive(Clone)]
pub(super) struct Multipliers {
    pub(super) fraction: Formula,
    pub(super) exponent: Formula,
    /// Bounds on the exponents, which tell the steps that can be left out.
    pub(super) bounds: [i32; 2],
}

impl Multipliers {
    /// One for each channel, or one for all.
    pub(super) fn of(ratios: &[Multiplier]) -> Self {
        let exponents = ratios.iter().map(|ratio| ratio.exponent);
        Self {
            fraction: Formula::per_channel(I32, ratios.iter().map(|ratio| ratio.fraction)),
            bounds: [exponents.clone().min(), exponents.clone().max()]
                .map(Option::unwrap_or_default),
            exponent: Formula::per_channel(I32, exponents),
        }
    }

    /// `1 / x` for a positive `x` with `integer_bits`.
    pub(super) fn reciprocal(x: &Formula, integer_bits: i32) -> Self {
        let zeros = leading_zeros(x);
        let after_leading_one = Fixed32::new((x << &zeros) ^ i32::MIN);
        let fraction = after_leading_one.reciprocal_of_one_plus().raw();
        Self { fraction, exponent: zeros, bounds: [0, 32] }.shifted(-integer_bits)
    }

    /// `1 / √x`, by five steps of Newton's method. It is 1 for all `x` up to 1.
    pub(super) fn reciprocal_root(x: &Formula) -> Self {
        // A power of 4 brings `x` between 2²⁷ and 2²⁹. The iteration has three integer bits.
        let power = ((leading_zeros(x) - 1) >> 1) - 1;
        let normal = (x << (&power << 1)).unless(&power.is_below(0), x >> 2);
        let half = &Fixed32::new(normal >> 1).shifted(-1);
        let three_halves = &Fixed32::new(3 << 27);
        let improved = |root: Fixed32, _| {
            let cube = (&root * &root * &root).shifted(6);
            (root * three_halves - half * cube).shifted(3)
        };
        let root = (0..5).fold(Fixed32::new(1 << 28), improved) * Fixed32::root_of_half();
        let exponent = power - 11;
        let is_small = x.is_below(2);
        Self {
            fraction: (root.raw() << exponent.max(0)).unless(&is_small, i32::MAX),
            exponent: exponent.min(0).unless(&is_small, 0),
            bounds: [-12, 0],
        }
    }

    /// These numbers times `2^bits`.
    pub(super) fn shifted(self, bits: i32) -> Self {
        let bounds = self.bounds.map(|bound| bound + bits);
        Self { exponent: self.exponent + bits, bounds, ..self }
    }

    /// The product with `x`. It rounds after the fraction and again after the shift.
    pub(super) fn times(&self, x: &Formula, result: impl Into<Requantize>) -> Formula {
        let [least, greatest] = self.bounds;
        if greatest <= 0 {
            return self.shrink(x, result);
        }
        let raised = x << (self.exponent.max(0) & 31).compact();
        let exponent = if least < 0 { self.exponent.min(0) } else { 0.into() };
        Self { exponent, bounds: [least.min(0), 0], ..self.clone() }.shrink(&raised, result)
    }

    /// The product in kernels that take the multiplier to be below 1. It is wrong for any other.
    pub(super) fn shrink(&self, x: &Formula, result: impl Into<Requantize>) -> Formula {
        let shift = (-&self.exponent).compact();
        if self.bounds.iter().all(|bound| (-31..=0).contains(bound)) {
            return requantize(x, &self.fraction, &shift, result.into());
        }
        let product = requantize(x, &self.fraction, &0.into(), Requantize::PLAIN);
        store(&shift_right(&product, shift), result)
    }
}
