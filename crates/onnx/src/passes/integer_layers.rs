//! The layers that dynamic quantization writes as `MatMulInteger` or `ConvInteger`, with their rescaling.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Value, require};

use crate::*;

/// `cast(integer_product(x, w)) * (x_scale * w_scale)` becomes `product(dequantize(x), dequantize(w))`.
pub(super) fn integer_layer(rw: &mut Rewriter, Mul { a: sums, b: steps }: Mul) -> Rewrite {
    let integers = rw.producer::<Cast>(sums)?.input;
    let (integers, bias) = match rw.producer(integers) {
        Ok(Add { a, b }) => (a, Some(rounded_bias(rw, b, steps)?)),
        Err(_) => (integers, None),
    };
    let layer = rw.defining_op(integers).matched()?;
    let (x, weights, [own_zero, zero_point], axis) =
        match (rw.get(layer), rw.get::<ConvInteger>(layer)) {
            (Some(MatMulInteger { a, b, a_zero_point, b_zero_point }), _) => {
                (a, b, [a_zero_point, b_zero_point], -1)
            }
            (_, Some(conv)) => (conv.x, conv.w, [conv.x_zero_point, conv.w_zero_point], 0),
            _ => return Err(Declined::NO_MATCH),
        };
    let is_single = |value: Value| {
        rw.ty(value)
            .shape()
            .is_some_and(|shape| shape.element_count() == Some(1) && shape.rank() <= Some(1))
    };
    let Mul { a, b } = rw.producer(steps)?;
    let is_own = is_single(a) && rw.constant(b).is_some();
    let [own_scale, scale] = if is_own { [a, b] } else { [b, a] };
    require!(
        is_single(own_scale) && own_zero.is_none_or(is_single) && rw.constant(weights).is_some()
    );
    // The channels of a convolution are not its last axis, along which a vector of scales would lie.
    require!(is_single(scale) || rw.known(scale)?.rank()? == 1 && axis == -1);
    require!([a, b, sums].iter().all(|&value| rw.ty(value).dtype() == Some(DType::F32)));
    require!(rw.ty(sums) == rw.ty(rw.output()));
    let w = rw.add(DequantizeLinear { x: weights, scale, zero_point, axis, block_size: 0 })?;
    let x = rw.add(DequantizeLinear {
        x,
        scale: own_scale,
        zero_point: own_zero,
        axis: 0,
        block_size: 0,
    })?;
    let product = match rw.get(layer) {
        Some(ConvInteger { auto_pad, dilations, group, pads, strides, .. }) => {
            rw.add(Conv { x, w, b: None, auto_pad, dilations, group, pads, strides })?
        }
        None => rw.add(MatMul { a: x, b: w })?,
    };
    let bias = bias.map(|view| rw.add(view)).transpose()?;
    let y = bias.map_or(Ok(product), |b| rw.add(Add { a: product, b }))?;
    rw.replace(y)
}

/// Older quantizers add `reshape(cast(floor(bias / steps)))` to the sums. This is that reshape, of the bias itself.
fn rounded_bias(rw: &Rewriter, integers: Value, steps: Value) -> Result<Reshape, Declined> {
    let view: Reshape = rw.producer(integers)?;
    let Floor { x: quotient } = rw.producer(rw.producer::<Cast>(view.x)?.input)?;
    let Div { a: bias, b: divisor } = rw.producer(quotient)?;
    let [ours, theirs] =
        [steps, divisor].map(|product| rw.producer(product).map(|Mul { a, b }| [a, b]));
    require!(ours? == theirs? && rw.ty(bias) == rw.ty(quotient));
    Ok(Reshape { x: bias, ..view })
}
