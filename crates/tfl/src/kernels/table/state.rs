//! Control flow, state, and the kernels that no conversion emits.

use super::prelude::*;

const fn any(code: Opcode, since: Release) -> Kernel {
    Kernel::new(code, since).takes_any()
}

/// A kernel that passes tensors on, whatever they hold.
const fn carrier(code: Opcode, since: Release, method: &'static str) -> Kernel {
    let kernel = any(code, since).int8(1, since).int16(1, since).scaling(Scaling::Selects);
    kernel.micro(Micro::new(method, ANY))
}

pub(super) const ROWS: &[Kernel] = &[
    carrier(Opcode::If, V1_15, "If").takes(&[Bool]),
    carrier(Opcode::While, V1_15, "While"),
    any(Opcode::CallOnce, V2_5).micro(Micro::new("CallOnce", ANY)),
    any(Opcode::VarHandle, V2_6).micro(Micro::new("VarHandle", ANY)),
    carrier(Opcode::ReadVariable, V2_6, "ReadVariable"),
    carrier(Opcode::AssignVariable, V2_6, "AssignVariable"),
    any(Opcode::Hashtable, V2_5),
    any(Opcode::HashtableImport, V2_5),
    any(Opcode::HashtableFind, V2_5),
    any(Opcode::HashtableSize, V2_5),
    Kernel::new(Opcode::RandomUniform, V2_8).takes(&[I32]),
    Kernel::new(Opcode::RandomStandardNormal, V2_8).takes(&[I32]),
    Kernel::new(Opcode::Multinomial, V2_8),
    any(Opcode::StablehloComposite, V2_17),
    any(Opcode::Custom, V1_5),
];

const ASYMMETRIC: When = All(&[HYBRID, Sets("asymmetric_quantize_inputs")]);
const RNN: &[(When, Version)] = &[version(2, V1_14, HYBRID), version(3, V2_3, ASYMMETRIC)];

/// The basic cell has its four gates in one matrix, and so five operands.
fn is_basic_lstm(usage: &Usage<'_>) -> bool {
    usage.ir.operands(usage.op).len() == 5
}

/// The kernels that only existing files use.
#[rustfmt::skip]
pub(super) const NEVER_EMITTED: &[Kernel] = &[
    any(Opcode::HashtableLookup, V1_5),
    any(Opcode::LshProjection, V1_5),
    any(Opcode::Lstm, V1_7).recurs().weights_in_operand(2).versions(&[
        version(2, V1_10, Test(is_basic_lstm)),
        version(3, V1_14, HYBRID),
        version(4, V2_3, ASYMMETRIC),
    ]),
    any(Opcode::Rnn, V1_5).recurs().versions(RNN),
    any(Opcode::ConcatEmbeddings, V1_5),
    any(Opcode::SkipGram, V1_5),
    any(Opcode::Call, V1_5),
    any(Opcode::EmbeddingLookupSparse, V1_5),
    any(Opcode::UnidirectionalSequenceRnn, V1_14).recurs().versions(RNN),
    any(Opcode::BidirectionalSequenceRnn, V1_14).recurs().versions(RNN),
    any(Opcode::BidirectionalSequenceLstm, V1_14).recurs().weights_in_operand(2).versions(&[version(3, V1_14, HYBRID)]),
    any(Opcode::ReduceWindow, V2_15),
    any(Opcode::StablehloLogistic, V2_16),
    any(Opcode::StablehloAdd, V2_16),
    any(Opcode::StablehloDivide, V2_16),
    any(Opcode::StablehloMultiply, V2_16),
    any(Opcode::StablehloMaximum, V2_16),
    any(Opcode::StablehloReshape, V2_16),
    any(Opcode::StablehloClamp, V2_16),
    any(Opcode::StablehloConcatenate, V2_16),
    any(Opcode::StablehloBroadcastInDim, V2_16),
    any(Opcode::StablehloConvolution, V2_16),
    any(Opcode::StablehloSlice, V2_16),
    any(Opcode::StablehloCustomCall, V2_16),
    any(Opcode::StablehloReduce, V2_16),
    any(Opcode::StablehloAbs, V2_16),
    any(Opcode::StablehloAnd, V2_17),
    any(Opcode::StablehloCosine, V2_16),
    any(Opcode::StablehloExponential, V2_16),
    any(Opcode::StablehloFloor, V2_16),
    any(Opcode::StablehloLog, V2_16),
    any(Opcode::StablehloMinimum, V2_16),
    any(Opcode::StablehloNegate, V2_16),
    any(Opcode::StablehloOr, V2_16),
    any(Opcode::StablehloPower, V2_16),
    any(Opcode::StablehloRemainder, V2_16),
    any(Opcode::StablehloRsqrt, V2_16),
    any(Opcode::StablehloSelect, V2_16),
    any(Opcode::StablehloSubtract, V2_16),
    any(Opcode::StablehloTanh, V2_16),
    any(Opcode::StablehloScatter, V2_15),
    any(Opcode::StablehloCompare, V2_16),
    any(Opcode::StablehloConvert, V2_16),
    any(Opcode::StablehloDynamicSlice, V2_16),
    any(Opcode::StablehloDynamicUpdateSlice, V2_16),
    any(Opcode::StablehloPad, V2_16),
    any(Opcode::StablehloIota, V2_16),
    any(Opcode::StablehloDotGeneral, V2_16),
    any(Opcode::StablehloReduceWindow, V2_16),
    any(Opcode::StablehloSort, V2_16),
    any(Opcode::StablehloWhile, V2_16),
    any(Opcode::StablehloGather, V2_16),
    any(Opcode::StablehloTranspose, V2_16),
    any(Opcode::StablehloRngBitGenerator, V2_15),
    any(Opcode::StablehloShiftLeft, V2_17),
    any(Opcode::StablehloCbrt, V2_17),
    any(Opcode::StablehloCase, V2_17),
];
