//! An estimate of the arena. Tensors are placed as the runtime's planner places them: the largest
//! first, each at the lowest offset that is free for as long as it lives.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{BlockId, Diagnostic, Ir, OpId, SymbolTable, Value};

use super::records::{Records, description_bytes, scratch_buffers};
use super::sizes::{aligned, planned_bytes};
use crate::builtin::Builtin;
use crate::{CallOnce, While};

// The lists with which the runtime plans. They lie where the tensors will.
const PLANNING_BYTES_PER_GRAPH: u64 = 8;
const PLANNING_BYTES_PER_TENSOR: u64 = 32;
const PLANNING_BYTES_PER_BUFFER: u64 = 40;
/// A kernel's request for scratch space. There is always room for a dozen more.
const BYTES_PER_REQUEST: u64 = 16;
const SPARE_REQUESTS: u64 = 12;
const POINTER_BYTES: u64 = 8;

/// How many of the tensors at the peak a message lists.
const MAX_LISTED: usize = 6;

/// The memory that TFLite Micro needs for a model, with its reference kernels.
#[derive(Clone, Debug)]
pub struct Arena {
    size: u64,
    tensors: u64,
    /// The op during which the most bytes are live, and the buffers that are.
    peak: Option<(OpId, Vec<Buffer>)>,
}

#[derive(Clone, Copy, Debug)]
struct Buffer {
    /// Absent for a kernel's scratch space.
    value: Option<Value>,
    /// The number that its graph has in the file.
    graph: usize,
    bytes: u64,
    first: usize,
    last: usize,
}

impl Arena {
    /// Plans the model's first signature. A tensor of unknown size counts as empty.
    pub fn of(ir: &Ir) -> Self {
        let mut timeline = Timeline::default();
        let body = Func::all_public(ir).first().and_then(|&function| ir.body(function));
        body.into_iter().for_each(|body| timeline.block(ir, body, &[], true));
        let Timeline { mut buffers, steps, .. } = timeline;
        buffers.retain(|buffer| buffer.bytes > 0);
        // Of equal buffers the planner takes the last first, and scratch space follows all tensors.
        buffers.reverse();
        buffers.sort_by_key(|buffer| {
            Reverse((buffer.bytes, buffer.value.map_or(usize::MAX, |_| buffer.graph)))
        });
        let tensors = placed_size(&buffers);

        let records = Records::of(ir);
        let scratch = buffers.iter().filter(|buffer| buffer.value.is_none()).count() as u64;
        let requests = (scratch + SPARE_REQUESTS) * BYTES_PER_REQUEST;
        let lasting = records.lasting + scratch * POINTER_BYTES;
        let planning = records.graphs * PLANNING_BYTES_PER_GRAPH
            + (records.tensors + scratch) * PLANNING_BYTES_PER_TENSOR
            + buffers.len() as u64 * PLANNING_BYTES_PER_BUFFER;
        let ports =
            body.into_iter().flat_map(|body| ir.arguments(body).iter().chain(ir.yielded(body)));
        let ports: u64 =
            ports.map(|&port| aligned(POINTER_BYTES + description_bytes(ir, port))).sum();
        // The arena must hold the most of what each phase of the runtime needs.
        let phases = [
            records.preparing + requests,
            lasting + requests + planning,
            lasting + ports + tensors,
        ];
        let size = aligned(phases.into_iter().fold(0, u64::max));
        Self { size, tensors, peak: peak(&buffers, &steps) }
    }

    /// All bytes.
    pub fn size(&self) -> u64 {
        self.size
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
    /// How many graphs other than the first have ended. A file numbers them in that order.
    finished: usize,
}

impl Timeline {
    /// A region is a graph of its own, which gets copies of the `passed` values.
    fn block(&mut self, ir: &Ir, block: BlockId, passed: &[Value], is_first: bool) {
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
            scratch_buffers(ir, op).into_iter().for_each(|bytes| _ = self.open(None, bytes));
            let captured = ir.regions(op).iter().flat_map(|&region| ir.captures(region));
            let captured: FxHashSet<Value> = captured.collect();
            let captured =
                Vec::from_iter(read.iter().copied().filter(|value| captured.contains(value)));
            // A loop gives back what it was passed.
            for &value in captured.iter().filter(|_| ir.is::<While>(op)) {
                self.open(Some(value), planned_bytes(ir, value));
            }
            let written = first_new..self.buffers.len();
            let initializer = ir.get(op).and_then(|once: CallOnce| {
                ir.body(SymbolTable::of(ir, ir.root()).lookup(once.session_init_function.0)?)
            });
            let regions = ir.regions(op).iter().filter_map(|&region| ir.entry(region));
            for inner in regions.chain(initializer.filter(|_| is_first)) {
                self.block(ir, inner, &captured, false);
            }
            self.keep(read.iter().filter_map(|value| own.get(value).copied()).chain(written));
        }
        self.keep(
            ir.yielded(block).iter().chain(passed).filter_map(|value| own.get(value).copied()),
        );
        if !is_first {
            self.finished += 1;
            own.into_values().for_each(|at| self.buffers[at].graph = self.finished);
        }
    }

    fn open(&mut self, value: Option<Value>, bytes: u64) -> usize {
        let now = self.steps.len() - 1;
        self.buffers.push(Buffer { value, graph: 0, bytes, first: now, last: now });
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
