//! Functions of several numbers.

use std::f64::consts::LN_2;

use tensorkiln_ir::string_enum;

use super::prelude::*;
use super::unary::truncated;

string_enum! {
    /// How a quotient becomes whole.
    pub enum Rounding { Floor = "floor", Trunc = "trunc" }
}

operators! { OPS, "aten.", op, m, #[op(pure, elementwise)];
    Add "add"(x: Num, other: Num, alpha: Option<Num>) = match x.dtype() {
        DType::Bool => x.or(&alpha.as_ref().map_or(Ok(other.clone()), |alpha| other.and(alpha))?),
        _ => x.add(&other.times(alpha)?),
    };
    Sub "sub"(x: Num, other: Num, alpha: Option<Num>) = x.sub(&other.times(alpha)?);
    Rsub "rsub"(x: Num, other: Num, alpha: Option<Num>) = other.sub(&x.times(alpha)?);
    Mul "mul"(x: Num, other: Num) = if x.dtype() == DType::Bool { x.and(other) } else { x.mul(other) };
    Div "div"(x: Num, other: Num) { rounding_mode: Option<Rounding> } = match rounding_mode {
        Some(Rounding::Floor) => floor_divide(x, other),
        Some(Rounding::Trunc) if x.dtype().is_float() => truncated(&x.div(other)?),
        _ => x.div(other),
    };
    Pow "pow"(x: Num, exponent: Num) = power(x, exponent);
    Atan2 "atan2"(x: Num, other: Num) = x.binary(Binary::Atan2, other);
    Hypot "hypot"(x: Num, other: Num) = x.with_imaginary(other)?.magnitude();
    Ldexp "ldexp"(x: Num, other: Num) = x.mul(&x.literal(2.0).binary(Binary::Pow, other)?);
    Xlogy "xlogy"(x: Num, other: Num) = xlogy(x, other);
    Logaddexp "logaddexp"(x: Num, other: Num) = log_add_exp(x, other);
    Logaddexp2 "logaddexp2"(x: Num, other: Num) = log_add_exp(&x.scale(LN_2)?, &other.scale(LN_2)?)?.scale(LN_2.recip());
    Lerp "lerp"(x: Num, end: Num, weight: Num) = x.add(&end.sub(x)?.mul(weight)?);
    Addcmul "addcmul"(x: Num, tensor1: Num, tensor2: Num, value: Option<Num>) = x.add(&tensor1.times(value)?.mul(tensor2)?);
    Addcdiv "addcdiv"(x: Num, tensor1: Num, tensor2: Num, value: Option<Num>) = x.add(&tensor1.times(value)?.div(tensor2)?);
    Gcd "gcd"(x: Num, other: Num) = gcd(x, other);
    Lcm "lcm"(x: Num, other: Num) = x.div(&gcd(x, other)?.max(&x.integer(1))?)?.mul(other)?.abs();
    Nextafter "nextafter"(x, other) = {
        let dtype = m.result_dtype().unwrap_or(x.dtype());
        x.convert(dtype)?.next_after(&other.convert(dtype)?)
    };
    #[op(with = Role::Exact)] Copysign "copysign"(x: Num, other: Num) = has_sign(other)?.select(&x.abs()?.neg()?, &x.abs()?);
    #[op(with = Role::Exact)] Maximum "maximum"(x: Num, other: Num) = x.max(other);
    #[op(with = Role::Exact)] Minimum "minimum"(x: Num, other: Num) = x.min(other);
    #[op(with = Role::Exact)] Fmax "fmax"(x: Num, other: Num) =
        x.compare(Comparison::Greater, other)?.or(&other.is_nan()?)?.select(x, other);
    #[op(with = Role::Exact)] Fmin "fmin"(x: Num, other: Num) =
        x.compare(Comparison::Less, other)?.or(&other.is_nan()?)?.select(x, other);
    #[op(with = Role::Exact)] Clamp "clamp"(x: Num, min: Option<Num>, max: Option<Num>) = {
        let raised = min.as_ref().map_or(Ok(x.clone()), |min| x.max(min))?;
        max.as_ref().map_or(Ok(raised.clone()), |max| raised.min(max))
    };
    #[op(with = Role::Exact)] Where "where"(condition, x: Num, other: Num) = condition.convert(DType::Bool)?.select(x, other);
    #[op(with = Role::Exact)] MaskedFill "masked_fill"(x: Num, mask, value: Num) = mask.convert(DType::Bool)?.select(value, x);
    Heaviside "heaviside"(x: Num, values: Num) = x.equals(0.0)?.select(values, &x.is_above(0.0)?.convert(x.dtype())?);
}

operators! { STEPS, "aten.", op, m, #[op(pure, elementwise, with = Role::Step)];
    FloorDivide "floor_divide"(x: Num, other: Num) = floor_divide(x, other);
    Remainder "remainder"(x: Num, other: Num) = x.binary(Binary::FloorMod, other);
    Fmod "fmod"(x: Num, other: Num) = x.binary(Binary::Rem, other);
}

/// As in Python, `1 // 0.1` is 9, although the quotient rounds to 10.
fn floor_divide(x: &Term, y: &Term) -> Result<Term> {
    let is_power_of_two = y.number().is_some_and(|y| y.abs().log2().fract() == 0.0);
    if !x.dtype().is_float() || is_power_of_two {
        return x.binary(Binary::FloorDiv, y);
    }
    let whole = x.sub(&x.binary(Binary::FloorMod, y)?)?.div(y)?.unary(Unary::Round)?;
    y.equals(0.0)?.select(&x.div(y)?, &whole)
}

/// `x * log(y)`, which is 0 where `x` is.
pub(super) fn xlogy(x: &Term, y: &Term) -> Result<Term> {
    x.equals(0.0)?.and(&y.is_nan()?.not()?)?.select(&x.literal(0.0), &x.mul(&y.log()?)?)
}

/// Whether the sign bit is set. Only its reciprocal shows that of a zero.
pub(super) fn has_sign(x: &Term) -> Result<Term> {
    let is_negative = x.is_below(0.0)?;
    if x.dtype().is_float() {
        is_negative.or(&x.literal(1.0).div(x)?.is_below(0.0)?)
    } else {
        Ok(is_negative)
    }
}

/// Euclid's algorithm, for as many steps as neighbouring Fibonacci numbers of this type take.
fn gcd(x: &Term, y: &Term) -> Result<Term> {
    let mut larger = x.abs()?;
    let mut smaller = y.abs()?;
    for _ in 0..x.dtype().bits() * 3 / 2 {
        let rest = larger.binary(Binary::FloorMod, &smaller.max(&x.integer(1))?)?.computed();
        larger = smaller.equals(0.0)?.select(&larger, &smaller)?.computed();
        smaller = rest;
    }
    Ok(larger)
}
