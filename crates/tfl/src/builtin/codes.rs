//! The numbers by which files name ops and their options. Each list is in the schema's order.

use tensorkiln_ir::{Ir, OpId};

use super::Builtin;

/// A value of the schema's `BuiltinOperator`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Opcode {
    Add, AveragePool2d, Concatenation, Conv2d, DepthwiseConv2d, DepthToSpace, Dequantize,
    EmbeddingLookup, Floor, FullyConnected, HashtableLookup, L2Normalization, L2Pool2d,
    LocalResponseNormalization, Logistic, LshProjection, Lstm, MaxPool2d, Mul, Relu, ReluN1To1,
    Relu6, Reshape, ResizeBilinear, Rnn, Softmax, SpaceToDepth, Svdf, Tanh, ConcatEmbeddings,
    SkipGram, Call, Custom, EmbeddingLookupSparse, Pad, UnidirectionalSequenceRnn, Gather,
    BatchToSpaceNd, SpaceToBatchNd, Transpose, Mean, Sub, Div, Squeeze, UnidirectionalSequenceLstm,
    StridedSlice, BidirectionalSequenceRnn, Exp, TopKV2, Split, LogSoftmax, Delegate,
    BidirectionalSequenceLstm, Cast, Prelu, Maximum, ArgMax, Minimum, Less, Neg, PadV2, Greater,
    GreaterEqual, LessEqual, Select, Slice, Sin, TransposeConv, SparseToDense, Tile, ExpandDims,
    Equal, NotEqual, Log, Sum, Sqrt, Rsqrt, Shape, Pow, ArgMin, FakeQuant, ReduceProd, ReduceMax,
    Pack, LogicalOr, OneHot, LogicalAnd, LogicalNot, Unpack, ReduceMin, FloorDiv, ReduceAny, Square,
    ZerosLike, Fill, FloorMod, Range, ResizeNearestNeighbor, LeakyRelu, SquaredDifference,
    MirrorPad, Abs, SplitV, Unique, Ceil, ReverseV2, AddN, GatherNd, Cos, Where, Rank, Elu,
    ReverseSequence, MatrixDiag, Quantize, MatrixSetDiag, Round, HardSwish, If, While,
    NonMaxSuppressionV4, NonMaxSuppressionV5, ScatterNd, SelectV2, Densify, SegmentSum, BatchMatMul,
    PlaceholderForGreaterOpCodes, Cumsum, CallOnce, BroadcastTo, Rfft2d, Conv3d, Imag, Real,
    ComplexAbs, Hashtable, HashtableFind, HashtableImport, HashtableSize, ReduceAll,
    Conv3dTranspose, VarHandle, ReadVariable, AssignVariable, BroadcastArgs, RandomStandardNormal,
    Bucketize, RandomUniform, Multinomial, Gelu, DynamicUpdateSlice, Relu0To1, UnsortedSegmentProd,
    UnsortedSegmentMax, UnsortedSegmentSum, Atan2, UnsortedSegmentMin, Sign, Bitcast, BitwiseXor,
    RightShift, StablehloLogistic, StablehloAdd, StablehloDivide, StablehloMultiply,
    StablehloMaximum, StablehloReshape, StablehloClamp, StablehloConcatenate,
    StablehloBroadcastInDim, StablehloConvolution, StablehloSlice, StablehloCustomCall,
    StablehloReduce, StablehloAbs, StablehloAnd, StablehloCosine, StablehloExponential,
    StablehloFloor, StablehloLog, StablehloMinimum, StablehloNegate, StablehloOr, StablehloPower,
    StablehloRemainder, StablehloRsqrt, StablehloSelect, StablehloSubtract, StablehloTanh,
    StablehloScatter, StablehloCompare, StablehloConvert, StablehloDynamicSlice,
    StablehloDynamicUpdateSlice, StablehloPad, StablehloIota, StablehloDotGeneral,
    StablehloReduceWindow, StablehloSort, StablehloWhile, StablehloGather, StablehloTranspose,
    Dilate, StablehloRngBitGenerator, ReduceWindow, StablehloComposite, StablehloShiftLeft,
    StablehloCbrt, StablehloCase,
}

impl Opcode {
    /// The code of `op`, if it is a built-in op.
    pub fn of(ir: &Ir, op: OpId) -> Option<Self> {
        Builtin::of(ir, op).map(|builtin| builtin.code)
    }
}

/// Above the byte that holds a table's tag.
const SECOND_UNION: isize = 1 << u8::BITS;

/// A table of the schema's union `BuiltinOptions`, or of `BuiltinOptions2`, which continues it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum OptionsTable {
    Conv2d = 1, DepthwiseConv2d, ConcatEmbeddings, LshProjection, Pool2d, Svdf, Rnn, FullyConnected,
    Softmax, Concatenation, Add, L2Norm, LocalResponseNormalization, Lstm, ResizeBilinear, Call,
    Reshape, SkipGram, SpaceToDepth, EmbeddingLookupSparse, Mul, Pad, Gather, BatchToSpaceNd,
    SpaceToBatchNd, Transpose, Reducer, Sub, Div, Squeeze, SequenceRnn, StridedSlice, Exp, TopKV2,
    Split, LogSoftmax, Cast, Dequantize, MaximumMinimum, ArgMax, Less, Neg, PadV2, Greater,
    GreaterEqual, LessEqual, Select, Slice, TransposeConv, SparseToDense, Tile, ExpandDims, Equal,
    NotEqual, Shape, Pow, ArgMin, FakeQuant, Pack, LogicalOr, OneHot, LogicalAnd, LogicalNot,
    Unpack, FloorDiv, Square, ZerosLike, Fill, BidirectionalSequenceLstm, BidirectionalSequenceRnn,
    UnidirectionalSequenceLstm, FloorMod, Range, ResizeNearestNeighbor, LeakyRelu,
    SquaredDifference, MirrorPad, Abs, SplitV, Unique, ReverseV2, AddN, GatherNd, Cos, Where, Rank,
    ReverseSequence, MatrixDiag, Quantize, MatrixSetDiag, HardSwish, If, While, DepthToSpace,
    NonMaxSuppressionV4, NonMaxSuppressionV5, ScatterNd, SelectV2, Densify, SegmentSum, BatchMatMul,
    Cumsum, CallOnce, BroadcastTo, Rfft2d, Conv3d, Hashtable, HashtableFind, HashtableImport,
    HashtableSize, VarHandle, ReadVariable, AssignVariable, Random, Bucketize, Gelu,
    DynamicUpdateSlice, UnsortedSegmentProd, UnsortedSegmentMax, UnsortedSegmentMin,
    UnsortedSegmentSum, Atan2, Sign, Bitcast, BitwiseXor, RightShift,

    StablehloConcatenate = SECOND_UNION + 1, StablehloBroadcastInDim, StablehloSlice,
    StablehloConvolution, StablehloCustomCall, StablehloReduce, StablehloScatter, StablehloCompare,
    StablehloDynamicSlice, StablehloPad, StablehloIota, StablehloDotGeneral, StablehloReduceWindow,
    StablehloSort, StablehloWhile, StablehloGather, StablehloTranspose, Dilate,
    StablehloRngBitGenerator, ReduceWindow, StablehloComposite, StablehloShiftLeft, StablehloCase,
}

impl OptionsTable {
    /// Its number within its union.
    pub fn tag(self) -> u8 {
        self as u8
    }

    /// Whether that union is `BuiltinOptions2`.
    pub fn is_in_second_union(self) -> bool {
        self as isize > SECOND_UNION
    }
}
