//! Kernels for unary elementwise ops and row-wise normalizations.

use tensorkiln_ir::dialects::quant::Mapping;

use super::prelude::*;
use crate::{Bitcast, Cast};

/// The table of exponentials ends at `exp(-10)`, which each class then gets at least. With more classes than
/// this, they take over 3% from a certain one.
const MAX_INT16_CLASSES: usize = 512;
/// The result has steps of 1/128, and in a longer row its typical element is under four of those.
const MAX_INT8_NORMALIZED: usize = 1024;

const UINT8_IN_2: (When, Version) = version(2, V2_4, Stores(U8));

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    Kernel::new(Opcode::Relu, V1_5).int8(2, V2_1).int16(3, V2_5).scaling(Scaling::Sum)
        .versions(&[version(2, V2_1, Stores(U8))])
        .micro(Micro::new("Relu", TO_16).lacks(&[int16_until(APR_2025)])),
    Kernel::new(Opcode::Relu6, V1_5).int8(2, V1_14).int16(3, V2_5).scaling(Scaling::Sum)
        .micro(Micro::new("Relu6", TO_16).scaling(Scaling::Selects).lacks(&[
            still(Test(rescales), "a result of another scale"),
            int16_until(OCT_2024),
        ])),
    Kernel::new(Opcode::ReluN1To1, V1_5).int8(1, V2_1).scaling(Scaling::Sum),
    Kernel::new(Opcode::Relu0To1, V2_10).int8(1, V2_10).scaling(Scaling::Sum),
    Kernel::new(Opcode::LeakyRelu, V1_13_1).int8(1, V2_3).int16(2, V2_3).scaling(Scaling::Sum)
        .micro(Micro::new("LeakyRelu", TO_16)),
    Kernel::new(Opcode::Prelu, V1_8).max_broadcast_rank(4).int8(1, V2_3).int16(1, V2_21).scaling(Scaling::Sum)
        .faults(&[still(Stores(I16), "the kernel reads slopes of 16 bits as bytes")])
        .micro(Micro::new("Prelu", TO_8).max_rank(4)),
    Kernel::new(Opcode::Elu, V1_14).int8(1, V2_4).micro(Micro::new("Elu", TO_8)),
    Kernel::new(Opcode::HardSwish, V1_15).int8(1, V1_15).scaling(Scaling::Sum).micro(Micro::new("HardSwish", TO_8)),
    Kernel::new(Opcode::Gelu, V2_9).int8(2, V2_9).int16(2, V2_21).interpolates()
        .versions(&[version(2, V2_9, Stores(U8))]),
    Kernel::new(Opcode::Logistic, V1_14).int8(2, V1_14).int16(3, V2_3).unit_range(0)
        .micro(Micro::new("Logistic", TO_16)),
    Kernel::new(Opcode::Tanh, V1_14).int8(2, V1_14).int16(3, V2_3).unit_range(-1).micro(Micro::new("Tanh", TO_16)),

    Kernel::new(Opcode::Softmax, V1_5).in_place(1).int8(2, V1_14).int16(3, V2_3).unit_range(0)
        .faults(&[still(
            All(&[Stores(I16), Test(|usage| row_length(usage).is_none_or(|length| length > MAX_INT16_CLASSES))]),
            "the kernel's table gives too much to each of so many classes",
        )])
        .micro(Micro::new("Softmax", TO_16)),
    Kernel::new(Opcode::LogSoftmax, V1_14)
        .int8(2, V1_14).scaling(Scaling::Fixed([Mapping { scale: 1.0 / 16.0, zero_point: 127 }; 2]))
        .micro(Micro::new("LogSoftmax", TO_8)),
    Kernel::new(Opcode::L2Normalization, V1_5).max_rank(4).int8(2, V1_14).unit_range(-1)
        .faults(&[still(
            All(&[Stores(I8), Test(|usage| row_length(usage) > Some(MAX_INT8_NORMALIZED + 1))]),
            "the kernel's fixed scale is too coarse for so long a row",
        )])
        .micro(Micro::new("L2Normalization", TO_8).max_rank(4).lacks(&[ACTIVATED])),
    Kernel::new(Opcode::LocalResponseNormalization, V1_5),

    Kernel::new(Opcode::Abs, V1_13).takes(&[F32, I32]).int8(2, V2_4).int16(3, V2_5).scaling(Scaling::Sum)
        .versions(&[UINT8_IN_2, version(5, V2_12, Holds(&[I32]))])
        .micro(Micro::new("Abs", TO_16)),
    Kernel::new(Opcode::Exp, V1_7).int8(2, V2_12).int16(2, V2_12).interpolates()
        .micro(Micro::new("Exp", FLOAT)),
    Kernel::new(Opcode::Log, V1_14).int8(2, V2_15).int16(2, V2_15).interpolates()
        .micro(Micro::new("Log", FLOAT)),
    Kernel::new(Opcode::Rsqrt, V1_10).int8(2, V2_5).int16(3, V2_15).interpolates()
        .micro(Micro::new("Rsqrt", TO_16)),
    Kernel::new(Opcode::Sqrt, V1_10).int8(2, V2_21).int16(2, V2_21).micro(Micro::new("Sqrt", FLOAT)),
    Kernel::new(Opcode::Square, V1_12).micro(Micro::new("Square", FLOAT)),
    Kernel::new(Opcode::Neg, V1_9).takes(NUMBERS).micro(Micro::new("Neg", FLOAT)),
    Kernel::new(Opcode::Sign, V2_11).takes(&[F32, F64, I32]).versions(&[version(2, V2_12, Holds(&[I32]))]),
    Kernel::new(Opcode::Ceil, V1_14).micro(Micro::new("Ceil", FLOAT)),
    Kernel::new(Opcode::Floor, V1_9).micro(Micro::new("Floor", FLOAT)),
    Kernel::new(Opcode::Round, V1_14).micro(Micro::new("Round", FLOAT)),
    Kernel::new(Opcode::Cos, V1_14).micro(Micro::new("Cos", FLOAT)),
    Kernel::new(Opcode::Sin, V1_9).micro(Micro::new("Sin", FLOAT)),
    Kernel::new(Opcode::LogicalNot, V1_11).takes(&[Bool]).micro(Micro::new("LogicalNot", &[Bool])),
    Kernel::new(Opcode::Bucketize, V2_8).takes(&[F32, F64, I32, I64]),
    Kernel::new(Opcode::Real, V2_5).takes(&[C64, C128]),
    Kernel::new(Opcode::Imag, V2_5).takes(&[C64, C128]),
    Kernel::new(Opcode::ComplexAbs, V2_5).takes(&[C64, C128]),

    Kernel::new(Opcode::Cast, V1_5).takes(Cast::DTYPES).int8(3, V2_8).int16(1, V2_8).scaling(Scaling::Selects)
        .versions(&[
            version(2, V2_7, Involves(&[U32])),
            version(3, V2_8, Involves(&[I8])),
            version(4, V2_9, Involves(&[U16])),
            version(5, V2_12, Involves(&[F16, F64])),
            version(7, V2_17, Involves(&[BF16])),
        ])
        .micro(Micro::new("Cast", &[F32, I8, I16, I32, U32, Bool]).lacks(&[
            WIDE_RESULT,
            still(
                Test(|usage| !matches!(usage.stored(usage.result()), Some(F32 | I8 | I16 | I32 | U32))),
                "this type of result",
            ),
        ])),
    Kernel::new(Opcode::Bitcast, V2_13).takes(Bitcast::DTYPES),
];

fn row_length(usage: &Usage<'_>) -> Option<usize> {
    usage.last_size(usage.principal())
}

fn rescales(usage: &Usage<'_>) -> bool {
    let element = |value: Option<_>| value.map(|value| usage.ir.ty(value).element());
    element(usage.principal()) != element(usage.result())
}
