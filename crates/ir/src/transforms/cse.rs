//! Common subexpression elimination (CSE), by scoped hashing of pure ops without regions. An op is available in the
//! rest of its block and in nested regions that are not isolated, so a replacement dominates its uses.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::pass::{Anchor, Context, Pass, PassResult};
use crate::tensor::Identity;
use crate::{Attr, Attrs, BlockId, Ir, OpDef, OpId, Traits, Type, Value};

/// Replaces each pure op with an equal one before it, in its block or in one around it.
pub static CSE: Pass = Pass::new("cse", Anchor::Any, "Merge pure ops that compute the same", run);

/// All that determines what an op computes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Computation {
    def: &'static OpDef,
    operands: Vec<Value>,
    attrs: Attrs,
    /// The tensors among the attributes, kept apart so that comparing never reads weights.
    tensors: Vec<(&'static str, Type, Identity)>,
    results: Vec<Type>,
}

type Available = FxHashMap<Computation, OpId>;

fn run(ir: &mut Ir, scope: OpId, _: &mut Context<'_>) -> PassResult {
    merge_within(ir, scope, &mut Available::default());
    Ok(())
}

fn merge_within(ir: &mut Ir, op: OpId, outer: &mut Available) {
    let sees_outside = ir.def(op).is_declared() && !ir.has(op, Traits::ISOLATED);
    for block in Vec::from_iter(ir.blocks_in(op)) {
        if sees_outside {
            let mut introduced = Vec::new();
            merge_in_block(ir, block, outer, &mut |key| introduced.push(key.clone()));
            introduced.iter().for_each(|key| _ = outer.remove(key));
        } else {
            merge_in_block(ir, block, &mut Available::default(), &mut |_| ());
        }
    }
}

fn merge_in_block(
    ir: &mut Ir,
    block: BlockId,
    available: &mut Available,
    introduce: &mut dyn FnMut(&Computation),
) {
    let ops = Vec::from_iter(ir.ops(block));
    available.reserve(ops.len());
    for op in ops {
        merge_within(ir, op, available);
        match computation_of(ir, op).map(|computation| available.entry(computation)) {
            Some(Entry::Occupied(earlier)) => {
                let results = ir.results(*earlier.get()).to_vec();
                ir.replace_op(op, &results);
            }
            Some(Entry::Vacant(place)) => {
                introduce(place.key());
                place.insert(op);
            }
            None => {}
        }
    }
}

fn computation_of(ir: &Ir, op: OpId) -> Option<Computation> {
    if !ir.has(op, Traits::PURE) || ir.has(op, Traits::TERMINATOR) || !ir.regions(op).is_empty() {
        return None;
    }
    let mut operands = ir.operands(op).to_vec();
    if ir.has(op, Traits::COMMUTATIVE) {
        operands.sort_unstable();
    }
    let mut attrs = Attrs::new();
    let mut tensors = Vec::new();
    for (name, attr) in ir.attrs(op).iter() {
        match attr {
            Attr::Dense(dense) => tensors.push((name, dense.ty(), dense.tensor().identity())),
            _ => attrs.set(name, attr.clone()),
        }
    }
    let results = ir.types(ir.results(op));
    Some(Computation { def: ir.def(op), operands, attrs, tensors, results })
}
