//! Control-flow simplification: inlines branches on constants and loops of one iteration, forwards the values that pass
//! through unchanged, and drops dead results and loop-carried values.

use rustc_hash::FxHashSet;

use super::unroll::unroll;
use crate::dialects::func::retained;
use crate::pass::{Anchor, Context, Pass, PassResult};
use crate::{At, BlockId, Ir, OpId, Owner, Value};

/// Simplifies loops and branches. Front ends pass weights and variables as loop-carried values.
/// After this pass the body uses them directly, so they are constants there too.
pub static SIMPLIFY_CONTROL_FLOW: Pass = Pass::new(
    "simplify-control-flow",
    Anchor::Any,
    "Inline known branches and loops of one round, and stop passing on unchanged or unused values",
    run,
);

fn run(ir: &mut Ir, scope: OpId, _: &mut Context<'_>) -> PassResult {
    simplify_control_flow(ir, scope);
    Ok(())
}

/// Does what [`SIMPLIFY_CONTROL_FLOW`] does, and gives whether anything changed.
pub fn simplify_control_flow(ir: &mut Ir, scope: OpId) -> bool {
    let mut has_changed = false;
    loop {
        let mut changes = 0;
        // Inner ops first, since an outer one's value may pass through them.
        for op in ir.walk(scope).into_iter().rev() {
            if !ir.is_erased(op) && (ir.as_loop(op).is_some() || ir.as_branch(op).is_some()) {
                let changed = inline_known_branch(ir, op).is_some()
                    || inline_single_round(ir, op).is_some()
                    || forward_unchanged(ir, op) | drop_unused(ir, op);
                changes += usize::from(changed);
            }
        }
        if changes == 0 {
            return has_changed;
        }
        has_changed = true;
    }
}

fn inline_known_branch(ir: &mut Ir, op: OpId) -> Option<()> {
    let (kind, blocks) = ir.as_branch(op)?;
    let picked = || Some(kind.pick(ir.term(ir.operands(op)[0]).ok()?.tensor().ok()?, blocks.len()));
    let body = blocks[if blocks.len() == 1 { 0 } else { picked()? }];
    let pairs: Vec<_> = ir.results(op).iter().copied().zip(ir.yielded(body).to_vec()).collect();
    pairs.iter().try_for_each(|&(result, value)| ir.ty(result).unify(ir.ty(value)).map(drop))?;
    ir.move_contents(body, At::Before(op));
    for (result, value) in pairs {
        ir.replace_uses_casting(result, value, ir.def(op).dialect());
    }
    ir.erase(op);
    Some(())
}

/// Inlines a loop of one iteration. torchax maps a group norm over its batch with a loop, even for
/// a batch of 1.
fn inline_single_round(ir: &mut Ir, op: OpId) -> Option<()> {
    let [_, body] = ir.as_loop(op)?;
    let is_single = ir.rounds_up_to(op, 1, |_| ()) == Ok(1);
    let keeps_types = ir.types(ir.operands(op)) == ir.types(ir.arguments(body));
    (is_single && keeps_types).then(|| _ = unroll(ir, op, body, 1))
}

/// Where all that arrives at a position is one value from outside, its users get that value.
fn forward_unchanged(ir: &mut Ir, op: OpId) -> bool {
    let mut has_changed = false;
    for index in 0..ir.results(op).len() {
        let Some([sources, targets]) = ir.flow_of(op, index) else { break };
        let outer = sources[0];
        let dialect = ir.def(op).dialect();
        let is_outside =
            ir.defining_block(outer).and_then(|block| ir.block_owner(block)) != Some(op);
        let is_same = |source: &Value| *source == outer || targets.contains(source);
        let fits = |&target: &Value| {
            ir.ty(outer).refines(ir.ty(target))
                || dialect.is_some_and(|dialect| dialect.cast.is_some())
        };
        if is_outside && sources.iter().all(is_same) && targets.iter().all(fits) {
            for target in
                targets.into_iter().filter(|&target| !ir.is_unused(target)).collect::<Vec<_>>()
            {
                ir.replace_uses_casting(target, outer, dialect);
                has_changed = true;
            }
        }
    }
    has_changed
}

/// Drops the positions that no used result, no condition and no side effect depends on.
fn drop_unused(ir: &mut Ir, op: OpId) -> bool {
    let blocks: Vec<BlockId> =
        ir.regions(op).iter().filter_map(|&region| ir.entry(region)).collect();
    let is_loop = ir.as_loop(op).is_some();
    let givers = &blocks[usize::from(is_loop)..];
    let inner: Vec<OpId> = blocks.iter().flat_map(|&block| ir.ops(block)).collect();
    let ends: Vec<OpId> = givers.iter().filter_map(|&block| ir.last_op(block)).collect();
    let is_root = |&inner: &OpId| {
        !ends.contains(&inner) && (ir.next_op(inner).is_none() || !ir.is_removable(inner))
    };
    let mut live: FxHashSet<OpId> = inner.iter().copied().filter(is_root).collect();
    let used_by =
        |user: OpId| ir.walk(user).into_iter().flat_map(|inner| ir.operands(inner)).copied();
    let mut pending: Vec<Value> = live.iter().flat_map(|&root| used_by(root)).collect();
    pending.extend(ir.results(op).iter().filter(|&&result| !ir.is_unused(result)));
    let mut kept = vec![false; ir.results(op).len()];
    while let Some(value) = pending.pop() {
        let position = match ir.owner(value) {
            Owner::Result(owner, at) if owner == op => at,
            Owner::Argument(block, at) if blocks.contains(&block) => at,
            Owner::Result(owner, _) if ir.parent_op(owner) == Some(op) && live.insert(owner) => {
                pending.extend(used_by(owner));
                continue;
            }
            _ => continue,
        };
        if !std::mem::replace(&mut kept[position], true) {
            pending.extend(ends.iter().map(|&end| ir.operands(end)[position]));
        }
    }
    if !kept.contains(&false) {
        return false;
    }
    let keep = |at: usize| kept[at];
    for &user in ends.iter().chain(is_loop.then_some(&op)) {
        ir.set_operands(user, &retained(ir.operands(user).to_vec(), keep));
    }
    for dead in
        inner.into_iter().rev().filter(|nested| !live.contains(nested) && !ends.contains(nested))
    {
        ir.erase(dead);
    }
    blocks.iter().filter(|_| is_loop).for_each(|&block| ir.retain_arguments(block, keep));
    ir.retain_results(op, keep);
    true
}
