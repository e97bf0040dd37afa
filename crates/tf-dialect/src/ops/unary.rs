//! Unary elementwise ops.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::Unary;

use super::prelude::*;

pub(super) const OPS: OpList = ops![LeakyRelu, Cast];

/// The factor by which [`Selu`] scales.
pub const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
/// The negative limit of [`Selu`], before scaling.
pub const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;

macro_rules! functions {
    (
        primitive { $($primitive:ident = $function:expr),* $(,)? }
        composite { $($(#[$doc:meta])* $composite:ident = |$x:ident| $formula:expr;)* }
    ) => {
        pub(super) const FUNCTIONS: OpList = ops![$($primitive,)* $($composite),*];
        $(functions!(
            @op $primitive, |x| $function.apply(&[x]),
            #[doc = concat!("`", stringify!($function), "` of each element.")]
            #[op(with = $function)]
        );)*
        $(functions!(@op $composite, |$x| $formula, $(#[$doc])*);)*
    };
    (@op $name:ident, |$x:ident| $formula:expr, $(#[$meta:meta])*) => {
        #[derive(Clone, Debug, Op)]
        $(#[$meta])*
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics))]
        pub struct $name {
            /// The input.
            pub x: Value,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let $x = &m[self.x];
                Ok($formula?.into())
            }
        }
    };
}

functions! {
    primitive {
        Abs = Pointwise::Unary(Unary::Abs),
        Acos = Pointwise::Unary(Unary::Acos),
        Acosh = Pointwise::Unary(Unary::Acosh),
        Asin = Pointwise::Unary(Unary::Asin),
        Asinh = Pointwise::Unary(Unary::Asinh),
        Atan = Pointwise::Unary(Unary::Atan),
        Atanh = Pointwise::Unary(Unary::Atanh),
        BesselI1e = Pointwise::Unary(Unary::BesselI1e),
        Cosh = Pointwise::Unary(Unary::Cosh),
        Digamma = Pointwise::Unary(Unary::Digamma),
        Lgamma = Pointwise::Unary(Unary::Lgamma),
        Sinh = Pointwise::Unary(Unary::Sinh),
        Tan = Pointwise::Unary(Unary::Tan),
        Erfinv = Pointwise::Unary(Unary::ErfInv),
        Invert = Pointwise::Unary(Unary::Not),
        Rint = Pointwise::Unary(Unary::Round),
        Ceil = Pointwise::Unary(Unary::Ceil),
        Cos = Pointwise::Unary(Unary::Cos),
        Erf = Pointwise::Unary(Unary::Erf),
        Erfc = Pointwise::Unary(Unary::Erfc),
        Exp = Pointwise::Unary(Unary::Exp),
        Expm1 = Pointwise::Unary(Unary::Expm1),
        Floor = Pointwise::Unary(Unary::Floor),
        Log = Pointwise::Unary(Unary::Log),
        Log1p = Pointwise::Unary(Unary::Log1p),
        LogicalNot = Pointwise::Unary(Unary::Not),
        Neg = Pointwise::Unary(Unary::Neg),
        Round = Pointwise::Unary(Unary::Round),
        Rsqrt = Pointwise::Unary(Unary::Rsqrt),
        Sigmoid = Pointwise::Unary(Unary::Logistic),
        Sign = Pointwise::Unary(Unary::Sign),
        Sin = Pointwise::Unary(Unary::Sin),
        Sqrt = Pointwise::Unary(Unary::Sqrt),
        Tanh = Pointwise::Unary(Unary::Tanh),
        Square = Pointwise::Square,
        Relu = Pointwise::Clamp(0.0, f64::INFINITY),
        Relu6 = Pointwise::Clamp(0.0, 6.0),
    }
    composite {
        /// `1 / x`.
        Reciprocal = |x| x.literal(1.0).div(x);
        /// The exponential linear unit.
        Elu = |x| x.elu();
        /// The scaled exponential linear unit.
        Selu = |x| {
            let below_zero = x.unary(Unary::Expm1)?.mul(&x.literal(SELU_ALPHA))?;
            x.if_positive_else(&below_zero)?.mul(&x.literal(SELU_SCALE))
        };
        /// `log(1 + exp(x))`.
        Softplus = |x| {
            let small = x.unary(Unary::Abs)?.unary(Unary::Neg)?.unary(Unary::Exp)?;
            x.clamp(0.0, f64::INFINITY)?.add(&small.unary(Unary::Log1p)?)
        };
        /// `x / (1 + |x|)`.
        Softsign = |x| x.div(&x.unary(Unary::Abs)?.add(&x.literal(1.0))?);
    }
}

/// Scales negative elements by `alpha`.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.LeakyRelu", pure, implements(Semantics))]
pub struct LeakyRelu {
    /// The input.
    pub x: Value,
    /// The slope below zero.
    #[op(default = 0.2)]
    pub alpha: f32,
}

impl Semantics for LeakyRelu {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].leaky_relu(&m[self.x].literal(self.alpha.into()))?.into())
    }
}

/// Converts to the result's type.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Cast", pure, implements(Semantics))]
#[op(with = Outputs(&[Output::only(Element::Attr("DstT"))]))]
pub struct Cast {
    /// The input.
    pub x: Value,
    /// Whether a float loses its last bits by truncation instead of by rounding.
    #[op(name = "Truncate", default)]
    pub truncate: bool,
}

impl Semantics for Cast {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.x];
        let dtype = m.result_dtype()?;
        if self.truncate && dtype.is_float() && dtype != x.dtype() {
            return Ok(Term::unknown(dtype, x.shape().clone()).into());
        }
        Ok(x.convert(dtype)?.into())
    }
}
