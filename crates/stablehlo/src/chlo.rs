//! CHLO: the functions that front ends have and StableHLO lacks, and its ops with broadcasting.

use tensorkiln_ir::Dialect;
use tensorkiln_ir::interfaces::Pointwise;

use crate::ops::prelude::*;
use crate::ops::{CONSTANT_SYNTAX, Compare, apply, shift_right};

/// The `chlo` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[
        FUNCTIONS,
        FORMULAS,
        BROADCASTING,
        ops![Constant, ConstantLike, BroadcastCompare, BroadcastSelect, TopK],
    ],
    accepts_refined_operands: true,
    parse_attr: crate::attrs::parse,
    verify: crate::verify::any_op,
    constant: crate::ops::constant,
    bytecode: Some(&crate::bytecode::CHLO),
    ..Dialect::named("chlo")
};

macro_rules! functions {
    ($($name:ident $text:literal: $takes:ident,)*) => {
        const FUNCTIONS: OpList = ops![$($name),*];
        $(
            #[doc = concat!("[`Unary::", stringify!($name), "`] of each element.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("chlo.", $text), dialect = DIALECT, pure, elementwise, implements(Semantics))]
            #[op(syntax = "{operand} {attrs} : {operand_types} -> {result_types}")]
            #[op(with = Pointwise::Unary(Unary::$name), with = Takes::$takes)]
            pub struct $name {
                /// The input.
                pub operand: Value,
            }

            impl Semantics for $name {
                fn define(&self, m: &Math) -> Result<Terms> {
                    Ok(m[self.operand].unary(Unary::$name)?.into())
                }
            }
        )*
    };
}

functions! {
    Acos "acos": INEXACT,
    Acosh "acosh": INEXACT,
    Asin "asin": INEXACT,
    Asinh "asinh": INEXACT,
    Atan "atan": INEXACT,
    Atanh "atanh": INEXACT,
    BesselI1e "bessel_i1e": FLOATS,
    Cosh "cosh": INEXACT,
    Digamma "digamma": FLOATS,
    Erf "erf": FLOATS,
    Erfc "erfc": FLOATS,
    ErfInv "erf_inv": FLOATS,
    Lgamma "lgamma": FLOATS,
    Sinh "sinh": INEXACT,
    Tan "tan": INEXACT,
}

elementwise_formulas! { DIALECT, "chlo.", "{operands} {attrs} : {operand_types} -> {result_types}", m;
    /// The complex conjugate.
    Conj "conj": INEXACT = |operand| operand.conjugate()?;
    /// Whether a float is infinite.
    IsInf "is_inf": FLOATS = |operand| operand.magnitude()?.equals(f64::INFINITY)?;
    /// Whether a float is negative infinity.
    IsNegInf "is_neg_inf": FLOATS = |operand| operand.equals(f64::NEG_INFINITY)?;
    /// Whether a float is positive infinity.
    IsPosInf "is_pos_inf": FLOATS = |operand| operand.equals(f64::INFINITY)?;
    /// Each element times itself.
    #[op(with = Pointwise::Square)]
    Square "square": NUMBERS = |operand| operand.square()?;
    /// The next float from `x` towards `y`.
    NextAfter "next_after": FLOATS = |x, y| x.next_after(y)?;
    /// The `n`th derivative of the digamma function.
    Polygamma "polygamma": FLOATS = |n, x| n.polygamma(x)?;
    /// Hurwitz's zeta function.
    Zeta "zeta": FLOATS = |x, q| x.zeta(q)?;
    /// The upper half of a product of integers.
    Mulhi "mulhi": INTEGERS = |lhs, rhs| lhs.high_product(rhs)?;
}

/// The operands at one rank. `places` says where the axes of the one with fewer go.
fn aligned(m: &Math, operands: [Value; 2], places: &Option<Ints>) -> Result<[Term; 2]> {
    let [x, y] = operands.map(|operand| m[operand].clone());
    let Some(places) = places else { return Ok([x, y]) };
    let rank = x.rank()?.max(y.rank()?);
    let [x, y] = [x, y].map(|operand| {
        if operand.rank()? == rank {
            Ok(operand)
        } else {
            operand.spread(&places.axes(rank)?, rank)
        }
    });
    Ok([x?, y?])
}

macro_rules! broadcasting {
    ($($name:ident $text:literal = $formula:expr;)*) => {
        const BROADCASTING: OpList = ops![$($name),*];
        $(
            #[doc = concat!("`", $text, "`, with broadcasting.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("chlo.broadcast_", $text), dialect = DIALECT, pure, implements(Semantics))]
            #[op(syntax = "{operands} {attrs} : {signature}")]
            pub struct $name {
                /// The left operand.
                pub lhs: Value,
                /// The right operand.
                pub rhs: Value,
                /// Where the axes of the operand of lower rank go. By default they are the last.
                pub broadcast_dimensions: Option<Ints>,
            }

            impl Semantics for $name {
                fn define(&self, m: &Math) -> Result<Terms> {
                    let [x, y] = aligned(m, [self.lhs, self.rhs], &self.broadcast_dimensions)?;
                    Ok($formula(&x, &y)?.into())
                }
            }
        )*
    };
}

fn binary(function: Binary) -> impl Fn(&Term, &Term) -> Result<Term> {
    move |x, y| apply(Pointwise::Binary(function), &[x, y])
}

fn shift(arithmetic: bool) -> impl Fn(&Term, &Term) -> Result<Term> {
    move |x, y| shift_right(x, y, arithmetic)
}

broadcasting! {
    BroadcastAdd "add" = binary(Binary::Add);
    BroadcastAnd "and" = binary(Binary::And);
    BroadcastAtan2 "atan2" = binary(Binary::Atan2);
    BroadcastComplex "complex" = Term::with_imaginary;
    BroadcastDivide "divide" = binary(Binary::Div);
    BroadcastMaximum "maximum" = binary(Binary::Max);
    BroadcastMinimum "minimum" = binary(Binary::Min);
    BroadcastMultiply "multiply" = binary(Binary::Mul);
    BroadcastNextAfter "next_after" = Term::next_after;
    BroadcastOr "or" = binary(Binary::Or);
    BroadcastPolygamma "polygamma" = Term::polygamma;
    BroadcastPower "power" = binary(Binary::Pow);
    BroadcastRemainder "remainder" = binary(Binary::Rem);
    BroadcastShiftLeft "shift_left" = binary(Binary::ShiftLeft);
    BroadcastShiftRightArithmetic "shift_right_arithmetic" = shift(true);
    BroadcastShiftRightLogical "shift_right_logical" = shift(false);
    BroadcastSubtract "subtract" = binary(Binary::Sub);
    BroadcastXor "xor" = binary(Binary::Xor);
    BroadcastZeta "zeta" = Term::zeta;
}

/// `compare`, with broadcasting.
#[derive(Clone, Debug, Op)]
#[op(name = "chlo.broadcast_compare", dialect = DIALECT, pure, implements(Semantics))]
#[op(syntax = "{operands} {attrs} : {signature}")]
pub struct BroadcastCompare {
    /// The left operand.
    pub lhs: Value,
    /// The right operand.
    pub rhs: Value,
    /// Where the axes of the operand of lower rank go. By default they are the last.
    pub broadcast_dimensions: Option<Ints>,
    /// The relation.
    pub comparison_direction: Direction,
    /// The ordering. By default it follows from the element type.
    pub compare_type: Option<Order>,
}

impl Semantics for BroadcastCompare {
    fn define(&self, m: &Math) -> Result<Terms> {
        let &Self { lhs, rhs, comparison_direction, compare_type, .. } = self;
        let [x, y] = aligned(m, [lhs, rhs], &self.broadcast_dimensions)?;
        Ok(Compare { lhs, rhs, comparison_direction, compare_type }.apply(&x, &y)?.into())
    }
}

/// `select`, with broadcasting.
#[derive(Clone, Debug, Op)]
#[op(name = "chlo.broadcast_select", dialect = DIALECT, pure, implements(Semantics))]
#[op(syntax = "{operands} {attrs} : {signature}")]
pub struct BroadcastSelect {
    /// The booleans that choose.
    pub pred: Value,
    /// Taken where `pred` holds.
    pub on_true: Value,
    /// Taken elsewhere.
    pub on_false: Value,
}

impl Semantics for BroadcastSelect {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.pred].select(&m[self.on_true], &m[self.on_false])?.into())
    }
}

/// A tensor.
#[derive(Clone, Debug, Op)]
#[op(name = "chlo.constant", dialect = DIALECT, pure, constant, with = CONSTANT_SYNTAX)]
pub struct Constant {
    /// The elements.
    pub value: Attr,
}

/// A number, repeated to the shape of the operand.
#[derive(Clone, Debug, Op)]
#[op(name = "chlo.constant_like", dialect = DIALECT, pure, implements(Semantics))]
pub struct ConstantLike {
    /// The tensor whose shape counts.
    pub operand: Value,
    /// The number.
    pub value: Attr,
}

impl Semantics for ConstantLike {
    fn define(&self, m: &Math) -> Result<Terms> {
        let like =
            self.value.ty().ok_or(Error::Invalid("the value must be a number".into()))?.term()?;
        let number = match self.value {
            Attr::Bool(value) => like.integer(value.into()),
            Attr::Int(value, _) => like.integer(value),
            Attr::Float(bits, _) => like.literal(f64::from_bits(bits)),
            _ => return Err(Error::Unsupported(format!("the number {}", self.value))),
        };
        Ok(number.broadcast_to(m[self.operand].dims()?)?.into())
    }
}

/// The `k` greatest elements along the last axis in descending order, and their positions.
#[derive(Clone, Debug, Op)]
#[op(name = "chlo.top_k", dialect = DIALECT, results = 2, pure, implements(Semantics))]
#[op(
    syntax = "({operand}, k = {k}{?, is_stable = {is_stable}?}) {attrs} : {operand_types} -> ({result_types})"
)]
pub struct TopK {
    /// The input.
    pub operand: Value,
    /// How many to keep.
    pub k: i64,
    /// Whether equal elements must keep their order.
    pub is_stable: Option<bool>,
}

impl Semantics for TopK {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.operand].top(Ints(vec![self.k]).dims()?[0])?.to_vec().into())
    }
}
