//! Ops that combine elements: along axes, under a window, or between pixels.

use tensorkiln_ir::tensor::Dim;

use super::prelude::*;
use crate::kernels::MAX_SUMMED_AXES;
use crate::{ResizeBilinear, TopKV2};

const WRONG_FOR_SOME_SCALES: &str = "it is wrong for some scales";

const fn along_axes(method: &'static str, dtypes: &'static [DType]) -> Micro {
    Micro::new(method, dtypes).lacks(&[WIDE_INDICES])
}

/// It wrote past the ends of its lists of axes.
const fn adding(method: &'static str) -> Micro {
    const FAULTS: &[Fault<Month>] = &[
        WIDE_INDICES,
        until(Month(2026, 2), Test(has_many_axes), "a reduction along more than two axes"),
        until(Month(2026, 2), RankAbove(5), "more than five axes"),
    ];
    Micro::new(method, TO_16).lacks(FAULTS)
}

const fn extreme(name: &'static str) -> Kernel {
    let kernel = Kernel::new(name, v(1, 11)).takes(&[F32, I32, I64, U8]);
    kernel.int8(2, v(1, 14)).int16(3, v(2, 5)).scaling(Scaling::Selects)
}

const fn search(name: &'static str, method: &'static str) -> Kernel {
    const VERSIONS: &[(When, Version)] = &[INT8_IN_2, version(3, v(2, 9), Holds(&[Bool]))];
    Kernel::new(name, v(1, 9))
        .takes(&[F32, I32, I8, U8, Bool])
        .int8(2, v(1, 14))
        .versions(VERSIONS)
        .micro(Micro::new(method, TO_8).lacks(&[WIDE_RESULT, WIDE_INDICES]))
}

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    Kernel::new("sum", v(1, 10)).takes(NUMBERS)
        .int8(2, v(1, 15)).int16(2, v(2, 13)).scaling(Scaling::Sum).sums(Accumulator::Reduction)
        .faults(&[until(v(2, 14), Stores(I8), WRONG_FOR_SOME_SCALES), until(v(2, 20), Stores(I16), WRONG_FOR_SOME_SCALES)])
        .micro(adding("Sum")),
    Kernel::new("mean", v(1, 6)).takes(NUMBERS)
        .int8(2, v(1, 14)).int16(3, v(2, 4)).scaling(Scaling::Sum).sums(Accumulator::Reduction)
        .micro(adding("Mean")),
    Kernel::new("reduce_prod", v(1, 11)).takes(NUMBERS),
    extreme("reduce_max").micro(along_axes("ReduceMax", TO_8)),
    extreme("reduce_min").micro(along_axes("ReduceMin", TO_8).since(Month(2025, 9))),
    Kernel::new("reduce_all", v(2, 6)).takes(&[Bool]).micro(along_axes("ReduceAll", &[Bool]).since(Month(2026, 2))),
    Kernel::new("reduce_any", v(1, 11)).takes(&[Bool]),
    search("arg_max", "ArgMax"),
    search("arg_min", "ArgMin"),
    Kernel::new("cumsum", v(2, 4)).takes(NUMBERS).micro(Micro::new("CumSum", TO_8)),
    Kernel::new("topk_v2", v(1, 7)).takes(TopKV2::DTYPES).int8(2, v(1, 14)).int16(3, v(2, 13)).scaling(Scaling::Blends),
    Kernel::new("segment_sum", v(2, 2)).takes(&[F32, I32]),
    Kernel::new("unsorted_segment_sum", v(2, 10)).takes(&[F32, I32]),
    Kernel::new("unsorted_segment_prod", v(2, 10)).takes(&[F32, I32]),
    Kernel::new("unsorted_segment_max", v(2, 10)).takes(&[F32, I32]),
    Kernel::new("unsorted_segment_min", v(2, 11)).takes(&[F32, I32]),
    Kernel::new("rfft2d", v(2, 5)),

    Kernel::new("max_pool_2d", v(1, 5)).clamps().int8(2, v(1, 14)).int16(3, v(2, 3)).scaling(Scaling::Selects)
        .micro(Micro::new("MaxPool2D", TO_16)),
    Kernel::new("average_pool_2d", v(1, 5)).clamps()
        .int8(2, v(1, 14)).int16(3, v(2, 3)).scaling(Scaling::Blends).sums(Accumulator::Window)
        .micro(Micro::new("AveragePool2D", TO_16)),
    Kernel::new("l2_pool_2d", v(1, 5)).clamps().micro(Micro::new("L2Pool2D", FLOAT)),
    Kernel::new("resize_bilinear", v(1, 7)).int8(2, v(1, 14)).int16(4, v(2, 5)).scaling(Scaling::Blends)
        .versions(&[version(3, v(2, 2), Sets("half_pixel_centers"))])
        .faults(&[still(Test(drifts), "the integer kernel samples the wrong places at these sizes")])
        .micro(Micro::new("ResizeBilinear", TO_8).constants(&[1])),
    Kernel::new("resize_nearest_neighbor", Release(1, 13, 1)).takes(&[F32, U8])
        .int8(2, v(1, 14)).int16(4, v(2, 4)).scaling(Scaling::Selects)
        .versions(&[version(3, v(2, 3), Sets("half_pixel_centers")), version(3, v(2, 3), Sets("align_corners"))])
        .micro(Micro::new("ResizeNearestNeighbor", TO_16).constants(&[1]).lacks(&[
            until(Month(2026, 3), All(&[Sets("half_pixel_centers"), Test(has_broken_ratio)]), "half-pixel centers at these sizes"),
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
