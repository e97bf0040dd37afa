use super::{Flow, Rule};
use crate::carrier::with_carrier;
use crate::{DType, Result, Shape, Tensor, Term, ensure};

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "these are the functions of their names")]
pub enum Unary {
    Abs,
    Ceil,
    Cos,
    Erf,
    Erfc,
    Exp,
    Expm1,
    Floor,
    Log,
    Log1p,
    Logistic,
    Neg,
    /// Logical on booleans, bitwise on integers.
    Not,
    /// To the nearest integer, and ties to the even one.
    Round,
    Rsqrt,
    Sign,
    Sin,
    Sqrt,
    Tanh,
}

impl Term {
    /// Applies `function` to each element.
    pub fn unary(&self, function: Unary) -> Result<Term> {
        Term::apply(function, &[self])
    }

    /// Converts each element. Floats are truncated towards zero, and integers wrap.
    pub fn convert(&self, dtype: DType) -> Result<Term> {
        if dtype == self.dtype() { Ok(self.clone()) } else { Term::apply(Convert(dtype), &[self]) }
    }
}

/// Every function is computed in `f64`, so results are correctly rounded for narrower floats.
fn on_floats(function: Unary) -> fn(f64) -> f64 {
    match function {
        Unary::Abs => f64::abs,
        Unary::Ceil => f64::ceil,
        Unary::Cos => libm::cos,
        Unary::Erf => libm::erf,
        Unary::Erfc => libm::erfc,
        Unary::Exp => libm::exp,
        Unary::Expm1 => libm::expm1,
        Unary::Floor => f64::floor,
        Unary::Log => libm::log,
        Unary::Log1p => libm::log1p,
        Unary::Logistic => |x| 1.0 / (1.0 + libm::exp(-x)),
        Unary::Neg => |x| -x,
        Unary::Round => f64::round_ties_even,
        Unary::Rsqrt => |x| 1.0 / x.sqrt(),
        Unary::Sign => |x| if x == 0.0 { x } else { x.signum() },
        Unary::Sin => libm::sin,
        Unary::Sqrt => f64::sqrt,
        Unary::Tanh => libm::tanh,
        Unary::Not => unreachable!("the shape rule rejects floats"),
    }
}

fn on_integers(function: Unary, dtype: DType) -> Option<fn(i64) -> i64> {
    Some(match function {
        Unary::Not if dtype == DType::Bool => |x| x ^ 1,
        _ if dtype == DType::Bool => return None,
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
        let defined = match dtype.integer_range() {
            Some(_) => on_integers(*self, dtype).is_some(),
            None => *self != Unary::Not && dtype != DType::String,
        };
        ensure!(defined, "{self:?} is not defined on {dtype}");
        Ok((dtype, operands[0].shape().clone()))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let x = &operands[0];
        match on_integers(*self, dtype).filter(|_| !dtype.is_float()) {
            Some(function) => {
                Tensor::from_carrier(dtype, sizes, x.to_vec().into_iter().map(function).collect())
            }
            None => Tensor::from_carrier(
                dtype,
                sizes,
                x.to_vec().into_iter().map(on_floats(*self)).collect(),
            ),
        }
    }

    fn flow(&self) -> Flow {
        Flow::Combines(Convert(DType::Bool).into())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Convert(DType);

impl Rule for Convert {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        Ok((self.0, operands[0].shape().clone()))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let x = &operands[0];
        with_carrier!(x.dtype(), T => Tensor::from_carrier(dtype, sizes, x.to_vec::<T>()))
    }

    fn flow(&self) -> Flow {
        Flow::Combines(Convert(DType::Bool).into())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
