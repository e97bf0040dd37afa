//! Kernels for elementwise ops of several operands, with broadcasting.

use super::prelude::*;

const UNSUPPORTED_RANK: &str = "it broadcasts fewer axes";
const ORDERED: &[DType] = &[F32, I8, I32, I64];
const EQUATED: &[DType] = &[F32, I8, I32, I64, Bool];
const BITS: &[DType] = &[I32, I16, I8, U32, U16, U8];

const fn micro(method: &'static str, dtypes: &'static [DType]) -> Micro {
    Micro::new(method, dtypes).lacks(&[WIDE_BROADCAST])
}

const fn extremum(code: Opcode, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] =
        &[INT8_IN_2, version(3, V2_3, BroadcastsAbove(4)), version(4, V2_3, Holds(&[I16]))];
    const FAULTS: &[Fault<Release>] = &[
        until(V2_3, RankAbove(4), UNSUPPORTED_RANK),
        until(V2_18, RankAbove(5), UNSUPPORTED_RANK),
    ];
    const ON_MICRO: &[Fault<Month>] = &[WIDE_BROADCAST, int16_until(OCT_2024)];
    Kernel::new(code, V1_14)
        .takes(MOVABLE_NUMBERS)
        .max_broadcast_rank(5)
        .int8(2, V1_14)
        .int16(4, V2_3)
        .scaling(Scaling::Selects)
        .versions(VERSIONS)
        .faults(FAULTS)
        .micro(Micro::new(method, TO_64).max_rank(5).lacks(ON_MICRO))
}

const fn comparison(code: Opcode, method: &'static str, on_micro: &'static [DType]) -> Kernel {
    const COARSE: &str = "a scale of 1 or more";
    const FAULTS: &[Fault<Release>] = &[until(V2_18, Test(has_coarse_scale), COARSE)];
    const ON_MICRO: &[Fault<Month>] =
        &[still(Test(has_coarse_scale), COARSE), WIDE_BROADCAST, int16_until(APR_2025)];
    Kernel::new(code, V1_14)
        .takes(NUMBERS)
        .max_broadcast_rank(4)
        .int8(2, V1_14)
        .faults(FAULTS)
        .micro(Micro::new(method, on_micro).lacks(ON_MICRO))
}

const fn equality(code: Opcode, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] = &[version(3, V2_3, Holds(TEXT))];
    comparison(code, method, EQUATED)
        .takes(&[F32, I32, I64, Bool, DType::String])
        .versions(VERSIONS)
}

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    Kernel::new(Opcode::Add, V1_5).clamps().in_place(2).takes(NUMBERS).max_broadcast_rank(6)
        .int8(2, V1_14).int16(3, V2_4).scaling(Scaling::Sum)
        .versions(&[version(4, V2_6, Holds(&[I64]))])
        .faults(&[until(V2_13, BroadcastsAbove(4), UNSUPPORTED_RANK)])
        .micro(micro("Add", TO_32)),
    Kernel::new(Opcode::Sub, V1_6).clamps().in_place(2).takes(NUMBERS).max_broadcast_rank(6)
        .int8(2, V1_14).int16(5, V2_4).scaling(Scaling::Sum)
        .versions(&[version(3, V2_3, BroadcastsAbove(4)), version(4, V2_4, Holds(&[I64]))])
        .faults(&[until(V2_18, BroadcastsAbove(5), UNSUPPORTED_RANK)])
        .micro(Micro::new("Sub", TO_32).lacks(&[WIDE_BROADCAST, until(JUL_2025, Holds(&[I32]), "i32")])),
    Kernel::new(Opcode::Mul, V1_5).clamps().in_place(2).takes(NUMBERS).max_broadcast_rank(6)
        .int8(3, V1_15).int16(4, V2_3).scaling(Scaling::Product)
        .versions(&[version(5, V2_6, Holds(&[I64]))])
        .faults(&[until(V2_18, BroadcastsAbove(4), UNSUPPORTED_RANK)])
        .micro(micro("Mul", TO_32)),
    Kernel::new(Opcode::Div, V1_6).clamps().in_place(2).takes(&[F32, I32]).max_broadcast_rank(5).int8(1, V2_20).int16(1, V2_21)
        .versions(&[version(2, V2_3, BroadcastsAbove(4))])
        .faults(&[still(Test(|usage| usage.integers.is_some()), "the integer kernel fails if a divisor rounds to 0")])
        .micro(micro("Div", &[F32, I8, I32])),
    Kernel::new(Opcode::FloorDiv, V1_14).takes(&[F32, I32]).max_broadcast_rank(4)
        .versions(&[version(2, V1_14, Holds(&[F32]))])
        .micro(micro("FloorDiv", FLOAT)),
    Kernel::new(Opcode::FloorMod, V1_13).takes(NUMBERS).max_broadcast_rank(4).micro(micro("FloorMod", FLOAT)),
    Kernel::new(Opcode::Pow, V1_10).takes(&[F32, I32]).max_broadcast_rank(4),
    Kernel::new(Opcode::Atan2, V2_10).takes(&[F32, F64]),
    Kernel::new(Opcode::SquaredDifference, V1_13_1).takes(&[F32, I32]).max_broadcast_rank(4)
        .int8(2, V2_5).scaling(Scaling::Product)
        .micro(micro("SquaredDifference", TO_32)),
    Kernel::new(Opcode::AddN, V1_14).takes(&[F32, I32]).micro(Micro::new("AddN", TO_8)),
    extremum(Opcode::Maximum, "Maximum"),
    extremum(Opcode::Minimum, "Minimum"),

    equality(Opcode::Equal, "Equal"),
    equality(Opcode::NotEqual, "NotEqual"),
    comparison(Opcode::Less, "Less", ORDERED),
    comparison(Opcode::LessEqual, "LessEqual", ORDERED),
    comparison(Opcode::Greater, "Greater", TO_64),
    comparison(Opcode::GreaterEqual, "GreaterEqual", ORDERED),
    Kernel::new(Opcode::LogicalAnd, V1_11).takes(&[Bool]).max_broadcast_rank(4).micro(micro("LogicalAnd", &[Bool])),
    Kernel::new(Opcode::LogicalOr, V1_11).takes(&[Bool]).max_broadcast_rank(4).micro(micro("LogicalOr", &[Bool])),
    Kernel::new(Opcode::BitwiseXor, V2_13).takes(BITS).max_broadcast_rank(4),
    Kernel::new(Opcode::RightShift, V2_13).takes(BITS).max_broadcast_rank(4),

    Kernel::new(Opcode::Select, V1_14).in_operand(1).takes(MOVABLE)
        .int8(2, V1_14).int16(2, V1_14).scaling(Scaling::Selects),
    Kernel::new(Opcode::SelectV2, V2_2).in_operand(1).takes(MOVABLE).max_broadcast_rank(5)
        .int8(1, V2_2).int16(1, V2_2).scaling(Scaling::Selects)
        .faults(&[until(V2_10, BroadcastsAbove(4), UNSUPPORTED_RANK)])
        .micro(micro("SelectV2", TO_16)),
];

/// Whether an operand has a scale of 1 or more, on which the kernel aborts.
fn has_coarse_scale(usage: &Usage<'_>) -> bool {
    let types = usage.ir.operands(usage.op).iter().map(|&operand| usage.ir.ty(operand));
    let mut mappings =
        types.flat_map(|ty| ty.quantization()).flat_map(|uniform| uniform.mappings.iter());
    mappings.any(|mapping| mapping.scale as f32 >= 1.0)
}
