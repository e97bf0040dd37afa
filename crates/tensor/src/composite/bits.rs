//! Functions of the bits of numbers: shifts, bit counts, the total order of floats, and reduced precision.

use crate::{
    Binary, Comparison, DType, Dim, Error, FloatFormat, Result, Tensor, Term, Unary, ensure,
};

impl Term {
    /// An integer scalar of this term's element type, which wraps to fit.
    pub fn integer(&self, value: i64) -> Term {
        Tensor::scalar(self.dtype(), value).into()
    }

    /// These bits as integers of the same width.
    fn as_integers(&self, of_width: fn(usize) -> Option<DType>) -> Result<Term> {
        let unsupported = || Error::Unsupported(format!("reading the bits of {}", self.dtype()));
        self.bitcast(of_width(self.dtype().bits()).ok_or_else(unsupported)?)
    }

    /// Shifts right, filling with the top bit or with zeros whatever the type's own sign.
    pub fn shift_right(&self, distance: &Term, arithmetic: bool) -> Result<Term> {
        ensure!(self.dtype().is_integer(), "cannot shift {}", self.dtype());
        let reading = if arithmetic { DType::signed } else { DType::unsigned };
        let x = self.as_integers(reading)?;
        let distance = distance.as_integers(reading)?;
        x.binary(Binary::ShiftRight, &distance)?.bitcast(self.dtype())
    }

    /// The upper half of each product of integers, from the products of their halves.
    pub fn high_product(&self, other: &Term) -> Result<Term> {
        let half = self.integer(self.dtype().bits() as i64 / 2);
        let mask = self.integer((1 << (self.dtype().bits() / 2)) - 1);
        let upper = |x: &Term| x.binary(Binary::ShiftRight, &half);
        let low = self.and(&mask)?;
        let other_low = other.and(&mask)?;
        let middle =
            upper(self)?.mul(&other_low)?.add(&low.mul(&other_low)?.shift_right(&half, false)?)?;
        let carried = low.mul(&upper(other)?)?.add(&middle.and(&mask)?)?;
        upper(self)?.mul(&upper(other)?)?.add(&upper(&middle)?)?.add(&upper(&carried)?)
    }

    /// How many of the shifts by 0, 1, 2 and so on pass `test`.
    fn count_shifts(&self, test: impl Fn(Term) -> Result<Term>) -> Result<Term> {
        let distances = Term::iota(self.dtype(), Dim::new(self.dtype().bits()))?;
        let passed = test(self.expand_dims(-1)?.shift_right(&distances, false)?)?;
        passed.convert(self.dtype())?.reduce(Binary::Add, &[self.rank()?], false)
    }

    /// How many bits of each integer are set.
    pub fn count_ones(&self) -> Result<Term> {
        self.count_shifts(|shifted| shifted.and(&self.integer(1)))
    }

    /// How many bits of each integer lie above the highest that is set.
    pub fn leading_zeros(&self) -> Result<Term> {
        self.count_shifts(|shifted| shifted.equals(0.0))
    }

    /// Integers that are ordered as IEEE 754 orders all floats: `-NaN < -∞ < -0 < 0 < ∞ < NaN`.
    pub fn total_order(&self) -> Result<Term> {
        let bits = self.widened_to_bytes()?.as_integers(DType::signed)?;
        let magnitude = bits.integer(i64::MAX >> (64 - bits.dtype().bits()));
        bits.is_below(0.0)?.select(&bits.xor(&magnitude)?, &bits)
    }

    /// Floats of a byte or less have odd encodings, but `f32` holds their values.
    fn widened_to_bytes(&self) -> Result<Term> {
        if self.dtype().bits() <= 8 { self.convert(DType::F32) } else { Ok(self.clone()) }
    }

    /// The next float from each of these in the direction of `target`.
    pub fn next_after(&self, target: &Term) -> Result<Term> {
        ensure!(self.dtype().is_float(), "only floats have neighbours, not {}", self.dtype());
        let bits = self.as_integers(DType::signed)?;
        let rises = self.compare(Comparison::Less, target)?;
        let grows = rises.xor(&self.is_below(0.0)?)?;
        let stepped = bits.add(&grows.select(&bits.integer(1), &bits.integer(-1))?)?;
        let least_negative = bits.integer(1 << (self.dtype().bits() - 1) | 1);
        let least = rises.select(&bits.integer(1), &least_negative)?;
        let next = self.equals(0.0)?.select(&least, &stepped)?.bitcast(self.dtype())?;
        let next = self.compare(Comparison::Equal, target)?.select(target, &next)?;
        self.is_nan()?.or(&target.is_nan()?)?.select(&self.literal(f64::NAN), &next)
    }

    /// Rounds each float to a format with these widths that has no subnormals, and widens it again.
    pub fn reduce_precision(&self, exponent_bits: u32, mantissa_bits: u32) -> Result<Term> {
        let x = self.widened_to_bytes()?;
        let not_float = || Error::Invalid(format!("{} is not a float type", self.dtype()));
        let own: FloatFormat = self.dtype().float_format().ok_or_else(not_float)?;
        let wide = x.dtype().float_format().ok_or_else(not_float)?;
        let mut rounded = x.clone();
        if mantissa_bits < own.mantissa_bits {
            let bits = x.as_integers(DType::signed)?;
            let dropped = bits.integer((wide.mantissa_bits - mantissa_bits).into());
            let is_odd = bits.binary(Binary::ShiftRight, &dropped)?.and(&bits.integer(1))?;
            let below_half = bits.integer((1 << (wide.mantissa_bits - mantissa_bits - 1)) - 1);
            let kept = bits.add(&below_half)?.add(&is_odd)?.binary(Binary::ShiftRight, &dropped)?;
            rounded = kept.binary(Binary::ShiftLeft, &dropped)?.bitcast(x.dtype())?;
        }
        if (1..own.exponent_bits).contains(&exponent_bits) {
            let size = rounded.unary(Unary::Abs)?;
            let bias = (1 << (exponent_bits - 1)) - 1;
            let beyond =
                size.is_below(2_f64.powi(bias + 1))?.select(&rounded, &x.scale(f64::INFINITY)?)?;
            rounded = size.is_below(2_f64.powi(1 - bias))?.select(&x.scale(0.0)?, &beyond)?;
        }
        let nan = if mantissa_bits == 0 { x.literal(f64::INFINITY) } else { x.clone() };
        x.is_nan()?.select(&nan, &rounded)?.convert(self.dtype())
    }
}
