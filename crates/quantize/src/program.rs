//! Queries and small edits of a program, which all steps of the quantizer share.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::interfaces::{Access, Streaming};
use tensorkiln_ir::op::Implementation;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{At, Ir, OpId, Owner, Semantics, Traits, Use, Value};

use crate::Backend;

/// Whether the regions of `op` are a part of its formula, as that of a reduction is, and no control flow.
fn is_formula(ir: &Ir, op: OpId) -> bool {
    ir.def(op).get::<Implementation<dyn Semantics>>().is_some()
}

/// Whether `op` is a loop or a branch.
pub(crate) fn is_control_flow(ir: &Ir, op: OpId) -> bool {
    !ir.regions(op).is_empty() && !is_formula(ir, op)
}

/// The ops inside functions that are neither constants, terminators nor parts of another's formula.
pub(crate) fn computing_ops(ir: &Ir) -> Vec<OpId> {
    let inside = Func::all_in(ir, ir.root())
        .into_iter()
        .flat_map(|function| ir.walk(function).into_iter().skip(1));
    let computes = |&op: &OpId| !ir.has(op, Traits::CONSTANT) && !ir.has(op, Traits::TERMINATOR);
    inside
        .filter(computes)
        .filter(|&op| !ir.ancestors(op).skip(1).any(|outer| is_formula(ir, outer)))
        .collect()
}

/// What the functions that callers see return.
pub(crate) fn outputs(ir: &Ir) -> impl Iterator<Item = Value> {
    let bodies = Func::all_public(ir).into_iter().filter_map(|function| ir.body(function));
    bodies.flat_map(|body| ir.yielded(body)).copied()
}

/// Whether `op` is a function that callers see.
pub(crate) fn is_entry(ir: &Ir, op: OpId) -> bool {
    ir.is::<Func>(op) && !ir.is_private(op)
}

/// Whether `op` returns from a function that callers see.
pub(crate) fn is_exit(ir: &Ir, op: OpId) -> bool {
    ir.has(op, Traits::TERMINATOR) && ir.parent_op(op).is_some_and(|parent| is_entry(ir, parent))
}

/// Whether `value` is of the one type that gets quantized.
pub(crate) fn is_float(ir: &Ir, value: Value) -> bool {
    ir.ty(value).dtype() == Some(DType::F32)
}

/// The operands of `op`, and then its results.
pub(crate) fn tensors_of(ir: &Ir, op: OpId) -> impl Iterator<Item = Value> {
    ir.operands(op).iter().chain(ir.results(op)).copied()
}

pub(crate) fn has_floats(ir: &Ir, op: OpId) -> bool {
    tensors_of(ir, op).any(|value| is_float(ir, value))
}

/// The float tensors that are not constants.
pub(crate) fn activations(ir: &Ir) -> Vec<Value> {
    let values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.defined_by(op));
    values.filter(|&value| is_float(ir, value) && ir.constant(value).is_none()).collect()
}

/// The size of the last axis of `value`, if that is fixed.
pub(crate) fn channel_count(ir: &Ir, value: Value) -> Option<usize> {
    ir.ty(value).shape()?.dims().ok()?.last()?.get()
}

/// The sizes that `value` likely has, if it has a rank. An unknown one is a batch of 1, or else a length of 256.
pub fn likely_sizes(ir: &Ir, value: Value) -> Option<Vec<usize>> {
    let dims = ir.ty(value).shape()?.dims().ok()?.iter().enumerate();
    Some(dims.map(|(axis, dim)| dim.get().unwrap_or(if axis == 0 { 1 } else { 256 })).collect())
}

pub(crate) fn likely_elements(ir: &Ir, value: Value) -> Option<usize> {
    Some(likely_sizes(ir, value)?.into_iter().fold(1, usize::saturating_mul))
}

/// The name under which statistics know `value`.
pub(crate) fn tensor_name(ir: &Ir, value: Value) -> String {
    let of_op = |op| ir.location(op).name().unwrap_or_default();
    match ir.owner(value) {
        Owner::Result(op, 0) => of_op(op).to_owned(),
        Owner::Result(op, index) => format!("{};result_{index}", of_op(op)),
        Owner::Argument(block, index) => {
            match ir.block_owner(block).filter(|&owner| !ir.is::<Func>(owner)) {
                Some(owner) => format!("{};argument_{index}", of_op(owner)),
                None => ir.value_location(value).name().unwrap_or_default().to_owned(),
            }
        }
    }
}

/// Whether `op` reads or writes a variable.
pub(crate) fn accesses_variable(ir: &Ir, op: OpId) -> bool {
    matches!(
        (ir.def(op).get(), ir.operands(op).len()),
        (Some(Access::Read), _) | (Some(Access::Write), 2)
    )
}

/// Whether a call can depend on earlier ones.
pub(crate) fn has_state(ir: &Ir) -> bool {
    ir.walk(ir.root())
        .into_iter()
        .any(|op| accesses_variable(ir, op) || ir.def(op).get::<Streaming>().is_some())
}

pub(crate) fn float_uses(ir: &Ir, op: OpId) -> impl Iterator<Item = Use> {
    (0..ir.operands(op).len())
        .filter(move |&at| is_float(ir, ir.operands(op)[at]))
        .map(move |at| Use::new(op, at))
}

pub(crate) fn operand(ir: &Ir, used: Use) -> Value {
    ir.operands(used.user)[used.index()]
}

/// The elements of the operand of `op` at `position`, if it is a constant.
pub(crate) fn constant_operand(ir: &Ir, op: OpId, position: usize) -> Option<&Tensor> {
    ir.constant(ir.operands(op)[position])
}

/// Gives one use of a constant other `stored` elements of the same type.
pub(crate) fn replace_constant(ir: &mut Ir, backend: &dyn Backend, used: Use, stored: Tensor) {
    let old = operand(ir, used);
    let state = backend.constant(stored, ir.ty(old)).located(ir.value_location(old));
    let added = ir.insert(At::Before(used.user), state);
    ir.set_operand(used, ir.result(added));
}
