//! Fits elementwise ops and their broadcasting to the GPU delegate.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpId, ops, require, rules};

use super::forms::{repeats_operand, swaps_operands};
use super::kernels::{Misshapen, Unsupported};
use super::layout::repeated;
use super::views::{RANK, View, replace_viewed};
use crate::target::views::{lifted, output_sized, reshaped, root_state, sizes};
use crate::{
    Broadcasts, Cast, Dequantize, Div, Mul, Neg, Pow, Quantize, SelectV2, Sub, build, properties,
};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        map_in_four_axes,
        copy_repeated_operand,
        compute_first_operand,
        multiply_instead_of_raising
    ]
}

fn is_elementwise(ir: &Ir, op: OpId) -> bool {
    properties::is_elementwise(ir, op) || ir.is_any(op, ops![Cast, Dequantize, Quantize, SelectV2])
}

/// `op(x, x)` becomes `op(x, -(-x))`, since the delegate needs two different tensors.
fn copy_repeated_operand(rw: &mut Rewriter, Unsupported(op): Unsupported<OpId>) -> Rewrite {
    require!(rw.def(op).get::<Broadcasts>().is_some() && repeats_operand(rw, op));
    let mut state = root_state(rw);
    let x = rw.operands(op)[0];
    require!(matches!(rw.ty(x).dtype(), Some(DType::F32 | DType::I32)));
    // A product with 1 would not do, since the CPU's kernel clamps infinities.
    let opposite = rw.add(Neg { x })?;
    state.operands[1] = rw.add(Neg { x: opposite })?;
    rw.replace_with_state(state)
}

/// `op(constant, x)` becomes `op(x - (x - constant), x)`, which is exact for integers.
fn compute_first_operand(rw: &mut Rewriter, Unsupported(op): Unsupported<OpId>) -> Rewrite {
    require!(rw.def(op).get::<Broadcasts>().is_some() && swaps_operands(rw, op));
    let mut state = root_state(rw);
    let constant = state.operands[0];
    let x = state.operands[1];
    require!(rw.constant(x).is_none());
    let difference = rw.add(Sub::of(x, constant))?;
    state.operands[0] = rw.add(Sub::of(x, difference))?;
    rw.replace_with_state(state)
}

/// `pow(x, n)` becomes products, by repeated squaring. Shaders leave the power of a negative base undefined, even for a
/// whole exponent.
fn multiply_instead_of_raising(rw: &mut Rewriter, Pow { lhs: base, rhs }: Pow) -> Rewrite {
    let exponent = rw.constant(rhs).matched()?.uniform_value().matched()?;
    require!(exponent.fract() == 0.0 && (1.0..=f64::from(u32::MAX)).contains(&exponent.abs()));
    require!(rw.ty(base) == rw.ty(rw.output()) && rw.ty(base).dtype() == Some(DType::F32));
    let count = exponent.abs() as u32;
    let mut power = base;
    for bit in (0..count.ilog2()).rev() {
        power = rw.add(Mul::of(power, power))?;
        if count >> bit & 1 == 1 {
            power = rw.add(Mul::of(power, base))?;
        }
    }
    if exponent < 0.0 {
        let one = build::scalar(rw, base, 1.0)?;
        power = rw.add(Div::of(one, power))?;
    }
    rw.replace(power)
}

/// `op(x, y)` becomes `reshape(op(reshape(x), reshape(y)))`, with the axes merged that broadcast alike. Where that is
/// not enough, operands are tiled first.
fn map_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<OpId>) -> Rewrite {
    require!(is_elementwise(rw, op));
    let result = sizes(rw, rw.output())?;
    let mut state = root_state(rw);
    let raised =
        state.operands.iter().map(|&operand| Ok(lifted(&sizes(rw, operand)?, 1, result.len())));
    let mut shapes = raised.collect::<Result<Vec<_>, Declined>>()?;
    let is_constant =
        Vec::from_iter(state.operands.iter().map(|&operand| rw.constant(operand).is_some()));
    let is_scalar = |shape: &[usize]| shape.iter().all(|&size| size == 1);
    if rw.is::<SelectV2>(op) {
        let spread =
            shapes.iter_mut().zip(&is_constant).filter(|pair| !(is_scalar(pair.0) && *pair.1));
        spread.for_each(|(shape, _)| shape.clone_from(&result));
    }
    if !shapes.contains(&result) {
        shapes[is_constant.iter().position(|&constant| !constant).matched()?].clone_from(&result);
    }
    let view = loop {
        let alike =
            |a: usize, b: usize| shapes.iter().all(|shape| (shape[a] == 1) == (shape[b] == 1));
        let view = View::new(&result, alike);
        // A constant has no batch axis.
        let has_batch = |at: usize| is_constant[at] && view.sizes(&shapes[at])[0] != 1;
        if view.rank() <= RANK && !(0..shapes.len()).any(has_batch) {
            break view;
        }
        let missing =
            (0..result.len()).filter(|&at| shapes.iter().any(|shape| shape[at] != result[at]));
        let axis = missing.min_by_key(|&axis| result[axis]).matched()?;
        shapes
            .iter_mut()
            .filter(|shape| !is_scalar(shape))
            .for_each(|shape| shape[axis] = result[axis]);
    };
    for (operand, shape) in state.operands.iter_mut().zip(&shapes) {
        *operand = if is_scalar(shape) && rw.constant(*operand).is_some() {
            reshaped(rw, *operand, &[1])?
        } else {
            let whole = repeated(rw, *operand, shape)?;
            view.of(rw, whole)?
        };
    }
    let viewed = view.sizes(&result);
    if state.attrs.contains("qtype") {
        state.attrs.set("qtype", output_sized(rw, &viewed));
    }
    replace_viewed(rw, state, &[viewed])
}
