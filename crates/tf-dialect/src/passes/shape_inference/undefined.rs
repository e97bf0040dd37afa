//! The shapes of ops whose definition needs more than is known, or that have none. Most of those are
//! not even declared, so that a conversion can still leave them to a custom kernel. Each list here has
//! the declared ops, and then the names of the others.

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{Ir, OpId, Type, ops};

use crate::*;

/// Each result has the shape of the first operand, and its kind of handle.
#[rustfmt::skip]
const LIKE_FIRST: (OpList, &str) = (
    ops![
        AddN, OnesLike, QuantizeAndDequantizeV2, QuantizeAndDequantizeV4, ReverseV2,
        TpuReplicatedInput, TpuReplicatedOutput, XlaDynamicUpdateSlice, ZerosLike,
    ],
    "AsString CollectiveReduce CrossReplicaSum DataFormatDimMap DebugIdentity DebugIdentityV2 \
    Dequantize FakeQuantWithMinMaxArgsGradient NcclAllReduce QuantizeAndDequantize \
    QuantizeAndDequantizeV3 RandomShuffle StringLength StringLower StringStrip \
    StringToHashBucketFast StringToNumber StringUpper UniformDequantize UniformQuantize \
    UniformQuantizedClipByValue UniformRequantize XlaAllReduce _UnaryOpsComposition",
);

/// Each result has the shape of the operand at its position.
const LIKE_EACH: (OpList, &str) =
    (ops![TpuAnnotateTensorsWithDynamicShape, TpuCopyWithDynamicShape], "XlaOptimizationBarrier");

/// Each result is a scalar, as is that of any op that makes a dataset.
const SCALARS: (OpList, &str) = (
    ops![TpuCompilationResult],
    "AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3 EmptyTensorMap Iterator IteratorV2 \
    OptionalFromValue OptionalHasValue OptionalNone StringFormat TensorMapSize \
    VarIsInitializedOp XlaReplicaId",
);

const VECTORS: (OpList, &str) = (ops![BroadcastGradientArgs, ConcatOffset], "TPUOrdinalSelector");

/// The fallback of shape inference for `tf`. Callers use only the shapes and handle subtypes of
/// these types, so their element types are arbitrary.
pub(crate) fn result_types(ir: &Ir, op: OpId) -> Option<Vec<Type>> {
    let name = ir.name(op).strip_prefix("tf.")?;
    let is_in = |(declared, others): (OpList, &str)| {
        ir.is_any(op, declared) || others.split(' ').any(|other| other == name)
    };
    let makes_dataset = !ir.def(op).is_declared()
        && name.trim_end_matches(|c: char| c == 'V' || c.is_ascii_digit()).ends_with("Dataset")
        && ir.attrs(op).contains("output_shapes");
    let each = if is_in(LIKE_EACH) {
        return Some(ir.types(ir.operands(op)));
    } else if is_in(LIKE_FIRST) {
        ir.ty(*ir.operands(op).first()?)
    } else if is_in(SCALARS) || makes_dataset {
        Type::scalar(DType::I32)
    } else if let Some(crate::Shape { input }) = ir.get(op) {
        sizes_of(ir.ty(input))
    } else if let Some(VariableShape { resource }) = ir.get(op) {
        sizes_of(variable_type(ir, resource).ok()?)
    } else {
        let rank = if is_in(VECTORS) { 1 } else { rank_for_any_axis(ir, op)? };
        Type::tensor(Shape::of_rank(rank), DType::I32)
    };
    Some(vec![each; ir.results(op).len()])
}

fn sizes_of(ty: Type) -> Type {
    let rank = ty.shape().and_then(Shape::rank);
    Type::tensor(rank.map_or(Shape::of_rank(1), |rank| Shape::of(&[rank])), DType::I32)
}

/// The rank that an op gives, whichever axes it turns out to work along.
fn rank_for_any_axis(ir: &Ir, op: OpId) -> Option<usize> {
    let rank = |at: usize| ir.ty(*ir.operands(op).get(at)?).shape()?.rank();
    if ir.is_any(op, ops![ConcatV2, SplitV, Transpose]) {
        rank(0)
    } else if ir.is_any(op, ops![Concat, Split]) {
        rank(1)
    } else if ir.is_any(op, ops![ArgMax, ArgMin]) {
        rank(0)?.checked_sub(1)
    } else if ir.is::<GatherV2>(op) {
        let batch_axes = usize::try_from(ir.attrs(op).get("batch_dims").unwrap_or(0_i64)).ok()?;
        (rank(0)? + rank(1)?).checked_sub(batch_axes + 1)
    } else {
        None
    }
}
