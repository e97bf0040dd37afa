//! Comparisons, logic and bits.

use super::arithmetic::has_sign;
use super::prelude::*;
use crate::declaration::Compares;

operators! { OPS, "aten.", op, m, #[op(pure, with = Compares, with = Role::Comparison)];
    #[op(elementwise)] Equal "eq"(x, other) = x.compare(Comparison::Equal, other);
    #[op(elementwise)] NotEqual "ne"(x, other) = x.compare(Comparison::NotEqual, other);
    #[op(elementwise)] Less "lt"(x, other) = x.compare(Comparison::Less, other);
    #[op(elementwise)] LessEqual "le"(x, other) = x.compare(Comparison::LessEqual, other);
    #[op(elementwise)] Greater "gt"(x, other) = x.compare(Comparison::Greater, other);
    #[op(elementwise)] GreaterEqual "ge"(x, other) = x.compare(Comparison::GreaterEqual, other);
    Isclose "isclose"(x: Wide, other: Wide) {
        rtol: Real = Real(1e-5), atol: Real = Real(1e-8), equal_nan: bool = false
    } = {
        let is_equal = x.compare(Comparison::Equal, other)?;
        let dtype = if x.dtype().is_float() || x.dtype().is_complex() { x.dtype() } else { DType::F32 };
        let gap = x.convert(dtype)?.sub(&other.convert(dtype)?)?.abs()?;
        let allowed = other.convert(dtype)?.abs()?.scale(rtol.0)?.offset(atol.0)?;
        let is_near = gap.compare(Comparison::LessEqual, &allowed)?.and(&gap.is_below(f64::INFINITY)?)?;
        // Large integers that differ may round to the same float.
        let is_close = if [rtol, atol] == [Real(0.0); 2] { is_equal } else { is_equal.or(&is_near)? };
        if equal_nan { is_close.or(&x.is_nan()?.and(&other.is_nan()?)?) } else { Ok(is_close) }
    };
    Isin "isin"(elements, test_elements) { invert: bool = false } = {
        let pairs = elements.expand_dims(-1)?.compare(Comparison::Equal, &test_elements.flat()?)?;
        let is_in = pairs.reduce(Binary::Or, &[elements.rank()?], false)?;
        if invert { is_in.not() } else { Ok(is_in) }
    };
}

operators! { LOGIC, "aten.", op, m, #[op(pure, elementwise)];
    #[op(with = Role::Step)] Isnan "isnan"(x) = x.is_nan();
    #[op(with = Role::Step)] Isinf "isinf"(x: Wide) = is_infinity(&x.abs()?, 1.0);
    #[op(with = Role::Step)] Isposinf "isposinf"(x: Wide) = is_infinity(x, 1.0);
    #[op(with = Role::Step)] Isneginf "isneginf"(x: Wide) = is_infinity(x, -1.0);
    #[op(with = Role::Step)] Isfinite "isfinite"(x: Wide) = is_infinity(&x.abs()?, 1.0)?.or(&x.is_nan()?)?.not();
    Isreal "isreal"(x) = x.parts()?[1].equals(0.0);
    Signbit "signbit"(x: Wide) = has_sign(x);
    LogicalNot "logical_not"(x) = x.convert(DType::Bool)?.not();
    LogicalAnd "logical_and"(x, other) = x.convert(DType::Bool)?.and(&other.convert(DType::Bool)?);
    LogicalOr "logical_or"(x, other) = x.convert(DType::Bool)?.or(&other.convert(DType::Bool)?);
    LogicalXor "logical_xor"(x, other) = x.convert(DType::Bool)?.xor(&other.convert(DType::Bool)?);
    BitwiseNot "bitwise_not"(x: Num) = x.not();
    BitwiseAnd "bitwise_and"(x: Num, other: Num) = x.and(other);
    BitwiseOr "bitwise_or"(x: Num, other: Num) = x.or(other);
    BitwiseXor "bitwise_xor"(x: Num, other: Num) = x.xor(other);
    BitwiseLeftShift "bitwise_left_shift"(x: Num, other: Num) = x.binary(Binary::ShiftLeft, other);
    BitwiseRightShift "bitwise_right_shift"(x: Num, other: Num) = x.binary(Binary::ShiftRight, other);
}
