//! Operator scheduling for the least peak memory. Ops with side effects keep their order.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::order::{Dependencies, Task};
use tensorkiln_ir::{At, BlockId, Ir, OpId, Traits, Value};

use super::arena::{self, Arena};
use super::records::scratch_buffers;
use super::sizes::planned_bytes;
use crate::builtin::Builtin;

/// Reorders the ops of each block, by a beam search or depth first. An order is kept only if the arena shrinks.
pub(in crate::target) fn for_least_memory(ir: &mut Ir) {
    let regions = ir.walk(ir.root()).into_iter().skip(1).flat_map(|op| ir.regions(op).to_vec());
    let blocks: Vec<BlockId> = regions.filter_map(|region| ir.entry(region)).collect();
    let mut least = Arena::of(ir).size();
    for block in blocks {
        let Some(end) = ir.last_op(block).filter(|&last| ir.has(last, Traits::TERMINATOR)) else {
            continue;
        };
        let (ops, graph) = dependencies(ir, block, end);
        for found in
            [graph.beam_search(), graph.depth_first()].iter().filter(|order| !order.is_sorted())
        {
            let before: Vec<OpId> = ir.ops(block).filter(|&op| op != end).collect();
            found.iter().for_each(|&at| ir.move_op(ops[at], At::Before(end)));
            let size = Arena::of(ir).size();
            if size < least {
                least = size;
            } else {
                before.iter().for_each(|&op| ir.move_op(op, At::Before(end)));
            }
        }
    }
}

/// A block's ops as tasks, without constants and the like, which come first in any order.
fn dependencies(ir: &Ir, block: BlockId, end: OpId) -> (Vec<OpId>, Dependencies) {
    let is_task = |&op: &OpId| {
        op != end && (Builtin::of(ir, op).is_some() || !arena::inputs(ir, op).is_empty())
    };
    let ops = Vec::from_iter(ir.ops(block).filter(is_task));
    let yielded: FxHashSet<Value> = ir.operands(end).iter().copied().collect();
    let bytes = |&value: &Value| planned_bytes(ir, value);
    let used_bytes = |values: &[Value]| -> u64 {
        values.iter().filter(|&&value| ir.users(value).next().is_some()).map(bytes).sum()
    };
    let mut graph = Dependencies::default();
    graph.initial = used_bytes(ir.arguments(block));
    let mut positions = FxHashMap::default();
    let mut tensors = FxHashMap::default();
    let mut last_effect = None;
    for (at, &op) in ops.iter().enumerate() {
        let mut inputs = arena::inputs(ir, op);
        inputs.retain(|&input| ir.defining_block(input) == Some(block));
        let producer = |&value: &Value| positions.get(&ir.defining_op(value)?).copied();
        let mut awaits: Vec<usize> = inputs.iter().filter_map(producer).collect();
        if !ir.has(op, Traits::PURE) {
            awaits.extend(last_effect.replace(at));
        }
        let read = |value: &Value| {
            let add = || graph.add_tensor(bytes(value), yielded.contains(value));
            *tensors.entry(*value).or_insert_with(add)
        };
        let reads = inputs.iter().filter(|value| bytes(value) > 0).map(read).collect();
        let writes = ir.results(op).iter().map(bytes).chain(scratch_buffers(ir, op)).sum();
        graph.add_task(Task { awaits, reads, writes, leaves: used_bytes(ir.results(op)) });
        positions.insert(op, at);
    }
    (ops, graph)
}
