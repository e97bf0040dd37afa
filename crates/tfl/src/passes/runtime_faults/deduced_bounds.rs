//! XNNPACK deduces that a tensor such as `x * 0` or `exp(x * 0)` is all zeros or all ones. It then takes
//! that operand of a maximum or minimum for a scalar bound, and forgets that it broadcasts the other.
//! It deduces nothing about what a `pad` gives, so one of no width hides the tensor.

use rustc_hash::FxHashSet;
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Ir, OpId, Use, Value, require};

use crate::builtin::Opcode;
use crate::target::gpu::RANK;
use crate::target::in_force;
use crate::target::views::{lifted, reshaped};
use crate::{Dequantize, Maximum, Minimum, Pad};

pub(super) fn hide(ir: &mut Ir, scope: OpId) {
    let mut deduced = FxHashSet::default();
    for op in ir.walk(scope) {
        // A constant scalar on the right is the bound that XNNPACK prefers.
        if (ir.is::<Maximum>(op) || ir.is::<Minimum>(op))
            && scalar(ir, ir.operands(op)[1]).is_none()
        {
            for at in 0..2 {
                let operand = ir.operands(op)[at];
                if deduced.contains(&operand)
                    && let Ok(copy) = Rewriter::before(ir, op, |rw| padded(rw, operand))
                {
                    ir.set_operand(Use::new(op, at), copy);
                }
            }
        }
        if may_be_deduced(ir, op, &deduced) {
            deduced.extend(ir.results(op));
        }
    }
}

/// Whether XNNPACK may deduce that the result of `op` is uniform. It errs towards yes, which costs only a copy, so that
/// it need not follow each of XNNPACK's rules.
fn may_be_deduced(ir: &Ir, op: OpId, deduced: &FxHashSet<Value>) -> bool {
    let &[first, ref others @ ..] = ir.operands(op) else { return false };
    if !ir.def(op).is_in(&crate::DIALECT) || ir.is::<Pad>(op) {
        return false;
    }
    let may_be = |value, number| deduced.contains(&value) || scalar(ir, value) == Some(number);
    let is_uniform = may_be(first, 0.0) || may_be(first, 1.0);
    let one_operand_decides = match (Opcode::of(ir, op), others) {
        (Some(Opcode::Mul), &[rhs]) => may_be(first, 0.0) || may_be(rhs, 0.0),
        (Some(Opcode::Sub), &[rhs]) => first == rhs,
        (Some(Opcode::Div), &[rhs]) => first == rhs || may_be(first, 0.0),
        (Some(Opcode::Pow), &[rhs]) => is_uniform || may_be(rhs, 0.0),
        (Some(Opcode::FloorMod | Opcode::Prelu), _) => is_uniform,
        _ => false,
    };
    let is_known = |value: &Value| deduced.contains(value) || stored(ir, *value).is_some();
    one_operand_decides
        || ir.operands(op).iter().all(is_known)
            && (is_uniform || others.iter().any(|other| deduced.contains(other)))
}

/// The constant that `value` is, or is widened from.
fn stored(ir: &Ir, value: Value) -> Option<&Tensor> {
    ir.constant(ir.producer(value).map_or(value, |cast: Dequantize| cast.input))
}

fn scalar(ir: &Ir, value: Value) -> Option<f64> {
    stored(ir, value).filter(|tensor| tensor.len() == 1)?.uniform_value()
}

/// A copy of `value`. The GPU delegate pads only images, and its models have no unknown sizes.
fn padded(rw: &mut Rewriter, value: Value) -> Result<Value, Declined> {
    let shape = rw.ty(value).shape().matched()?;
    require!(rw.ty(value).expressed().dtype().is_some_and(DType::is_float));
    require!(shape.element_count() != Some(1));
    let Some(sizes) = shape.sizes().filter(|sizes| sizes.len() < RANK) else {
        return pad_by_nothing(rw, value);
    };
    let image = reshaped(rw, value, &lifted(&sizes, 1, RANK))?;
    let copy = pad_by_nothing(rw, image)?;
    reshaped(rw, copy, &sizes)
}

fn pad_by_nothing(rw: &mut Rewriter, input: Value) -> Result<Value, Declined> {
    let rank = rw.ty(input).term()?.rank()?;
    let padding = rw.add_constant(Tensor::scalar(DType::I32, 0_i64).splat(&[rank, 2])?);
    let copy = rw.add_typed(Pad { input, padding }, rw.ty(input));
    require!(in_force::has_kernel(rw, rw.defining_op(copy).matched()?));
    Ok(copy)
}
