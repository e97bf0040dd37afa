//! Comparisons, logic and bits.

use super::prelude::*;

string_enum! {
    /// Where bits move to.
    pub enum Shift { Left = "LEFT", Right = "RIGHT" }
}

operators! { COMPARISONS, "onnx.", op, m, #[op(pure, elementwise, with = BOOLEANS, with = Role::Comparison)];
    Equal(a, b) = a.compare(Comparison::Equal, b);
    Less(a, b) = a.compare(Comparison::Less, b);
    LessOrEqual(a, b) = a.compare(Comparison::LessEqual, b);
    Greater(a, b) = a.compare(Comparison::Greater, b);
    GreaterOrEqual(a, b) = a.compare(Comparison::GreaterEqual, b);
    IsNaN(x: Wide) = x.is_nan();
    IsInf(x: Wide) { detect_negative: bool = true, detect_positive: bool = true } = match (detect_negative, detect_positive) {
        (true, true) => is_infinity(&x.abs()?, 1.0),
        (true, false) => is_infinity(x, -1.0),
        (false, true) => is_infinity(x, 1.0),
        (false, false) => x.is_above(f64::INFINITY),
    };
}

operators! { OPS, "onnx.", op, m, #[op(pure, elementwise)];
    Not(x) = x.not();
    And(a, b) = a.and(b);
    Or(a, b) = a.or(b);
    Xor(a, b) = a.xor(b);
    BitwiseNot(x) = x.not();
    BitwiseAnd(a, b) = a.and(b);
    BitwiseOr(a, b) = a.or(b);
    BitwiseXor(a, b) = a.xor(b);
    BitShift(x, y) { direction: Shift } = x.binary(if direction == Shift::Left { Binary::ShiftLeft } else { Binary::ShiftRight }, y);
}
