//! Ops that rearrange, repeat, join and pad.

use super::prelude::*;
use crate::Transpose;

const BLOCKABLE: &[DType] = &[F32, I32, I64, U8];
const MAX_JOINED_ON_MICRO: usize = 10;

/// A kernel whose results' elements are among its operands'.
pub(super) const fn mover(name: &'static str, since: Release) -> Kernel {
    Kernel::new(name, since).takes(MOVABLE).scaling(Scaling::Selects)
}

const fn view(name: &'static str, since: Release) -> Kernel {
    mover(name, since).takes(DType::ALL).int8(1, v(1, 14)).int16(1, v(2, 3))
}

const fn padding(name: &'static str, since: Release, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] =
        &[version(4, v(2, 6), RankAbove(4)), version(5, v(2, 20), Holds(&[Bool]))];
    mover(name, since)
        .takes(&[F32, I32, I64, U8, Bool])
        .max_rank(5)
        .int8(2, v(1, 14))
        .int16(3, v(2, 4))
        .versions(VERSIONS)
        .micro(Micro::new(method, TO_32).max_rank(5).constants(&[1]).lacks(&[WIDE_INDICES]))
}

const fn batch_blocks(name: &'static str, method: &'static str) -> Kernel {
    const ONE_AXIS: When =
        Test(|usage| usage.dims(usage.result()).is_some_and(|dims| dims.len() == 3));
    const VERSIONS: &[(When, Version)] = &[version(3, v(2, 3), ONE_AXIS)];
    mover(name, v(1, 6))
        .takes(BLOCKABLE)
        .max_rank(4)
        .int8(2, v(1, 14))
        .int16(4, v(2, 12))
        .versions(VERSIONS)
        .micro(Micro::new(method, TO_8).max_rank(4))
}

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    view("reshape", v(1, 5)).micro(Micro::new("Reshape", ANY)),
    view("expand_dims", v(1, 10))
        .micro(Micro::new("ExpandDims", TO_16).constants(&[1]).lacks(&[WIDE_INDICES, int16_until(Month(2024, 6))])),
    view("squeeze", v(1, 6)).max_rank(8).versions(&[version(2, v(2, 5), Holds(TEXT))]).micro(Micro::new("Squeeze", ANY)),
    mover("transpose", v(1, 6)).takes(Transpose::DTYPES).max_rank(Transpose::MAX_RANK)
        .int8(2, v(1, 14)).int16(5, v(2, 4))
        .versions(&[
            INT8_IN_2,
            version(3, v(1, 15), Holds(&[Bool])),
            version(4, v(2, 3), RankAbove(4)),
            version(5, v(2, 4), Holds(&[I16])),
            version(6, v(2, 12), RankAbove(5)),
        ])
        .micro(Micro::new("Transpose", TO_16).max_rank(5).constants(&[1])
            .lacks(&[WIDE_INDICES, int16_until(Month(2025, 4))])),
    mover("reverse_v2", v(1, 14)).max_rank(8).int8(3, v(2, 5)).int16(1, v(2, 3))
        .versions(&[version(2, v(2, 2), Holds(&[Bool])), version(3, v(2, 5), Holds(&[I8]))])
        .micro(Micro::new("ReverseV2", MOVABLE).since(Month(2025, 8))),
    mover("reverse_sequence", v(1, 14)).takes(&[F32, I32, I64, I16, U8]).int16(1, v(1, 14)),
    mover("tile", Release(1, 10, 1)).takes(&[F32, I32, I64, I8, U8, Bool, DType::String])
        .int8(3, v(2, 8)).int16(3, v(2, 21))
        .versions(&[version(2, v(2, 2), Holds(TEXT)), version(3, v(2, 8), Holds(&[I8]))]),
    mover("broadcast_to", v(2, 5)).first_version(2).max_rank(8).int8(3, v(2, 5)).int16(3, v(2, 5))
        .versions(&[version(3, v(2, 5), Holds(&[I8, I16]))])
        .micro(Micro::new("BroadcastTo", ANY).max_rank(5).constants(&[1])),
    mover("fill", v(1, 13)).in_operand(1).takes(&[F32, I32, I64, I16, I8, Bool]).int8(3, v(2, 5)).int16(3, v(2, 5))
        .versions(&[version(2, v(2, 3), Holds(&[Bool])), version(3, v(2, 5), Holds(&[I8, I16]))])
        .micro(Micro::new("Fill", &[F32, I8, I32]).constants(&[0])),
    Kernel::new("zeros_like", v(1, 12)).takes(NUMBERS).micro(Micro::new("ZerosLike", &[F32, I8, I32, I64])),
    mover("concatenation", v(1, 5)).int8(2, v(1, 14)).int16(3, v(2, 3))
        .versions(&[INT8_IN_2, version(3, v(2, 3), Holds(&[I16]))])
        .micro(Micro::new("Concatenation", &[F32, I8, I16, I32, I64, Bool]).lacks(&[
            still(Test(|usage| usage.operand(MAX_JOINED_ON_MICRO).is_some()), "more than 10 operands"),
            ACTIVATED,
        ])),
    mover("pack", v(1, 11)).takes(MOVABLE_NUMBERS).int8(2, v(1, 14)).int16(3, v(2, 3))
        .versions(&[INT8_IN_2, version(3, v(2, 3), Holds(&[I16]))])
        .micro(Micro::new("Pack", TO_64).lacks(&[int16_until(Month(2025, 9))])),
    padding("pad", v(1, 5), "Pad"),
    padding("padv2", v(1, 9), "PadV2"),
    mover("mirror_pad", Release(1, 13, 1)).takes(BLOCKABLE).int8(2, v(2, 3)).int16(3, v(2, 12))
        .micro(Micro::new("MirrorPad", TO_8)),
    Kernel::new("dilate", v(2, 15)).takes_any(),
    mover("space_to_depth", v(1, 5)).takes(BLOCKABLE).int8(2, v(1, 14)).micro(Micro::new("SpaceToDepth", TO_8)),
    mover("depth_to_space", v(2, 1)).takes(BLOCKABLE).int8(2, v(2, 5)).micro(Micro::new("DepthToSpace", TO_8)),
    batch_blocks("space_to_batch_nd", "SpaceToBatchNd"),
    batch_blocks("batch_to_space_nd", "BatchToSpaceNd"),
    Kernel::new("matrix_diag", v(1, 14)).takes(MOVABLE_NUMBERS),
    Kernel::new("matrix_set_diag", v(1, 14)).takes(MOVABLE_NUMBERS),

    Kernel::new("shape", v(1, 10)).takes(DType::ALL).int8(1, v(1, 10)).int16(1, v(1, 10)).scaling(Scaling::Unread)
        .micro(Micro::new("Shape", ANY).lacks(&[WIDE_RESULT])),
    Kernel::new("rank", v(1, 14)).takes_any(),
    Kernel::new("broadcast_args", v(2, 6)).takes(&[I32, I64]).micro(Micro::new("BroadcastArgs", &[I32, I64])),
    Kernel::new("range", v(1, 13)).takes(NUMBERS).versions(&[version(2, v(2, 14), Holds(&[I64]))]),
];
