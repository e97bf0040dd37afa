//! Elementwise ops that are defined by formulas in simpler ones.

use tensorkiln_ir::interfaces::Quantization;
use tensorkiln_ir::tensor::{Binary, Comparison, Unary};

use super::prelude::*;

const PART: Outputs = Outputs(&[Output::only(Element::AttrOr("Tout", DType::F32))]);

/// `result`, but 0 wherever `x` is.
fn unless_zero(x: &Term, result: &Term) -> Result<Term> {
    x.equals(0.0)?.select(&result.literal(0.0), result)
}

fn truncated_quotient(x: &Term, y: &Term) -> Result<Term> {
    let quotient = x.div(y)?;
    if !x.dtype().is_float() {
        return Ok(quotient);
    }
    quotient.is_below(0.0)?.select(&quotient.unary(Unary::Ceil)?, &quotient.unary(Unary::Floor)?)
}

fn shift(function: Binary, x: &Term, distance: &Term) -> Result<Term> {
    x.binary(function, &distance.clamp(0.0, x.dtype().bits() as f64 - 1.0)?)
}

fn cross(a: &Term, b: &Term) -> Result<Term> {
    let a = a.unstack(-1, 3)?;
    let b = b.unstack(-1, 3)?;
    let minor = |i: usize, j: usize| a[i].mul(&b[j])?.sub(&a[j].mul(&b[i])?);
    Term::stack(&[minor(1, 2)?, minor(2, 0)?, minor(0, 1)?], -1)
}

formulas! { OPS, "tf.", m;
    /// `1 / x`.
    Inv(x) = x.literal(1.0).div(x);
    /// The quantile of the standard normal distribution.
    Ndtri(x) = x.normal_quantile();
    /// Which elements are NaN.
    #[op(with = FLAGS)]
    IsNan(x) = x.is_nan();
    /// The modified Bessel function of order 0, times `exp(-|x|)`.
    BesselI0e(x) = x.bessel_i0e();
    /// The modified Bessel function of order 0.
    BesselI0(x) = x.bessel_i0e()?.mul(&x.unary(Unary::Abs)?.unary(Unary::Exp)?);
    /// The modified Bessel function of order 1.
    BesselI1(x) = x.unary(Unary::BesselI1e)?.mul(&x.unary(Unary::Abs)?.unary(Unary::Exp)?);
    /// Which elements are infinite.
    #[op(with = FLAGS)]
    IsInf(x) = x.unary(Unary::Abs)?.equals(f64::INFINITY);
    /// Which elements are neither infinite nor NaN.
    #[op(with = FLAGS)]
    IsFinite(x) = x.unary(Unary::Abs)?.is_below(f64::INFINITY);
    /// Whether two numbers differ by at most `tolerance`, as on a CPU.
    #[op(with = FLAGS)]
    ApproximateEqual(x, y) { #[op(default = 1e-5)] tolerance: f32 } = {
        let distance = x.sub(y)?.magnitude()?;
        distance.compare(Comparison::LessEqual, &distance.literal(tolerance.into()))
    };
    /// How many bits are set.
    #[op(with = fixed!(U8))]
    PopulationCount(x) = x.count_ones()?.convert(DType::U8);
    /// The same bits as the result's type. If the widths differ, the last axis makes up for it.
    #[op(with = of_attr!("type"))]
    Bitcast(input) = input.bitcast(m.result_dtype()?);
    /// Shifts left by a distance that is first limited to the width.
    LeftShift(x, y) = shift(Binary::ShiftLeft, x, y);
    /// Shifts right by a distance that is first limited to the width.
    RightShift(x, y) = shift(Binary::ShiftRight, x, y);
    /// The quotient, rounded towards zero.
    TruncateDiv(x, y) = truncated_quotient(x, y);
    /// `x * y`, and 0 where `y` is 0.
    MulNoNan(x, y) = unless_zero(y, &x.mul(y)?);
    /// `x / y`, and 0 where `x` is 0.
    Xdivy(x, y) = unless_zero(x, &x.div(y)?);
    /// `x * log(y)`, and 0 where `x` is 0.
    Xlogy(x, y) = unless_zero(x, &x.mul(&y.unary(Unary::Log)?)?);
    /// `x * log(1 + y)`, and 0 where `x` is 0.
    Xlog1py(x, y) = unless_zero(x, &x.mul(&y.unary(Unary::Log1p)?)?);
    /// The Hurwitz zeta function.
    Zeta(x, q) = x.zeta(q);
    /// The derivative of order `a` of the digamma function.
    Polygamma(a, x) = a.polygamma(x);
    /// The next float from `x1` in the direction of `x2`.
    NextAfter(x1, x2) = x1.next_after(x2);
    /// The cross products of the vectors along the last axis.
    Cross(a, b) = cross(a, b);

    /// Complex numbers from their parts.
    #[op(with = Outputs(&[Output::only(Element::AttrOr("Tout", DType::C64))]))]
    Complex(real, imag) = real.with_imaginary(imag);
    /// The real part.
    #[op(with = PART)]
    Real(input) = input.parts().map(|[real, _]| real);
    /// The imaginary part.
    #[op(with = PART)]
    Imag(input) = input.parts().map(|[_, imaginary]| imaginary);
    /// The magnitude of complex numbers.
    #[op(with = PART)]
    ComplexAbs(x) = x.magnitude();
    /// The argument of complex numbers.
    #[op(with = PART)]
    Angle(input) = input.parts().and_then(|[real, imaginary]| imaginary.binary(Binary::Atan2, &real));
    /// The complex conjugate.
    Conj(input) = input.conjugate();

    /// Rounds to the nearest of `2^num_bits` steps that cover about `min` to `max`, and include 0.
    #[op(with = Quantization::Fake)]
    FakeQuantWithMinMaxArgs(inputs) {
        #[op(default = -6.0)] min: f32,
        #[op(default = 6.0)] max: f32,
        #[op(default = 8)] num_bits: i64,
        #[op(default)] narrow_range: bool,
    } = inputs.fake_quantize([&inputs.literal(min.into()), &inputs.literal(max.into())], num_bits, narrow_range);
    /// [`FakeQuantWithMinMaxArgs`] with the range as operands.
    #[op(with = Quantization::Fake)]
    FakeQuantWithMinMaxVars(inputs, min, max) {
        #[op(default = 8)] num_bits: i64,
        #[op(default)] narrow_range: bool,
    } = inputs.fake_quantize([min, max], num_bits, narrow_range);
    /// [`FakeQuantWithMinMaxVars`] with a range for each position of the last axis.
    #[op(with = Quantization::Fake)]
    FakeQuantWithMinMaxVarsPerChannel(inputs, min, max) {
        #[op(default = 8)] num_bits: i64,
        #[op(default)] narrow_range: bool,
    } = inputs.fake_quantize([min, max], num_bits, narrow_range);
}
