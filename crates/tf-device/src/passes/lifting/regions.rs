//! Lifting out of the regions of a cluster, a branch or a loop.

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::retained;
use tensorkiln_ir::{BlockId, Diagnostic, Ir, OpId, Type, Value};
use tensorkiln_tf_dialect::effects::is_resource;
use tensorkiln_tf_dialect::{self as tf, variable_type};

use super::accesses::{Accesses, read_before, unplaced_attrs, write_after};
use super::functions::Functions;
use super::lift_within;
use crate::Cluster;
use crate::ops::retain_given;

const VALIDATES: &str = "validate_shape";
pub(super) const WRITES_IN_CONDITION: &str =
    "writes to a variable in its condition, which cannot be lifted";

pub(super) fn unknown_handle(ir: &Ir, op: OpId, index: usize) -> Diagnostic {
    Diagnostic::unsupported(format!(
        "does not always give the same variable, one that it takes, as result #{index}"
    ))
    .of(ir, op)
}

pub(super) fn lift(ir: &mut Ir, op: OpId, functions: &mut Functions) -> Result<(), Diagnostic> {
    let blocks: Vec<BlockId> = ir.blocks_in(op).collect();
    let cycle = ir.as_loop(op);
    let handles: Vec<usize> =
        (0..ir.results(op).len()).filter(|&at| is_resource(ir, ir.results(op)[at])).collect();
    // A loop must keep its handles, which is checked below, so its regions may as well capture them.
    for (&block, &at) in
        cycle.iter().flatten().flat_map(|block| handles.iter().map(move |at| (block, at)))
    {
        ir.replace_uses(ir.arguments(block)[at], ir.operands(op)[at]);
    }
    blocks.iter().try_for_each(|&block| lift_within(ir, block, functions))?;

    let is_whole = |&block: &BlockId| ir.yielded(block).len() == ir.results(op).len();
    if let Some([cond, body]) = cycle {
        drop_carried(ir, op, [cond, body], &handles)?;
        if ir.ops(cond).any(|inner| ir.is::<tf::AssignVariableOp>(inner)) {
            return Err(Diagnostic::unsupported(WRITES_IN_CONDITION).of(ir, op));
        }
    } else if ir.as_branch(op).is_some() || ir.is::<Cluster>(op) && blocks.iter().all(is_whole) {
        drop_yielded(ir, op, &blocks, &handles)?;
    } else {
        return Ok(());
    }

    let captured: IndexSet<Value> =
        ir.regions(op).iter().flat_map(|&region| ir.captures(region)).collect();
    let mut writes = Vec::new();
    for handle in captured {
        let each = blocks.iter().map(|&block| Accesses::of(ir, block, handle, false));
        if let Some(each) =
            is_resource(ir, handle).then(|| each.collect::<Option<Vec<_>>>()).flatten()
        {
            let mut attrs = unplaced_attrs(ir, each.iter().find_map(|accesses| accesses.write));
            attrs.set(VALIDATES, attrs.get(VALIDATES).unwrap_or(false));
            let written = lift_variable(ir, op, &blocks, handle, &each);
            writes.extend(written.map(|value| (handle, value, attrs)));
        }
    }
    write_after(ir, op, writes);
    Ok(())
}

fn drop_carried(
    ir: &mut Ir,
    op: OpId,
    [cond, body]: [BlockId; 2],
    handles: &[usize],
) -> Result<(), Diagnostic> {
    for &at in handles {
        if ir.yielded(body)[at] != ir.operands(op)[at] {
            return Err(unknown_handle(ir, op, at));
        }
        ir.replace_uses(ir.results(op)[at], ir.operands(op)[at]);
    }
    let keep = |at| !handles.contains(&at);
    for taker in [Some(op), ir.last_op(body)].into_iter().flatten() {
        ir.set_operands(taker, &retained(ir.operands(taker).to_vec(), keep));
    }
    [cond, body].into_iter().for_each(|block| ir.retain_arguments(block, keep));
    ir.retain_results(op, keep);
    Ok(())
}

fn drop_yielded(
    ir: &mut Ir,
    op: OpId,
    blocks: &[BlockId],
    handles: &[usize],
) -> Result<(), Diagnostic> {
    for &at in handles {
        let handle = ir.yielded(blocks[0])[at];
        let is_inner = ir.defining_block(handle).is_some_and(|home| blocks.contains(&home));
        if is_inner || blocks.iter().any(|&block| ir.yielded(block)[at] != handle) {
            return Err(unknown_handle(ir, op, at));
        }
        ir.replace_uses(ir.results(op)[at], handle);
    }
    if !handles.is_empty() {
        let used: Vec<bool> = ir.results(op).iter().map(|&result| !ir.is_unused(result)).collect();
        retain_given(ir, op, |at| used[at]);
    }
    Ok(())
}

/// Gives the result of `op` that is the variable's new value, if it has one.
fn lift_variable(
    ir: &mut Ir,
    op: OpId,
    blocks: &[BlockId],
    handle: Value,
    each: &[Accesses],
) -> Option<Value> {
    let is_loop = ir.as_loop(op).is_some();
    let writers = each.iter().filter(|accesses| accesses.write.is_some()).count();
    let first_read = each.iter().find_map(|accesses| accesses.reads.first().copied());
    let types = variable_type(ir, handle)
        .into_iter()
        .chain(each.iter().flat_map(|accesses| accesses.types(ir)));
    let ty = types.reduce(|known, other| known.unify(other).unwrap_or(known))?;
    let is_read = first_read.is_some() || (1..blocks.len()).contains(&writers);
    let before = is_read.then(|| read_before(ir, op, handle, ty, first_read));

    let mut given = Vec::new();
    for (index, (&block, accesses)) in blocks.iter().zip(each).enumerate() {
        let carried =
            (is_loop && writers > 0).then(|| ir.add_argument(block, ty, ir.location(op).clone()));
        let after = accesses.dissolve(ir, carried.or(before));
        // The condition of a loop passes nothing on.
        if let Some((after, end)) =
            after.zip(ir.last_op(block)).filter(|_| writers > 0 && (!is_loop || index > 0))
        {
            ir.push_operand(end, after);
            given.push(ir.ty(after));
        }
    }
    let given: Type = given.into_iter().reduce(|one, other| one.join(other).unwrap_or(one))?;
    before.filter(|_| is_loop).into_iter().for_each(|first| ir.push_operand(op, first));
    Some(ir.insert_result(op, ir.results(op).len(), if is_loop { ty } else { given }))
}
