//! Dense layers, matrix products and convolutions.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{OpState, Value, require, rules};

use super::kernels::{Misshapen, Unsupported};
use super::layout::repeated;

use super::views::{RANK, View, replace_viewed};
use crate::target::views::{output_sized, replace_reshaped, reshaped, sizes, transposed};
use crate::{
    Activation, BatchMatMul, DepthwiseConv2d, FullyConnected, Padding, Slice, TransposeConv, build,
};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        dense_in_four_axes,
        multiply_in_four_axes,
        constant_factor_as_dense_layer,
        repeat_channels_for_multiplier,
        add_zero_bias,
        activate_after_transposed_convolution,
        crop_after_transposed_convolution,
    ]
}

/// `dense(x)` becomes `reshape(dense(reshape(x), keep_num_dims))`.
fn dense_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<FullyConnected>) -> Rewrite {
    let [units, depth] = sizes(rw, op.filter)?[..] else { return Err(Declined::NO_MATCH) };
    let result = sizes(rw, rw.output())?;
    require!(result.last() == Some(&units));
    let viewed = View::around(&result, result.len() - 1)?.0.sizes(&result);
    let input = reshaped(rw, op.input, &[&viewed[..viewed.len() - 1], &[depth]].concat())?;
    replace_viewed(rw, OpState::of(FullyConnected { input, keep_num_dims: true, ..op }), &[viewed])
}

/// The leading sizes of `value`, and those of its matrices.
fn matrices(rw: &Rewriter, value: Value) -> Result<(Vec<usize>, [usize; 2]), Declined> {
    let own = sizes(rw, value)?;
    let (batch, &matrix) = own.split_last_chunk().matched()?;
    Ok((batch.to_vec(), matrix))
}

/// The matrices of `x`, repeated for all of `batch`, as one image.
fn stacked(rw: &mut Rewriter, x: Value, batch: &[usize], swaps: bool) -> Result<Value, Declined> {
    let (_, [rows, columns]) = matrices(rw, x)?;
    let all = repeated(rw, x, &[batch, &[rows, columns]].concat())?;
    let image = reshaped(rw, all, &[1, batch.iter().product(), rows, columns])?;
    if swaps { transposed(rw, image, &[0, 1, 3, 2]) } else { Ok(image) }
}

/// `matmul(x, y)` becomes one of two stacks of shape `[1, batch, rows, columns]`, with broadcasts and adjoints as ops.
fn multiply_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<BatchMatMul>) -> Rewrite {
    let (batch, [rows, columns]) = matrices(rw, rw.output())?;
    let x = stacked(rw, op.x, &batch, op.adj_x)?;
    let y = stacked(rw, op.y, &batch, op.adj_y)?;
    let product = OpState::of(BatchMatMul { x, y, adj_x: false, adj_y: false });
    replace_viewed(rw, product, &[vec![1, batch.iter().product(), rows, columns]])
}

/// `matmul(x, w)` becomes `dense(x, wᵀ)`, and `matmul(w, x)` becomes `dense(xᵀ, w)ᵀ`, for a constant matrix `w`.
fn constant_factor_as_dense_layer(
    rw: &mut Rewriter,
    Unsupported(op): Unsupported<BatchMatMul>,
) -> Rewrite {
    let is_left = rw.constant(op.x).is_some();
    let ((x, swaps_x), (weights, swaps_weights)) = match is_left {
        true => ((op.y, !op.adj_y), (op.x, op.adj_x)),
        false => ((op.x, op.adj_x), (op.y, !op.adj_y)),
    };
    require!(rw.constant(weights).is_some() && rw.constant(x).is_none());
    let (leading, matrix) = matrices(rw, weights)?;
    let (batch, _) = matrices(rw, x)?;
    require!(leading.iter().all(|&size| size == 1));
    let mut filter = reshaped(rw, weights, &matrix)?;
    if swaps_weights {
        filter = transposed(rw, filter, &[1, 0])?;
    }
    let input = stacked(rw, x, &batch, swaps_x)?;
    let viewed = [&sizes(rw, input)?[..3], &sizes(rw, filter)?[..1]].concat();
    let bias = build::no_value(rw);
    let layer =
        FullyConnected { keep_num_dims: true, ..FullyConnected::plain(input, filter, bias) };
    let mut product = rw.add_typed(layer, output_sized(rw, &viewed));
    if is_left {
        product = transposed(rw, product, &[0, 1, 3, 2])?;
    }
    replace_reshaped(rw, product)
}

/// A depthwise convolution with a depth multiplier becomes one without, on an input whose channels are repeated.
fn repeat_channels_for_multiplier(
    rw: &mut Rewriter,
    Unsupported(op): Unsupported<DepthwiseConv2d>,
) -> Rewrite {
    let mut image = sizes(rw, op.input)?;
    let channels = *image.last().matched()?;
    let wanted = sizes(rw, rw.output())?.pop().matched()?;
    require!(channels > 1 && wanted > channels);
    let singles = reshaped(rw, op.input, &[&image[..], &[1]].concat())?;
    let copies = repeated(rw, singles, &[&image[..], &[wanted / channels]].concat())?;
    *image.last_mut().matched()? = wanted;
    let input = reshaped(rw, copies, &image)?;
    rw.replace_with(DepthwiseConv2d { input, depth_multiplier: 1, ..op })
}

/// `depthwise_conv(x, w)` becomes `depthwise_conv(x, w, zeros)`.
fn add_zero_bias(rw: &mut Rewriter, Unsupported(op): Unsupported<DepthwiseConv2d>) -> Rewrite {
    require!(rw.ty(op.bias).is_none());
    let bias = build::zero_bias(rw, op.input, op.filter)?;
    rw.replace_with(DepthwiseConv2d { bias, ..op })
}

/// `transpose_conv(x, SAME)` becomes `slice(transpose_conv(x, VALID))`, which keeps the middle.
fn crop_after_transposed_convolution(
    rw: &mut Rewriter,
    Unsupported(op): Unsupported<TransposeConv>,
) -> Rewrite {
    require!(op.padding == Padding::Same);
    let image = sizes(rw, op.input)?;
    let taps = sizes(rw, op.weights)?;
    let wanted = sizes(rw, rw.output())?;
    require!(
        [&image, &taps, &wanted].iter().all(|sizes| sizes.len() == RANK && !sizes.contains(&0))
    );
    let mut whole = wanted.clone();
    for (axis, stride) in [(1, op.stride_h), (2, op.stride_w)] {
        let stride = usize::try_from(stride).ok().matched()?;
        whole[axis] = wanted[axis].max((image[axis] - 1) * stride + taps[axis]);
    }
    let output_shape = build::axes(rw, &whole)?;
    let ty = output_sized(rw, &whole);
    let input = rw.add_typed(TransposeConv { output_shape, padding: Padding::Valid, ..op }, ty);
    let margins = whole.iter().zip(&wanted).map(|(whole, wanted)| (whole - wanted) as i64 / 2);
    let begin = build::ints(rw, margins)?;
    let size = build::axes(rw, &wanted)?;
    rw.replace_with(Slice { input, begin, size })
}

/// `transpose_conv(x, activation)` becomes `activation(transpose_conv(x))`.
fn activate_after_transposed_convolution(rw: &mut Rewriter, op: TransposeConv) -> Rewrite {
    let activation = op.activation;
    let ty = rw.ty(rw.output());
    require!(activation != Activation::None);
    let x = rw.add_typed(TransposeConv { activation: Activation::None, ..op }, ty);
    rw.replace_with_state(activation.as_op(x).matched()?)
}
