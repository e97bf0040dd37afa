//! Functions of several elements, with broadcasting.

use super::prelude::*;

const UNSUPPORTED_RANK: &str = "it broadcasts fewer axes";
const ORDERED: &[DType] = &[F32, I8, I32, I64];
const EQUATED: &[DType] = &[F32, I8, I32, I64, Bool];
const BITS: &[DType] = &[I32, I16, I8, U32, U16, U8];

const fn micro(method: &'static str, dtypes: &'static [DType]) -> Micro {
    Micro::new(method, dtypes).lacks(&[WIDE_BROADCAST])
}

const fn extremum(name: &'static str, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] =
        &[INT8_IN_2, version(3, v(2, 3), BroadcastsAbove(4)), version(4, v(2, 3), Holds(&[I16]))];
    const FAULTS: &[Fault<Release>] = &[
        until(v(2, 3), RankAbove(4), UNSUPPORTED_RANK),
        until(v(2, 18), RankAbove(5), UNSUPPORTED_RANK),
    ];
    const ON_MICRO: &[Fault<Month>] = &[WIDE_BROADCAST, int16_until(Month(2024, 10))];
    Kernel::new(name, v(1, 14))
        .takes(MOVABLE_NUMBERS)
        .max_broadcast_rank(5)
        .int8(2, v(1, 14))
        .int16(4, v(2, 3))
        .scaling(Scaling::Selects)
        .versions(VERSIONS)
        .faults(FAULTS)
        .micro(Micro::new(method, TO_64).max_rank(5).lacks(ON_MICRO))
}

const fn comparison(
    name: &'static str,
    method: &'static str,
    on_micro: &'static [DType],
) -> Kernel {
    const COARSE: &str = "a scale of 1 or more";
    const FAULTS: &[Fault<Release>] = &[until(v(2, 18), Test(has_coarse_scale), COARSE)];
    const ON_MICRO: &[Fault<Month>] =
        &[still(Test(has_coarse_scale), COARSE), WIDE_BROADCAST, int16_until(Month(2025, 4))];
    Kernel::new(name, v(1, 14))
        .takes(NUMBERS)
        .max_broadcast_rank(4)
        .int8(2, v(1, 14))
        .faults(FAULTS)
        .micro(Micro::new(method, on_micro).lacks(ON_MICRO))
}

const fn equality(name: &'static str, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] = &[version(3, v(2, 3), Holds(TEXT))];
    comparison(name, method, EQUATED)
        .takes(&[F32, I32, I64, Bool, DType::String])
        .versions(VERSIONS)
}

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    Kernel::new("add", v(1, 5)).clamps().takes(NUMBERS).max_broadcast_rank(6)
        .int8(2, v(1, 14)).int16(3, v(2, 4)).scaling(Scaling::Sum)
        .versions(&[version(4, v(2, 6), Holds(&[I64]))])
        .faults(&[until(v(2, 13), BroadcastsAbove(4), UNSUPPORTED_RANK)])
        .micro(micro("Add", TO_32)),
    Kernel::new("sub", v(1, 6)).clamps().takes(NUMBERS).max_broadcast_rank(6)
        .int8(2, v(1, 14)).int16(5, v(2, 4)).scaling(Scaling::Sum)
        .versions(&[version(3, v(2, 3), BroadcastsAbove(4)), version(4, v(2, 4), Holds(&[I64]))])
        .faults(&[until(v(2, 18), BroadcastsAbove(5), UNSUPPORTED_RANK)])
        .micro(Micro::new("Sub", TO_32).lacks(&[WIDE_BROADCAST, until(Month(2025, 7), Holds(&[I32]), "i32")])),
    Kernel::new("mul", v(1, 5)).clamps().takes(NUMBERS).max_broadcast_rank(6)
        .int8(3, v(1, 15)).int16(4, v(2, 3)).scaling(Scaling::Product)
        .versions(&[version(5, v(2, 6), Holds(&[I64]))])
        .faults(&[until(v(2, 18), BroadcastsAbove(4), UNSUPPORTED_RANK)])
        .micro(micro("Mul", TO_32)),
    Kernel::new("div", v(1, 6)).clamps().takes(&[F32, I32]).max_broadcast_rank(5).int8(1, v(2, 20)).int16(1, v(2, 21))
        .versions(&[version(2, v(2, 3), BroadcastsAbove(4))])
        .faults(&[still(Test(|usage| usage.integers.is_some()), "the integer kernel fails if a divisor rounds to 0")])
        .micro(micro("Div", &[F32, I8, I32])),
    Kernel::new("floor_div", v(1, 14)).takes(&[F32, I32]).max_broadcast_rank(4)
        .versions(&[version(2, v(1, 14), Holds(&[F32]))])
        .micro(micro("FloorDiv", FLOAT)),
    Kernel::new("floor_mod", v(1, 13)).takes(NUMBERS).max_broadcast_rank(4).micro(micro("FloorMod", FLOAT)),
    Kernel::new("pow", v(1, 10)).takes(&[F32, I32]).max_broadcast_rank(4),
    Kernel::new("atan2", v(2, 10)).takes(&[F32, F64]),
    Kernel::new("squared_difference", Release(1, 13, 1)).takes(&[F32, I32]).max_broadcast_rank(4)
        .int8(2, v(2, 5)).scaling(Scaling::Product)
        .micro(micro("SquaredDifference", TO_32)),
    Kernel::new("add_n", v(1, 14)).takes(&[F32, I32]).micro(Micro::new("AddN", TO_8)),
    extremum("maximum", "Maximum"),
    extremum("minimum", "Minimum"),

    equality("equal", "Equal"),
    equality("not_equal", "NotEqual"),
    comparison("less", "Less", ORDERED),
    comparison("less_equal", "LessEqual", ORDERED),
    comparison("greater", "Greater", TO_64),
    comparison("greater_equal", "GreaterEqual", ORDERED),
    Kernel::new("logical_and", v(1, 11)).takes(&[Bool]).max_broadcast_rank(4).micro(micro("LogicalAnd", &[Bool])),
    Kernel::new("logical_or", v(1, 11)).takes(&[Bool]).max_broadcast_rank(4).micro(micro("LogicalOr", &[Bool])),
    Kernel::new("bitwise_xor", v(2, 13)).takes(BITS).max_broadcast_rank(4),
    Kernel::new("right_shift", v(2, 13)).takes(BITS).max_broadcast_rank(4),

    Kernel::new("select", v(1, 14)).in_operand(1).takes(MOVABLE)
        .int8(2, v(1, 14)).int16(2, v(1, 14)).scaling(Scaling::Selects),
    Kernel::new("select_v2", v(2, 2)).in_operand(1).takes(MOVABLE).max_broadcast_rank(5)
        .int8(1, v(2, 2)).int16(1, v(2, 2)).scaling(Scaling::Selects)
        .faults(&[until(v(2, 10), BroadcastsAbove(4), UNSUPPORTED_RANK)])
        .micro(micro("SelectV2", TO_16)),
];

/// The kernel aborts on it.
fn has_coarse_scale(usage: &Usage<'_>) -> bool {
    let types = usage.ir.operands(usage.op).iter().map(|&operand| usage.ir.ty(operand));
    let mut mappings = types.flat_map(|ty| ty.quantization()).flat_map(|uniform| &uniform.mappings);
    mappings.any(|mapping| mapping.scale as f32 >= 1.0)
}
