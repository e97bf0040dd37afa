//! An estimate of the arena. Tensors are placed as the runtime's planner places them: the largest
//! first, each at the lowest offset that is free for as long as it lives.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{BlockId, Diagnostic, Ir, OpId, Traits, Value};

use crate::builtin::{Builtin, Opcode};
use crate::{AssignVariable, BatchMatMul, State, Weighted, While};

const ALIGNMENT: u64 = 16;

// The runtime's records, with pointers of 64 bits. A microcontroller's are smaller.
/// The allocator, the planner, and the descriptions of inputs and outputs.
const FIXED_BYTES: u64 = 1024;
const BYTES_PER_TENSOR: u64 = 24;
/// Its node, its options and its kernel's parameters.
const BYTES_PER_OP: u64 = 160;
/// A multiplier and a shift.
const BYTES_PER_CHANNEL: u64 = 8;
/// The planner's own lists, which lie where the tensors will.
const PLANNING_BYTES_PER_TENSOR: u64 = 80;
/// While a kernel is prepared, up to two descriptions of each of its tensors lie there too,
const PREPARING_BYTES_PER_TENSOR: u64 = 2 * 128;
/// each with a copy of the zero points.
const PREPARING_BYTES_PER_SCALE: u64 = 2 * 4;
/// The tables of a softmax in 16 bits, which are the largest.
const TABLE_BYTES: u64 = 2 * 2 * 520;

/// How many of the tensors at the peak a message lists.
const MAX_LISTED: usize = 6;

/// The memory that TFLite Micro needs for a model, with its reference kernels.
#[derive(Clone, Debug)]
pub struct Arena {
    tensors: u64,
    persistent: u64,
    /// The op during which the most bytes are live, and the buffers that are.
    peak: Option<(OpId, Vec<Buffer>)>,
}

#[derive(Clone, Copy, Debug)]
struct Buffer {
    /// Absent for a kernel's scratch space.
    value: Option<Value>,
    bytes: u64,
    first: usize,
    last: usize,
}

impl Arena {
    /// Plans the model's first signature. A tensor of unknown size counts as empty.
    pub fn of(ir: &Ir) -> Self {
        let mut timeline = Timeline::default();
        if let Some(body) = Func::all_public(ir).first().and_then(|&function| ir.body(function)) {
            timeline.block(ir, body, &[]);
        }
        let Timeline { mut buffers, steps } = timeline;
        buffers.retain(|buffer| buffer.bytes > 0);
        buffers.reverse();
        buffers.sort_by_key(|buffer| Reverse(buffer.bytes));
        let (tensor_count, persistent) = persistent_bytes(ir);
        let preparing = steps.iter().flatten().map(|&op| preparing_bytes(ir, op));
        let starting = preparing.fold(tensor_count * PLANNING_BYTES_PER_TENSOR, u64::max);
        let tensors = placed_size(&buffers).max(starting);
        Self { tensors, persistent, peak: peak(&buffers, &steps) }
    }

    /// All bytes.
    pub fn size(&self) -> u64 {
        self.tensors.saturating_add(self.persistent)
    }

    /// The bytes in which tensors take turns. The rest holds state and the runtime's records.
    pub fn tensor_bytes(&self) -> u64 {
        self.tensors
    }

    /// Fails if the arena is larger than `limit`, with the op at the peak and its tensors.
    pub fn check(&self, ir: &Ir, limit: u64) -> Result<(), Diagnostic> {
        if self.size() <= limit {
            return Ok(());
        }
        let excess = format!(
            "the arena needs about {} bytes, {} of them for tensors, but `max_ram` allows {limit}",
            self.size(),
            self.tensors
        );
        let Some((op, live)) = &self.peak else {
            return Err(Diagnostic::options(excess).at(ir.location(ir.root())));
        };
        let line = |buffer: &Buffer| {
            let what = buffer.value.map_or("scratch space".into(), |value| describe(ir, value));
            format!("\n    {:>9} bytes: {what}", buffer.bytes)
        };
        let mut listed: String = live.iter().take(MAX_LISTED).map(line).collect();
        if live.len() > MAX_LISTED {
            listed += &format!("\n    and {} smaller tensors", live.len() - MAX_LISTED);
        }
        let is_float = |buffer: &Buffer| {
            buffer
                .value
                .and_then(|value| ir.ty(value).dtype())
                .is_some_and(|dtype| dtype.is_float())
        };
        let advice = match live.first().is_some_and(is_float) {
            true => "use `quantize` int8, or make this layer or the input smaller",
            false => "make this layer or the input smaller",
        };
        let error = Diagnostic::options(format!("is where memory peaks: {excess}"));
        Err(error.help(format!("{advice}{listed}")).of(ir, *op))
    }
}

fn describe(ir: &Ir, value: Value) -> String {
    let ty = ir.ty(value).stored();
    let name = ir.value_location(value).name();
    let origin = ir.defining_op(value).map_or("an input", |op| ir.def(op).short_name());
    let name = name.map(|name| format!(" {name:?}")).unwrap_or_default();
    format!("{ty} from {origin}{name}")
}

fn elements(ir: &Ir, value: Value) -> u64 {
    ir.ty(value).shape().and_then(|shape| shape.element_count()).unwrap_or(0) as u64
}

fn aligned(bytes: u64) -> u64 {
    // No sum of sizes overflows if each is held to this, which no device comes near.
    bytes.min(1 << 40).next_multiple_of(ALIGNMENT)
}

fn bytes(ir: &Ir, value: Value) -> u64 {
    let width = ir.ty(value).stored().dtype().map_or(0, |dtype| dtype.size());
    aligned(elements(ir, value).saturating_mul(width as u64))
}

/// What `value` takes while it lives. Constants stay in the file, and states have a lasting place.
pub(super) fn planned_bytes(ir: &Ir, value: Value) -> u64 {
    match ir.defining_op(value) {
        Some(op) if ir.has(op, Traits::CONSTANT) || ir.is::<State>(op) => 0,
        _ => bytes(ir, value),
    }
}

/// What the kernel of `op` borrows while it runs.
pub(super) fn scratch_bytes(ir: &Ir, op: OpId) -> u64 {
    let Some(&result) = ir.results(op).first() else { return 0 };
    let bits = ir.ty(result).quantization().map(|uniform| uniform.storage.bits);
    let sums = |width: u64| aligned(elements(ir, result).saturating_mul(width));
    match (Opcode::of(ir, op), bits) {
        (Some(Opcode::TransposeConv), Some(16)) => sums(8),
        (Some(Opcode::TransposeConv | Opcode::Mean | Opcode::Sum), Some(_)) => sums(4),
        // Four gates, each as large as the cell's state.
        (Some(Opcode::UnidirectionalSequenceLstm), _) => {
            ir.operands(op).get(19).map_or(0, |&cell| 4 * bytes(ir, cell))
        }
        // Weights of 4 bits are unpacked.
        _ => {
            let filter =
                ir.def(op).get::<Weighted>().and_then(|roles| ir.operands(op).get(roles.filter));
            let is_packed = |&&value: &&Value| {
                ir.ty(value).quantization().is_some_and(|uniform| uniform.storage.bits < 8)
            };
            filter.filter(is_packed).map_or(0, |&filter| aligned(elements(ir, filter)))
        }
    }
}

/// What the kernel of `op` borrows before the first call. One with many tensors takes them in turn.
fn preparing_bytes(ir: &Ir, op: OpId) -> u64 {
    let tensors = ir.operands(op).iter().take(3).chain(ir.results(op).first());
    let scales =
        |&value: &Value| ir.ty(value).quantization().map_or(0, |uniform| uniform.mappings.len());
    tensors
        .map(|value| PREPARING_BYTES_PER_TENSOR + scales(value) as u64 * PREPARING_BYTES_PER_SCALE)
        .sum()
}

/// The values that `op` or the ops inside it read from outside.
pub(super) fn inputs(ir: &Ir, op: OpId) -> Vec<Value> {
    let mut seen = FxHashSet::default();
    ir.needed_by(op).filter(|&value| seen.insert(value)).collect()
}

/// The ops in the order in which they run, with those of a region inside the op that holds it.
#[derive(Default)]
struct Timeline {
    buffers: Vec<Buffer>,
    /// The op that runs at each time. None does while a graph's inputs arrive.
    steps: Vec<Option<OpId>>,
}

impl Timeline {
    /// A region is a graph of its own, which gets copies of the `passed` values.
    fn block(&mut self, ir: &Ir, block: BlockId, passed: &[Value]) {
        let mut own = FxHashMap::default();
        self.steps.push(None);
        for &input in ir.arguments(block).iter().chain(passed) {
            own.insert(input, self.open(Some(input), planned_bytes(ir, input)));
        }
        for op in ir.ops(block).filter(|&op| Builtin::of(ir, op).is_some()) {
            self.steps.push(Some(op));
            let read = inputs(ir, op);
            let first_new = self.buffers.len();
            for &result in ir.results(op) {
                own.insert(result, self.open(Some(result), planned_bytes(ir, result)));
            }
            self.open(None, scratch_bytes(ir, op));
            let captured = ir.regions(op).iter().flat_map(|&region| ir.captures(region));
            let captured: FxHashSet<Value> = captured.collect();
            let captured =
                Vec::from_iter(read.iter().copied().filter(|value| captured.contains(value)));
            // A loop gives back what it was passed.
            for &value in captured.iter().filter(|_| ir.is::<While>(op)) {
                self.open(Some(value), planned_bytes(ir, value));
            }
            let written = first_new..self.buffers.len();
            for inner in ir.regions(op).iter().filter_map(|&region| ir.entry(region)) {
                self.block(ir, inner, &captured);
            }
            self.keep(read.iter().filter_map(|value| own.get(value).copied()).chain(written));
        }
        self.keep(
            ir.yielded(block).iter().chain(passed).filter_map(|value| own.get(value).copied()),
        );
    }

    fn open(&mut self, value: Option<Value>, bytes: u64) -> usize {
        let now = self.steps.len() - 1;
        self.buffers.push(Buffer { value, bytes, first: now, last: now });
        self.buffers.len() - 1
    }

    fn keep(&mut self, buffers: impl Iterator<Item = usize>) {
        buffers.for_each(|at| self.buffers[at].last = self.steps.len() - 1);
    }
}

/// The end of the highest buffer, if they are placed in the order given.
fn placed_size(buffers: &[Buffer]) -> u64 {
    let mut by_offset: Vec<(u64, &Buffer)> = Vec::new();
    for buffer in buffers {
        let mut offset = 0;
        let meets =
            |other: &&(u64, &Buffer)| other.1.first <= buffer.last && buffer.first <= other.1.last;
        for &(start, other) in by_offset.iter().filter(meets) {
            if start >= offset + buffer.bytes {
                break;
            }
            offset = offset.max(start + other.bytes);
        }
        by_offset.insert(by_offset.partition_point(|other| other.0 <= offset), (offset, buffer));
    }
    by_offset.iter().map(|(offset, buffer)| offset + buffer.bytes).max().unwrap_or(0)
}

fn peak(buffers: &[Buffer], steps: &[Option<OpId>]) -> Option<(OpId, Vec<Buffer>)> {
    let mut changes = vec![0; steps.len() + 1];
    for buffer in buffers {
        changes[buffer.first] += buffer.bytes as i64;
        changes[buffer.last + 1] -= buffer.bytes as i64;
    }
    let totals = changes.iter().scan(0, |total, change| {
        *total += change;
        Some(*total)
    });
    let running =
        totals.zip(steps).enumerate().filter_map(|(at, (total, &op))| Some((total, at, op?)));
    let (_, time, op) = running.max_by_key(|&(total, at, _)| (total, Reverse(at)))?;
    Some((
        op,
        buffers
            .iter()
            .filter(|buffer| (buffer.first..=buffer.last).contains(&time))
            .copied()
            .collect(),
    ))
}

/// The number of tensors, and the bytes that stay taken from one call to the next.
fn persistent_bytes(ir: &Ir) -> (u64, u64) {
    let mut tensors = 0;
    let mut total = FIXED_BYTES;
    let mut variables = FxHashMap::default();
    for op in ir.walk(ir.root()) {
        tensors += ir.defined_by(op).len() as u64;
        tensors += 3 * ir
            .regions(op)
            .iter()
            .map(|&region| ir.captures(region).len() as u64)
            .max()
            .unwrap_or(0);
        if ir.is::<State>(op) {
            total += bytes(ir, ir.result(op));
        } else if let Some(AssignVariable { resource_id, value }) = ir.get(op) {
            let name = ir.defining_op(resource_id).and_then(|handle| ir.resource_name(handle));
            variables.insert(name, bytes(ir, value));
        }
        if Builtin::of(ir, op).is_some() {
            total += BYTES_PER_OP + kernel_bytes(ir, op);
        }
    }
    (tensors, total + tensors * BYTES_PER_TENSOR + variables.values().sum::<u64>())
}

/// What the kernel of `op` keeps beyond its parameters.
fn kernel_bytes(ir: &Ir, op: OpId) -> u64 {
    let bits =
        ir.results(op).first().and_then(|&result| Some(ir.ty(result).quantization()?.storage.bits));
    if let Some(BatchMatMul { x, y, adj_x, adj_y }) = ir.get(op) {
        let turned = |value, is_turned| if is_turned { bytes(ir, value) } else { 0 };
        return BYTES_PER_OP + turned(x, adj_x) + turned(y, !adj_y);
    }
    match (Opcode::of(ir, op), bits) {
        (Some(Opcode::FullyConnected), None) => 0,
        _ if ir.def(op).get::<Weighted>().is_some() => {
            let channels = || ir.ty(ir.result(op)).shape()?.dims().ok()?.last()?.get();
            aligned(channels().unwrap_or(0) as u64 * BYTES_PER_CHANNEL)
        }
        (Some(Opcode::Softmax), Some(16)) => TABLE_BYTES,
        (Some(Opcode::Elu | Opcode::UnidirectionalSequenceLstm), _) => TABLE_BYTES / 2,
        _ => 0,
    }
}
