//! The error, gamma, zeta and Bessel functions. Every coefficient follows from a series, so one
//! formula serves `f32` and `f64` with a different number of terms.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2, TAU};

use crate::Unary::{self, *};
use crate::{Binary, Comparison, Result, Term, ensure};

/// B₂, B₄, B₆ and so on.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

pub(super) fn formula(function: Unary) -> Option<fn(&Term) -> Result<Term>> {
    Some(match function {
        BesselI1e => bessel_i1e,
        Digamma => digamma,
        Erf => |x| {
            let far = erfc_of_large(&x.unary(Abs)?)?.subtracted_from(1.0)?.mul(&x.unary(Sign)?)?;
            x.unary(Abs)?.is_below(1.0)?.select(&erf_of_small(x)?, &far)
        },
        Erfc => |x| {
            let tail = erfc_of_large(&x.unary(Abs)?)?;
            let far = x.is_below(0.0)?.select(&tail.subtracted_from(2.0)?, &tail)?;
            x.unary(Abs)?.is_below(1.0)?.select(&erf_of_small(x)?.subtracted_from(1.0)?, &far)
        },
        ErfInv => erf_inv,
        Lgamma => lgamma,
        _ => return None,
    })
}

/// The first choice for `f32`, and the second for `f64`.
fn by_precision<T>(x: &Term, single: T, double: T) -> T {
    if x.dtype().bits() > 32 { double } else { single }
}

/// `count` coefficients, of which number `k` is the one before times `ratio(k)`.
fn series(first: f64, count: u32, ratio: impl Fn(f64) -> f64) -> Vec<f64> {
    let later = (1..count).scan(first, |term, k| {
        *term *= ratio(k.into());
        Some(*term)
    });
    std::iter::once(first).chain(later).collect()
}

/// Taylor's series, for `|x| < 1`.
fn erf_of_small(x: &Term) -> Result<Term> {
    let ratio = |k: f64| -(2.0 * k - 1.0) / (k * (2.0 * k + 1.0));
    x.square()?.polynomial(&series(FRAC_2_SQRT_PI, by_precision(x, 10, 19), ratio))?.mul(x)
}

/// The trapezoid rule on `erfc(x) = x/π ∫ exp(-x² - t²) / (x² + t²) dt`, less the residue of the
/// integrand's pole. With steps of `h` it errs by `exp(-π²/h²)`. For `x ≥ 1`.
fn erfc_of_large(x: &Term) -> Result<Term> {
    let (step, count): (f64, _) = by_precision(x, (0.75, 5), (0.5, 12));
    let x = x.min(&x.literal(30.0))?;
    let square = x.square()?;
    let sum = (1..=count).try_fold(square.reciprocal_times(1.0)?, |sum, k| {
        let node = (f64::from(k) * step).powi(2);
        sum.add(&square.offset(node)?.reciprocal_times(2.0 * (-node).exp())?)
    })?;
    let integral = sum.mul(&x)?.scale(step / PI)?.mul(&square.unary(Neg)?.unary(Exp)?)?;
    let residue = x.scale(TAU / step)?.unary(Exp)?.offset(-1.0)?.reciprocal_times(2.0)?;
    x.is_below(PI / step)?.select(&integral.sub(&residue)?, &integral)
}

pub(crate) fn erf_inv(y: &Term) -> Result<Term> {
    let size = y.unary(Abs)?;
    let x = positive_erf_inv(&size, &size.subtracted_from(1.0)?)?;
    size.equals(1.0)?.select(&y.literal(f64::INFINITY), &x)?.mul(&y.unary(Sign)?)
}

/// The `x ≥ 0` with this `erf` and this `erfc`, of which the smaller has the digits. Winitzki's
/// estimate has three digits, and Halley's method triples them.
fn positive_erf_inv(erf: &Term, erfc: &Term) -> Result<Term> {
    const SHAPE: f64 = 0.147;
    let log = erfc.mul(&erf.offset(1.0)?)?.unary(Log)?;
    let middle = log.scale(0.5)?.offset(2.0 / (PI * SHAPE))?;
    let root = middle.square()?.sub(&log.scale(1.0 / SHAPE)?)?.unary(Sqrt)?;
    let estimate = root.sub(&middle)?.unary(Abs)?.unary(Sqrt)?;
    let mut x = erf.is_below(0.1)?.select(&erf.scale(1.0 / FRAC_2_SQRT_PI)?, &estimate)?;
    for _ in 0..by_precision(erf, 1, 3) {
        let near = x.unary(Erf)?.sub(erf)?;
        let far = erfc.sub(&x.unary(Erfc)?)?;
        let error = erf.is_below(0.5)?.select(&near, &far)?;
        let step = error.mul(&x.square()?.unary(Exp)?)?.scale(1.0 / FRAC_2_SQRT_PI)?;
        x = x.sub(&step.div(&step.mul(&x)?.offset(1.0)?)?)?.computed();
    }
    Ok(x)
}

/// What the gamma functions share: a reflection to `z ≥ ½`, and a shift to where Stirling holds.
struct Reflection {
    is_reflected: Term,
    z: Term,
    shift: u32,
    /// `π` times the distance of `x` from the nearest integer, which has the sine of `πx` up to sign.
    angle: Term,
}

impl Reflection {
    fn of(x: &Term) -> Result<Self> {
        let is_reflected = x.is_below(0.5)?;
        let z = is_reflected.select(&x.subtracted_from(1.0)?, x)?;
        let angle = x.sub(&x.unary(Round)?)?.scale(PI)?;
        Ok(Self { is_reflected, z, shift: by_precision(x, 4, 10), angle })
    }

    /// `Σ B₂ₖ · weight(2k) / w²ᵏ⁻²`.
    fn stirling(w: &Term, weight: impl Fn(f64) -> f64) -> Result<Term> {
        let terms = (1..=by_precision(w, 4, 8)).zip(BERNOULLI);
        let terms: Vec<f64> = terms.map(|(k, b)| b * weight(f64::from(2 * k))).collect();
        w.square()?.reciprocal_times(1.0)?.polynomial(&terms)
    }
}

fn lgamma(x: &Term) -> Result<Term> {
    let Reflection { is_reflected, z, shift, angle } = Reflection::of(x)?;
    let is_small = z.is_below(shift.into())?;
    let w = is_small.select(&z.offset(shift.into())?, &z)?;
    let rising = (1..shift).try_fold(z.clone(), |product, k| product.mul(&z.offset(k.into())?))?;
    let direct = (w.offset(-0.5)?.mul(&w.unary(Log)?.offset(-1.0)?)?)
        .add(&Reflection::stirling(&w, |n| 1.0 / (n * (n - 1.0)))?.div(&w)?)?
        .offset((TAU.ln() - 1.0) / 2.0)?
        .sub(&is_small.select(&rising, &x.literal(1.0))?.unary(Log)?)?;
    let reflected =
        angle.unary(Sin)?.unary(Abs)?.unary(Log)?.add(&direct)?.subtracted_from(PI.ln())?;
    let finite = is_reflected.select(&reflected, &direct)?;
    x.unary(Abs)?.equals(f64::INFINITY)?.select(&x.literal(f64::INFINITY), &finite)
}

pub(crate) fn digamma(x: &Term) -> Result<Term> {
    let Reflection { is_reflected, z, shift, angle } = Reflection::of(x)?;
    let w = z.offset(shift.into())?;
    let tail = Reflection::stirling(&w, f64::recip)?.div(&w)?.offset(0.5)?.div(&w)?;
    let direct = (0..shift).rev().try_fold(w.unary(Log)?.sub(&tail)?, |sum, k| {
        sum.sub(&z.offset(k.into())?.reciprocal_times(1.0)?)
    })?;
    let reflected = direct.sub(&angle.unary(Tan)?.reciprocal_times(PI)?)?;
    is_reflected.select(&angle.equals(0.0)?.select(&x.literal(f64::NAN), &reflected)?, &direct)
}

pub(crate) fn bessel_i1e(x: &Term) -> Result<Term> {
    scaled_bessel(&x.unary(Abs)?, 1)?.mul(&x.unary(Sign)?)
}

/// For the orders 0 and 1: the power series up to where the asymptotic one has enough digits.
fn scaled_bessel(size: &Term, order: u8) -> Result<Term> {
    let (limit, near_terms, far_terms) = by_precision(size, (9.0, 18, 12), (20.0, 40, 25));
    let n = f64::from(order);
    // In units of the limit, so that no coefficient underflows.
    let powers = series(0.5f64.powf(n), near_terms, |k| limit * limit / (4.0 * k * (k + n)));
    let sum = size.scale(1.0 / limit)?.square()?.polynomial(&powers)?;
    let near = if order == 0 { sum } else { sum.mul(size)? };
    let inverse = series(1.0, far_terms, |k| ((2.0 * k - 1.0).powi(2) - 4.0 * n * n) / (8.0 * k));
    let far =
        size.reciprocal_times(1.0)?.polynomial(&inverse)?.div(&size.scale(TAU)?.unary(Sqrt)?)?;
    let scaled = near.mul(&size.unary(Neg)?.unary(Exp)?)?;
    size.is_below(limit)?.select(&scaled, &far)
}

impl Term {
    /// The quantiles of the standard normal distribution at these probabilities.
    pub fn normal_quantile(&self) -> Result<Term> {
        ensure!(self.dtype().is_float(), "a quantile is not defined on {}", self.dtype());
        let twice = self.at_least_f32()?.scale(2.0)?;
        let is_low = twice.is_below(1.0)?;
        let tails = is_low.select(&twice, &twice.subtracted_from(2.0)?)?;
        let size = positive_erf_inv(&tails.subtracted_from(1.0)?, &tails)?.scale(SQRT_2)?;
        let size = tails.equals(0.0)?.select(&size.literal(f64::INFINITY), &size)?;
        is_low.select(&size.unary(Neg)?, &size)?.convert(self.dtype())
    }

    /// The modified Bessel function of the first kind and order 0, times `exp(-|x|)`.
    pub fn bessel_i0e(&self) -> Result<Term> {
        ensure!(self.dtype().is_float(), "a Bessel function is not defined on {}", self.dtype());
        scaled_bessel(&self.at_least_f32()?.unary(Abs)?, 0)?.convert(self.dtype())
    }

    /// Hurwitz's `Σ (q + k)⁻ˢ` for these exponents `s`, by Euler and Maclaurin's formula.
    pub fn zeta(&self, q: &Term) -> Result<Term> {
        const DIRECT_TERMS: u32 = 12;
        ensure!(self.dtype().is_float(), "zeta is not defined on {}", self.dtype());
        let s = self.at_least_f32()?;
        let q = q.at_least_f32()?;
        let power = |k: u32| q.offset(k.into())?.binary(Binary::Pow, &s.unary(Neg)?);
        let w = q.offset(DIRECT_TERMS.into())?;
        let mut factor = s.div(&w)?.scale(0.5)?;
        let mut tail = w.div(&s.offset(-1.0)?)?.offset(0.5)?;
        for (k, bernoulli) in (1..).zip(BERNOULLI) {
            let n = f64::from(2 * k);
            tail = tail.add(&factor.scale(bernoulli)?)?;
            let growth = s.offset(n - 1.0)?.mul(&s.offset(n)?)?.div(&w.square()?)?;
            factor = factor.mul(&growth)?.scale(1.0 / ((n + 1.0) * (n + 2.0)))?;
        }
        let rest = tail.mul(&power(DIRECT_TERMS)?)?;
        let sum = (0..DIRECT_TERMS).rev().try_fold(rest, |sum, k| sum.add(&power(k)?))?;

        let [infinity, nan] = [f64::INFINITY, f64::NAN].map(|number| s.literal(number));
        let is_pole = is_integer(&q)?.and(&q.is_below(0.5)?)?;
        let at_pole = is_integer(&s.scale(0.5)?)?.select(&infinity, &nan)?;
        let sum = s.equals(1.0)?.select(&infinity, &is_pole.select(&at_pole, &sum)?)?;
        s.is_below(1.0)?.select(&nan, &sum)?.convert(self.dtype())
    }

    /// The derivatives of the digamma function at `x` that have these orders.
    pub fn polygamma(&self, x: &Term) -> Result<Term> {
        let order = self.at_least_f32()?;
        let x = x.at_least_f32()?;
        let next = order.offset(1.0)?;
        let size = next.unary(Lgamma)?.unary(Exp)?.unary(Round)?.mul(&next.zeta(&x)?)?;
        let signed = is_integer(&next.scale(0.5)?)?.select(&size, &size.unary(Neg)?)?;
        let result = order.equals(0.0)?.select(&x.unary(Digamma)?, &signed)?;
        let is_defined = is_integer(&order)?.and(&order.is_above(-1.0)?)?;
        is_defined.select(&result, &x.literal(f64::NAN))?.convert(self.dtype())
    }
}

fn is_integer(x: &Term) -> Result<Term> {
    x.compare(Comparison::Equal, &x.unary(Floor)?)
}
