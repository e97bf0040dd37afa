//! Unary elementwise ops without attributes.

use tensorkiln_ir::Ir;
use tensorkiln_ir::interfaces::{Pointwise, Quantization};
use tensorkiln_ir::tensor::Unary;

use super::prelude::*;
use super::{Activation, Mul};

pub(super) const OPS: OpList = ops![Cast, Bitcast];

macro_rules! functions {
    ($($name:ident $text:literal = $function:expr;)*) => {
        pub(super) const FUNCTIONS: OpList = ops![$($name),*];
        $(
            #[doc = concat!("`", stringify!($function), "` of each element.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
            #[op(with = $function, with = Builtin::new(Opcode::$name))]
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
    Abs "abs" = Pointwise::Unary(Unary::Abs);
    Ceil "ceil" = Pointwise::Unary(Unary::Ceil);
    Cos "cos" = Pointwise::Unary(Unary::Cos);
    Exp "exp" = Pointwise::Unary(Unary::Exp);
    Floor "floor" = Pointwise::Unary(Unary::Floor);
    Log "log" = Pointwise::Unary(Unary::Log);
    LogicalNot "logical_not" = Pointwise::Unary(Unary::Not);
    Logistic "logistic" = Pointwise::Unary(Unary::Logistic);
    Neg "neg" = Pointwise::Unary(Unary::Neg);
    Round "round" = Pointwise::Unary(Unary::Round);
    Rsqrt "rsqrt" = Pointwise::Unary(Unary::Rsqrt);
    Sign "sign" = Pointwise::Unary(Unary::Sign);
    Sin "sin" = Pointwise::Unary(Unary::Sin);
    Sqrt "sqrt" = Pointwise::Unary(Unary::Sqrt);
    Tanh "tanh" = Pointwise::Unary(Unary::Tanh);
    Square "square" = Pointwise::Square;
    Relu "relu" = Pointwise::Clamp(0.0, f64::INFINITY);
    Relu6 "relu6" = Pointwise::Clamp(0.0, 6.0);
    ReluN1To1 "relu_n1_to_1" = Pointwise::Clamp(-1.0, 1.0);
}

/// Converts to the result's element type.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.cast", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::Cast)
    .options(OptionsTable::Cast, &[Slot::OperandType, Slot::ResultType]))]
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
#[op(name = "tfl.bitcast", pure, implements(Semantics), with = Builtin::new(Opcode::Bitcast))]
#[op(with = Quantization::Bitcast)]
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

impl Square {
    /// The `x` of which `value` is `square(x)` or `x * x`.
    pub fn base(ir: &Ir, value: Value) -> Option<Value> {
        match (ir.producer(value), ir.producer(value)) {
            (Some(Self { x }), _) => Some(x),
            (_, Some(Mul { lhs, rhs, activation: Activation::None })) if lhs == rhs => Some(lhs),
            _ => None,
        }
    }
}
