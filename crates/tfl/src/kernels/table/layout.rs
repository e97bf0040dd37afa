//! Ops that rearrange, repeat, join and pad.

use super::prelude::*;
use crate::kernels::MAX_JOINED_ON_MICRO;
use crate::{Pad, Transpose};

const BLOCKABLE: &[DType] = &[F32, I32, I64, U8];

/// A kernel whose results' elements are among its operands'.
pub(super) const fn mover(code: Opcode, since: Release) -> Kernel {
    Kernel::new(code, since).takes(MOVABLE).scaling(Scaling::Selects)
}

const fn view(code: Opcode, since: Release) -> Kernel {
    mover(code, since).takes(DType::ALL).int8(1, V1_14).int16(1, V2_3)
}

const fn padding(code: Opcode, since: Release, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] =
        &[version(4, V2_6, RankAbove(4)), version(5, V2_20, Holds(&[Bool]))];
    mover(code, since)
        .takes(&[F32, I32, I64, U8, Bool])
        .max_rank(Pad::MAX_RANK)
        .int8(2, V1_14)
        .int16(3, V2_4)
        .versions(VERSIONS)
        .micro(Micro::new(method, TO_32).max_rank(5).constants(&[1]).lacks(&[WIDE_INDICES]))
}

const fn batch_blocks(code: Opcode, method: &'static str) -> Kernel {
    const ONE_AXIS: When =
        Test(|usage| usage.dims(usage.result()).is_some_and(|dims| dims.len() == 3));
    const VERSIONS: &[(When, Version)] = &[version(3, V2_3, ONE_AXIS)];
    mover(code, V1_6)
        .takes(BLOCKABLE)
        .max_rank(4)
        .int8(2, V1_14)
        .int16(4, V2_12)
        .versions(VERSIONS)
        .micro(Micro::new(method, TO_8).max_rank(4))
}

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    view(Opcode::Reshape, V1_5).micro(Micro::new("Reshape", ANY)),
    view(Opcode::ExpandDims, V1_10)
        .micro(Micro::new("ExpandDims", TO_16).constants(&[1]).lacks(&[WIDE_INDICES, int16_until(JUN_2024)])),
    view(Opcode::Squeeze, V1_6).max_rank(8).versions(&[version(2, V2_5, Holds(TEXT))]).micro(Micro::new("Squeeze", ANY)),
    mover(Opcode::Transpose, V1_6).takes(Transpose::DTYPES).max_rank(Transpose::MAX_RANK)
        .int8(2, V1_14).int16(5, V2_4)
        .versions(&[
            INT8_IN_2,
            version(3, V1_15, Holds(&[Bool])),
            version(4, V2_3, RankAbove(4)),
            version(5, V2_4, Holds(&[I16])),
            version(6, V2_12, RankAbove(5)),
        ])
        .micro(Micro::new("Transpose", TO_16).max_rank(5).constants(&[1])
            .lacks(&[WIDE_INDICES, int16_until(APR_2025)])),
    mover(Opcode::ReverseV2, V1_14).max_rank(8).int8(3, V2_5).int16(1, V2_3)
        .versions(&[version(2, V2_2, Holds(&[Bool])), version(3, V2_5, Holds(&[I8]))])
        .micro(Micro::new("ReverseV2", MOVABLE).since(AUG_2025)),
    mover(Opcode::ReverseSequence, V1_14).takes(&[F32, I32, I64, I16, U8]).int16(1, V1_14),
    mover(Opcode::Tile, V1_10_1).takes(&[F32, I32, I64, I8, U8, Bool, DType::String])
        .int8(3, V2_8).int16(3, V2_21)
        .versions(&[version(2, V2_2, Holds(TEXT)), version(3, V2_8, Holds(&[I8]))]),
    mover(Opcode::BroadcastTo, V2_5).first_version(2).max_rank(8).int8(3, V2_5).int16(3, V2_5)
        .versions(&[version(3, V2_5, Holds(&[I8, I16]))])
        .micro(Micro::new("BroadcastTo", ANY).max_rank(5).constants(&[1])),
    mover(Opcode::Fill, V1_13).in_operand(1).takes(&[F32, I32, I64, I16, I8, Bool]).int8(3, V2_5).int16(3, V2_5)
        .versions(&[version(2, V2_3, Holds(&[Bool])), version(3, V2_5, Holds(&[I8, I16]))])
        .micro(Micro::new("Fill", &[F32, I8, I32]).constants(&[0])),
    Kernel::new(Opcode::ZerosLike, V1_12).takes(NUMBERS).micro(Micro::new("ZerosLike", &[F32, I8, I32, I64])),
    mover(Opcode::Concatenation, V1_5).int8(2, V1_14).int16(3, V2_3)
        .versions(&[INT8_IN_2, version(3, V2_3, Holds(&[I16]))])
        .micro(Micro::new("Concatenation", &[F32, I8, I16, I32, I64, Bool]).lacks(&[
            still(Test(|usage| usage.operand(MAX_JOINED_ON_MICRO).is_some()), "more than 10 operands"),
            ACTIVATED,
        ])),
    mover(Opcode::Pack, V1_11).takes(MOVABLE_NUMBERS).int8(2, V1_14).int16(3, V2_3)
        .versions(&[INT8_IN_2, version(3, V2_3, Holds(&[I16]))])
        .micro(Micro::new("Pack", TO_64).lacks(&[int16_until(SEP_2025)])),
    padding(Opcode::Pad, V1_5, "Pad"),
    padding(Opcode::PadV2, V1_9, "PadV2"),
    mover(Opcode::MirrorPad, V1_13_1).takes(BLOCKABLE).int8(2, V2_3).int16(3, V2_12)
        .micro(Micro::new("MirrorPad", TO_8)),
    Kernel::new(Opcode::Dilate, V2_15).takes_any(),
    mover(Opcode::SpaceToDepth, V1_5).takes(BLOCKABLE).int8(2, V1_14).micro(Micro::new("SpaceToDepth", TO_8)),
    mover(Opcode::DepthToSpace, V2_1).takes(BLOCKABLE).int8(2, V2_5).micro(Micro::new("DepthToSpace", TO_8)),
    batch_blocks(Opcode::SpaceToBatchNd, "SpaceToBatchNd"),
    batch_blocks(Opcode::BatchToSpaceNd, "BatchToSpaceNd"),
    Kernel::new(Opcode::MatrixDiag, V1_14).takes(MOVABLE_NUMBERS),
    Kernel::new(Opcode::MatrixSetDiag, V1_14).takes(MOVABLE_NUMBERS),

    Kernel::new(Opcode::Shape, V1_10).takes(DType::ALL).int8(1, V1_10).int16(1, V1_10).scaling(Scaling::Unread)
        .micro(Micro::new("Shape", ANY).lacks(&[WIDE_RESULT])),
    Kernel::new(Opcode::Rank, V1_14).takes_any(),
    Kernel::new(Opcode::BroadcastArgs, V2_6).takes(&[I32, I64]).micro(Micro::new("BroadcastArgs", &[I32, I64])),
    Kernel::new(Opcode::Range, V1_13).takes(NUMBERS).versions(&[version(2, V2_14, Holds(&[I64]))]),
];
