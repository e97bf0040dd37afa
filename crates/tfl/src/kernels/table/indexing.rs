//! Ops that pick, place or find parts of a tensor.

use super::layout::mover;
use super::prelude::*;
use crate::Slice;

const SLICED: &[DType] = &[F32, I8, I16, I32, Bool];
const NUMPY_SUBSCRIPTS: &str = "an ellipsis, a new axis or an offset";

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    mover(Opcode::Slice, V1_14).takes(MOVABLE_OR_TEXT).max_rank(Slice::MAX_RANK).int8(2, V1_14).int16(4, V2_4)
        .versions(&[
            INT8_IN_2,
            version(3, V1_14, Holds(TEXT)),
            version(4, V2_4, Holds(&[I16])),
            version(5, V2_5, RankAbove(4)),
        ])
        .micro(Micro::new("Slice", SLICED).max_rank(5)),
    mover(Opcode::StridedSlice, V1_6).takes(MOVABLE_OR_TEXT).max_rank(Slice::MAX_RANK).int8(2, V1_14).int16(2, V2_3)
        .versions(&[
            INT8_IN_2,
            version(3, V2_1, Holds(&[Bool])),
            version(4, V2_2, RankAbove(4)),
            version(5, V2_5, Holds(TEXT)),
            version(6, V2_6, Sets("ellipsis_mask")),
            version(6, V2_6, Sets("new_axis_mask")),
            version(8, V2_14, Sets("offset")),
        ])
        .micro(Micro::new("StridedSlice", SLICED).max_rank(4).constants(&[1, 2, 3]).lacks(&[
            still(Sets("ellipsis_mask"), NUMPY_SUBSCRIPTS),
            still(Sets("new_axis_mask"), NUMPY_SUBSCRIPTS),
            still(Sets("offset"), NUMPY_SUBSCRIPTS),
        ])),
    mover(Opcode::Split, V1_5).in_operand(1).takes(MOVABLE_NUMBERS).int8(2, V1_14).int16(4, V2_3)
        .versions(&[INT8_IN_2, version(3, V1_14, Holds(&[I32])), version(4, V2_3, Holds(&[I16]))])
        .micro(Micro::new("Split", TO_32).constants(&[0])),
    mover(Opcode::SplitV, V1_13_1).takes(MOVABLE_NUMBERS).int8(2, V2_3).int16(1, V2_3)
        .versions(&[version(2, V2_3, Holds(&[I8]))])
        .micro(Micro::new("SplitV", TO_32).constants(&[2])),
    mover(Opcode::Unpack, V1_11).takes(&[F32, I32, I16, I8, U8, Bool]).int8(2, V1_14).int16(4, V2_3)
        .versions(&[
            version(2, V1_14, Holds(&[I8, U8])),
            version(2, V1_14, Stores(U8)),
            version(3, V2_2, Holds(&[Bool])),
            version(4, V2_3, Holds(&[I16])),
        ])
        .micro(Micro::new("Unpack", TO_32).lacks(&[int16_until(APR_2025)])),
    mover(Opcode::Gather, V1_6).takes(MOVABLE_OR_TEXT).int8(2, V1_14).int16(4, V2_4)
        .versions(&[
            INT8_IN_2,
            version(3, V1_15, Holds(&[Bool])),
            version(4, V2_4, Holds(&[I16])),
            version(5, V2_5, Sets("batch_dims")),
        ])
        .micro(Micro::new("Gather", TO_8).lacks(&[WIDE_INDICES])),
    mover(Opcode::GatherNd, V1_14).takes(MOVABLE_OR_TEXT).int8(1, V1_14).int16(3, V2_5)
        .versions(&[
            version(2, V2_3, Holds(TEXT)),
            version(3, V2_5, Holds(&[I16])),
            version(5, V2_16, Holds(&[Bool])),
        ])
        .micro(Micro::new("GatherNd", TO_8).lacks(&[WIDE_INDICES])),

    mover(Opcode::OneHot, V1_11).in_operand(2).takes(&[F32, I32, I64, I8, U8, Bool]).int8(1, V1_14),
    mover(Opcode::DynamicUpdateSlice, V2_9).in_place(1).takes(&[F32, I32, I64, I8, Bool]).int8(1, V2_9).int16(4, V2_20)
        .versions(&[version(2, V2_17, Test(|usage| usage.stored(usage.operand(2)) == Some(I64)))])
        .micro(Micro::new("DynamicUpdateSlice", TO_32).since(DEC_2025)),
    Kernel::new(Opcode::ScatterNd, V2_1).in_operand(1).takes(&[F32, I32, I64, I8, U8, Bool]),
    Kernel::new(Opcode::SparseToDense, V1_9).in_operand(2).takes(NUMBERS).max_rank(4)
        .versions(&[version(2, V1_14, Holds(&[I64]))]),

    Kernel::new(Opcode::Where, V1_14).takes(&[Bool, F32, I32, I64]).versions(&[version(2, V2_8, Holds(NUMBERS))]),
    Kernel::new(Opcode::Unique, V1_14).takes(MOVABLE_NUMBERS),
    Kernel::new(Opcode::NonMaxSuppressionV4, V2_1),
    Kernel::new(Opcode::NonMaxSuppressionV5, V2_1),
];
