//! Ops that mark, compile and run computations on TPUs.

use tensorkiln_ir::Attr;

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    TpuReplicateMetadata,
    TpuReplicatedInput,
    TpuReplicatedOutput,
    TpuPartitionedInput,
    TpuPartitionedOutput,
    TpuDeviceOrdinalPlaceholder,
    TpuCopyWithDynamicShape,
    TpuAnnotateTensorsWithDynamicShape,
    TpuCompileMlir,
    TpuCompilationResult,
    TpuCompileSucceededAssert,
    TpuExecute,
    TpuExecuteAndUpdateVariables,
    TpuReshardVariables,
];

const RUNS_PROGRAM: Effect = Effect::Runtime("TPU programs", Mode::Write);

/// Ops with the same text in this attribute are one computation, which may have replicas.
pub const REPLICATION_INFO: &str = "_replication_info";
/// The kind of device for which an op is to be compiled.
pub const COMPILE_DEVICE_TYPE: &str = "_xla_compile_device_type";
/// On a `TPUCompilationResult`, the computation that it reports on.
pub const COMPILATION_STATUS: &str = "_tpu_compilation_status";

/// Holds the attributes of the computation that its [`REPLICATION_INFO`] names.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUReplicateMetadata", results = 0)]
pub struct TpuReplicateMetadata {
    /// How many copies of the computation run.
    pub num_replicas: i64,
}

/// Gives each replica of a computation its own operand, or if it is packed the only one.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUReplicatedInput", pure)]
pub struct TpuReplicatedInput {
    /// A value per replica.
    pub inputs: Vec<Value>,
    /// Whether the operands are variables that always hold the same.
    #[op(default)]
    pub is_mirrored_variable: bool,
    /// Whether one operand stands for all replicas.
    #[op(default)]
    pub is_packed: bool,
}

/// The value of a replicated computation in each replica.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUReplicatedOutput", variadic_results, pure)]
#[op(with = Outputs(&[Output::named("outputs").times("num_replicas")]))]
pub struct TpuReplicatedOutput {
    /// The input.
    pub input: Value,
}

/// A tensor that is already split between the cores of a replica.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUPartitionedInputV2", pure)]
pub struct TpuPartitionedInput {
    /// A part per core.
    pub inputs: Vec<Value>,
    /// Whether one operand stands for all cores.
    #[op(default)]
    pub is_packed: bool,
    /// How the tensor is split, as an `OpSharding`.
    #[op(name = "_XlaSharding")]
    pub sharding: Option<Attr>,
}

/// The part of a tensor that each core of a replica holds.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUPartitionedOutputV2", variadic_results, pure)]
#[op(with = Outputs(&[Output::named("output").times("num_splits")]))]
pub struct TpuPartitionedOutput {
    /// The whole tensor.
    pub inputs: Value,
}

/// Stands for the number that a core of this replica has on its host.
#[derive(Clone, Debug, Op)]
#[op(name = "tf._TPUDeviceOrdinalPlaceholder", pure, with = fixed!(I64))]
pub struct TpuDeviceOrdinalPlaceholder {
    /// The core's position within its replica.
    pub logical_core: i64,
}

/// Copies the leading elements of vectors to a TPU.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUCopyWithDynamicShape", variadic_results, pure, with = of_attr!("T"))]
pub struct TpuCopyWithDynamicShape {
    /// The vectors, and then how many elements of each count.
    pub operands: Vec<Value>,
}

/// Its operands, whose sizes a TPU program is to take as bounds.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUAnnotateTensorsWithDynamicShape", variadic_results, pure, with = of_attr!("T"))]
pub struct TpuAnnotateTensorsWithDynamicShape {
    /// The tensors to pass on.
    pub tensors: Vec<Value>,
}

/// Compiles a module. It gives a status, and then the key of the program for each core.
#[derive(Clone, Debug, Op)]
#[op(name = "tf._TPUCompileMlir", variadic_results, with = Effect::Harmless)]
#[op(with = Outputs(&[
    Output::named("compilation_status").of(Element::Fixed(DType::String)),
    Output::named("program").of(Element::Fixed(DType::String)).times("num_computations"),
]))]
pub struct TpuCompileMlir {
    /// The shapes of those inputs whose types leave them open.
    pub dynamic_shapes: Vec<Value>,
    /// The module's text.
    #[op(default)]
    pub mlir_module: String,
    /// A `TPUCompileMetadataProto`.
    pub metadata: Attr,
}

/// Stands for the status of compiling the computation that its [`COMPILATION_STATUS`] names.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUCompilationResult", with = fixed!(String), with = Effect::Harmless)]
pub struct TpuCompilationResult {}

/// Stops the program if compiling failed.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUCompileSucceededAssert", results = 0, with = Effect::Harmless)]
pub struct TpuCompileSucceededAssert {
    /// The first result of a [`TpuCompileMlir`].
    pub compilation_status: Value,
}

/// Runs a compiled program on one core.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUExecute", variadic_results, with = of_attr!("Tresults"), with = RUNS_PROGRAM)]
pub struct TpuExecute {
    /// The arguments.
    pub args: Vec<Value>,
    /// Names the compiled program.
    pub key: Value,
}

/// A [`TpuExecute`] that reads and writes variables in place.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUExecuteAndUpdateVariables", variadic_results, with = of_attr!("Tresults"))]
#[op(with = RUNS_PROGRAM)]
pub struct TpuExecuteAndUpdateVariables {
    /// The arguments.
    pub args: Vec<Value>,
    /// Names the compiled program.
    pub key: Value,
    /// The operands that are variables.
    pub device_var_reads_indices: Vec<i64>,
    /// For each of those, the program's result that it gets, or -1.
    pub device_var_updates_indices: Vec<i64>,
}

/// Brings variables into the format that a program wants, unless the state says that they are in it.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUReshardVariables", results = 0, with = Effect::Writes)]
pub struct TpuReshardVariables {
    /// The variables' handles.
    pub vars: Vec<Value>,
    /// The key of the program whose format is wanted.
    pub new_format_key: Value,
    /// The variable that records the present format.
    pub format_state_var: Value,
}
