//! Kernels for layers with weights, and for quantizing and dequantizing.

use std::iter::zip;

use rayon::prelude::*;
use tensorkiln_ir::tensor::{Dim, Tensor, Term};

use super::prelude::*;
use crate::kernels::Scales;
use crate::{BatchMatMul, DepthwiseConv2d, Padding, lstm_operands as lstm};

const FLOATS: When = Holds(&[F32]);
const INT8_BY_INT4: When = All(&[Stores(I8), Weights(I4)]);
const INT16_BY_INT8: When = All(&[Stores(I16), Weights(I8)]);
const INT16_BY_INT4: When = All(&[Stores(I16), Weights(I4)]);

const SMALL_WEIGHTS: &str = "floats with smaller weights; use `quantize` int8 or int16x8";
const NO_HYBRID: Fault<Month> =
    still(Test(|usage| usage.is(FLOATS) && usage.weights.is_some()), SMALL_WEIGHTS);
const NO_INT16_BY_INT4: Fault<Month> = still(INT16_BY_INT4, "i16 with weights of 4 bits");
const MISREADS_INT4: &str = "the kernel reads weights of 4 bits as if they had 8";

const NEGATIVE_PADDING: Fault<Release> = until(V2_21, Test(skips_the_edge), "XNNPACK gives zeros");
const WRAPS_ROW_SUMS: Fault<Release> =
    still(All(&[HYBRID, Test(has_great_row_sum)]), "on x86 the sum of a row of weights overflows");
/// The kernel adds a row of weights up in 8 lanes of 16 bits. This many at full scale fill half of that.
const MAX_ROW_SUM: usize = 1024;

const fn layer(code: Opcode, since: Release) -> Kernel {
    Kernel::new(code, since).clamps().scaling(Scaling::Product).sums(Accumulator::Layer)
}

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    layer(Opcode::FullyConnected, V1_5).int8(4, V1_14).int16(7, V2_3)
        .versions(&[
            version(3, V1_14, HYBRID),
            version(5, V2_0, Sets("keep_num_dims")),
            version(9, V2_3, All(&[HYBRID, Sets("asymmetric_quantize_inputs")])),
            version(10, V2_11, INT8_BY_INT4),
            version(12, V2_17, All(&[HYBRID, Scaled(PerChannel)])),
            version(12, V2_20, All(&[FLOATS, Weights(I4)])),
            version(13, V2_18, INT16_BY_INT4),
            version(14, V2_21, Weights(I2)),
        ])
        .faults(&[
            until(V2_10, All(&[Stores(I8), Scaled(PerChannel)]), "it reads only one scale"),
            until(V2_20, All(&[Stores(I16), Scaled(PerChannel)]), "it reads only one scale"),
            until(V2_20, All(&[INT8_BY_INT4, Scaled(PerChannel)]), "it takes only one scale"),
            until(V2_21, Scaled(PerBlock), "XNNPACK gives wrong results"),
            still(All(&[Weights(I2), Scaled(PerBlock)]), "the kernel reads blocks only in 4 bits"),
            WRAPS_ROW_SUMS,
        ])
        .micro(Micro::new("FullyConnected", TO_16).lacks(&[
            NO_HYBRID,
            NO_INT16_BY_INT4,
            still(All(&[Weights(I4), Scaled(PerChannel)]), "weights of 4 bits with a scale per channel"),
            until(OCT_2024, Scaled(PerChannel), "a scale per channel"),
            until(APR_2025, All(&[Stores(I16), Scaled(PerChannel)]), "a scale per channel"),
        ])),
    layer(Opcode::Conv2d, V1_5).int8(3, V1_14).int16(4, V2_3)
        .versions(&[
            version(2, V1_14, HYBRID),
            version(5, V2_4, All(&[HYBRID, Scaled(PerChannel)])),
            version(6, V2_9, Test(is_grouped)),
            version(7, V2_11, INT8_BY_INT4),
        ])
        .faults(&[until(V2_20, INT16_BY_INT4, MISREADS_INT4), NEGATIVE_PADDING, WRAPS_ROW_SUMS])
        .with_like_bias()
        .micro(Micro::new("Conv2D", TO_16).lacks(&[NO_HYBRID, NO_INT16_BY_INT4])),
    layer(Opcode::DepthwiseConv2d, V1_5).int8(3, V1_14).int16(5, V2_3)
        .versions(&[
            version(2, V1_12, Test(is_dilated)),
            version(4, V2_2, HYBRID),
            version(6, V2_3, All(&[HYBRID, Scaled(PerChannel)])),
            version(7, V2_11, INT8_BY_INT4),
        ])
        .faults(&[still(INT16_BY_INT4, MISREADS_INT4), NEGATIVE_PADDING])
        .with_like_bias()
        .micro(Micro::new("DepthwiseConv2D", TO_16).lacks(&[NO_HYBRID, NO_INT16_BY_INT4])),
    layer(Opcode::TransposeConv, V1_9).in_operand(2).int8(2, V2_2).int16(2, V2_3)
        .versions(&[
            version(3, V2_3, Test(|usage| usage.operand(3).is_some())),
            version(4, V2_13, Test(is_activated)),
        ])
        .faults(&[still(Weights(I4), MISREADS_INT4)])
        .micro(Micro::new("TransposeConv", TO_16).lacks(&[
            NO_HYBRID,
            until(JUN_2024, All(&[Stores(I16), Test(|usage| usage.operand(3).is_none())]), "i16 without a bias"),
        ])),
    Kernel::new(Opcode::Conv3d, V2_5).clamps(),
    Kernel::new(Opcode::Conv3dTranspose, V2_6).clamps().in_operand(2),
    Kernel::new(Opcode::BatchMatMul, V2_3).max_rank(BatchMatMul::MAX_RANK)
        .int8(2, V2_3).int16(3, V2_4).scaling(Scaling::Product).sums(Accumulator::MatrixProduct)
        .faults(&[until(V2_21, INT16_BY_INT8, "it takes only operands of one type")])
        .micro(Micro::new("BatchMatMul", TO_16).max_rank(5).lacks(&[
            NO_HYBRID,
            still(INT16_BY_INT8, "operands of two types"),
            still(Scaled(PerChannel), "a scale per channel"),
        ])),
    Kernel::new(Opcode::UnidirectionalSequenceLstm, V1_13_1).recurs().int8(1, V2_5)
        .versions(&[version(2, V1_14, HYBRID), version(3, V2_3, Sets("asymmetric_quantize_inputs"))])
        .micro(Micro::new("UnidirectionalSequenceLSTM", TO_16).lacks(&[
            NO_HYBRID,
            still(Test(is_lstm_variant), "coupled gates, peepholes, a projection or layer norm"),
        ])),
    Kernel::new(Opcode::Svdf, V1_5).recurs().takes_any()
        .versions(&[version(2, V1_14, HYBRID), version(3, V2_2, Stores(I8)), version(4, V2_3, Sets("asymmetric_quantize_inputs"))])
        .micro(Micro::new("Svdf", TO_8).lacks(&[NO_HYBRID])),
    Kernel::new(Opcode::EmbeddingLookup, V1_13).in_operand(1).takes_any()
        .int8(3, V1_14).scaling(Scaling::Selects)
        .versions(&[version(4, V2_18, Scaled(PerChannel)), version(4, V2_18, Weights(I4)), version(5, V2_21, Weights(I2))])
        .faults(&[until(V2_20, Scaled(PerBlock), "it reads only one scale")])
        .micro(Micro::new("EmbeddingLookup", TO_8).lacks(&[
            still(Scaled(PerChannel), SMALL_WEIGHTS),
            still(Weights(I4), SMALL_WEIGHTS),
            still(Weights(I2), SMALL_WEIGHTS),
        ])),

    Kernel::new(Opcode::Dequantize, V1_13_1).weights_in_operand(0).takes_any()
        .int8(2, V1_14).int16(3, V1_15)
        .versions(&[
            version(3, V1_15, Holds(&[F16])),
            version(5, V2_7, Scaled(PerChannel)),
            version(6, V2_18, Weights(I4)),
            version(7, V2_21, Weights(I2)),
        ])
        .micro(Micro::new("Dequantize", &[I8, I16, U8]).lacks(&[
            still(Holds(&[F16]), SMALL_WEIGHTS),
            still(Scaled(PerChannel), SMALL_WEIGHTS),
            still(Weights(I4), SMALL_WEIGHTS),
            still(Weights(I2), SMALL_WEIGHTS),
        ])),
    Kernel::new(Opcode::Quantize, V1_14).weights_in_operand(0).takes_any()
        .versions(&[
            version(2, V1_15, Test(|usage| usage.stored(usage.result()) == Some(I16))),
            version(3, V2_7, Test(gives_scale_per_channel)),
        ])
        .micro(Micro::new("Quantize", &[F32, I8, I16, I32, U8]).lacks(&[
            still(Scaled(PerChannel), "a scale per channel"),
            still(Test(gives_scale_per_channel), "a scale per channel"),
            still(All(&[FLOATS, Test(|usage| usage.stored(usage.result()) == Some(U8))]), "f32 to u8"),
        ])),
    Kernel::new(Opcode::FakeQuant, V1_5).versions(&[version(2, V1_10, Sets("narrow_range"))]),
    Kernel::new(Opcode::Densify, V2_2).takes_any(),
];

fn is_grouped(usage: &Usage<'_>) -> bool {
    let channels = |at| usage.last_size(usage.operand(at));
    channels(0).zip(channels(1)).is_some_and(|(input, filter)| input != filter)
}

/// Whether a `SAME` window that is shorter than its stride may end before the image does.
fn skips_the_edge(usage: &Usage<'_>) -> bool {
    let attrs = usage.ir.attrs(usage.op);
    let size = |operand, axis: usize| usage.dims(usage.operand(operand))?.get(axis)?.get();
    let skips = |(axis, stride, dilation): (usize, &str, &str)| {
        let number =
            |name| usize::try_from(attrs.get::<i32>(name)?).ok().filter(|&number| number > 0);
        let stride = number(stride)?;
        let reach = size(1, axis)?.checked_sub(1)?.checked_mul(number(dilation)?)? + 1;
        let last_stretch = size(0, axis).map_or(stride, |size| size.saturating_sub(1) % stride + 1);
        Some(reach < last_stretch)
    };
    let axes = [(1, "stride_h", "dilation_h_factor"), (2, "stride_w", "dilation_w_factor")];
    attrs.get("padding") == Some(Padding::Same)
        && [size(1, 1), size(1, 2)] != [Some(1); 2]
        && axes.into_iter().any(|axis| skips(axis) == Some(true))
}

fn has_great_row_sum(usage: &Usage<'_>) -> bool {
    let greatest_share = || {
        let weights = usage.ir.constant(usage.operand(1)?)?;
        let &rows = weights.sizes().first()?;
        (weights.len() > 2 * MAX_ROW_SUM * rows).then_some(())?;
        let matrix = Term::from(weights.clone()).reshape(&[Dim::new(rows), Dim::UNKNOWN]).ok()?;
        let share = |row: &[f32]| {
            // In lanes, so that the compiler vectorizes the loop.
            let mut sums = [0.0; 8];
            let mut peaks = [f32::MIN_POSITIVE; 8];
            for lanes in row.chunks(8) {
                for ((sum, peak), weight) in zip(zip(&mut sums, &mut peaks), lanes) {
                    *sum += weight;
                    *peak = if weight.abs() > *peak { weight.abs() } else { *peak };
                }
            }
            sums.iter().sum::<f32>().abs() / peaks.into_iter().fold(0.0, f32::max)
        };
        let of_slab = |slab: Tensor| {
            slab.to_vec().chunks(weights.len() / rows).map(share).fold(0.0, f32::max)
        };
        let slabs = matrix.tensor().ok()?.slabs();
        (0..slabs.count())
            .into_par_iter()
            .map(|index| of_slab(slabs.get(index)))
            .reduce_with(f32::max)
    };
    greatest_share() > Some(MAX_ROW_SUM as f32)
}

fn is_dilated(usage: &Usage<'_>) -> bool {
    let dilations = |conv: DepthwiseConv2d| [conv.dilation_h_factor, conv.dilation_w_factor];
    usage.ir.get(usage.op).is_some_and(|conv| dilations(conv) != [1, 1])
}

pub(in crate::kernels) fn is_lstm_variant(usage: &Usage<'_>) -> bool {
    let [input_gate, peephole, projection, layer_norm] =
        [lstm::DIRECT_WEIGHTS, lstm::PEEPHOLES, lstm::PROJECTION, lstm::NORMS]
            .map(|at| usage.operand(at).is_some());
    !input_gate || peephole || projection || layer_norm
}

fn gives_scale_per_channel(usage: &Usage<'_>) -> bool {
    let uniform = usage.result().and_then(|result| usage.ir.ty(result).quantization());
    uniform.is_some_and(|uniform| Scales::of(uniform) == PerChannel)
}
