//! Elementary functions from `exp`, `log`, `tanh`, `sin`, `cos`, `sqrt` and `atan2`, in forms that
//! keep their digits near zero and do not overflow early.

use std::f64::consts::LN_2;

use crate::Unary::{self, *};
use crate::{Binary, Result, Term};

/// Beyond this, `x² ± 1` is `x²` even in `f64`.
const LARGE: f64 = 1e9;

pub(super) fn formula(function: Unary) -> Option<fn(&Term) -> Result<Term>> {
    Some(match function {
        Acos => |x| other_leg(x)?.binary(Binary::Atan2, x),
        Asin => |x| x.binary(Binary::Atan2, &other_leg(x)?),
        Atan => |x| x.binary(Binary::Atan2, &x.literal(1.0)),
        Acosh => |x| {
            let excess = x.offset(-1.0)?;
            let root = excess.unary(Sqrt)?.mul(&x.offset(1.0)?.unary(Sqrt)?)?;
            or_log_of_twice(x, &excess.add(&root)?.unary(Log1p)?)
        },
        Asinh => |x| {
            let size = x.unary(Abs)?;
            let square = size.square()?;
            let excess = square.div(&square.offset(1.0)?.unary(Sqrt)?.offset(1.0)?)?.add(&size)?;
            or_log_of_twice(&size, &excess.unary(Log1p)?)?.mul(&x.unary(Sign)?)
        },
        Atanh => |x| {
            let far = x.offset(1.0)?.unary(Log)?.sub(&x.literal(1.0).sub(x)?.unary(Log)?)?;
            x.unary(Abs)?.is_below(1.0 / 7.0)?.select(&small_atanh(x, 1.0)?, &far.scale(0.5)?)
        },
        Cbrt => |x| x.unary(Abs)?.binary(Binary::Pow, &x.literal(1.0 / 3.0))?.mul(&x.unary(Sign)?),
        Cosh => |x| {
            let root = x.unary(Abs)?.scale(0.5)?.unary(Exp)?;
            root.scale(0.5)?.mul(&root)?.add(&x.unary(Abs)?.unary(Neg)?.unary(Exp)?.scale(0.5)?)
        },
        Sinh => |x| x.unary(Tanh)?.mul(&x.unary(Cosh)?),
        Expm1 => |x| x.scale(0.5)?.unary(Tanh)?.mul(&x.unary(Exp)?.offset(1.0)?),
        Log1p => |x| {
            // `log(1 + x) = 2 atanh(x / (2 + x))`.
            let near = small_atanh(&x.div(&x.offset(2.0)?)?, 2.0)?;
            x.unary(Abs)?.is_below(0.25)?.select(&near, &x.offset(1.0)?.unary(Log)?)
        },
        RoundAway => |x| {
            let size = x.unary(Abs)?;
            let whole = x.unary(Abs)?.unary(Floor)?;
            let rounded = size.sub(&whole)?.is_below(0.5)?.select(&whole, &whole.offset(1.0)?)?;
            rounded.mul(&x.unary(Sign)?)
        },
        Tan => |x| x.unary(Sin)?.div(&x.unary(Cos)?),
        _ => return None,
    })
}

/// `sqrt(1 - x²)`.
fn other_leg(x: &Term) -> Result<Term> {
    x.subtracted_from(1.0)?.mul(&x.offset(1.0)?)?.unary(Sqrt)
}

fn or_log_of_twice(x: &Term, otherwise: &Term) -> Result<Term> {
    x.is_above(LARGE)?.select(&x.unary(Log)?.offset(LN_2)?, otherwise)
}

/// The textbook forms, which lose digits near their branch points.
pub(super) fn on_complex(function: Unary, z: &Term) -> Option<Result<Term>> {
    let rotated = |function| {
        let i = Term::from(crate::Tensor::scalar(z.dtype(), [0.0, 1.0]));
        z.mul(&i)?.unary(function)?.div(&i)
    };
    let formula = || match function {
        Cosh => z.unary(Exp)?.add(&z.unary(Neg)?.unary(Exp)?)?.scale(0.5),
        Sinh => z.unary(Expm1)?.sub(&z.unary(Neg)?.unary(Expm1)?)?.scale(0.5),
        Asinh => {
            // The function is odd, and only the right half plane is free of cancellation.
            let sign = z.parts()?[0].is_below(0.0)?.select(&z.literal(-1.0), &z.literal(1.0))?;
            z.square()?.offset(1.0)?.unary(Sqrt)?.add(&z.mul(&sign)?)?.unary(Log)?.mul(&sign)
        }
        Acosh => z.offset(1.0)?.unary(Sqrt)?.mul(&z.offset(-1.0)?.unary(Sqrt)?)?.add(z)?.unary(Log),
        Atanh => z.unary(Log1p)?.sub(&z.unary(Neg)?.unary(Log1p)?)?.scale(0.5),
        Asin => rotated(Asinh),
        Atan => rotated(Atanh),
        Tan => rotated(Tanh),
        _ => z.unary(Asin)?.subtracted_from(std::f64::consts::FRAC_PI_2),
    };
    matches!(function, Cosh | Sinh | Asinh | Acosh | Atanh | Asin | Atan | Tan | Acos).then(formula)
}

/// `factor * atanh(x)` by its series, which has all digits up to 1/7.
fn small_atanh(x: &Term, factor: f64) -> Result<Term> {
    let terms = if x.dtype().bits() > 32 { 10 } else { 4 };
    let series: Vec<f64> = (0..terms).map(|k| factor / f64::from(2 * k + 1)).collect();
    x.square()?.polynomial(&series)?.mul(x)
}
