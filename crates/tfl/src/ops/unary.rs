//! Functions of one element that have no parameters.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::Unary;

use super::prelude::*;
use super::tables::tabulated;

pub(super) const OPS: OpList = ops![Cast, Bitcast];

fn define(function: Pointwise, m: &Math, x: Value) -> Result<Term> {
    let exact = |x: &Term| function.apply(&[x]);
    match function {
        Pointwise::Unary(Unary::Exp | Unary::Rsqrt) => tabulated(m, x, i16::MAX.into(), exact),
        Pointwise::Unary(Unary::Log) => tabulated(m, x, i16::MIN.into(), exact),
        _ => exact(&m[x]),
    }
}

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
                    Ok(define($function, m, self.x)?.into())
                }
            }
        )*
    };
}

functions! {
    Abs "abs" = Pointwise::Unary(Unary::Abs),
        Builtin::new(101, (1, 13)).takes(&[F32, I32]).versions(&[version(5, (2, 12), Holds(&[I32]))])
            .int8(2, (2, 4)).int16(3, (2, 5)).scaling(Scaling::Sum);
    Ceil "ceil" = Pointwise::Unary(Unary::Ceil), Builtin::new(104, (1, 14));
    Cos "cos" = Pointwise::Unary(Unary::Cos), Builtin::new(108, (1, 14));
    Exp "exp" = Pointwise::Unary(Unary::Exp), Builtin::new(47, (1, 7)).int8(2, (2, 12)).int16(2, (2, 12));
    Floor "floor" = Pointwise::Unary(Unary::Floor), Builtin::new(8, (1, 9));
    Log "log" = Pointwise::Unary(Unary::Log), Builtin::new(73, (1, 14)).int8(2, (2, 15)).int16(2, (2, 15));
    LogicalNot "logical_not" = Pointwise::Unary(Unary::Not), Builtin::new(87, (1, 11)).takes(&[Bool]);
    Logistic "logistic" = Pointwise::Unary(Unary::Logistic), Builtin::new(14, (1, 14))
        .int8(2, (1, 14)).int16(3, (2, 3)).unit_range(0);
    Neg "neg" = Pointwise::Unary(Unary::Neg), Builtin::new(59, (1, 9)).takes(NUMBERS);
    Round "round" = Pointwise::Unary(Unary::Round), Builtin::new(116, (1, 14));
    Rsqrt "rsqrt" = Pointwise::Unary(Unary::Rsqrt), Builtin::new(76, (1, 10)).int8(2, (2, 5)).int16(3, (2, 15));
    Sign "sign" = Pointwise::Unary(Unary::Sign),
        Builtin::new(158, (2, 11)).takes(&[F32, F64, I32]).versions(&[version(2, (2, 12), Holds(&[I32]))]);
    Sin "sin" = Pointwise::Unary(Unary::Sin), Builtin::new(66, (1, 9));
    Sqrt "sqrt" = Pointwise::Unary(Unary::Sqrt), Builtin::new(75, (1, 10)).int8(2, (2, 21)).int16(2, (2, 21));
    Tanh "tanh" = Pointwise::Unary(Unary::Tanh), Builtin::new(28, (1, 14))
        .int8(2, (1, 14)).int16(3, (2, 3)).unit_range(-1);
    Square "square" = Pointwise::Square, Builtin::new(92, (1, 12));
    Relu "relu" = Pointwise::Clamp(0.0, f64::INFINITY), Builtin::new(19, (1, 5))
        .int8(2, (2, 1)).int16(3, (2, 5)).scaling(Scaling::Sum);
    Relu6 "relu6" = Pointwise::Clamp(0.0, 6.0), Builtin::new(21, (1, 5))
        .int8(2, (1, 14)).int16(3, (2, 5)).scaling(Scaling::Sum);
    ReluN1To1 "relu_n1_to_1" = Pointwise::Clamp(-1.0, 1.0), Builtin::new(20, (1, 5))
        .int8(1, (2, 1)).scaling(Scaling::Sum);
}

/// Converts to the result's element type.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.cast", pure, implements(Semantics))]
#[op(with = Builtin::new(53, (1, 5)).options(37, &[Slot::OperandType, Slot::ResultType])
    .int8(3, (2, 8)).int16(1, (2, 8)).scaling(Scaling::Selects)
    .takes(Cast::DTYPES)
    .versions(&[
        version(2, (2, 7), Involves(&[U32])),
        version(3, (2, 8), Involves(&[I8])),
        version(4, (2, 9), Involves(&[U16])),
        version(5, (2, 12), Involves(&[F16, F64])),
        version(7, (2, 17), Involves(&[BF16])),
    ]))]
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
#[op(name = "tfl.bitcast", pure, implements(Semantics), with = Builtin::new(159, (2, 13)).takes(Bitcast::DTYPES))]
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
