//! Functions of one element, and normalizations of one row.

use tensorkiln_ir::dialects::quant::Mapping;

use super::prelude::*;
use crate::{Bitcast, Cast};

/// The table of exponentials ends at `exp(-10)`, which each class then gets at least. With more classes than
/// this, they take over 3% from a certain one.
const MAX_INT16_CLASSES: usize = 512;
/// The result has steps of 1/128, and in a longer row its typical element is under four of those.
const MAX_INT8_NORMALIZED: usize = 1024;

const UINT8_IN_2: (When, Version) = version(2, v(2, 4), Stores(U8));

#[rustfmt::skip]
pub(super) const ROWS: &[Kernel] = &[
    Kernel::new("relu", v(1, 5)).int8(2, v(2, 1)).int16(3, v(2, 5)).scaling(Scaling::Sum)
        .versions(&[version(2, v(2, 1), Stores(U8))])
        .micro(Micro::new("Relu", TO_16).lacks(&[int16_until(Month(2025, 4))])),
    Kernel::new("relu6", v(1, 5)).int8(2, v(1, 14)).int16(3, v(2, 5)).scaling(Scaling::Sum)
        .micro(Micro::new("Relu6", TO_16).scaling(Scaling::Selects).lacks(&[
            still(Test(rescales), "a result of another scale"),
            int16_until(Month(2024, 10)),
        ])),
    Kernel::new("relu_n1_to_1", v(1, 5)).int8(1, v(2, 1)).scaling(Scaling::Sum),
    Kernel::new("relu_0_to_1", v(2, 10)).int8(1, v(2, 10)).scaling(Scaling::Sum),
    Kernel::new("leaky_relu", Release(1, 13, 1)).int8(1, v(2, 3)).int16(2, v(2, 3)).scaling(Scaling::Sum)
        .micro(Micro::new("LeakyRelu", TO_16)),
    Kernel::new("prelu", v(1, 8)).max_broadcast_rank(4).int8(1, v(2, 3)).int16(1, v(2, 21)).scaling(Scaling::Sum)
        .faults(&[still(Stores(I16), "the kernel reads slopes of 16 bits as bytes")])
        .micro(Micro::new("Prelu", TO_8).max_rank(4)),
    Kernel::new("elu", v(1, 14)).int8(1, v(2, 4)).micro(Micro::new("Elu", TO_8)),
    Kernel::new("hard_swish", v(1, 15)).int8(1, v(1, 15)).scaling(Scaling::Sum).micro(Micro::new("HardSwish", TO_8)),
    Kernel::new("gelu", v(2, 9)).int8(2, v(2, 9)).int16(2, v(2, 21)).interpolates()
        .versions(&[version(2, v(2, 9), Stores(U8))]),
    Kernel::new("logistic", v(1, 14)).int8(2, v(1, 14)).int16(3, v(2, 3)).unit_range(0)
        .micro(Micro::new("Logistic", TO_16)),
    Kernel::new("tanh", v(1, 14)).int8(2, v(1, 14)).int16(3, v(2, 3)).unit_range(-1).micro(Micro::new("Tanh", TO_16)),

    Kernel::new("softmax", v(1, 5)).int8(2, v(1, 14)).int16(3, v(2, 3)).unit_range(0)
        .faults(&[still(
            All(&[Stores(I16), Test(|usage| row_length(usage).is_none_or(|length| length > MAX_INT16_CLASSES))]),
            "the kernel's table gives too much to each of so many classes",
        )])
        .micro(Micro::new("Softmax", TO_16)),
    Kernel::new("log_softmax", v(1, 14))
        .int8(2, v(1, 14)).scaling(Scaling::Fixed([Mapping { scale: 1.0 / 16.0, zero_point: 127 }; 2]))
        .micro(Micro::new("LogSoftmax", TO_8)),
    Kernel::new("l2_normalization", v(1, 5)).max_rank(4).int8(2, v(1, 14)).unit_range(-1)
        .faults(&[still(
            All(&[Stores(I8), Test(|usage| row_length(usage) > Some(MAX_INT8_NORMALIZED + 1))]),
            "the kernel's fixed scale is too coarse for so long a row",
        )])
        .micro(Micro::new("L2Normalization", TO_8).max_rank(4).lacks(&[ACTIVATED])),
    Kernel::new("local_response_normalization", v(1, 5)),

    Kernel::new("abs", v(1, 13)).takes(&[F32, I32]).int8(2, v(2, 4)).int16(3, v(2, 5)).scaling(Scaling::Sum)
        .versions(&[UINT8_IN_2, version(5, v(2, 12), Holds(&[I32]))])
        .micro(Micro::new("Abs", TO_16)),
    Kernel::new("exp", v(1, 7)).int8(2, v(2, 12)).int16(2, v(2, 12)).interpolates()
        .micro(Micro::new("Exp", FLOAT)),
    Kernel::new("log", v(1, 14)).int8(2, v(2, 15)).int16(2, v(2, 15)).interpolates()
        .micro(Micro::new("Log", FLOAT)),
    Kernel::new("rsqrt", v(1, 10)).int8(2, v(2, 5)).int16(3, v(2, 15)).interpolates()
        .micro(Micro::new("Rsqrt", TO_16)),
    Kernel::new("sqrt", v(1, 10)).int8(2, v(2, 21)).int16(2, v(2, 21)).micro(Micro::new("Sqrt", FLOAT)),
    Kernel::new("square", v(1, 12)).micro(Micro::new("Square", FLOAT)),
    Kernel::new("neg", v(1, 9)).takes(NUMBERS).micro(Micro::new("Neg", FLOAT)),
    Kernel::new("sign", v(2, 11)).takes(&[F32, F64, I32]).versions(&[version(2, v(2, 12), Holds(&[I32]))]),
    Kernel::new("ceil", v(1, 14)).micro(Micro::new("Ceil", FLOAT)),
    Kernel::new("floor", v(1, 9)).micro(Micro::new("Floor", FLOAT)),
    Kernel::new("round", v(1, 14)).micro(Micro::new("Round", FLOAT)),
    Kernel::new("cos", v(1, 14)).micro(Micro::new("Cos", FLOAT)),
    Kernel::new("sin", v(1, 9)).micro(Micro::new("Sin", FLOAT)),
    Kernel::new("logical_not", v(1, 11)).takes(&[Bool]).micro(Micro::new("LogicalNot", &[Bool])),
    Kernel::new("bucketize", v(2, 8)).takes(&[F32, F64, I32, I64]),
    Kernel::new("real", v(2, 5)).takes(&[C64, C128]),
    Kernel::new("imag", v(2, 5)).takes(&[C64, C128]),
    Kernel::new("complex_abs", v(2, 5)).takes(&[C64, C128]),

    Kernel::new("cast", v(1, 5)).takes(Cast::DTYPES).int8(3, v(2, 8)).int16(1, v(2, 8)).scaling(Scaling::Selects)
        .versions(&[
            version(2, v(2, 7), Involves(&[U32])),
            version(3, v(2, 8), Involves(&[I8])),
            version(4, v(2, 9), Involves(&[U16])),
            version(5, v(2, 12), Involves(&[F16, F64])),
            version(7, v(2, 17), Involves(&[BF16])),
        ])
        .micro(Micro::new("Cast", &[F32, I8, I16, I32, U32, Bool]).lacks(&[
            WIDE_RESULT,
            still(
                Test(|usage| !matches!(usage.stored(usage.result()), Some(F32 | I8 | I16 | I32 | U32))),
                "this type of result",
            ),
        ])),
    Kernel::new("bitcast", v(2, 13)).takes(Bitcast::DTYPES),
];

fn row_length(usage: &Usage<'_>) -> Option<usize> {
    usage.last_size(usage.principal())
}

fn rescales(usage: &Usage<'_>) -> bool {
    let element = |value: Option<_>| value.map(|value| usage.ir.ty(value).element());
    element(usage.principal()) != element(usage.result())
}
