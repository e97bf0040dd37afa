//! Elementwise primitives on values. None can trap or give poison, whatever its operands.

use tensorkiln_ir::tensor::{Binary, Comparison, DType, Unary};

use super::approximations::approximate;
use super::microkernels::{Microkernels, Multiplier};
use super::value::Value;
use crate::program::{Expr, Operation};

/// `operation` on `operands`, which are the values of `parts`. `None` if there is no such instruction.
pub(super) fn apply<'c>(
    isa: &dyn Microkernels,
    operation: Operation,
    parts: &[Expr],
    operands: &[Value<'c>],
    dtype: DType,
) -> Option<Value<'c>> {
    let is_number = |at: usize| parts[at].number().is_some_and(|number| !number.is_nan());
    Some(match (operation, operands) {
        (Operation::Unary(function), &[x]) => {
            approximate(isa, function, x).or_else(|| unary(function, x))?
        }
        // Against a number, one comparison keeps a NaN too, and that is a single instruction.
        (Operation::Binary(Binary::Max), &[x, y]) if is_number(1) => y.max(x),
        (Operation::Binary(Binary::Min), &[x, y]) if is_number(1) => y.min(x),
        (Operation::Binary(Binary::Max), &[x, y]) if is_number(0) => x.max(y),
        (Operation::Binary(Binary::Min), &[x, y]) if is_number(0) => x.min(y),
        (Operation::Binary(function), &[x, y]) => binary(function, x, y)?,
        (Operation::Compare(relation), &[x, y]) => x.compare(relation, y),
        (Operation::Select, &[condition, x, y]) => condition.select(x, y),
        (Operation::Convert, &[x]) if x.dtype.is_float() && dtype.is_integer() => {
            isa.truncate(widened(isa, x), dtype)
        }
        (Operation::Convert, &[x]) => widened(isa, x).to(dtype),
        (Operation::Bitcast, &[x]) if x.dtype == DType::Bool || dtype == DType::Bool => x.to(dtype),
        (Operation::Bitcast, &[x]) => x.bits_as(dtype),
        (Operation::Requantize { result, shrinks }, &[x, fraction, shift]) => {
            isa.requantize(x, Multiplier { fraction, shift: shift.to(DType::I32), shrinks }, result)
        }
        _ => return None,
    })
}

fn unary(function: Unary, x: Value<'_>) -> Option<Value<'_>> {
    let name = match function {
        Unary::Not => return Some(x ^ -1),
        Unary::Neg => return Some(-x),
        Unary::Abs if x.dtype.is_unsigned() => return Some(x),
        Unary::Abs if x.dtype.is_signed() => "math.absi",
        _ if !x.dtype.is_float() => return None,
        // Unlike `roundeven`, every C library has it.
        Unary::Round => return Some(x.intrinsic("llvm.rint", &[])),
        Unary::Abs => "math.absf",
        Unary::Acos => "math.acos",
        Unary::Asin => "math.asin",
        Unary::Atan => "math.atan",
        Unary::Ceil => "math.ceil",
        Unary::Cos => "math.cos",
        Unary::Cosh => "math.cosh",
        Unary::Exp => "math.exp",
        Unary::Floor => "math.floor",
        Unary::Log => "math.log",
        Unary::RoundAway => "math.round",
        Unary::Sin => "math.sin",
        Unary::Sinh => "math.sinh",
        Unary::Sqrt => "math.sqrt",
        Unary::Tan => "math.tan",
        Unary::Tanh => "math.tanh",
        _ => return None,
    };
    Some(x.function(name, &[]))
}

pub(super) fn binary<'c>(function: Binary, x: Value<'c>, y: Value<'c>) -> Option<Value<'c>> {
    let is_float = x.dtype.is_float();
    let or_nan = |other: Value<'c>| if is_float { x.equals(x).select(other, x) } else { other };
    Some(match function {
        Binary::Add if x.dtype == DType::Bool => x | y,
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div if is_float => x / y,
        Binary::Rem if is_float => x % y,
        Binary::Div | Binary::Rem => divide(function, x, y),
        Binary::Max => or_nan(x.max(y)),
        Binary::Min => or_nan(x.min(y)),
        Binary::Pow if is_float => x.function("math.powf", &[y]),
        Binary::Atan2 if is_float => x.function("math.atan2", &[y]),
        Binary::And if !is_float => x & y,
        Binary::Or if !is_float => x | y,
        Binary::Xor if !is_float => x ^ y,
        Binary::ShiftLeft | Binary::ShiftRight => shift(function, x, y)?,
        _ => return None,
    })
}

/// Processors trap on a divisor of 0, and on -1 if the quotient overflows, so those divide by 1.
fn divide<'c>(function: Binary, x: Value<'c>, y: Value<'c>) -> Value<'c> {
    let negates = y.equals(if x.dtype.is_signed() { -1 } else { 0 });
    let divisor = (y.equals(0) | negates).select(y.constant(1), y);
    let dividend = negates.select(-x, x);
    if function == Binary::Div { dividend / divisor } else { dividend % divisor }
}

fn shift<'c>(function: Binary, x: Value<'c>, distance: Value<'c>) -> Option<Value<'c>> {
    let bits = x.dtype.bits();
    let limited = distance.to(DType::unsigned(bits)?).min(bits as i64 - 1);
    let is_short = limited.compare(Comparison::Equal, distance);
    Some(match function {
        Binary::ShiftLeft => is_short.select(x << limited, 0),
        _ if x.dtype.is_signed() => x >> limited,
        _ => is_short.select(x >> limited, 0),
    })
}

/// Floats of 16 bits as `f32`, and anything else as it is. No support library is called.
fn widened<'c>(isa: &dyn Microkernels, x: Value<'c>) -> Value<'c> {
    let bits = || x.bits_as(DType::U16).to(DType::U32);
    match x.dtype {
        DType::BF16 => (bits() << 16).bits_as(DType::F32),
        DType::F16 if isa.widens_halves() => x.to(DType::F32),
        DType::F16 => {
            let magnitude = (bits() & 0x7FFF) << 13;
            // A subnormal number is the difference of two normal ones, which a vector unit does not flush to 0.
            let subnormal = (magnitude + (113 << 23)).bits_as(DType::F32) - 2_f64.powi(-14);
            let finite = magnitude
                .is_below(1 << 23)
                .select(subnormal.bits_as(DType::U32), magnitude + (112 << 23));
            let unsigned = magnitude.is_below(31 << 23).select(finite, magnitude | 0xFF << 23);
            (unsigned | (bits() & 0x8000) << 16).bits_as(DType::F32)
        }
        _ => x,
    }
}
