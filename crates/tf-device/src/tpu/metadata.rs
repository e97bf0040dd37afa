//! What the TPU compiler is told about a computation: `TPUCompileMetadataProto`.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{Attr, Diagnostic, Ir, OpId, Type};
use tensorkiln_tf_dialect::DataType;
use tensorkiln_tf_dialect::effects::is_resource;

use super::assignment::Assignment;
use super::wire::{FieldType, Message, Schema, nth_name};
use super::{DYNAMIC_ARGUMENTS, required, sharding};

pub(super) const ARGUMENTS: u64 = 1;
pub(super) const FINGERPRINT: u64 = 17;
/// Of an argument: whether the compiler may choose its format, and the result that must then match.
pub(super) const SHARDABLE: u64 = 6;
pub(super) const RESULT_OF_SAME_FORMAT: u64 = 8;

const STEP_MARKERS: &str = "STEP_MARK_AT_ENTRY STEP_MARK_AT_TOP_LEVEL_WHILE_LOOP STEP_MARK_NONE \
    STEP_MARK_AT_SECOND_LEVEL_WHILE_LOOP";

pub(super) static SCHEMA: &Schema = &[
    (ARGUMENTS, "args", FieldType::Message(|| ARGUMENT)),
    (
        2,
        "retvals",
        FieldType::Message(|| &[(1, "sharding", FieldType::Message(|| sharding::SCHEMA))]),
    ),
    (3, "num_replicas", FieldType::Integers),
    (4, "num_cores_per_replica", FieldType::Integers),
    (8, "device_assignment", FieldType::Message(|| ASSIGNMENT)),
    (12, "step_marker_location", FieldType::Enum(|number| nth_name(STEP_MARKERS, number))),
    (15, "use_spmd_for_xla_partitioning", FieldType::Flags),
    (FINGERPRINT, "mlir_fingerprint", FieldType::Unsigned),
    (21, "compile_options", FieldType::Message(|| OPTIONS)),
    (23, "use_shardy_partitioner", FieldType::Flags),
];

static ARGUMENT: &Schema = &[
    (1, "dtype", FieldType::Enum(|code| Some(DataType::from_code(code.try_into().ok()?)?.name()))),
    (2, "shape", FieldType::Message(|| SHAPE)),
    (3, "kind", FieldType::Enum(|number| nth_name("INVALID PARAMETER VARIABLE", number))),
    (4, "sharding", FieldType::Message(|| sharding::SCHEMA)),
    (5, "is_same_data_across_replicas", FieldType::Flags),
    (12, "is_bounded_dynamic_dim", FieldType::Flags),
];

static SHAPE: &Schema = &[
    (2, "dim", FieldType::Message(|| &[(1, "size", FieldType::Integers)])),
    (3, "unknown_rank", FieldType::Flags),
];

static ASSIGNMENT: &Schema = &[
    (1, "replica_count", FieldType::Integers),
    (2, "computation_count", FieldType::Integers),
    (
        3,
        "computation_devices",
        FieldType::Message(|| &[(1, "replica_device_ids", FieldType::Integers)]),
    ),
];

static OPTIONS: &Schema = &[(
    1,
    "matrix_unit_operand_precision",
    FieldType::Enum(|number| nth_name("DEFAULT BFLOAT16 FLOAT32 TENSOR_FLOAT32", number)),
)];

/// The sharding of each operand of `call`, and of each result.
pub(super) fn shardings(ir: &Ir, call: OpId) -> Result<[Vec<Message>; 2], Diagnostic> {
    let read = |name: &str, count: usize| {
        let attrs: Vec<Attr> = required(ir, call, name)?;
        let all: Option<Vec<Message>> = attrs.iter().map(sharding::decode).collect();
        let error =
            || ir.error(call, format!("needs '{name}' to be {count} serialized OpSharding(s)"));
        all.filter(|all| all.len() == count).ok_or_else(error)
    };
    Ok([
        read("input_sharding_configuration", ir.operands(call).len())?,
        read("output_sharding_configuration", ir.results(call).len())?,
    ])
}

/// The metadata of the cluster_func `call`, which runs `function`.
pub(super) fn describe(
    ir: &Ir,
    call: OpId,
    function: OpId,
    assignment: &Assignment,
) -> Result<Message, Diagnostic> {
    let marker: String = required(ir, call, "step_marker_location")?;
    let marker = STEP_MARKERS.split(' ').position(|name| name == marker || marker.is_empty());
    let marker = marker.ok_or_else(|| {
        ir.error(call, format!("needs 'step_marker_location' to be one of {STEP_MARKERS}"))
    })?;
    let options = match ir.attrs(call).attr("tpu_compile_options_proto") {
        Some(Attr::String(bytes)) => Some(
            Message::decode(bytes)
                .ok_or_else(|| ir.error(call, "has damaged 'tpu_compile_options_proto'"))?,
        ),
        _ => None,
    };
    let [inputs, outputs] = shardings(ir, call)?;
    let bounded = ir.attrs(call).get::<Vec<i64>>(DYNAMIC_ARGUMENTS).unwrap_or_default();
    let attrs = Func::argument_attrs(ir, function);
    let argument = |(at, sharding): (usize, Message)| {
        let value = ir.operands(call)[at];
        let ty = ir.ty(value);
        let dtype = DataType::of(ty).ok_or_else(|| {
            Diagnostic::unsupported(format!("cannot pass a {ty} to a TPU")).of(ir, call)
        })?;
        let is_same =
            attrs.get(at).and_then(|attrs| attrs.get("mhlo.is_same_data_across_replicas"));
        Ok(Message::default()
            .with_number(1, dtype.code())
            .with_messages(2, [shape(ty)])
            .with_number(3, 1 + i64::from(is_resource(ir, value)))
            .with_messages(4, [sharding])
            .with_number(5, is_same == Some(true))
            .with_numbers(12, [bounded.contains(&(at as i64)).into()]))
    };
    let arguments: Vec<Message> =
        inputs.into_iter().enumerate().map(argument).collect::<Result<_, Diagnostic>>()?;
    Ok(Message::default()
        .with_messages(ARGUMENTS, arguments)
        .with_messages(
            2,
            outputs.into_iter().map(|sharding| Message::default().with_messages(1, [sharding])),
        )
        .with_number(3, assignment.cores.len() as i64)
        .with_number(4, assignment.cores[0].len() as i64)
        .with_messages(8, assignment.numbers.as_deref().map(core_numbers))
        .with_number(12, marker as i64)
        .with_number(15, required::<bool>(ir, call, "use_spmd_for_xla_partitioning")?)
        .with_messages(21, options)
        .with_number(23, ir.attrs(call).get("use_shardy_partitioner") == Some(true)))
}

fn shape(ty: Type) -> Message {
    let dims = ty.shape().and_then(|shape| shape.dims().ok());
    let each =
        dims.into_iter().flatten().map(|dim| Message::default().with_number(1, dim.signed()));
    Message::default().with_messages(2, each).with_number(3, dims.is_none())
}

fn core_numbers(replicas: &[Vec<i64>]) -> Message {
    let across = |core: usize| {
        Message::default().with_numbers(1, replicas.iter().map(|replica| replica[core]))
    };
    Message::default()
        .with_number(1, replicas.len() as i64)
        .with_number(2, replicas[0].len() as i64)
        .with_messages(3, (0..replicas[0].len()).map(across))
}
