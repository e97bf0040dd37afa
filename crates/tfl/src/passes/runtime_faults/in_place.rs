//! LiteRT lets a reshape share its operand's buffer, and lets some kernels overwrite an operand that
//! nothing else reads. It counts the readers of that operand and of the buffer's first owner, but not
//! of the tensors between those. So it can overwrite a tensor that is still needed.

use tensorkiln_ir::{At, Ir, OpId, Traits, Use, Value};

use crate::kernels::Kernel;
use crate::target::in_force;
use crate::{Bitcast, Cast, Maximum, Movement};

/// A search that takes more steps gives up, and the tensor is copied.
const MAX_STEPS: usize = 64;
/// The runtime never overwrites a tensor of at most so many bytes.
const SCALAR_BYTES: usize = 4;

pub(super) fn copy_shared_operands(ir: &mut Ir, scope: OpId) {
    for op in ir.walk(scope) {
        for at in 0..Kernel::in_place_operands(ir, op) {
            if may_overwrite(ir, op, at) && is_needed_after(ir, ir.operands(op)[at], op) {
                copy(ir, Use::new(op, at));
            }
        }
    }
}

fn may_overwrite(ir: &Ir, op: OpId, at: usize) -> bool {
    let bytes = |value: Value| {
        let ty = ir.ty(value).stored();
        ty.shape()?.element_count()?.checked_mul(ty.dtype()?.size())
    };
    let operand = ir.operands(op)[at];
    let fits = match (bytes(operand), bytes(ir.result(op))) {
        (Some(..=SCALAR_BYTES), _) => false,
        (Some(given), Some(needed)) => given == needed,
        _ => true,
    };
    fits && ir.has_one_use(operand) && may_share(ir, op, operand)
}

fn is_view(ir: &Ir, op: OpId) -> bool {
    Movement::of(ir, op) == Some(Movement::Reshape) || ir.is::<Bitcast>(op)
}

/// A subgraph's inputs, outputs and constants have buffers of their own.
fn may_share(ir: &Ir, op: OpId, operand: Value) -> bool {
    ir.defining_op(operand).is_some_and(|producer| ir.parent_block(producer) == ir.parent_block(op))
        && ir.constant(operand).is_none()
        && !ir.users(ir.result(op)).take(MAX_STEPS).any(|user| ir.has(user, Traits::TERMINATOR))
}

/// The tensor of which `value` is a view.
fn viewed(ir: &Ir, value: Value) -> Option<Value> {
    let view = ir.defining_op(value).filter(|&op| is_view(ir, op))?;
    Some(ir.operands(view)[0]).filter(|&operand| may_share(ir, view, operand))
}

/// Whether the buffer of `operand` may be read after `writer` has run, by readers that go uncounted.
fn is_needed_after(ir: &Ir, operand: Value, writer: OpId) -> bool {
    let views = std::iter::successors(Some(operand), |&value| viewed(ir, value));
    let views: Vec<Value> = views.take(MAX_STEPS).collect();
    let Some((&first, later)) = views.split_last().filter(|_| views.len() < MAX_STEPS) else {
        return true;
    };
    let is_owner = |op| !(0..Kernel::in_place_operands(ir, op)).any(|at| may_overwrite(ir, op, at));
    let are_all_counted = later.iter().all(|&view| ir.has_one_use(view))
        && (ir.has_one_use(first) || ir.defining_op(first).is_none_or(is_owner));
    !are_all_counted && !is_last_reader(ir, first, operand, writer)
}

/// Whether `writer` waits for every other reader of `first` and its views. Their order in the block
/// does not tell, since a delegate changes it.
fn is_last_reader(ir: &Ir, first: Value, operand: Value, writer: OpId) -> bool {
    let mut awaited = vec![writer];
    let mut next = 0;
    while next < awaited.len().min(MAX_STEPS) {
        awaited
            .extend(ir.operands(awaited[next]).iter().filter_map(|&input| ir.defining_op(input)));
        next += 1;
    }
    let mut views = vec![first];
    let mut steps = 0;
    while let Some(view) = views.pop() {
        for reader in ir.users(view).filter(|_| view != operand) {
            steps += 1;
            if steps > MAX_STEPS || !awaited[1..].contains(&reader) {
                return false;
            }
            views.extend(is_view(ir, reader).then(|| ir.result(reader)));
        }
    }
    true
}

/// Gives `operand` a copy: `maximum(x, x)`, which XNNPACK takes and which keeps a quantized type, or else a cast.
fn copy(ir: &mut Ir, operand: Use) {
    let input = ir.operands(operand.user)[operand.index()];
    let at = At::Before(operand.user);
    let location = ir.location(operand.user).clone();
    let types = [ir.ty(input)];
    let mut copy = ir.build(at, &location, Maximum { lhs: input, rhs: input }, &types);
    if !in_force::has_kernel(ir, copy) {
        ir.erase(copy);
        copy = ir.build(at, &location, Cast { input }, &types);
    }
    ir.set_operand(operand, ir.result(copy));
}
