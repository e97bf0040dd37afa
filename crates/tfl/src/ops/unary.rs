//! Functions of one element that have no parameters.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::Unary;

use super::prelude::*;

pub(super) const OPS: OpList = ops![Cast, Bitcast];

macro_rules! functions {
    ($($name:ident $text:literal = $function:expr, $builtin:expr;)*) => {
        pub(super) const FUNCTIONS: OpList = ops![$($name),*];
        $(
            #[doc = concat!("`", stringify!($function), "` of each element.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
            #[op(with = $function, with = $builtin)]
            pub struct $name {
                /// The input.
                pub x: Value,
            }

            impl Semantics for $name {
                fn define(&self, m: &Math) -> Result<Terms> {
                    Ok($function.apply(&[&m[self.x]])?.into())
                }
            }
        )*
    };
}

functions! {
    Abs "abs" = Pointwise::Unary(Unary::Abs),
        Builtin::new(101);
    Ceil "ceil" = Pointwise::Unary(Unary::Ceil), Builtin::new(104);
    Cos "cos" = Pointwise::Unary(Unary::Cos), Builtin::new(108);
    Exp "exp" = Pointwise::Unary(Unary::Exp), Builtin::new(47);
    Floor "floor" = Pointwise::Unary(Unary::Floor), Builtin::new(8);
    Log "log" = Pointwise::Unary(Unary::Log), Builtin::new(73);
    LogicalNot "logical_not" = Pointwise::Unary(Unary::Not), Builtin::new(87);
    Logistic "logistic" = Pointwise::Unary(Unary::Logistic), Builtin::new(14);
    Neg "neg" = Pointwise::Unary(Unary::Neg), Builtin::new(59);
    Round "round" = Pointwise::Unary(Unary::Round), Builtin::new(116);
    Rsqrt "rsqrt" = Pointwise::Unary(Unary::Rsqrt), Builtin::new(76);
    Sign "sign" = Pointwise::Unary(Unary::Sign),
        Builtin::new(158);
    Sin "sin" = Pointwise::Unary(Unary::Sin), Builtin::new(66);
    Sqrt "sqrt" = Pointwise::Unary(Unary::Sqrt), Builtin::new(75);
    Tanh "tanh" = Pointwise::Unary(Unary::Tanh), Builtin::new(28);
    Square "square" = Pointwise::Square, Builtin::new(92);
    Relu "relu" = Pointwise::Clamp(0.0, f64::INFINITY), Builtin::new(19);
    Relu6 "relu6" = Pointwise::Clamp(0.0, 6.0), Builtin::new(21);
    ReluN1To1 "relu_n1_to_1" = Pointwise::Clamp(-1.0, 1.0), Builtin::new(20);
}

/// Converts to the result's element type.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.cast", pure, implements(Semantics))]
#[op(with = Builtin::new(53).options(37, &[Slot::OperandType, Slot::ResultType]))]
pub struct Cast {
    /// The input.
    pub input: Value,
}

impl Cast {
    /// The types from and to which the kernel converts.
    pub const DTYPES: &[DType] =
        &[F32, F16, BF16, F64, I64, I32, I16, I8, U32, U16, U8, Bool, DType::C64];
}

impl Semantics for Cast {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].convert(m.result_dtype()?)?.into())
    }
}

/// The same bits as the result's element type. If the widths differ, the last axis makes up for it.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.bitcast", pure, implements(Semantics), with = Builtin::new(159))]
pub struct Bitcast {
    /// The input.
    pub input: Value,
}

impl Bitcast {
    /// The types from and to which the kernel converts.
    pub const DTYPES: &[DType] =
        &[F32, F16, BF16, F64, I64, I32, I16, I8, DType::U64, U32, U16, U8, DType::C64];
}

impl Semantics for Bitcast {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].bitcast(m.result_dtype()?)?.into())
    }
}
