//! Integer functions from wrapping arithmetic, `xor` and the arithmetic shift.

use crate::{Binary, Comparison, DType, Result, Tensor, Term, Unary};

pub(super) fn unary(function: Unary, x: &Term) -> Option<Result<Term>> {
    let formula: fn(&Term) -> Result<Term> = match function {
        Unary::Not => |x| x.integer(-1).sub(x),
        Unary::Neg => |x| x.integer(0).sub(x),
        Unary::Abs => |x| x.max(&x.unary(Unary::Neg)?),
        Unary::Sign if x.dtype().is_signed() => |x| x.clamp(-1.0, 1.0),
        _ => return None,
    };
    Some(formula(x))
}

pub(super) fn binary(function: Binary, x: &Term, y: &Term) -> Option<Result<Term>> {
    let formula: fn(&Term, &Term) -> Result<Term> = match function {
        Binary::Rem => |x, y| x.sub(&x.div(y)?.mul(y)?),
        Binary::FloorDiv if x.dtype().is_unsigned() => Term::div,
        Binary::FloorDiv if x.dtype() == DType::I64 => long_floor_quotient,
        Binary::Div if x.dtype() == DType::I64 => long_quotient,
        Binary::FloorDiv => floor_quotient,
        Binary::And if x.dtype().is_signed() => and,
        Binary::Or if x.dtype().is_signed() => |x, y| x.xor(y)?.add(&x.and(y)?),
        Binary::ShiftLeft => |x, y| x.mul(&by_distance(y, 0, |distance| 1 << distance)?),
        Binary::ShiftRight if x.dtype().is_unsigned() => shift_in_zeros,
        Binary::Div if x.dtype().is_unsigned() => unsigned_quotient,
        Binary::Max => |x, y| x.compare(Comparison::Less, y)?.select(y, x),
        Binary::Min => |x, y| x.compare(Comparison::Less, y)?.select(x, y),
        _ => return None,
    };
    Some(formula(x, y))
}

/// Division rounds towards zero, which is one too high if the rest and the divisor differ in sign.
fn floor_quotient(x: &Term, y: &Term) -> Result<Term> {
    let quotient = x.div(y)?;
    let rest = x.sub(&quotient.mul(y)?)?;
    let is_high = (rest.is_below(0.0)?.and(&y.is_above(0.0)?)?)
        .or(&rest.is_above(0.0)?.and(&y.is_below(0.0)?)?)?;
    quotient.sub(&is_high.convert(x.dtype())?)
}

/// Long division, whose digits come from `f32`. Each round gains over 21 bits, and the last is exact since the
/// remainder has been taken away.
fn long_floor_quotient(x: &Term, y: &Term) -> Result<Term> {
    const MAX_DIGIT: f64 = 9.223_371e18;
    let divisor = y.convert(DType::F32)?;
    let digit = |rest: &Term| rest.convert(DType::F32)?.div(&divisor);
    let mut quotient = digit(x)?.clamp(-MAX_DIGIT, MAX_DIGIT)?.convert(DType::I64)?;
    let whole = x.sub(&x.binary(Binary::FloorMod, y)?)?;
    for _ in 0..2 {
        let rest = whole.sub(&quotient.mul(y)?)?;
        quotient = quotient.add(&digit(&rest)?.unary(Unary::Round)?.convert(DType::I64)?)?;
    }
    Ok(quotient)
}

fn long_quotient(x: &Term, y: &Term) -> Result<Term> {
    let floor = long_floor_quotient(x, y)?;
    let is_low = floor.is_below(0.0)?.and(&floor.mul(y)?.compare(Comparison::NotEqual, x)?)?;
    floor.add(&is_low.convert(DType::I64)?)
}

/// `a + b - (a ^ b)` is twice `a & b`, which loses the top bit. So it is applied to halves, and the
/// lowest bits are multiplied.
fn and(x: &Term, y: &Term) -> Result<Term> {
    let half = |x: &Term| x.binary(Binary::ShiftRight, &x.integer(1));
    let lowest = |x: &Term| x.sub(&half(x)?.scale(2.0)?);
    if y.tensor().is_ok_and(|mask| mask.len() == 1 && mask.uniform_value() == Some(1.0)) {
        return lowest(x)?.mul(y);
    }
    let a = half(x)?;
    let b = half(y)?;
    a.add(&b)?.sub(&a.xor(&b)?)?.add(&lowest(x)?.mul(&lowest(y)?)?)
}

fn signed(x: &Term) -> Result<Term> {
    x.bitcast(DType::signed(x.dtype().bits()).expect("every unsigned width has a signed type"))
}

/// Looks up `entry` of each distance, or `beyond` for one that shifts all bits out.
fn by_distance(distance: &Term, beyond: i64, entry: impl Fn(usize) -> i64) -> Result<Term> {
    let bits = distance.dtype().bits();
    let at = signed(distance)?.to_index()?;
    let table = Tensor::vector(distance.dtype(), (0..bits).map(entry).chain([beyond]).collect());
    let at =
        at.is_below(0.0)?.select(&at.literal(bits as f64), &at.min(&at.literal(bits as f64))?)?;
    Term::from(table).gather(&at, 0, 0)
}

/// Shifts in copies of the sign, and takes them away again.
fn shift_in_zeros(x: &Term, distance: &Term) -> Result<Term> {
    let bits = x.dtype().bits();
    let value = signed(x)?;
    let shifted = value.binary(Binary::ShiftRight, &signed(distance)?)?;
    let copies = by_distance(&signed(distance)?, 1, |distance| 2 << (bits - 1 - distance))?;
    value.is_below(0.0)?.select(&shifted.add(&copies)?, &shifted)?.bitcast(x.dtype())
}

/// Halving the dividend makes it signed, and leaves the quotient at most 1 short.
fn unsigned_quotient(x: &Term, y: &Term) -> Result<Term> {
    let half = signed(&x.binary(Binary::ShiftRight, &x.integer(1))?)?;
    let divisor = signed(y)?;
    let quotient = divisor.is_below(0.0)?.select(&half.integer(0), &half.div(&divisor)?)?;
    let quotient = quotient.scale(2.0)?.bitcast(x.dtype())?;
    let is_short = x.sub(&quotient.mul(y)?)?.compare(Comparison::GreaterEqual, y)?;
    quotient.add(&is_short.convert(x.dtype())?)
}
