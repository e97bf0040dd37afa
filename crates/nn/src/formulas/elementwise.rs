//! Functions of each element.

use tensorkiln_ir::string_enum;

use super::*;

string_enum! {
    /// Which form of GELU is meant.
    pub enum Approximation { None = "none", Tanh = "tanh" }
}

/// `x * factor`, without a step for a factor of 1.
pub fn scaled(x: &Term, factor: f64) -> Result<Term> {
    if factor == 1.0 { Ok(x.clone()) } else { x.scale(factor) }
}

/// Linear interpolation: `(high - low) * share + low`.
pub fn lerp(low: &Term, high: &Term, share: &Term) -> Result<Term> {
    high.sub(low)?.mul(share)?.add(low)
}

/// `scale * x` where that is positive, and else `scale * alpha * expm1(x * input_scale)`.
pub fn elu(x: &Term, alpha: f64, scale: f64, input_scale: f64) -> Result<Term> {
    let factor = |number| Some(x.literal(number));
    let negative = x.times(&factor(input_scale))?.unary(Unary::Expm1)?.times(&factor(alpha))?;
    x.if_positive_else(&negative)?.times(&factor(scale))
}

/// `log(1 + exp(x))`, which does not overflow.
pub fn softplus(x: &Term) -> Result<Term> {
    x.clamp(0.0, f64::INFINITY)?.add(&x.abs()?.neg()?.exp()?.unary(Unary::Log1p)?)
}

/// `x * tanh(softplus(x))`.
pub fn mish(x: &Term) -> Result<Term> {
    // The factor comes from one exponential, and is 1 long before that overflows.
    let power = x.min(&x.literal(20.0))?.exp()?;
    let numerator = power.mul(&power.offset(2.0)?)?;
    x.mul(&numerator.div(&numerator.offset(2.0)?)?)
}

/// `x ^ exponent`. The usual exponents are spelled out, as the frameworks' kernels have them.
pub fn power(x: &Term, exponent: &Term) -> Result<Term> {
    let is_float = x.dtype().is_float();
    match exponent.number().filter(|_| exponent.rank() == Ok(0)) {
        Some(1.0) => Ok(x.clone()),
        Some(2.0) => x.square(),
        Some(3.0) => x.square()?.mul(x),
        Some(0.5) if is_float => x.unary(Unary::Sqrt),
        Some(-0.5) if is_float => x.unary(Unary::Rsqrt),
        Some(-1.0) if is_float => x.literal(1.0).div(x),
        _ => x.binary(Binary::Pow, exponent),
    }
}

/// `log(exp(x) + exp(y))`, which does not overflow.
pub fn log_add_exp(x: &Term, y: &Term) -> Result<Term> {
    // Two equal infinities have no difference.
    let gap = x.compare(Comparison::Equal, y)?.select(&x.literal(0.0), &x.sub(y)?.abs()?)?;
    x.max(y)?.add(&gap.neg()?.exp()?.unary(Unary::Log1p)?)
}

/// Applies a rounding `function`, which leaves integers as they are.
pub fn rounded(x: &Term, function: Unary) -> Result<Term> {
    if x.dtype().is_float() { x.unary(function) } else { Ok(x.clone()) }
}

/// Which elements are the infinity of this `sign`.
pub fn is_infinity(x: &Term, sign: f64) -> Result<Term> {
    if x.dtype().is_float() { x.equals(sign * f64::INFINITY) } else { x.is_nan() }
}

/// A window of `length` elements, each `Σ coefficients[k] * cos(2πkn / period)`, in `f64`.
pub fn cosine_window(length: usize, is_periodic: bool, coefficients: &[f64]) -> Result<Term> {
    let period = (length + usize::from(is_periodic)) as f64 - 1.0;
    let angles = Term::iota(DType::F64, Dim::new(length))?.scale(std::f64::consts::TAU / period)?;
    let term = |(k, &coefficient): (usize, &f64)| {
        angles.scale(k as f64)?.unary(Unary::Cos)?.scale(coefficient)
    };
    coefficients.iter().enumerate().try_fold(angles.literal(0.0), |sum, next| sum.add(&term(next)?))
}
