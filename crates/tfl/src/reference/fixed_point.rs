//! Fixed-point numbers and their elementary functions, which round as gemmlowp's do.

use std::ops::{Add, Mul, Neg, Sub};

/// `x / 2^bits`, with ties away from zero. Outside `0..32` it is no quotient, in LiteRT neither.
#[inline]
pub(super) fn shift_right(x: i32, bits: i32) -> i32 {
    let mask = 1_i64.wrapping_shl(bits as u32).wrapping_sub(1) as i32;
    let rounds_up = (x & mask) > (mask >> 1) + i32::from(x < 0);
    x.wrapping_shr(bits as u32).wrapping_add(rounds_up.into())
}

/// A signed number of `BITS` bits. It lies from -1 up to 1, unless it is said to have integer bits.
/// Sums wrap around. A product rounds, and has the integer bits of both factors.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fixed<const BITS: i32>(i32);

pub(super) type Fixed16 = Fixed<16>;
pub(super) type Fixed32 = Fixed<32>;

impl<const BITS: i32> Fixed<BITS> {
    /// The nearest that there is to 1.
    pub(super) const ONE: Self = Self(i32::MAX >> (32 - BITS));

    /// The number with the low bits of `raw`.
    #[inline]
    pub(super) fn new(raw: i32) -> Self {
        Self(raw << (32 - BITS) >> (32 - BITS))
    }

    #[inline]
    pub(super) fn raw(self) -> i32 {
        self.0
    }

    /// The nearest to `real`, by way of 32 bits.
    fn constant(real: f64) -> Self {
        Self(shift_right((real * 2_f64.powi(31)).round() as i32, 32 - BITS))
    }

    #[inline]
    fn saturating(raw: i64) -> Self {
        Self(raw.clamp((!Self::ONE.0).into(), Self::ONE.0.into()) as i32)
    }

    /// This number times `2^bits`. It rounds or saturates.
    pub(super) fn shifted(self, bits: i32) -> Self {
        match bits {
            ..0 => Self::new(shift_right(self.0, -bits)),
            _ => Self::saturating(i64::from(self.0) << bits.min(32)),
        }
    }

    /// The mean of two numbers, with ties away from zero.
    fn midpoint(self, other: Self) -> Self {
        let sum = i64::from(self.0) + i64::from(other.0);
        Self(((sum + sum.signum()) / 2) as i32)
    }

    /// `eˣ` for an `x` up to 0 with `integer_bits`. A Taylor polynomial around -1/8 covers the last
    /// quarter, and each higher bit contributes a factor.
    pub(super) fn exp(self, integer_bits: i32) -> Self {
        let fraction_bits = BITS - 1 - integer_bits;
        if self.0 == 0 {
            return Self::ONE;
        }
        if integer_bits > 5 && self.0 < -32 << fraction_bits {
            return Self(0);
        }
        let quarter = 1 << (fraction_bits - 2);
        let rest = Self((self.0 & (quarter - 1)) - quarter);
        let quarters = (rest - self).0;

        let x = rest.shifted(integer_bits) + Self::constant(0.125);
        let square = x * x;
        let higher = ((square * square).shifted(-2) + square * x) * Self::constant(1.0 / 3.0);
        let center = Self::constant(libm::exp(-0.125));
        let change = center * (x + (higher + square).shifted(-1));
        let start = Self::saturating(i64::from(center.0) + i64::from(change.0));

        (-2..integer_bits.min(5))
            .filter(|bit| quarters & (1 << (fraction_bits + bit)) != 0)
            .fold(start, |product, bit| product * Self::constant(libm::exp(-2_f64.powi(bit))))
    }

    /// `2 / (1 + x)` with two integer bits, for an `x` from 0 to 1, by three steps of Newton's method.
    fn two_over_one_plus(self) -> Self {
        let divisor = self.midpoint(Self::ONE);
        let guess = Self::constant(12.0 / 17.0) + divisor * Self::constant(-8.0 / 17.0);
        let one = Self::constant(0.25);
        (0..3).fold(guess, |x, _| x + (x * (one - divisor * x)).shifted(2))
    }

    /// `1 / (1 + x)` for an `x` from 0 to 1.
    pub(super) fn reciprocal_of_one_plus(self) -> Self {
        self.two_over_one_plus().shifted(1)
    }

    /// `1 / (1 + e⁻ˣ)` for an `x` with `integer_bits`.
    pub(super) fn logistic(self, integer_bits: i32) -> Self {
        match self.0 {
            0 => Self::constant(0.5),
            1.. => (-self).exp(integer_bits).reciprocal_of_one_plus(),
            _ => Self::ONE - self.exp(integer_bits).reciprocal_of_one_plus(),
        }
    }

    /// `tanh x` for an `x` with `integer_bits`.
    pub(super) fn tanh(self, integer_bits: i32) -> Self {
        // One more integer bit doubles the number.
        let magnitude = |negative: Self| {
            (negative.exp(integer_bits + 1).two_over_one_plus() - Self::constant(0.25)).shifted(2)
        };
        match self.0 {
            0 => self,
            1.. => magnitude(-self),
            _ => -magnitude(self),
        }
    }
}

impl Fixed32 {
    pub(super) const ROOT_OF_HALF: Self = Self(1_518_500_250);

    /// `ln x` with five integer bits, for an `x` of at least 1 with `integer_bits`. A power of √2 is
    /// split off, and a rational function covers the rest.
    pub(super) fn ln(self, integer_bits: i32) -> Self {
        const SUM_BITS: i32 = 6;
        let root = 2_f64.sqrt().sqrt();
        let headroom = |x: Self| x.0.leading_zeros() as i32 - 1;
        let power = |shift: i32, quarters: i32| {
            Self(4 * (integer_bits - shift) + quarters).shifted(29 - SUM_BITS)
        };
        let odd = headroom(self);
        let even = headroom(self * Self::ROOT_OF_HALF);
        // A number that has wrapped around has less than no headroom.
        let raised = |bits: i32| if bits < 0 { Self(i32::MIN) } else { self.shifted(bits) };
        let rest = (raised(odd) * Self::ROOT_OF_HALF).shifted(1).min(raised(even));
        let power = power(odd + 1, 1).max(power(even, -1));

        let center = Self::constant(root.recip());
        let offset = (rest - center) + (rest - center);
        let square = offset * offset;
        let numerator = offset * rest + offset * square * Self::constant(root * 11.0 / 240.0);
        let factor =
            Self::constant(2.0 / root - root) + offset + Self::constant(root / 20.0) * square;
        let divisor = rest.midpoint(center) * factor + Self::constant(root / 4.0) * offset;
        let of_rest = numerator.shifted(-SUM_BITS) * divisor.reciprocal_of_one_plus();
        (power * Self::constant(std::f64::consts::LN_2) + of_rest).shifted(SUM_BITS - 5)
    }
}

impl<const BITS: i32> Add for Fixed<BITS> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.0.wrapping_add(other.0))
    }
}

impl<const BITS: i32> Sub for Fixed<BITS> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.0.wrapping_sub(other.0))
    }
}

impl<const BITS: i32> Neg for Fixed<BITS> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(0) - self
    }
}

impl<const BITS: i32> Mul for Fixed<BITS> {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        let product = i64::from(self.0) * i64::from(other.0);
        Self::saturating((product + (1 << (BITS - 2))) >> (BITS - 1))
    }
}
