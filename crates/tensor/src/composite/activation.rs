//! Activation functions and normalizations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::{Binary, DType, Dim, Padding, Result, Term, Unary, Window, ensure};

impl Term {
    /// Limits each element to `low..=high`. An infinite bound is left out.
    pub fn clamp(&self, low: f64, high: f64) -> Result<Term> {
        let raised = if low.is_finite() { self.max(&self.literal(low))? } else { self.clone() };
        if high.is_finite() { raised.min(&self.literal(high)) } else { Ok(raised) }
    }

    /// Each element times itself.
    pub fn square(&self) -> Result<Term> {
        self.mul(self)
    }

    /// Positive elements as they are, and the matching element of `otherwise` for the rest.
    pub fn if_positive_else(&self, otherwise: &Term) -> Result<Term> {
        self.is_above(0.0)?.select(self, otherwise)
    }

    /// Scales negative elements by `slope`.
    pub fn leaky_relu(&self, slope: &Term) -> Result<Term> {
        self.if_positive_else(&self.mul(slope)?)
    }

    /// The exponential linear unit.
    pub fn elu(&self) -> Result<Term> {
        self.if_positive_else(&self.unary(Unary::Expm1)?)
    }

    /// `x * relu6(x + 3) / 6`.
    pub fn hard_swish(&self) -> Result<Term> {
        self.mul(&self.offset(3.0)?.clamp(0.0, 6.0)?)?.div(&self.literal(6.0))
    }

    /// The Gaussian error linear unit, exact or in its approximation by `tanh`.
    pub fn gelu(&self, approximate: bool) -> Result<Term> {
        let twice_cdf = if approximate {
            let cubic = self.add(&self.square()?.mul(self)?.scale(0.044715)?)?;
            cubic.scale(FRAC_2_PI.sqrt())?.unary(Unary::Tanh)?.offset(1.0)?
        } else {
            self.scale(-FRAC_1_SQRT_2)?.unary(Unary::Erfc)?
        };
        self.scale(0.5)?.mul(&twice_cdf)
    }

    /// The softmax along `axis`.
    pub fn softmax(&self, axis: i64) -> Result<Term> {
        let (shifted, sum) = self.softmax_parts(axis)?;
        shifted.unary(Unary::Exp)?.div(&sum)
    }

    /// The logarithm of [`softmax`](Self::softmax).
    pub fn log_softmax(&self, axis: i64) -> Result<Term> {
        let (shifted, sum) = self.softmax_parts(axis)?;
        shifted.sub(&sum.unary(Unary::Log)?)
    }

    fn softmax_parts(&self, axis: i64) -> Result<(Term, Term)> {
        let axes = [self.axis(axis)?];
        let shifted = self.sub(&self.reduce(Binary::Max, &axes, true)?)?;
        let sum = shifted.unary(Unary::Exp)?.reduce(Binary::Add, &axes, true)?;
        Ok((shifted, sum))
    }

    /// The mean along `axes`, which go or stay with size 1. Integers round towards zero.
    pub fn mean(&self, axes: &[usize], keep_axes: bool) -> Result<Term> {
        // A narrow type may hold the mean but not the sum or the count.
        let wide = match self.dtype() {
            dtype if dtype.is_integer() => DType::I64,
            dtype if dtype.is_float() && dtype.bits() < 32 => DType::F32,
            dtype => dtype,
        };
        let sum = self.convert(wide)?.reduce(Binary::Add, axes, keep_axes)?;
        let dims = self.dims()?;
        let count = Dim::product(&axes.iter().map(|&axis| dims[axis]).collect::<Vec<_>>());
        sum.div(&Term::of_size(wide, count))?.convert(self.dtype())
    }

    /// Rounds to the nearest of `2^bits` steps, or one fewer if `is_narrow`. They cover `range`
    /// once that is shifted so that 0 is a step.
    pub fn fake_quantize(
        &self,
        [low, high]: [&Term; 2],
        bits: i64,
        is_narrow: bool,
    ) -> Result<Term> {
        ensure!((2..=16).contains(&bits), "cannot quantize to {bits} bits");
        let steps = f64::from((1 << bits) - 1 - i32::from(is_narrow));
        let scale = high.sub(low)?.div(&self.literal(steps))?;
        let zero =
            low.unary(Unary::Neg)?.div(&scale)?.clamp(0.0, steps)?.unary(Unary::RoundAway)?;
        let least = zero.unary(Unary::Neg)?.mul(&scale)?;
        let greatest = self.literal(steps).sub(&zero)?.mul(&scale)?;
        let per_unit = self.literal(steps).div(&high.sub(low)?)?;
        let position = self.min(&greatest)?.max(&least)?.sub(&least)?.mul(&per_unit)?;
        let rounded = position.offset(0.5)?.unary(Unary::Floor)?.sub(&zero)?.mul(&scale)?;
        scale.equals(0.0)?.select(&self.literal(0.0), &rounded)
    }

    /// Divides by `(bias + alpha * s) ^ beta`, where `s` sums the squares of the channels within
    /// `radius` along the last axis.
    pub fn local_response_norm(
        &self,
        radius: i64,
        bias: f32,
        alpha: f32,
        beta: f32,
    ) -> Result<Term> {
        ensure!((0..i64::from(i32::MAX)).contains(&radius), "the radius {radius} is out of range");
        let window = Window::new(1, 1, Padding::Same)?;
        let sums =
            self.square()?.slide(Binary::Add, self.axis(-1)?, 2 * radius as usize + 1, window)?;
        let base = sums.scale(alpha.into())?.offset(bias.into())?;
        self.div(&base.binary(Binary::Pow, &self.literal(beta.into()))?)
    }
}
