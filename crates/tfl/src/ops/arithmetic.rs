//! Elementwise ops of several operands, with broadcasting.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::{Binary, Comparison};
use tensorkiln_ir::text::Syntax;

use super::Activation;
use super::prelude::*;

pub(super) const OPS: OpList = ops![
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    FloorMod,
    Pow,
    Maximum,
    Minimum,
    LogicalAnd,
    LogicalOr,
    SquaredDifference,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    BitwiseXor,
    RightShift,
    Atan2,
    AddN,
    SelectV2,
];

/// Marks an op of two operands that it broadcasts against each other.
pub(crate) struct Broadcasts;

/// Marks an elementwise op with a fused activation.
pub(crate) struct Activated;

/// `%a, %b {attrs} : type`, or the generic form without quotes when the types differ.
const SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        if p.sees("(") {
            return p.generic_form(state);
        }
        let operands = p.operands()?;
        p.optional_attrs(&mut state.attrs)?;
        p.expect(":")?;
        let ty = p.ty()?;
        state.operands = p.resolve(&operands, &[ty, ty])?;
        state.result_types.push(ty);
        Ok(())
    },
    print: |p, op| {
        let ir = p.ir();
        let operands = p.ir().operands(op);
        let ty = ir.ty(ir.result(op));
        (ir.types(operands) == [ty, ty]).then_some(())?;
        p.space().values(operands).attrs(op, &[]).text(" : ").text(ty);
        Some(())
    },
};

macro_rules! activated {
    ($($name:ident $text:literal, $slots:expr;)*) => {$(
        #[doc = concat!("[`Binary::", stringify!($name), "`] of each pair of elements, then an activation.")]
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
        #[op(with = Activated, with = Broadcasts, with = SYNTAX)]
        #[op(with = Builtin::new(Opcode::$name).options(OptionsTable::$name, $slots))]
        pub struct $name {
            /// The left operand.
            pub lhs: Value,
            /// The right operand.
            pub rhs: Value,
            /// Applied to the result.
            #[op(name = "fused_activation_function")]
            pub activation: Activation,
        }

        impl $name {
            /// The op without an activation.
            pub fn of(lhs: Value, rhs: Value) -> Self {
                Self { lhs, rhs, activation: Activation::None }
            }
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                self.activation.apply(m[self.lhs].binary(Binary::$name, &m[self.rhs])?)
            }
        }
    )*};
}

const POWER_OF_TWO: Slot = Slot::Bool("pot_scale_int16");

activated! {
    Add "add", &[Activation::SLOT, POWER_OF_TWO];
    Sub "sub", &[Activation::SLOT, POWER_OF_TWO];
    Mul "mul", &[Activation::SLOT];
    Div "div", &[Activation::SLOT];
}

macro_rules! plain {
    ($($(#[$meta:meta])* $name:ident $text:literal = |$x:ident, $y:ident| $formula:expr;)*) => {$(
        #[derive(Clone, Debug, Op)]
        $(#[$meta])*
        #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
        #[op(with = Broadcasts, with = SYNTAX, with = Builtin::new(Opcode::$name))]
        pub struct $name {
            /// The left operand.
            pub lhs: Value,
            /// The right operand.
            pub rhs: Value,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let $x = &m[self.lhs];
                let $y = &m[self.rhs];
                Ok($formula?.into())
            }
        }
    )*};
}

plain! {
    /// The quotient, rounded down.
    FloorDiv "floor_div" = |x, y| x.binary(Binary::FloorDiv, y);
    /// The remainder that has the divisor's sign.
    FloorMod "floor_mod" = |x, y| x.binary(Binary::FloorMod, y);
    /// The power.
    Pow "pow" = |x, y| x.binary(Binary::Pow, y);
    /// The greater element.
    #[op(with = Pointwise::Binary(Binary::Max))]
    Maximum "maximum" = |x, y| x.max(y);
    /// The lesser element.
    #[op(with = Pointwise::Binary(Binary::Min))]
    Minimum "minimum" = |x, y| x.min(y);
    /// Whether both hold.
    LogicalAnd "logical_and" = |x, y| x.binary(Binary::And, y);
    /// Whether either holds.
    LogicalOr "logical_or" = |x, y| x.binary(Binary::Or, y);
    /// The bits in which two integers differ.
    BitwiseXor "bitwise_xor" = |x, y| x.xor(y);
    /// Shifts right by a distance that is first limited to the width.
    RightShift "right_shift" = |x, y| x.binary(Binary::ShiftRight, &y.clamp(0.0, x.dtype().bits() as f64 - 1.0)?);
    /// `(lhs - rhs)²`.
    SquaredDifference "squared_difference" = |x, y| x.sub(y)?.square();
    /// `lhs == rhs`.
    Equal "equal" = |x, y| x.compare(Comparison::Equal, y);
    /// `lhs != rhs`.
    NotEqual "not_equal" = |x, y| x.compare(Comparison::NotEqual, y);
    /// `lhs < rhs`.
    Less "less" = |x, y| x.compare(Comparison::Less, y);
    /// `lhs <= rhs`.
    LessEqual "less_equal" = |x, y| x.compare(Comparison::LessEqual, y);
    /// `lhs > rhs`.
    Greater "greater" = |x, y| x.compare(Comparison::Greater, y);
    /// `lhs >= rhs`.
    GreaterEqual "greater_equal" = |x, y| x.compare(Comparison::GreaterEqual, y);
}

/// The angle of each point. Both operands have one shape.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.atan2", pure, implements(Semantics), with = Builtin::new(Opcode::Atan2))]
pub struct Atan2 {
    /// The ordinates.
    pub y: Value,
    /// The abscissas.
    pub x: Value,
}

impl Semantics for Atan2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.y].binary(Binary::Atan2, &m[self.x].with_shape(m[self.y].shape())?)?.into())
    }
}

/// The sum of tensors of one shape.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.add_n", pure, implements(Semantics), with = Builtin::new(Opcode::AddN))]
pub struct AddN {
    /// The first term.
    pub first: Value,
    /// The other terms.
    pub others: Vec<Value>,
}

impl Semantics for AddN {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(self
            .others
            .iter()
            .try_fold(m[self.first].clone(), |sum, &next| sum.add(&m[next]))?
            .into())
    }
}

/// Picks from two tensors.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.select_v2", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::SelectV2))]
pub struct SelectV2 {
    /// The booleans that choose.
    pub condition: Value,
    /// Taken where `condition` holds.
    pub x: Value,
    /// Taken elsewhere.
    pub y: Value,
}

impl Semantics for SelectV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.condition].select(&m[self.x], &m[self.y])?.into())
    }
}
