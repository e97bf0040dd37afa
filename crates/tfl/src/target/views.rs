//! Reshaped views of tensors of known sizes, for the rules that fit a model to an accelerator.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Ir, OpState, Type, Value, require};

use crate::{Reshape, Transpose, VERSION, build};

/// A copy of the root, without the version that a file declared for its old operands.
pub(crate) fn root_state(rw: &Rewriter) -> OpState {
    let mut state = rw.state(rw.root());
    state.attrs.remove(VERSION);
    state
}

/// The sizes of `value`. Declines unless all are known.
pub fn sizes(ir: &Ir, value: Value) -> Result<Vec<usize>, Declined> {
    ir.ty(value).shape().and_then(Shape::sizes).matched()
}

/// The root's result type with other sizes.
pub fn output_sized(rw: &Rewriter, sizes: &[usize]) -> Type {
    Type::tensor(Shape::of(sizes), rw.ty(rw.output()).element())
}

/// The type of `value` with other sizes. A quantized type must not depend on an axis.
pub(crate) fn resized(ir: &Ir, value: Value, sizes: &[usize]) -> Result<Type, Declined> {
    require!(ir.ty(value).quantization().is_none_or(|uniform| uniform.axis.is_none()));
    Ok(Type::tensor(Shape::of(sizes), ir.ty(value).element()))
}

/// `input` with other sizes. Unlike [`build::reshape`], this keeps a quantized type.
pub fn reshaped(rw: &mut Rewriter, input: Value, sizes: &[usize]) -> Result<Value, Declined> {
    let ty = resized(rw, input, sizes)?;
    let shape = build::axes(rw, sizes)?;
    Ok(rw.add_typed(Reshape { input, shape }, ty))
}

/// `input` with its axes in this `order`. Unlike [`build::transpose`], this keeps a quantized type.
pub(super) fn transposed(
    rw: &mut Rewriter,
    input: Value,
    order: &[usize],
) -> Result<Value, Declined> {
    let own = sizes(rw, input)?;
    let ty = resized(rw, input, &Vec::from_iter(order.iter().map(|&axis| own[axis])))?;
    let perm = build::axes(rw, order)?;
    Ok(rw.add_typed(Transpose { input, perm }, ty))
}

/// Replaces the root with `value`, reshaped to the sizes of the root's result.
pub fn replace_reshaped(rw: &mut Rewriter, value: Value) -> Rewrite {
    let result = reshaped(rw, value, &sizes(rw, rw.output())?)?;
    rw.replace(result)
}

/// `reshape(reshape(x))` becomes one reshape, or none.
pub(super) fn merge_views(rw: &mut Rewriter, Reshape { input, shape }: Reshape) -> Rewrite {
    let wanted = sizes(rw, rw.output())?;
    if rw.ty(input) == rw.ty(rw.output()) {
        return rw.replace(input);
    }
    let inner = rw.producer(input).map(|reshape: Reshape| reshape.input);
    require!(inner.is_ok() || rw.constant(shape).is_none());
    let result = reshaped(rw, inner.unwrap_or(input), &wanted)?;
    rw.replace(result)
}

/// `values` with as many `filler`s in front as make `length` of them.
pub(crate) fn lifted<T: Copy>(values: &[T], filler: T, length: usize) -> Vec<T> {
    [&vec![filler; length.saturating_sub(values.len())], values].concat()
}
