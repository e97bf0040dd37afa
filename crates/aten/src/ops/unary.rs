//! Functions of one number.

use std::f64::consts::{LOG2_E, LOG10_E, PI};

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure, elementwise)];
    #[op(with = Role::Exact)] Abs "abs"(x: Wide) = x.abs();
    #[op(with = Role::Exact)] Neg "neg"(x: Num) = x.neg();
    #[op(with = Role::Exact)] Sign "sign"(x: Num) =
        if x.dtype() == DType::Bool { Ok(x.clone()) } else { x.unary(Unary::Sign) };
    #[op(with = Role::ExactStep)] Ceil "ceil"(x: Num) = rounded(x, Unary::Ceil);
    #[op(with = Role::ExactStep)] Floor "floor"(x: Num) = rounded(x, Unary::Floor);
    #[op(with = Role::ExactStep)] Trunc "trunc"(x: Num) = truncated(x);
    #[op(with = Role::Step)] Frac "frac"(x: Num) = x.sub(&truncated(x)?);
    #[op(with = Role::Step)] Round "round"(x: Num) { decimals: i32 = 0 } = {
        let unit = x.literal(10_f64.powf(f64::from(decimals).abs()));
        match decimals {
            0 => rounded(x, Unary::Round),
            1.. => rounded(&x.mul(&unit)?, Unary::Round)?.div(&unit),
            _ => rounded(&x.div(&unit)?, Unary::Round)?.mul(&unit),
        }
    };
    Acos "acos"(x: Num) = x.unary(Unary::Acos);
    Acosh "acosh"(x: Num) = x.unary(Unary::Acosh);
    Asin "asin"(x: Num) = x.unary(Unary::Asin);
    Asinh "asinh"(x: Num) = x.unary(Unary::Asinh);
    Atan "atan"(x: Num) = x.unary(Unary::Atan);
    Atanh "atanh"(x: Num) = x.unary(Unary::Atanh);
    Cos "cos"(x: Num) = x.unary(Unary::Cos);
    Cosh "cosh"(x: Num) = x.unary(Unary::Cosh);
    Sin "sin"(x: Num) = x.unary(Unary::Sin);
    Sinh "sinh"(x: Num) = x.unary(Unary::Sinh);
    Tan "tan"(x: Num) = x.unary(Unary::Tan);
    Tanh "tanh"(x: Num) = x.unary(Unary::Tanh);
    Sinc "sinc"(x: Num) = {
        let angle = x.scale(PI)?;
        x.equals(0.0)?.select(&x.literal(1.0), &angle.unary(Unary::Sin)?.div(&angle)?)
    };
    Deg2rad "deg2rad"(x: Num) = x.scale(PI / 180.0);
    Rad2deg "rad2deg"(x: Num) = x.scale(180.0 / PI);
    Exp "exp"(x: Num) = x.exp();
    Exp2 "exp2"(x: Num) = x.literal(2.0).binary(Binary::Pow, x);
    Expm1 "expm1"(x: Num) = x.unary(Unary::Expm1);
    Log "log"(x: Num) = x.log();
    Log2 "log2"(x: Num) = exact_at_powers(x, 2.0, LOG2_E);
    Log10 "log10"(x: Num) = exact_at_powers(x, 10.0, LOG10_E);
    Log1p "log1p"(x: Num) = x.unary(Unary::Log1p);
    Logit "logit"(x: Num) { eps: Option<Real> } = {
        let x = match eps {
            Some(Real(eps)) => x.is_below(eps)?.select(&x.literal(eps), &x.min(&x.literal(1.0 - eps))?)?,
            None => x.clone(),
        };
        x.div(&x.literal(1.0).sub(&x)?)?.log()
    };
    Sqrt "sqrt"(x: Num) = x.unary(Unary::Sqrt);
    Rsqrt "rsqrt"(x: Num) = x.unary(Unary::Rsqrt);
    Square "square"(x: Num) = x.square();
    Reciprocal "reciprocal"(x: Num) = x.literal(1.0).div(x);
    Erf "erf"(x: Num) = x.unary(Unary::Erf);
    Erfc "erfc"(x: Num) = x.unary(Unary::Erfc);
    Erfinv "erfinv"(x: Num) = x.unary(Unary::ErfInv);
    Digamma "digamma"(x: Num) = x.unary(Unary::Digamma);
    Lgamma "lgamma"(x: Num) = x.unary(Unary::Lgamma);
    Mvlgamma "mvlgamma"(x: Num) { p: i64 } = {
        ensure!((1..=1024).contains(&p), "the order {p} is out of range");
        let constant = x.literal((p * (p - 1)) as f64 / 4.0 * PI.ln());
        (0..p).try_fold(constant, |sum, at| sum.add(&x.offset(-0.5 * at as f64)?.unary(Unary::Lgamma)?))
    };
    I0 "i0"(x: Num) = x.bessel_i0e()?.mul(&x.abs()?.exp()?);
    NanToNum "nan_to_num"(x: Wide) { nan: Real = Real(0.0), posinf: Option<Real>, neginf: Option<Real> } = {
        let dtype = m.result_dtype().unwrap_or(x.dtype());
        if dtype.is_float() {
            let greatest = Term::from(Tensor::scalar(dtype, f64::INFINITY)).next_after(&x.literal(0.0).convert(dtype)?)?;
            let greatest = greatest.number().unwrap_or(f64::MAX);
            let high = x.literal(posinf.map_or(greatest, |Real(high)| high));
            let low = x.literal(neginf.map_or(-greatest, |Real(low)| low));
            let finite = x.equals(f64::NEG_INFINITY)?.select(&low, &x.equals(f64::INFINITY)?.select(&high, x)?)?;
            x.is_nan()?.select(&x.literal(nan.0), &finite)
        } else {
            Ok(x.clone())
        }
    };
    #[op(with = Role::Step)] Frexp "frexp"(x: Wide) = frexp(x);
}

pub(super) fn truncated(x: &Term) -> Result<Term> {
    x.is_below(0.0)?.select(&rounded(x, Unary::Ceil)?, &rounded(x, Unary::Floor)?)
}

/// A logarithm that is whole at the powers of its base, since programs round it to count bits or to pick a level.
fn exact_at_powers(x: &Term, base: f64, factor: f64) -> Result<Term> {
    let near = x.log()?.scale(factor)?;
    if x.dtype().is_complex() {
        return Ok(near);
    }
    let whole = near.unary(Unary::Round)?;
    x.literal(base)
        .binary(Binary::Pow, &whole)?
        .compare(Comparison::Equal, x)?
        .select(&whole, &near)
}

/// The mantissa, whose magnitude is from a half up to 1, and the exponent. They come from the bits, since runtimes
/// take subnormal numbers for zero.
fn frexp(x: &Term) -> Result<[Term; 2]> {
    let (whole, digits, bias) = match x.dtype() {
        DType::F32 => (DType::I32, 23, 126),
        DType::F64 => (DType::I64, 52, 1022),
        other => return unsupported(format!("frexp of {other}")),
    };
    let bits = x.bitcast(whole)?;
    let unit = bits.integer(1 << digits);
    let sign =
        bits.is_below(0.0)?.select(&bits.integer(-1 << (whole.bits() - 1)), &bits.integer(0))?;
    let size = bits.sub(&sign)?;
    let is_subnormal = size.compare(Comparison::Less, &unit)?;
    let normal = is_subnormal.select(&size.convert(x.dtype())?.bitcast(whole)?, &size)?;
    let exponent = normal.div(&unit)?.sub(&bits.integer(bias))?;
    let mantissa = normal.sub(&exponent.mul(&unit)?)?.add(&sign)?.bitcast(x.dtype())?;
    let has_exponent = size.is_above(0.0)?.and(&exponent.is_below((bias + 3) as f64)?)?;
    let exponent = is_subnormal.select(&exponent.sub(&bits.integer(bias + digits))?, &exponent)?;
    Ok([has_exponent.select(&mantissa, x)?, has_exponent.select(&exponent, &bits.integer(0))?])
}
