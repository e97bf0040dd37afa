//! The side effects of each kind of op.
//!
//! An op with a struct says it by its traits and its [`Effect`]. The lists here are for those without
//! one: TensorFlow's ops of training, input pipelines and TPUs. A `*` matches any text.

use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::{Ir, OpId, Traits};

use super::{Mode, Place, is_resource};
use crate::devices::DEVICE;
use crate::{Case, DIALECT, IS_STATELESS, If, While, XlaCallModule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Harmless,
    /// Makes a handle, on which all that it could conflict with depends anyway.
    Opens,
    OfRegions,
    /// Has the effects of the functions that it names, and may write through its handles.
    OfFunctions,
    OnHandles(Mode),
    /// It may write through its handles too.
    On(Place, Mode),
}

/// What an op that is not pure touches, where its traits do not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Nothing, unless it is given a handle.
    Harmless,
    /// Makes a handle.
    Opens,
    /// Writes through its handles.
    Writes,
    /// This state of the runtime.
    Runtime(&'static str, Mode),
}

/// The state that random ops share.
pub(crate) const RANDOM_NUMBERS: &str = "random numbers";

const HARMLESS: &str = "*Grad *Gradient *GradGrad *GradV2 *GradV3 *Backprop* Stateless* Sparse* \
    String* Decode* Encode* Optional* Parse* Ragged* Segment* Uniform* Quantize* Dequantize \
    Matrix* _Fused* AllToAll AsString BatchDatasetV2 Cholesky \
    CrossReplicaSum DataFormat* FakeParam InplaceAdd InplaceUpdate PrefetchDataset Qr RangeDataset \
    ReadFile RepeatDataset Svd TakeDataset TensorList* TensorSliceDataset TPUCopyWith* \
    TPUDummyInput TPUEmbeddingActivations TPUGetLayoutOp TPUPartitionedInput TPUPartitionedOutput \
    XlaAllReduce XlaBroadcastHelper XlaClusterOutput XlaConcatND XlaConv* XlaDot* XlaDynamic* \
    XlaEinsum XlaGather XlaOptimizationBarrier XlaPad XlaReduce* XlaReplicaId XlaScatter \
    XlaSelectAndScatter XlaSet* XlaSharding XlaSort XlaSplitND XlaSpmd* XlaVariadic* _ArrayToList \
    _EagerConst _ListToArray _XlaCompileMlirPlaceholderProgramKey";

const OPENERS: &str = "Anonymous* MutableHashTable*V2 MutableDenseHashTableV2 Iterator IteratorV2 \
    MlirLocalVarOp MultiDeviceIterator OneShotIterator StackV2 SummaryWriter";

const READERS: &str = "VarIsInitializedOp LookupTableExportV2 IteratorToStringHandle \
    SerializeIterator";

const WRITERS: &str = "Resource* Stack*V2 TensorArray*V3 LookupTable*V2 InitializeTable* \
    IteratorGetNext* MakeIterator Delete* DeserializeIterator MultiDeviceIteratorGetNextFromShard \
    MultiDeviceIteratorInit Write*Summary *SummaryWriter CreateSummary* StatefulStandardNormalV2 \
    StatefulTruncatedNormal StatefulUniform*";

/// Ops, the state of the runtime that they touch, and the attributes that say which of it.
const RUNTIME: [(&str, &str, Mode, &[&str]); 7] = [
    ("*EnqueueTPUEmbedding*", "embeddings", Mode::Write, &[DEVICE, "device_ordinal"]),
    (
        "*TPUEmbedding*Parameters* *RecvTPUEmbeddingActivations *SendTPUEmbeddingGradients",
        "embeddings",
        Mode::Read,
        &[],
    ),
    ("Random*", RANDOM_NUMBERS, Mode::Write, &[]),
    ("XlaLaunch _XlaRun", "XLA programs", Mode::Write, &[]),
    ("*XlaHostCompute*", "host computations", Mode::Write, &[]),
    ("Collective*V2", "collectives", Mode::Write, &[]),
    ("NcclAllReduce", "NCCL", Mode::Write, &[DEVICE]),
];

/// Likewise the ends of channels.
const RENDEZVOUS: [(&str, &str, &[&str]); 4] = [
    ("Send _Send _HostSend _XlaSendFromHost*", "send", CHANNEL),
    ("Recv _Recv _HostRecv _XlaRecvAtHost*", "receive", CHANNEL),
    ("XlaSend XlaSendToHost", "send", &[]),
    ("XlaRecv XlaRecvFromHost", "receive", &[]),
];
const CHANNEL: &[&str] =
    &["key", "tensor_name", "send_device", "send_device_incarnation", "recv_device"];

pub(super) fn of(ir: &Ir, op: OpId) -> Kind {
    let def = ir.def(op);
    let is_listed = |list: &str| {
        def.is_in(&DIALECT)
            && !def.is_declared()
            && list.split(' ').any(|pattern| matches(pattern, def.short_name()))
    };
    let effect = def.get::<Effect>().copied();
    let key = |names: &[&str]| {
        let present = names.iter().filter_map(|name| ir.attrs(op).attr(name));
        present.map(ToString::to_string).collect::<String>()
    };
    let has_handles = ir.operands(op).iter().any(|&operand| is_resource(ir, operand));
    let is_stateless = def.is_in(&DIALECT) && ir.attrs(op).get(IS_STATELESS) == Some(true);
    let is_closed = ir.is::<XlaCallModule>(op) && ir.symbols_named_by(op).is_empty();
    if def.has(Traits::PURE) || is_stateless || is_closed {
        Kind::Harmless
    } else if def.has(Traits::EFFECTS_OF_BODY) {
        Kind::OfRegions
    } else if ir.callee(op).is_some() || ir.is::<If>(op) || ir.is::<Case>(op) || ir.is::<While>(op)
    {
        Kind::OfFunctions
    } else if def.get() == Some(&Access::Open)
        || effect == Some(Effect::Opens)
        || is_listed(OPENERS)
    {
        Kind::Opens
    } else if let Some(Effect::Runtime(name, mode)) = effect {
        Kind::On(Place::Runtime(name, String::new()), mode)
    } else if let Some(&(_, name, mode, which)) = RUNTIME.iter().find(|row| is_listed(row.0)) {
        Kind::On(Place::Runtime(name, key(which)), mode)
    } else if let Some((_, end, which)) = RENDEZVOUS.iter().find(|row| is_listed(row.0)) {
        Kind::On(Place::Rendezvous(end, key(which)), Mode::Write)
    } else if !has_handles
        && (def.has(Traits::REMOVABLE) || effect == Some(Effect::Harmless) || is_listed(HARMLESS))
    {
        Kind::Harmless
    } else if has_handles && (def.has(Traits::REMOVABLE) || is_listed(READERS)) {
        Kind::OnHandles(Mode::Read)
    } else if has_handles && (effect == Some(Effect::Writes) || is_listed(WRITERS)) {
        Kind::OnHandles(Mode::Write)
    } else {
        Kind::On(Place::Anything, Mode::Write)
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| matches(pattern, rest))
    })
}
