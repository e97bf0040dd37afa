//! LiteRT prepares both branches of an `IF` and the body of a `WHILE` before it looks at the condition.
//! So a region fails on the very sizes that its condition rules out, such as an argmax of nothing.
//! Preparation stops at a result whose size is known only once its op has run. A reshape to a copy
//! of the tensor's own shape is such an op, so all that follows it waits until the region runs.

use rustc_hash::FxHashMap;
use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::{self, DType, Dim, Error, Term};
use tensorkiln_ir::{At, BlockId, Ir, OpId, Type, Use, Value};

use crate::{Activated, Cast, DynamicUpdateSlice, Reshape, Shape};

/// How many ops of a condition are searched for a size.
const MAX_STEPS: usize = 32;

pub(super) fn defer(ir: &mut Ir, scope: OpId) {
    for op in ir.walk(scope) {
        let (blocks, is_guard) = match (ir.as_loop(op), ir.as_branch(op)) {
            (Some([cond, body]), _) => {
                (vec![body], ir.ops(cond).any(|inner| ir.is::<Shape>(inner)))
            }
            (_, Some((_, blocks))) => (blocks, follows_from_size(ir, ir.operands(op)[0])),
            _ => continue,
        };
        for block in blocks {
            let open = open_values(ir, block);
            if open.is_empty() || ir.ops(block).any(|inner| is_deferral(ir, inner)) {
                continue;
            }
            let may_fail = is_guard && ir.ops(block).any(|inner| may_reject_sizes(ir, inner))
                || [0, 1].into_iter().any(|size| fails_on(ir, block, &open, size));
            if may_fail {
                open.into_iter().for_each(|value| hide_shape(ir, block, value));
            }
        }
    }
}

fn is_open(ir: &Ir, value: Value) -> bool {
    let ty = ir.ty(value).expressed();
    ty.dtype().is_some()
        && ty.shape().is_some_and(|shape| shape.rank().is_some() && shape.sizes().is_none())
}

/// The uses of `value` by the ops of `block`. Passing it on is none.
fn uses_in(ir: &Ir, block: BlockId, value: Value) -> Vec<Use> {
    let is_inside = |used: &Use| {
        ir.ancestor_in(block, used.user).is_some() && ir.last_op(block) != Some(used.user)
    };
    ir.uses(value).filter(is_inside).collect()
}

/// What `block` takes from outside, and has unknown sizes.
fn open_values(ir: &Ir, block: BlockId) -> Vec<Value> {
    let captured = ir.parent_region(block).map(|region| ir.captures(region)).unwrap_or_default();
    let given = ir.arguments(block).iter().copied().chain(captured);
    given.filter(|&value| is_open(ir, value) && !uses_in(ir, block, value).is_empty()).collect()
}

fn follows_from_size(ir: &Ir, condition: Value) -> bool {
    let mut ops = Vec::from_iter(ir.defining_op(condition));
    for next in 0..MAX_STEPS {
        let Some(&op) = ops.get(next) else { break };
        if ir.is::<Shape>(op) {
            return true;
        }
        let is_index =
            |operand: &&Value| !ir.ty(**operand).expressed().dtype().is_some_and(DType::is_float);
        ops.extend(
            ir.operands(op).iter().filter(is_index).filter_map(|&operand| ir.defining_op(operand)),
        );
    }
    false
}

/// Whether the kernel of `op` may reject some size of an operand.
fn may_reject_sizes(ir: &Ir, op: OpId) -> bool {
    let operands = ir.operands(op);
    let is_scalar =
        |operand: &&Value| ir.ty(**operand).shape().and_then(|shape| shape.rank()) == Some(0);
    let is_pointwise =
        ir.def(op).get::<Pointwise>().is_some() || ir.def(op).get::<Activated>().is_some();
    let maps_one_tensor =
        is_pointwise && operands.iter().filter(is_scalar).count() + 1 == operands.len();
    let takes_any =
        maps_one_tensor || ir.is::<Shape>(op) || ir.is::<Cast>(op) || ir.next_op(op).is_none();
    !takes_any && operands.iter().any(|&operand| is_open(ir, operand))
}

/// Whether a shape rule fails if each unknown size of the `open` values is `size`.
fn fails_on(ir: &Ir, block: BlockId, open: &[Value], size: usize) -> bool {
    let sized = |value: Value| {
        let declared = ir.ty(value).stored().term()?;
        let dims = declared.dims()?.iter().map(|dim| Dim::new(dim.get().unwrap_or(size)));
        Ok(Term::unknown(declared.dtype(), tensor::Shape::new(dims)))
    };
    let mut terms: FxHashMap<Value, tensor::Result<Term>> =
        open.iter().map(|&value| (value, sized(value))).collect();
    let is_loop = ir.block_owner(block).is_some_and(|owner| ir.as_loop(owner).is_some());
    ir.ops(block).any(|op| {
        let term = |value: Value| match (terms.get(&value), ir.constant(value)) {
            (Some(term), _) => term.clone(),
            (_, Some(known)) if known.is_small() => Ok(known.clone().into()),
            _ => ir.ty(value).stored().term(),
        };
        match ir.evaluate(op, term) {
            Ok(results) => {
                terms.extend(ir.results(op).iter().copied().zip(results.into_iter().map(Ok)));
                false
            }
            // A loop would pay in each round. The lists that one fills get a spare row instead.
            Err(Error::Invalid(_)) => {
                !(is_loop && ir.is::<DynamicUpdateSlice>(op)) && ir.infer_types(op).is_ok()
            }
            Err(_) => false,
        }
    })
}

fn is_deferral(ir: &Ir, op: OpId) -> bool {
    let measured = |view: &Reshape| {
        let Cast { input } = ir.producer(view.shape)?;
        ir.producer(input).map(|shape: Shape| shape.input)
    };
    ir.get(op).is_some_and(|view: Reshape| measured(&view) == Some(view.input))
}

/// In `block`, `input` becomes `reshape(input, cast(shape(input)))`. A cast is the one copy that no kernel makes while
/// it is prepared.
fn hide_shape(ir: &mut Ir, block: BlockId, input: Value) {
    let uses = uses_in(ir, block, input);
    let location = ir.value_location(input).clone();
    let ty = ir.ty(input);
    let rank = ty.shape().and_then(|shape| shape.rank()).unwrap_or_default();
    let sizes = [Type::tensor(tensor::Shape::of(&[rank]), DType::I32)];
    let shape = ir.build(At::Start(block), &location, Shape { input }, &sizes);
    let copy = ir.build(At::After(shape), &location, Cast { input: ir.result(shape) }, &sizes);
    let view =
        ir.build(At::After(copy), &location, Reshape { input, shape: ir.result(copy) }, &[ty]);
    uses.into_iter().for_each(|used| ir.set_operand(used, ir.result(view)));
}
