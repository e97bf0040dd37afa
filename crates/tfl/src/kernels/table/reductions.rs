//! Kernels for reductions, pooling and resizing.

use tensorkiln_ir::tensor::Dim;

use super::prelude::*;
use crate::kernels::MAX_SUMMED_AXES;
use crate::{ResizeBilinear, TopKV2};

/// XNNPACK claims a reduction of more axes, and then fails on it.
const MAX_RANK: usize = 6;
const WRONG_FOR_SOME_SCALES: &str = "it is wrong for some scales";

const fn along_axes(method: &'static str, dtypes: &'static [DType]) -> Micro {
    Micro::new(method, dtypes).lacks(&[WIDE_INDICES])
}

/// TFLite Micro's sum or mean, which used to write past the ends of its lists of axes.
const fn adding(method: &'static str) -> Micro {
    const FAULTS: &[Fault<Month>] = &[
        WIDE_INDICES,
        until(FEB_2026, Test(has_many_axes), "a reduction along more than two axes"),
        until(FEB_2026, RankAbove(5), "more than five axes"),
    ];
    Micro::new(method, TO_16).lacks(FAULTS)
}

const fn extreme(code: Opcode) -> Kernel {
    let kernel = Kernel::new(code, V1_11).takes(&[F32, I32, I64, U8]).max_rank(MAX_RANK);
    kernel.int8(2, V1_14).int16(3, V2_5).scaling(Scaling::Selects)
}

const fn search(code: Opcode, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] = &[INT8_IN_2, version(3, V2_9, Holds(&[Bool]))];
    Kernel::new(code, V1_9)
        .takes(&[F32, I32, I8, U8, Bool])
        .int8(2, V1_14)
        .versions(VERSIONS)
        .micro(Micro::new(method, TO_8).lacks(&[WIDE_RESULT, WIDE_INDICES]))
}

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    Kernel::new(Opcode::Sum, V1_10).takes(NUMBERS).max_rank(MAX_RANK)
        .int8(2, V1_15).int16(2, V2_13).scaling(Scaling::Sum).sums(Accumulator::Reduction)
        .faults(&[until(V2_14, Stores(I8), WRONG_FOR_SOME_SCALES), until(V2_20, Stores(I16), WRONG_FOR_SOME_SCALES)])
        .micro(adding("Sum")),
    Kernel::new(Opcode::Mean, V1_6).takes(NUMBERS).max_rank(MAX_RANK)
        .int8(2, V1_14).int16(3, V2_4).scaling(Scaling::Sum).sums(Accumulator::Reduction)
        .micro(adding("Mean")),
    Kernel::new(Opcode::ReduceProd, V1_11).takes(NUMBERS),
    extreme(Opcode::ReduceMax).micro(along_axes("ReduceMax", TO_8)),
    extreme(Opcode::ReduceMin).micro(along_axes("ReduceMin", TO_8).since(SEP_2025)),
    Kernel::new(Opcode::ReduceAll, V2_6).takes(&[Bool]).micro(along_axes("ReduceAll", &[Bool]).since(FEB_2026)),
    Kernel::new(Opcode::ReduceAny, V1_11).takes(&[Bool]),
    search(Opcode::ArgMax, "ArgMax"),
    search(Opcode::ArgMin, "ArgMin"),
    Kernel::new(Opcode::Cumsum, V2_4).takes(NUMBERS).micro(Micro::new("CumSum", TO_8)),
    Kernel::new(Opcode::TopKV2, V1_7).takes(TopKV2::DTYPES).int8(2, V1_14).int16(3, V2_13).scaling(Scaling::Blends),
    Kernel::new(Opcode::SegmentSum, V2_2).takes(&[F32, I32]),
    Kernel::new(Opcode::UnsortedSegmentSum, V2_10).takes(&[F32, I32]),
    Kernel::new(Opcode::UnsortedSegmentProd, V2_10).takes(&[F32, I32]),
    Kernel::new(Opcode::UnsortedSegmentMax, V2_10).takes(&[F32, I32]),
    Kernel::new(Opcode::UnsortedSegmentMin, V2_11).takes(&[F32, I32]),
    Kernel::new(Opcode::Rfft2d, V2_5),

    Kernel::new(Opcode::MaxPool2d, V1_5).clamps().int8(2, V1_14).int16(3, V2_3).scaling(Scaling::Selects)
        .micro(Micro::new("MaxPool2D", TO_16)),
    Kernel::new(Opcode::AveragePool2d, V1_5).clamps()
        .int8(2, V1_14).int16(3, V2_3).scaling(Scaling::Blends).sums(Accumulator::Window)
        .micro(Micro::new("AveragePool2D", TO_16)),
    Kernel::new(Opcode::L2Pool2d, V1_5).clamps().micro(Micro::new("L2Pool2D", FLOAT)),
    Kernel::new(Opcode::ResizeBilinear, V1_7).int8(2, V1_14).int16(4, V2_5).scaling(Scaling::Blends)
        .versions(&[version(3, V2_2, Sets("half_pixel_centers"))])
        .faults(&[still(Test(drifts), "the integer kernel samples the wrong places at these sizes")])
        .micro(Micro::new("ResizeBilinear", TO_8).constants(&[1])),
    Kernel::new(Opcode::ResizeNearestNeighbor, V1_13_1).takes(&[F32, U8])
        .int8(2, V1_14).int16(4, V2_4).scaling(Scaling::Selects)
        .versions(&[version(3, V2_3, Sets("half_pixel_centers")), version(3, V2_3, Sets("align_corners"))])
        .micro(Micro::new("ResizeNearestNeighbor", TO_16).constants(&[1]).lacks(&[
            until(MAR_2026, All(&[Sets("half_pixel_centers"), Test(has_broken_ratio)]), "half-pixel centers at these sizes"),
        ])),
];

fn has_many_axes(usage: &Usage<'_>) -> bool {
    let count = usage.dims(usage.operand(1)).and_then(|dims| Dim::product(dims).get());
    count.is_none_or(|count| count > MAX_SUMMED_AXES)
}

/// When each pixel is repeated a whole number of times, it does not matter where its center lies.
fn has_broken_ratio(usage: &Usage<'_>) -> bool {
    let size = |value, axis: usize| usage.dims(value)?.get(axis)?.get();
    let is_whole =
        |axis| Some(size(usage.result(), axis)?.is_multiple_of(size(usage.principal(), axis)?));
    [1, 2].into_iter().any(|axis| is_whole(axis) != Some(true))
}

/// The integer kernel rounds the ratio of the sizes to 10 bits, so its positions drift along each axis.
fn drifts(usage: &Usage<'_>) -> bool {
    let (Some(bits), Some(resize)) = (usage.bits(), usage.ir.get::<ResizeBilinear>(usage.op))
    else {
        return false;
    };
    let pixels = |axis: usize| {
        let steps = |value| {
            let size = usage.dims(value)?.get(axis)?.get()?;
            Some(size.saturating_sub(usize::from(resize.align_corners)) as f64)
        };
        let count = steps(usage.result())?;
        let ratio = steps(usage.principal())? / count.max(1.0);
        Some(count * (ratio - (ratio * 1024.0).round() / 1024.0).abs())
    };
    // On a sharp image this much costs about what rounding the elements does.
    let tolerated = if bits == 16 { 1.0 / 256.0 } else { 1.0 / 64.0 };
    [1, 2].into_iter().any(|axis| pixels(axis).is_none_or(|drift| drift > tolerated))
}
