//! Fixed-point numbers and their elementary functions, which round as gemmlowp's do.

use std::borrow::Borrow;
use std::ops::{Add, Mul, Neg, Sub};

use tensorkiln_ir::tensor::DType::{self, I8, I16, I32};
use tensorkiln_ir::tensor::primitive::Requantize;

use super::formula::{Formula, Operand};

/// `x / 2^bits` in `i32`, with ties away from zero. Outside `0..32` it is no quotient, in LiteRT
/// neither.
pub(super) fn shift_right(x: &Formula, bits: impl Operand) -> Formula {
    let bits = x.like(bits) & 63;
    if bits.known().is_some_and(|bits| bits.sizes().is_empty() && bits.uniform_value() == Some(0.0))
    {
        return x.clone();
    }
    let x = x.computed();
    let mask = ((x.like(1) << &bits) - 1).computed();
    let rounds_up = (&x & &mask).is_above((mask >> 1) - (&x >> 31));
    (x >> (bits & 31)) + rounds_up.to(I32)
}

/// `x / 2^bits` with ties up, for `bits` from 1 on. No sum on the way overflows.
pub(super) fn shift_right_ties_up(x: &Formula, bits: i32) -> Formula {
    ((x >> (bits - 1)) + 1) >> 1
}

/// How many bits of each `i32` lie above the highest that is set, by bisection.
pub(super) fn leading_zeros(x: &Formula) -> Formula {
    let mut raised = x.computed();
    let mut zeros = raised.equals(0).to(I32);
    for bits in [16, 8, 4, 2, 1] {
        let step = ((&raised >> (32 - bits)).equals(0).to(I32) * bits).computed();
        raised = (raised << &step).computed();
        zeros = zeros + step;
    }
    zeros.computed()
}

/// See [`Term::requantize`](tensorkiln_ir::tensor::Term::requantize).
pub(super) fn requantize(
    x: &Formula,
    fraction: &Formula,
    shift: &Formula,
    result: Requantize,
) -> Formula {
    x.then(|x| x.requantize(&fraction.0.clone()?, &shift.to(I8).computed().0?, result))
}

/// A signed number of 16 or 32 `BITS`. It lies from -1 up to 1, unless it is said to have integer
/// bits. Sums wrap around. A product rounds, and has the integer bits of both factors.
#[derive(Clone)]
pub(super) struct Fixed<const BITS: i32>(Formula);

pub(super) type Fixed16 = Fixed<16>;
pub(super) type Fixed32 = Fixed<32>;

impl<const BITS: i32> Fixed<BITS> {
    const DTYPE: DType = if BITS == 16 { I16 } else { I32 };
    /// The nearest that there is to 1.
    pub(super) const ONE: i32 = i32::MAX >> (32 - BITS);

    /// The number with the low bits of `raw`.
    pub(super) fn new(raw: impl Into<Formula>) -> Self {
        Self(raw.into().to(Self::DTYPE).computed())
    }

    /// The bits as `i32`.
    pub(super) fn raw(&self) -> Formula {
        self.0.to(I32)
    }

    /// The nearest to `real`, by way of 32 bits.
    fn constant(real: f64) -> Self {
        Self::new(((real * 2_f64.powi(31)).round() / 2_f64.powi(32 - BITS)).round() as i32)
    }

    fn unless(&self, condition: &Formula, other: &Self) -> Self {
        Self::new(self.0.unless(condition, &other.0))
    }

    /// This number times `2^bits`. It rounds or saturates.
    pub(super) fn shifted(&self, bits: i32) -> Self {
        match bits {
            ..0 => Self::new(shift_right(&self.raw(), -bits)),
            0 => self.clone(),
            1.. => self.raised(&self.0.like(bits.min(BITS - 1))),
        }
    }

    /// This number times `2^bits`, for `bits` in `0..BITS`. It saturates.
    fn raised(&self, bits: &Formula) -> Self {
        let greatest = self.0.like(Self::ONE) >> bits;
        let raised = self.0.max(!&greatest) << bits;
        Self::new(raised.unless(&self.0.is_above(greatest), Self::ONE))
    }

    /// The mean of two numbers, with ties away from zero.
    fn midpoint(&self, other: &Self) -> Self {
        let differing = &self.0 ^ &other.0;
        let floor = (&self.0 & &other.0) + (&differing >> 1);
        Self::new(&floor + (differing & 1).unless(&floor.is_below(0), 0))
    }

    /// `eˣ` for an `x` up to 0 with `integer_bits`. A Taylor polynomial around -1/8 covers the last
    /// quarter, and each higher bit contributes a factor.
    pub(super) fn exp(&self, integer_bits: i32) -> Self {
        let fraction_bits = BITS - 1 - integer_bits;
        let quarter = 1 << (fraction_bits - 2);
        let rest = Self::new((&self.0 & (quarter - 1)) - quarter);
        let quarters = (&rest - self).0;

        let x = &(&Self::new(rest.0 << integer_bits) + &Self::constant(0.125));
        let square = &(x * x);
        let higher = ((square * square).shifted(-2) + square * x) * Self::constant(1.0 / 3.0);
        let center = Self::constant(libm::exp(-0.125));
        let change = &center * (x + (higher + square).shifted(-1));
        let room = Self::new(Self::ONE) - &center;
        let start = center + Self::new(change.0.min(room.0));

        let mut power = (-2..integer_bits.min(5)).fold(start, |product, bit| {
            let is_clear = (&quarters & (1 << (fraction_bits + bit))).equals(0);
            (&product * Self::constant(libm::exp(-2_f64.powi(bit)))).unless(&is_clear, &product)
        });
        if integer_bits > 5 {
            power = power.unless(&self.0.is_below(-32 << fraction_bits), &Self::new(0));
        }
        power.unless(&self.0.equals(0), &Self::new(Self::ONE))
    }

    /// `2 / (1 + x)` with two integer bits, for an `x` from 0 to 1, by three steps of Newton's method.
    fn two_over_one_plus(&self) -> Self {
        let divisor = &self.midpoint(&Self::new(Self::ONE));
        let guess = divisor * Self::constant(-8.0 / 17.0) + Self::constant(12.0 / 17.0);
        let one = &Self::constant(0.25);
        (0..3).fold(guess, |x, _| &x + (&x * (one - divisor * &x)).shifted(2))
    }

    /// `1 / (1 + x)` for an `x` from 0 to 1.
    pub(super) fn reciprocal_of_one_plus(&self) -> Self {
        self.two_over_one_plus().shifted(1)
    }

    /// `e^-|x|` for an `x` with `integer_bits`.
    fn decay(&self, integer_bits: i32) -> Self {
        Self::new(self.0.min(-&self.0)).exp(integer_bits)
    }

    /// `1 / (1 + e⁻ˣ)` for an `x` with `integer_bits`.
    pub(super) fn logistic(&self, integer_bits: i32) -> Self {
        let upper = self.decay(integer_bits).reciprocal_of_one_plus();
        let signed = upper.unless(&self.0.is_below(0), &(Self::new(Self::ONE) - &upper));
        signed.unless(&self.0.equals(0), &Self::constant(0.5))
    }

    /// `tanh x` for an `x` with `integer_bits`.
    pub(super) fn tanh(&self, integer_bits: i32) -> Self {
        // One more integer bit doubles the number.
        let doubled = self.decay(integer_bits + 1).two_over_one_plus();
        let magnitude = (doubled - Self::constant(0.25)).shifted(2);
        magnitude.unless(&self.0.is_below(0), &-&magnitude).unless(&self.0.equals(0), self)
    }

    fn plus(&self, other: &Self) -> Self {
        Self::new(&self.0 + &other.0)
    }

    fn minus(&self, other: &Self) -> Self {
        Self::new(&self.0 - &other.0)
    }

    fn times(&self, other: &Self) -> Self {
        let result =
            Requantize { dtype: Self::DTYPE, zero: 0, least: !Self::ONE, greatest: Self::ONE };
        Self::new(requantize(&self.raw(), &(other.raw() << (32 - BITS)), &0.into(), result))
    }
}

impl Fixed32 {
    pub(super) fn root_of_half() -> Self {
        Self::new(1_518_500_250)
    }

    /// `ln x` with five integer bits, for an `x` of at least 1 with `integer_bits`. A power of √2 is
    /// split off, and a rational function covers the rest.
    pub(super) fn ln(&self, integer_bits: i32) -> Self {
        const SUM_BITS: i32 = 6;
        let root = 2_f64.sqrt().sqrt();
        let headroom = |x: &Self| leading_zeros(&x.0) - 1;
        let power = |shift: &Formula, quarters: i32| {
            Self::new(shift * -4 + (4 * integer_bits + quarters)).shifted(29 - SUM_BITS).0
        };
        let odd = headroom(self);
        let even = headroom(&(self * Self::root_of_half()));
        // A number that has wrapped around has less than no headroom.
        let raised =
            |bits: &Formula| self.raised(bits).unless(&bits.is_below(0), &Self::new(i32::MIN));
        let rest = (raised(&odd) * Self::root_of_half()).shifted(1).0.min(raised(&even).0);
        let rest = &Self::new(rest);
        let power = Self::new(power(&(odd + 1), 1).max(power(&even, -1)));

        let center = &Self::constant(root.recip());
        let offset = &Self::new((rest - center).0 << 1);
        let square = &(offset * offset);
        let numerator = offset * rest + offset * square * Self::constant(root * 11.0 / 240.0);
        let factor =
            offset + Self::constant(2.0 / root - root) + square * Self::constant(root / 20.0);
        let divisor = rest.midpoint(center) * factor + offset * Self::constant(root / 4.0);
        let of_rest = numerator.shifted(-SUM_BITS) * divisor.reciprocal_of_one_plus();
        (power * Self::constant(std::f64::consts::LN_2) + of_rest).shifted(SUM_BITS - 5)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $function:ident),*) => {$(
        impl<const BITS: i32, T: Borrow<Fixed<BITS>>> $operator<T> for Fixed<BITS> {
            type Output = Fixed<BITS>;

            fn $method(self, other: T) -> Fixed<BITS> {
                self.$function(other.borrow())
            }
        }

        impl<const BITS: i32, T: Borrow<Fixed<BITS>>> $operator<T> for &Fixed<BITS> {
            type Output = Fixed<BITS>;

            fn $method(self, other: T) -> Fixed<BITS> {
                self.$function(other.borrow())
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times);

impl<const BITS: i32> Neg for &Fixed<BITS> {
    type Output = Fixed<BITS>;

    fn neg(self) -> Fixed<BITS> {
        Fixed::new(-&self.0)
    }
}
