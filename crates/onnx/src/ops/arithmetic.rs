//! Functions of each element, and casts.

use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure, elementwise)];
    #[op(with = Role::Exact)] Abs(x: Wide) = x.abs();
    #[op(with = Role::Exact)] Neg(x: Wide) = x.neg();
    #[op(with = Role::Exact)] Sign(x: Wide) = x.unary(Unary::Sign);
    #[op(with = Role::ExactStep)] Ceil(x: Wide) = rounded(x, Unary::Ceil);
    #[op(with = Role::ExactStep)] Floor(x: Wide) = rounded(x, Unary::Floor);
    #[op(with = Role::ExactStep)] Round(x: Wide) = rounded(x, Unary::Round);
    Acos(x: Wide) = x.unary(Unary::Acos);
    Acosh(x: Wide) = x.unary(Unary::Acosh);
    Asin(x: Wide) = x.unary(Unary::Asin);
    Asinh(x: Wide) = x.unary(Unary::Asinh);
    Atan(x: Wide) = x.unary(Unary::Atan);
    Atanh(x: Wide) = x.unary(Unary::Atanh);
    Cos(x: Wide) = x.unary(Unary::Cos);
    Cosh(x: Wide) = x.unary(Unary::Cosh);
    Sin(x: Wide) = x.unary(Unary::Sin);
    Sinh(x: Wide) = x.unary(Unary::Sinh);
    Tan(x: Wide) = x.unary(Unary::Tan);
    Tanh(x: Wide) = x.unary(Unary::Tanh);
    Erf(x: Wide) = x.unary(Unary::Erf);
    Exp(x: Wide) = x.exp();
    Expm1(x: Wide) = x.unary(Unary::Expm1);
    Log(x: Wide) = x.log();
    Log1p(x: Wide) = x.unary(Unary::Log1p);
    Sqrt(x: Wide) = x.unary(Unary::Sqrt);
    Reciprocal(x: Wide) = x.literal(1.0).div(x);
    Add(a: Wide, b: Wide) = a.add(b);
    Sub(a: Wide, b: Wide) = a.sub(b);
    Mul(a: Wide, b: Wide) = a.mul(b);
    Div(a: Wide, b: Wide) = a.div(b);
    #[op(with = Role::Step)] Mod(a: Wide, b: Wide) { fmod: bool = false } = a.binary(if fmod { Binary::Rem } else { Binary::FloorMod }, b);
    Pow(x: Wide, y) = {
        let is_whole = !y.dtype().is_float() || y.number().is_some_and(|y| y >= 0.0 && y.fract() == 0.0);
        let dtype = if x.dtype().is_float() || is_whole { x.dtype() } else { DType::F64 };
        // Exporters also store an exponent as a vector.
        let is_single = y.shape().element_count() == Some(1) && y.rank()? <= x.shape().rank().unwrap_or(0);
        power(&x.convert(dtype)?, &if is_single { scalar(y)? } else { y.clone() }.convert(dtype)?)
    };
    #[op(with = Role::Exact)] Max(inputs: Vec<Wide>) = combined(inputs, Binary::Max);
    #[op(with = Role::Exact)] Min(inputs: Vec<Wide>) = combined(inputs, Binary::Min);
    Sum(inputs: Vec<Wide>) = combined(inputs, Binary::Add);
    Mean(inputs: Vec<Wide>) = {
        let sum = combined(inputs, Binary::Add)?;
        sum.div(&sum.literal(inputs.len() as f64))
    };
    #[op(with = Role::Exact, with = Gives(&[Element::Like(1)]))] Where(condition, x, y) = condition.select(x, y);
    /// Converts to the type of the result. `saturate` is about the floats of 8 bits.
    #[op(with = Role::Cast)] Cast(input) { saturate: bool = true } = match m.result_dtype()? {
        to if [to, input.dtype()].contains(&DType::String) && to != input.dtype() => unsupported("a cast of strings"),
        to => saturated(input, to, saturate),
    };
    /// The same bits in the type of the result.
    BitCast(input) = {
        let to = m.result_dtype()?;
        let stored = |dtype: DType| if dtype == DType::Bool { DType::U8 } else { dtype };
        ensure!(stored(to).bits() == stored(input.dtype()).bits(), "{} and {to} differ in width", input.dtype());
        input.convert(stored(input.dtype()))?.bitcast(stored(to))
    };
}

fn combined(inputs: &[Term], function: Binary) -> Result<Term> {
    let (first, others) =
        inputs.split_first().ok_or_else(|| Error::Invalid("it needs an operand".into()))?;
    others.iter().try_fold(first.clone(), |all, next| all.binary(function, next))
}

/// `x`, clamped to the finite range of the small float type `to` if the conversion `saturates`.
pub(super) fn saturated(x: &Term, to: DType, saturates: bool) -> Result<Term> {
    if to == DType::F8E8M0FNU && x.dtype() != to {
        return unsupported(format!("rounding to {to}"));
    }
    if !to.is_float() || to.bits() > 8 || x.dtype() == to || !saturates && to.bits() == 8 {
        return Ok(x.clone());
    }
    let numbers = (0..1 << to.bits()).map(|bits| to.float_from_bits(bits));
    let greatest = numbers.filter(|number| number.is_finite()).fold(0.0, f64::max);
    x.convert(if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 })?
        .clamp(-greatest, greatest)
}
