//! Ops that pick, place or find parts of a tensor.

use super::layout::mover;
use super::prelude::*;

const SLICED: &[DType] = &[F32, I8, I16, I32, Bool];
const NUMPY_SUBSCRIPTS: &str = "an ellipsis, a new axis or an offset";

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    mover("slice", v(1, 14)).takes(MOVABLE_OR_TEXT).max_rank(5).int8(2, v(1, 14)).int16(4, v(2, 4))
        .versions(&[
            INT8_IN_2,
            version(3, v(1, 14), Holds(TEXT)),
            version(4, v(2, 4), Holds(&[I16])),
            version(5, v(2, 5), RankAbove(4)),
        ])
        .micro(Micro::new("Slice", SLICED).max_rank(5)),
    mover("strided_slice", v(1, 6)).takes(MOVABLE_OR_TEXT).max_rank(5).int8(2, v(1, 14)).int16(2, v(2, 3))
        .versions(&[
            INT8_IN_2,
            version(3, v(2, 1), Holds(&[Bool])),
            version(4, v(2, 2), RankAbove(4)),
            version(5, v(2, 5), Holds(TEXT)),
            version(6, v(2, 6), Sets("ellipsis_mask")),
            version(6, v(2, 6), Sets("new_axis_mask")),
            version(8, v(2, 14), Sets("offset")),
        ])
        .micro(Micro::new("StridedSlice", SLICED).max_rank(4).constants(&[1, 2, 3]).lacks(&[
            still(Sets("ellipsis_mask"), NUMPY_SUBSCRIPTS),
            still(Sets("new_axis_mask"), NUMPY_SUBSCRIPTS),
            still(Sets("offset"), NUMPY_SUBSCRIPTS),
        ])),
    mover("split", v(1, 5)).in_operand(1).takes(MOVABLE_NUMBERS).int8(2, v(1, 14)).int16(4, v(2, 3))
        .versions(&[INT8_IN_2, version(3, v(1, 14), Holds(&[I32])), version(4, v(2, 3), Holds(&[I16]))])
        .micro(Micro::new("Split", TO_32).constants(&[0])),
    mover("split_v", Release(1, 13, 1)).takes(MOVABLE_NUMBERS).int8(2, v(2, 3)).int16(1, v(2, 3))
        .versions(&[version(2, v(2, 3), Holds(&[I8]))])
        .micro(Micro::new("SplitV", TO_32).constants(&[2])),
    mover("unpack", v(1, 11)).takes(&[F32, I32, I16, I8, U8, Bool]).int8(2, v(1, 14)).int16(4, v(2, 3))
        .versions(&[
            version(2, v(1, 14), Holds(&[I8, U8])),
            version(2, v(1, 14), Stores(U8)),
            version(3, v(2, 2), Holds(&[Bool])),
            version(4, v(2, 3), Holds(&[I16])),
        ])
        .micro(Micro::new("Unpack", TO_32).lacks(&[int16_until(Month(2025, 4))])),
    mover("gather", v(1, 6)).takes(MOVABLE_OR_TEXT).int8(2, v(1, 14)).int16(4, v(2, 4))
        .versions(&[
            INT8_IN_2,
            version(3, v(1, 15), Holds(&[Bool])),
            version(4, v(2, 4), Holds(&[I16])),
            version(5, v(2, 5), Sets("batch_dims")),
        ])
        .micro(Micro::new("Gather", TO_8).lacks(&[WIDE_INDICES])),
    mover("gather_nd", v(1, 14)).takes(MOVABLE_OR_TEXT).int8(1, v(1, 14)).int16(3, v(2, 5))
        .versions(&[
            version(2, v(2, 3), Holds(TEXT)),
            version(3, v(2, 5), Holds(&[I16])),
            version(5, v(2, 16), Holds(&[Bool])),
        ])
        .micro(Micro::new("GatherNd", TO_8).lacks(&[WIDE_INDICES])),

    mover("one_hot", v(1, 11)).in_operand(2).takes(&[F32, I32, I64, I8, U8, Bool]).int8(1, v(1, 14)),
    mover("dynamic_update_slice", v(2, 9)).takes(&[F32, I32, I64, I8, Bool]).int8(1, v(2, 9)).int16(4, v(2, 20))
        .versions(&[version(2, v(2, 17), Test(|usage| usage.stored(usage.operand(2)) == Some(I64)))])
        .micro(Micro::new("DynamicUpdateSlice", TO_32).since(Month(2025, 12))),
    Kernel::new("scatter_nd", v(2, 1)).in_operand(1).takes(&[F32, I32, I64, I8, U8, Bool]),
    Kernel::new("sparse_to_dense", v(1, 9)).in_operand(2).takes(NUMBERS).max_rank(4)
        .versions(&[version(2, v(1, 14), Holds(&[I64]))]),

    Kernel::new("where", v(1, 14)).takes(&[Bool, F32, I32, I64]).versions(&[version(2, v(2, 8), Holds(NUMBERS))]),
    Kernel::new("unique", v(1, 14)).takes(MOVABLE_NUMBERS),
    Kernel::new("non_max_suppression_v4", v(2, 1)),
    Kernel::new("non_max_suppression_v5", v(2, 1)),
];
