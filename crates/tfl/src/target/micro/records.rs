//! What TFLite Micro and its reference kernels keep in the arena beside the tensors. The sizes are those of its
//! structs with pointers of 64 bits, in whichever of its Python packages has the larger. A microcontroller's are smaller.

use rustc_hash::FxHashSet;
use tensorkiln_ir::{Ir, OpId, Type, Value};

use super::custom::Needs;
use super::sizes::{aligned, bytes, elements, size};
use crate::builtin::{Builtin, Opcode};
use crate::lstm_operands::CELL_STATE;
use crate::{AssignVariable, BatchMatMul, INTERMEDIATES, State, Weighted, While};

/// The allocator and the planner.
const FIXED: u64 = 464;
const PER_GRAPH: u64 = 32;
const PER_TENSOR: u64 = 24;
const PER_NODE: u64 = 88;
/// Its name, and where its bytes are.
const PER_VARIABLE: u64 = 48;
/// A multiplier or a shift, of which a layer keeps one each.
const PER_CHANNEL: u64 = 4;
/// The look-up tables of a softmax in 16 bits.
const SOFTMAX_TABLES: u64 = 2 * 1040;

/// The records of a model.
#[derive(Clone, Debug, Default)]
pub(super) struct Records {
    pub(super) graphs: u64,
    pub(super) tensors: u64,
    /// The bytes that stay taken from one call to the next.
    pub(super) lasting: u64,
    /// The most bytes that are taken while a kernel is prepared.
    pub(super) preparing: u64,
}

impl Records {
    pub(super) fn of(ir: &Ir) -> Self {
        let ops = ir.walk(ir.root());
        let mut records = Self::default();
        ops[1..].iter().for_each(|&op| records.count(ir, op));
        records.lasting += FIXED + records.graphs * PER_GRAPH + records.tensors * PER_TENSOR;

        let mut variables = FxHashSet::default();
        for &op in ops.iter().filter(|&&op| Builtin::of(ir, op).is_some()) {
            records.lasting += prepared_bytes(ir, op);
            if let Some(AssignVariable { resource_id, value }) = ir.get(op) {
                let name = ir.defining_op(resource_id).and_then(|handle| ir.resource_name(handle));
                if variables.insert(name) {
                    records.lasting += PER_VARIABLE + bytes(ir, value);
                }
            }
            records.preparing = records.preparing.max(records.lasting + borrowed_bytes(ir, op));
        }
        let states = ops.iter().filter(|&&op| ir.is::<State>(op));
        records.lasting += states.map(|&op| bytes(ir, ir.result(op))).sum::<u64>();
        records
    }

    /// Adds the graphs, tensors and nodes that a file has for `op`.
    fn count(&mut self, ir: &Ir, op: OpId) {
        let is_tensor = |value: &&Value| !ir.ty(**value).is_none();
        let intermediates = ir.attrs(op).get::<Vec<Type>>(INTERMEDIATES).unwrap_or_default();
        self.tensors +=
            (ir.defined_by(op).iter().filter(is_tensor).count() + intermediates.len()) as u64;
        // A region has its own copy of each outer value, and a loop gives back those that it is passed.
        let regions = ir.regions(op);
        let mut captured = Vec::from_iter(regions.iter().flat_map(|&region| ir.captures(region)));
        let constants = captured.iter().filter(|&&value| ir.is_constant(value)).count();
        captured.retain(|&value| !ir.is_constant(value));
        captured.sort_unstable();
        captured.dedup();
        let copies = regions.len() + usize::from(ir.is::<While>(op));
        self.tensors += (constants + captured.len() * copies) as u64;
        self.graphs += regions.len() as u64;
        let handles = captured.iter().filter(|&&value| ir.ty(value).stored().dtype().is_none());
        self.lasting += (handles.count() * regions.len()) as u64 * node_bytes(Opcode::VarHandle);
        self.lasting += Opcode::of(ir, op).map_or(0, node_bytes);
    }
}

/// The node, the options and the parameters that a kernel keeps whatever its tensors are.
fn node_bytes(code: Opcode) -> u64 {
    use Opcode::*;
    PER_NODE
        + match code {
            UnidirectionalSequenceLstm => 704,
            Elu => 256,
            StridedSlice => 120,
            Conv2d | DepthwiseConv2d | SquaredDifference => 112,
            BatchMatMul | TransposeConv => 104,
            Concatenation | FullyConnected | Softmax => 88,
            Add | Sub | AveragePool2d | MaxPool2d | L2Pool2d => 72,
            Pad | PadV2 | Svdf | Custom => 64,
            AddN | Cumsum | EmbeddingLookup | LogSoftmax | Mean | Mul | ReduceAll | ReduceMax
            | ReduceMin | Sum => 56,
            Abs | DepthToSpace | Dequantize | Div | Equal | Gather | GatherNd | Greater
            | GreaterEqual | HardSwish | LeakyRelu | Less | LessEqual | MirrorPad | NotEqual
            | Prelu | Quantize | Relu | Reshape | Rsqrt | SpaceToDepth | Squeeze | VarHandle => 40,
            AssignVariable | CallOnce | If | L2Normalization | Logistic | Relu6 | SelectV2
            | SpaceToBatchNd | Tanh | While => 24,
            _ => 8,
        }
}

/// What the kernel of `op` keeps once it has seen its tensors.
fn prepared_bytes(ir: &Ir, op: OpId) -> u64 {
    if let Some(BatchMatMul { x, y, adj_x, adj_y }) = ir.get(op) {
        // The copy has a tensor and a shape of its own.
        let transposed = |value, is_copied| if is_copied { 64 + bytes(ir, value) } else { 0 };
        return transposed(x, adj_x) + transposed(y, !adj_y);
    }
    let Some(&result) = ir.results(op).first() else { return 0 };
    let filter = ir.def(op).get::<Weighted>().map(|roles| ir.operands(op)[roles.filter]);
    match (Opcode::of(ir, op), filter) {
        (Some(Opcode::FullyConnected), Some(filter)) if scale_count(ir, filter) <= 1 => 0,
        (_, Some(_)) => {
            let channels = || ir.ty(result).shape()?.dims().ok()?.last()?.get();
            2 * aligned(channels().unwrap_or(0) as u64 * PER_CHANNEL)
        }
        // A scale and a zero point for each operand.
        (Some(Opcode::Concatenation), _) if bits(ir, result) == Some(8) => {
            2 * aligned(4 * ir.operands(op).len() as u64)
        }
        (Some(Opcode::Softmax), _) if bits(ir, ir.operands(op)[0]) == Some(16) => SOFTMAX_TABLES,
        _ => Needs::of(ir, op).unwrap_or_default().lasting,
    }
}

/// The descriptions of its tensors that the kernel of `op` borrows while it is prepared.
fn borrowed_bytes(ir: &Ir, op: OpId) -> u64 {
    use Opcode::*;
    let sum =
        |values: &[Value]| values.iter().map(|&value| description_bytes(ir, value)).sum::<u64>();
    let operands = ir.operands(op);
    let results = ir.results(op);
    let first = sum(operands.get(..1).unwrap_or_default());
    let all = sum(operands) + sum(results);
    // Some ask for a tensor several times, and nothing is given back before the end.
    match Opcode::of(ir, op) {
        Some(ArgMax | ArgMin | Pack | Unpack) => 0,
        Some(Split) => first,
        Some(SplitV) => sum(operands.get(2..).unwrap_or_default()),
        Some(Tanh) => all + first,
        Some(Concatenation) if bits(ir, ir.result(op)) == Some(8) => 2 * all + first,
        Some(Concatenation) => all + first + sum(results),
        Some(
            AddN | Conv2d | DepthwiseConv2d | Mean | ReduceMax | ReduceMin | Sum | TransposeConv,
        ) => {
            let bias = ir.def(op).get::<Weighted>().and_then(|roles| operands.get(roles.bias));
            2 * all - bias.map_or(0, |&bias| description_bytes(ir, bias))
        }
        _ => all,
    }
}

/// A `TfLiteTensor`, with a copy of its zero points.
pub(super) fn description_bytes(ir: &Ir, value: Value) -> u64 {
    match scale_count(ir, value) {
        _ if ir.ty(value).is_none() => 0,
        0 => 112,
        scales => 136 + (4 + 4 * scales).next_multiple_of(8),
    }
}

fn scale_count(ir: &Ir, value: Value) -> u64 {
    ir.ty(value).quantization().map_or(0, |uniform| uniform.mappings.len() as u64)
}

fn bits(ir: &Ir, value: Value) -> Option<u32> {
    ir.ty(value).quantization().map(|uniform| uniform.storage.bits)
}

/// The buffers that the kernel of `op` borrows while it runs.
pub(super) fn scratch_buffers(ir: &Ir, op: OpId) -> Vec<u64> {
    let Some(&result) = ir.results(op).first() else { return Vec::new() };
    let operands = ir.operands(op);
    let results = elements(ir, result);
    let leading = |at: usize| operands.get(at).map_or(0, |&operand| size(ir, operand, 0));
    let per_axis =
        || 4 * ir.ty(operands[0]).shape().and_then(|shape| shape.rank()).unwrap_or(0) as u64;
    let per_reduced_axis = || 4 * elements(ir, operands[1]);
    let mut buffers = match (Opcode::of(ir, op), bits(ir, result)) {
        (Some(Opcode::TransposeConv), Some(16)) => vec![results.saturating_mul(8)],
        (Some(Opcode::TransposeConv), Some(_)) => vec![results.saturating_mul(4)],
        (Some(Opcode::Mean | Opcode::Sum), Some(_)) => {
            vec![results.saturating_mul(4), per_axis(), per_reduced_axis()]
        }
        (
            Some(
                Opcode::Mean
                | Opcode::Sum
                | Opcode::ReduceAll
                | Opcode::ReduceMax
                | Opcode::ReduceMin,
            ),
            _,
        ) => {
            vec![per_axis(), per_reduced_axis()]
        }
        (Some(Opcode::MirrorPad), _) => vec![per_axis(); 2],
        (Some(Opcode::AddN), _) => vec![8 * operands.len() as u64],
        (Some(Opcode::Svdf), bits) => {
            let filtered = leading(0).saturating_mul(leading(1)).saturating_mul(4);
            Vec::from_iter([filtered].into_iter().chain(bits.map(|_| results.saturating_mul(4))))
        }
        // Four gates, each as large as the cell's state.
        (Some(Opcode::UnidirectionalSequenceLstm), _) => {
            vec![operands.get(CELL_STATE).map_or(0, |&cell| bytes(ir, cell)); 4]
        }
        _ => Needs::of(ir, op).unwrap_or_default().scratch,
    };
    // Weights of 4 bits are unpacked.
    let filter = ir.def(op).get::<Weighted>().map(|roles| operands[roles.filter]);
    let packed = filter.filter(|&filter| bits(ir, filter).is_some_and(|bits| bits < 8));
    buffers.extend(packed.map(|filter| elements(ir, filter)));
    buffers.into_iter().map(aligned).collect()
}
