//! Cloning ops with their nested regions.

use rustc_hash::FxHashMap;

use super::{At, BlockId, Ir, OpId, Value};
use crate::{Location, OpState, Type};

/// Maps original values to their copies, like MLIR's `IRMapping`.
pub type ValueMap = FxHashMap<Value, Value>;

impl Ir {
    /// Puts a deep copy of `op` `at` a place. Operands go through `map`, which also learns the
    /// copy of every value that `op` defines.
    pub fn copy_op(&mut self, op: OpId, at: At, map: &mut ValueMap) -> OpId {
        Original::of(self, op).build(self, at, map)
    }

    /// Like [`copy_op`](Self::copy_op), for an op of another program. `map` must have every value
    /// from outside that it uses.
    pub fn import(&mut self, other: &Ir, op: OpId, at: At, map: &mut ValueMap) -> OpId {
        Original::of(other, op).build(self, at, map)
    }
}

/// An op and all in it, taken out of its program.
struct Original {
    state: OpState,
    results: Vec<Value>,
    regions: Vec<Vec<OriginalBlock>>,
}

struct OriginalBlock {
    id: BlockId,
    arguments: Vec<(Value, Type, Location)>,
    ops: Vec<Original>,
}

impl Original {
    fn of(ir: &Ir, op: OpId) -> Self {
        let argument = |&value: &Value| (value, ir.ty(value), ir.value_location(value).clone());
        let block = |&id: &BlockId| OriginalBlock {
            id,
            arguments: ir.arguments(id).iter().map(argument).collect(),
            ops: ir.ops(id).map(|inner| Self::of(ir, inner)).collect(),
        };
        let regions =
            ir.regions(op).iter().map(|&region| ir.blocks(region).iter().map(block).collect());
        Self { state: ir.state(op), results: ir.results(op).to_vec(), regions: regions.collect() }
    }

    fn build(self, ir: &mut Ir, at: At, map: &mut ValueMap) -> OpId {
        let mut operands = Vec::new();
        let copy = self.create(ir, map, &FxHashMap::default(), &mut operands);
        // Set only now, because a use may be listed before its definition.
        for (op, old) in operands {
            old.into_iter()
                .for_each(|value| ir.push_operand(op, *map.get(&value).unwrap_or(&value)));
        }
        ir.move_op(copy, at);
        copy
    }

    fn create(
        mut self,
        ir: &mut Ir,
        map: &mut ValueMap,
        siblings: &FxHashMap<BlockId, BlockId>,
        operands: &mut Vec<(OpId, Vec<Value>)>,
    ) -> OpId {
        for (region, blocks) in self.state.regions.iter_mut().zip(self.regions) {
            *region = ir.new_region();
            let copies: FxHashMap<_, _> =
                blocks.iter().map(|block| (block.id, ir.new_block())).collect();
            for OriginalBlock { id, arguments, ops } in blocks {
                ir.append_block(*region, copies[&id]);
                for (argument, ty, location) in arguments {
                    map.insert(argument, ir.add_argument(copies[&id], ty, location));
                }
                for op in ops {
                    let op = op.create(ir, map, &copies, operands);
                    ir.move_op(op, At::End(copies[&id]));
                }
            }
        }
        for successor in &mut self.state.successors {
            *successor = *siblings.get(successor).unwrap_or(successor);
        }
        let old = std::mem::take(&mut self.state.operands);
        let copy = ir.create(self.state);
        operands.push((copy, old));
        map.extend(self.results.into_iter().zip(ir.results(copy).iter().copied()));
        copy
    }
}
