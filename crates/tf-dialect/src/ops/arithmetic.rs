//! Elementwise ops on several operands, with broadcasting.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::{Binary, Comparison};

use super::prelude::*;

pub(super) const OPS: OpList =
    ops![SquaredDifference, DivNoNan, AddN, ClipByValue, Select, SelectV2];

macro_rules! binary {
    ($($name:ident = $function:ident $(, $extra:ident)?;)*) => {
        pub(super) const BINARY: OpList = ops![$($name),*];
        $(
            #[doc = concat!("[`Binary::", stringify!($function), "`] of each pair of elements.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics) $(, $extra)?)]
            #[op(with = Pointwise::Binary(Binary::$function))]
            pub struct $name {
                /// The left operand.
                pub x: Value,
                /// The right operand.
                pub y: Value,
            }

            impl Semantics for $name {
                fn define(&self, m: &Math) -> Result<Terms> {
                    Ok(m[self.x].binary(Binary::$function, &m[self.y])?.into())
                }
            }
        )*
    };
}

binary! {
    // `Add` also joins strings, so its operands do not commute.
    Add = Add;
    AddV2 = Add, commutative;
    Sub = Sub;
    Mul = Mul, commutative;
    Div = Div;
    RealDiv = Div;
    FloorDiv = FloorDiv;
    FloorMod = FloorMod;
    Mod = Rem;
    TruncateMod = Rem;
    Atan2 = Atan2;
    BitwiseAnd = And, commutative;
    BitwiseOr = Or, commutative;
    BitwiseXor = Xor, commutative;
    Pow = Pow;
    Maximum = Max;
    Minimum = Min;
    LogicalAnd = And, commutative;
    LogicalOr = Or, commutative;
}

macro_rules! comparisons {
    ($($name:ident),*) => {
        pub(super) const COMPARISONS: OpList = ops![$($name),*];
        $(
            #[doc = concat!("Whether [`Comparison::", stringify!($name), "`] holds for each pair of elements.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics))]
            #[op(with = FLAGS)]
            pub struct $name {
                /// The left operand.
                pub x: Value,
                /// The right operand.
                pub y: Value,
            }

            impl Semantics for $name {
                fn define(&self, m: &Math) -> Result<Terms> {
                    Ok(m[self.x].compare(Comparison::$name, &m[self.y])?.into())
                }
            }
        )*
    };
}

comparisons!(Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual);

/// `|x - y|²`.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.SquaredDifference", pure, commutative, implements(Semantics))]
pub struct SquaredDifference {
    /// The left operand.
    pub x: Value,
    /// The right operand.
    pub y: Value,
}

impl Semantics for SquaredDifference {
    fn define(&self, m: &Math) -> Result<Terms> {
        let difference = m[self.x].sub(&m[self.y])?;
        Ok(difference.mul(&difference.conjugate()?)?.into())
    }
}

/// `x / y`, and 0 where `y` is 0.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.DivNoNan", pure, implements(Semantics))]
pub struct DivNoNan {
    /// The left operand.
    pub x: Value,
    /// The right operand.
    pub y: Value,
}

impl Semantics for DivNoNan {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.x];
        let y = &m[self.y];
        let zero = y.literal(0.0);
        Ok(y.compare(Comparison::Equal, &zero)?.select(&zero, &x.div(y)?)?.into())
    }
}

/// The sum of tensors of one shape.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.AddN", pure, implements(Semantics))]
pub struct AddN {
    /// The first term.
    pub first: Value,
    /// The other terms.
    pub others: Vec<Value>,
}

impl Semantics for AddN {
    fn define(&self, m: &Math) -> Result<Terms> {
        let add = |sum: Term, &next: &Value| sum.with_shape(m[next].shape())?.add(&m[next]);
        Ok(self.others.iter().try_fold(m[self.first].clone(), add)?.into())
    }
}

/// Limits each element to a range.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ClipByValue", pure, implements(Semantics))]
pub struct ClipByValue {
    /// The input.
    pub x: Value,
    /// The lower bound.
    pub min: Value,
    /// The upper bound.
    pub max: Value,
}

impl Semantics for ClipByValue {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].min(&m[self.max])?.max(&m[self.min])?.into())
    }
}

/// Picks from two tensors of one shape. A condition of rank 1 picks whole rows.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Select", pure, implements(Semantics))]
pub struct Select {
    /// The booleans that choose.
    pub condition: Value,
    /// Taken where `condition` holds.
    pub then_value: Value,
    /// Taken elsewhere.
    pub else_value: Value,
}

impl Semantics for Select {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.then_value].select_rows(&m[self.condition], &m[self.else_value])?.into())
    }
}

/// Picks from two tensors, with broadcasting.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.SelectV2", pure, implements(Semantics))]
pub struct SelectV2 {
    /// The booleans that choose.
    pub condition: Value,
    /// Taken where `condition` holds.
    pub then_value: Value,
    /// Taken elsewhere.
    pub else_value: Value,
}

impl Semantics for SelectV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.condition].select(&m[self.then_value], &m[self.else_value])?.into())
    }
}
