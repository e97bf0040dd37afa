//! Elementwise unary primitives on real, complex and integer elements.

use num_complex::Complex64;

use super::{Convert, Flow, Rule, exponential};
use crate::expansion::special;
use crate::{DType, Result, Shape, Tensor, Term, ensure};

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unary {
    /// Of a real number. [`Term::magnitude`] takes complex ones too.
    Abs,
    /// The inverse cosine.
    Acos,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse sine.
    Asin,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse tangent.
    Atan,
    /// The inverse hyperbolic tangent.
    Atanh,
    /// The modified Bessel function of the first kind and order 1, times `exp(-|x|)`.
    BesselI1e,
    /// The cube root.
    Cbrt,
    /// Up to an integer.
    Ceil,
    /// The cosine.
    Cos,
    /// The hyperbolic cosine.
    Cosh,
    /// The derivative of the gamma function's logarithm.
    Digamma,
    /// The error function.
    Erf,
    /// `1 - erf(x)`, precise also for large `x`.
    Erfc,
    /// The inverse error function.
    ErfInv,
    /// The power of `e`.
    Exp,
    /// `exp(x) - 1`, precise also near 0.
    Expm1,
    /// Down to an integer.
    Floor,
    /// The logarithm of the gamma function's magnitude.
    Lgamma,
    /// The natural logarithm.
    Log,
    /// `log(1 + x)`, precise also near 0.
    Log1p,
    /// `1 / (1 + exp(-x))`.
    Logistic,
    /// `-x`.
    Neg,
    /// Logical on booleans, bitwise on integers.
    Not,
    /// To the nearest integer, and ties to the even one.
    Round,
    /// To the nearest integer, and ties away from zero.
    RoundAway,
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// -1, 0 or 1.
    Sign,
    /// The sine.
    Sin,
    /// The hyperbolic sine.
    Sinh,
    /// The square root.
    Sqrt,
    /// The tangent.
    Tan,
    /// The hyperbolic tangent.
    Tanh,
}

impl Term {
    /// Applies `function` to each element.
    pub fn unary(&self, function: Unary) -> Result<Term> {
        Term::apply(function, &[self])
    }
}

/// Every function is computed in `f64`, so results are correctly rounded for narrower floats.
fn on_floats(function: Unary) -> Option<fn(f64) -> f64> {
    Some(match function {
        Unary::Abs => f64::abs,
        Unary::Acos => libm::acos,
        Unary::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Unary::Asin => libm::asin,
        Unary::Asinh => libm::asinh,
        Unary::Atan => libm::atan,
        Unary::Atanh => libm::atanh,
        Unary::Cbrt => libm::cbrt,
        Unary::Ceil => f64::ceil,
        Unary::Cos => libm::cos,
        Unary::Cosh => libm::cosh,
        Unary::Erf => libm::erf,
        Unary::Erfc => libm::erfc,
        Unary::Exp => libm::exp,
        Unary::Expm1 => libm::expm1,
        Unary::Floor => f64::floor,
        Unary::Lgamma => libm::lgamma,
        Unary::Log => libm::log,
        Unary::Log1p => libm::log1p,
        Unary::Logistic => |x| 1.0 / (1.0 + libm::exp(-x)),
        Unary::Neg => |x| -x,
        Unary::Round => f64::round_ties_even,
        Unary::RoundAway => f64::round,
        Unary::Rsqrt => |x| 1.0 / x.sqrt(),
        Unary::Sign => |x| if x == 0.0 { x } else { x.signum() },
        Unary::Sin => libm::sin,
        Unary::Sinh => libm::sinh,
        Unary::Sqrt => f64::sqrt,
        Unary::Tan => libm::tan,
        Unary::Tanh => libm::tanh,
        Unary::BesselI1e | Unary::Digamma | Unary::ErfInv | Unary::Not => return None,
    })
}

/// The functions of `f32` that are common enough to be worth vector instructions.
fn vectorized(function: Unary) -> Option<fn(&mut [f32])> {
    Some(match function {
        Unary::Exp => exponential::exp,
        Unary::Logistic => exponential::logistic,
        Unary::Round => |elements| {
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || elements.iter_mut().for_each(|x| *x = x.round_ties_even()),
            )
        },
        Unary::RoundAway => |elements| {
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || elements.iter_mut().for_each(|x| *x = x.round()),
            )
        },
        _ => return None,
    })
}

/// The functions that `libm` lacks are computed by their expansions.
fn as_formula(function: Unary) -> Option<fn(&Term) -> Result<Term>> {
    match function {
        Unary::BesselI1e => Some(special::bessel_i1e),
        Unary::Digamma => Some(special::digamma),
        Unary::ErfInv => Some(special::erf_inv),
        _ => None,
    }
}

fn on_complex(function: Unary) -> Option<fn(Complex64) -> Complex64> {
    Some(match function {
        Unary::Acos => |z| std::f64::consts::FRAC_PI_2 - complex_asin(z),
        Unary::Acosh => |z| 2.0 * (((z + 1.0) / 2.0).sqrt() + ((z - 1.0) / 2.0).sqrt()).ln(),
        Unary::Asin => complex_asin,
        Unary::Asinh => |z| -Complex64::I * complex_asin(Complex64::I * z),
        Unary::Atan => Complex64::atan,
        Unary::Atanh => Complex64::atanh,
        Unary::Cbrt => Complex64::cbrt,
        Unary::Cos => Complex64::cos,
        Unary::Cosh => Complex64::cosh,
        Unary::Exp => Complex64::exp,
        Unary::Expm1 => |z| {
            let versine = 2.0 * (z.im / 2.0).sin().powi(2);
            Complex64::new(z.re.exp_m1() * z.im.cos() - versine, z.re.exp() * z.im.sin())
        },
        Unary::Log => Complex64::ln,
        Unary::Log1p => |z| match z.norm() < 0.5 {
            true => Complex64::new((z.re * 2.0 + z.norm_sqr()).ln_1p() / 2.0, (z + 1.0).arg()),
            false => (z + 1.0).ln(),
        },
        Unary::Logistic => |z| ((-z).exp() + 1.0).inv(),
        Unary::Neg => |z| -z,
        Unary::Rsqrt => |z| complex_sqrt(z).inv(),
        Unary::Sign => |z| if z == Complex64::ZERO { z } else { z / z.norm() },
        Unary::Sin => Complex64::sin,
        Unary::Sinh => Complex64::sinh,
        Unary::Sqrt => complex_sqrt,
        Unary::Tan => |z| -Complex64::I * complex_tanh(Complex64::I * z),
        Unary::Tanh => complex_tanh,
        _ => return None,
    })
}

/// The complex square root, without the polar form, which loses the smaller part's digits.
fn complex_sqrt(z: Complex64) -> Complex64 {
    let larger = ((z.norm() + z.re.abs()) / 2.0).sqrt();
    let smaller = if larger == 0.0 { 0.0 } else { z.im.abs() / larger / 2.0 };
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex64::new(re, im.copysign(z.im))
}

/// The complex `asin` in Kahan's form, in which nothing cancels.
fn complex_asin(z: Complex64) -> Complex64 {
    let below = complex_sqrt(-z + 1.0);
    let above = complex_sqrt(z + 1.0);
    Complex64::new(z.re.atan2((below * above).re), libm::asinh((below.conj() * above).im))
}

/// The complex `tanh`, by the addition theorem, which does not overflow.
fn complex_tanh(z: Complex64) -> Complex64 {
    let real = z.re.tanh();
    let slope = z.im.tan();
    let scale = 1.0 + (real * slope).powi(2);
    Complex64::new(real * (1.0 + slope * slope), slope / z.re.cosh().powi(2)) / scale
}

fn on_integers(function: Unary, dtype: DType) -> Option<fn(i64) -> i64> {
    Some(match function {
        Unary::Not if dtype == DType::Bool => |x| x ^ 1,
        _ if !dtype.is_integer() => return None,
        Unary::Not => |x| !x,
        Unary::Abs if dtype.is_signed() => i64::wrapping_abs,
        Unary::Sign if dtype.is_signed() => i64::signum,
        Unary::Sign => |x| i64::from(x != 0),
        Unary::Abs | Unary::Ceil | Unary::Floor | Unary::Round => |x| x,
        Unary::Neg => i64::wrapping_neg,
        _ => return None,
    })
}

impl Rule for Unary {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let dtype = operands[0].dtype();
        let defined = on_integers(*self, dtype).is_some()
            || dtype.is_float() && *self != Unary::Not
            || dtype.is_complex() && on_complex(*self).is_some();
        ensure!(defined, "{self:?} is not defined on {dtype}");
        Ok((dtype, operands[0].shape().clone()))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let x = &operands[0];
        if let Some(kernel) = vectorized(*self).filter(|_| dtype == DType::F32) {
            let mut elements = x.to_vec::<f32>();
            kernel(&mut elements);
            Tensor::from_carrier(dtype, sizes, elements)
        } else if let Some(function) = on_integers(*self, dtype) {
            Tensor::from_carrier(dtype, sizes, x.to_vec().into_iter().map(function).collect())
        } else if let Some(function) = on_complex(*self).filter(|_| dtype.is_complex()) {
            Tensor::from_complex(dtype, sizes, x.to_complex().into_iter().map(function))
        } else if let Some(function) = on_floats(*self) {
            Tensor::from_carrier(dtype, sizes, x.to_vec().into_iter().map(function).collect())
        } else {
            let formula = as_formula(*self).expect("the shape rule leaves no other case");
            let wide = Tensor::from_carrier(DType::F64, sizes, x.to_vec::<f64>());
            let result = formula(&wide.into()).and_then(|term| Ok(term.tensor()?.to_vec::<f64>()));
            Tensor::from_carrier(dtype, sizes, result.expect("the formula takes any floats"))
        }
    }

    fn flow(&self) -> Flow {
        Flow::Combines(Convert(DType::Bool).into())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
