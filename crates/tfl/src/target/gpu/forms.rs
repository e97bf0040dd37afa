//! Each kernel's limits on options and axes.
//!
//! Some are checked by the delegate. Others are options that it does not read, or ranks whose axes
//! it places wrongly, so that it would accept the op and compute something else.

use tensorkiln_ir::tensor::{DType, Mirror, Shape, Tensor};
use tensorkiln_ir::{Ir, OpId, Use, Value, ops};

use super::kernels::{Rejection, Verdict};
use super::views::RANK;
use crate::halves::{self, constant};
use crate::target::composites;
use crate::{
    Add, BatchMatMul, Concatenation, Conv2d, Cumsum, DepthwiseConv2d, Dequantize, EmbeddingLookup,
    Equal, FullyConnected, Gather, LeakyRelu, Maximum, Mean, Minimum, MirrorPad, Mul, NotEqual,
    OneHot, PadV2, Padding, Prelu, Select, Softmax, StridedSlice, TransposeConv, WeightsFormat,
};

pub(super) fn form(holds: bool, problem: &str) -> Verdict {
    if holds { Ok(()) } else { Err(Rejection::Form(problem.to_owned())) }
}

fn axes(holds: bool, problem: &str) -> Verdict {
    if holds { Ok(()) } else { Err(Rejection::Axes(problem.to_owned())) }
}

/// No sizes for an operand that is left out. All others are known by now.
pub(super) fn sizes(ir: &Ir, value: Value) -> Vec<usize> {
    ir.ty(value).shape().and_then(Shape::sizes).unwrap_or_default()
}

fn result_sizes(ir: &Ir, op: OpId) -> Vec<usize> {
    sizes(ir, ir.result(op))
}

fn count(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

pub(super) fn is_empty(ir: &Ir, value: Value) -> bool {
    sizes(ir, value).contains(&0)
}

fn is_constant_scalar(ir: &Ir, value: Value) -> bool {
    constant(ir, value).is_some_and(|tensor| tensor.sizes().len() <= 1 && tensor.len() == 1)
}

fn is_real(ir: &Ir, value: Value) -> bool {
    ir.ty(value).expressed().dtype() == Some(DType::F32)
}

/// The batch, height, width and channels that the delegate gives a tensor.
pub(super) fn as_image(sizes: &[usize]) -> Vec<usize> {
    let (batch, rest) = sizes.split_at(sizes.len().min(1));
    [batch, &vec![1; RANK.saturating_sub(sizes.len())], rest].concat()
}

pub(super) fn any(_: &Ir, _: OpId) -> Verdict {
    Ok(())
}

pub(super) fn operator(ir: &Ir, op: OpId) -> Verdict {
    let result = result_sizes(ir, op);
    let operands = ir.operands(op);
    // The delegate keeps a scalar as a float.
    let is_exact = |tensor: &Tensor| {
        let is_small = |number: f64| number.abs() <= f64::from(1 << f32::MANTISSA_DIGITS);
        tensor.dtype() != DType::I32
            || tensor.len() > 1
            || tensor.uniform_value().is_some_and(is_small)
    };
    let mut constants = operands.iter().filter_map(|&operand| ir.constant(operand));
    form(constants.all(is_exact), "it would round a large integer constant")?;
    form(!repeats_operand(ir, op), "its operands must differ")?;
    form(!swaps_operands(ir, op), "its first operand must not be a tensor of constant integers")?;
    let lines_up = |&operand: &Value| {
        let own = sizes(ir, operand);
        if is_constant_scalar(ir, operand) {
            return true;
        }
        if constant(ir, operand).is_none() {
            return own.len() == result.len();
        }
        // A constant is a value per channel, or else one image.
        let is_per_channel = own.last() == Some(&count(&own)) && result.len() > 1;
        own.len() == 1 && is_per_channel && is_real(ir, operand)
            || own.len() == result.len() && (is_per_channel || own.len() > 2 && own[0] == 1)
    };
    axes(operands.iter().all(lines_up), "it cannot line up the axes of these operands")?;
    axes(
        operands.iter().any(|&operand| sizes(ir, operand) == result),
        "it broadcasts only one operand",
    )
}

/// Whether the delegate would take an operator's operands in the wrong order, and that matters.
pub(super) fn swaps_operands(ir: &Ir, op: OpId) -> bool {
    let is_listed = |tensor: &Tensor| tensor.dtype() == DType::I32 && tensor.len() > 1;
    let commutes = ir.is_any(op, ops![Add, Equal, Maximum, Minimum, Mul, NotEqual]);
    ir.constant(ir.operands(op)[0]).is_some_and(is_listed) && !commutes
}

/// Whether an operator has one tensor as both operands, and is none of those that may.
pub(super) fn repeats_operand(ir: &Ir, op: OpId) -> bool {
    matches!(ir.operands(op), [x, y] if x == y) && !ir.is::<Add>(op) && !ir.is::<Mul>(op)
}

pub(super) fn selection(ir: &Ir, op: OpId) -> Verdict {
    let result = result_sizes(ir, op);
    let operands = ir.operands(op);
    form(is_real(ir, ir.result(op)), "it selects only floats")?;
    let is_whole = |&operand: &Value| sizes(ir, operand) == result;
    let fits = |operand: &Value| {
        is_constant_scalar(ir, *operand)
            || is_whole(operand) && (constant(ir, *operand).is_none() || result.len() == RANK)
    };
    let problem = "it selects only scalars and tensors of the condition's shape";
    if ir.is::<Select>(op) {
        return form(operands.iter().all(fits) && result.len() <= RANK, problem);
    }
    axes(operands.iter().all(fits) && operands.iter().any(is_whole), problem)
}

pub(super) fn leaky_relu(ir: &Ir, op: OpId) -> Verdict {
    let is_gentle = |relu: LeakyRelu| (0.0..=1.0).contains(&relu.alpha);
    form(ir.get(op).is_some_and(is_gentle), "its slope must lie between 0 and 1")
}

pub(super) fn prelu(ir: &Ir, op: OpId) -> Verdict {
    let Some(Prelu { input, alpha }) = ir.get(op) else { return Ok(()) };
    let input = sizes(ir, input);
    let alpha = sizes(ir, alpha);
    let is_per_channel = alpha.last() == Some(&count(&alpha)) && alpha.last() == input.last();
    let fits = is_per_channel && alpha.len() <= input.len() || alpha == as_image(&input)[1..];
    form(fits && (2..=RANK).contains(&input.len()), "it needs a slope per channel or per element")
}

pub(super) fn cast(ir: &Ir, op: OpId) -> Verdict {
    let ends = ir.operands(op).iter().chain(ir.results(op));
    form(
        ends.clone().any(|&end| ir.ty(end).dtype() == Some(DType::F32)),
        "it casts only to or from f32",
    )?;
    form(
        ends.clone().all(|&end| ir.ty(end).quantization().is_none()),
        "it casts no quantized tensor",
    )
}

/// A dense layer takes no widened integer weights. Only a convolution takes those of 4 bits or with
/// a scale per channel.
pub(super) fn dequantize(ir: &Ir, op: OpId) -> Verdict {
    let Some(Dequantize { input }) = ir.get(op) else { return Ok(()) };
    let Some(uniform) = ir.ty(input).quantization() else { return Ok(()) };
    let is_plain = uniform.axis.is_none() && uniform.storage.bits == 8;
    let is_weight = ir.constant(input).is_some();
    let is_taken = |used: Use| match used.index() {
        1 if is_weight && ir.is::<FullyConnected>(used.user) => false,
        1 if is_weight && (ir.is::<Conv2d>(used.user) || ir.is::<DepthwiseConv2d>(used.user)) => {
            uniform.blocks.is_none()
        }
        _ => is_plain,
    };
    if ir.uses(ir.result(op)).all(is_taken) {
        return Ok(());
    }
    let problem = "it widens such integers only as the weights of a convolution; \
        use `quantize` dynamic-int8, or keep this layer in floats";
    Err(Rejection::Tensor(problem.to_owned()))
}

/// With one scale, the delegate picks wrong values. With blocks, it crashes.
pub(super) fn lookup(ir: &Ir, op: OpId) -> Verdict {
    let table = ir.get(op).and_then(|EmbeddingLookup { value, .. }| ir.ty(value).quantization());
    let has_row_scales = table.is_some_and(|table| {
        table.axis == Some(0) && (table.blocks.is_none() || composites::are_beside(ir, op))
    });
    form(has_row_scales && result_sizes(ir, op).len() == 2, "its table needs a scale per row")
}

pub(super) fn depthwise(ir: &Ir, op: OpId) -> Verdict {
    let Some(DepthwiseConv2d { input, bias, .. }) = ir.get(op) else { return Ok(()) };
    let channels = sizes(ir, input).pop();
    let is_plain = channels == Some(1) || channels == result_sizes(ir, op).pop();
    form(is_plain, "it takes a depth multiplier only for one channel")?;
    form(!ir.ty(bias).is_none(), "it needs a bias")
}

/// The delegate pads for `SAME` as the CPU does only if sizes stay or exactly double.
pub(super) fn transposed_convolution(ir: &Ir, op: OpId) -> Verdict {
    let Some::<TransposeConv>(layer) = ir.get(op) else { return Ok(()) };
    let axes = sizes(ir, layer.input).into_iter().zip(result_sizes(ir, op)).skip(1);
    let mut axes = axes.zip([layer.stride_h, layer.stride_w]);
    let is_even =
        axes.all(|((from, to), stride)| matches!(stride, 1 | 2) && from * stride as usize == to);
    form(layer.padding == Padding::Valid || is_even, "with SAME, it only keeps or doubles sizes")
}

pub(super) fn dense(ir: &Ir, op: OpId) -> Verdict {
    let Some::<FullyConnected>(layer) = ir.get(op) else { return Ok(()) };
    form(layer.weights_format == WeightsFormat::Default, "it takes no shuffled weights")?;
    let input = sizes(ir, layer.input);
    let depth = sizes(ir, layer.filter).pop();
    let keeps_axes = input.len() > 1 && input.len() == result_sizes(ir, op).len();
    axes(keeps_axes && input.last() == depth.as_ref(), "it changes only the last of several axes")
}

pub(super) fn matrix_product(ir: &Ir, op: OpId) -> Verdict {
    let Some(BatchMatMul { x, y, adj_x, adj_y }) = ir.get(op) else { return Ok(()) };
    axes(!adj_x && !adj_y, "it does not transpose the matrices")?;
    let [x, y] = [x, y].map(|operand| sizes(ir, operand));
    let in_step = x.len() > 2 && x.len() == y.len() && x[..x.len() - 2] == y[..y.len() - 2];
    axes(in_step && x[0] == 1, "it multiplies only equally many matrices, in a batch of 1")
}

pub(super) fn mean(ir: &Ir, op: OpId) -> Verdict {
    let Some(Mean { input, axes: listed, keep_dims: false }) = ir.get(op) else { return Ok(()) };
    let kept = ir.term(input).and_then(|x| x.mean(&x.axes(&ir.term(listed)?.ints()?)?, true));
    let kept = kept.ok().and_then(|term| term.shape().sizes()).unwrap_or_default();
    axes(as_image(&kept) == as_image(&result_sizes(ir, op)), "it keeps the axes that it averages")
}

pub(super) fn softmax(ir: &Ir, op: OpId) -> Verdict {
    form(ir.get(op).is_some_and(|softmax: Softmax| softmax.beta == 1.0), "its beta must be 1")?;
    axes(result_sizes(ir, op).len() > 1, "it needs a batch axis")
}

pub(super) fn cumsum(ir: &Ir, op: OpId) -> Verdict {
    let Some(Cumsum { axis, exclusive, reverse, .. }) = ir.get(op) else { return Ok(()) };
    form(!exclusive && !reverse, "its running sums are inclusive and run forwards")?;
    axes(
        ir.term(axis).and_then(|term| term.int()).is_ok_and(|axis| axis >= 0),
        "its axis is negative",
    )?;
    of_images(ir, op)
}

fn of_images(ir: &Ir, op: OpId) -> Verdict {
    axes(result_sizes(ir, op).len() >= RANK, "it needs 4 axes")
}

pub(super) fn reshape(ir: &Ir, op: OpId) -> Verdict {
    form(!result_sizes(ir, op).is_empty(), "it does not reshape to a scalar")
}

pub(super) fn blocks(ir: &Ir, op: OpId) -> Verdict {
    form(ir.attrs(op).get("block_size") != Some(1_i32), "its blocks must be larger than a pixel")
}

pub(super) fn concatenation(ir: &Ir, op: OpId) -> Verdict {
    form(!ir.operands(op).iter().any(|&part| is_empty(ir, part)), "one of its parts is empty")
}

/// The delegate takes a concatenation of nothing but parts of one split for the split's inverse.
pub(super) fn split(ir: &Ir, op: OpId) -> Verdict {
    let is_own = |&part: &Value| ir.defining_op(part) == Some(op);
    let rejoins =
        |user| ir.get(user).is_some_and(|concat: Concatenation| concat.values.iter().all(is_own));
    let mut users = ir.results(op).iter().flat_map(|&part| ir.users(part));
    form(!users.any(rejoins), "its parts must not be joined again")
}

/// Whether the delegate pads with `value`. It prints that with a few decimals into its shader.
pub(super) fn is_filler(value: &Tensor) -> bool {
    value.dtype() == DType::F32 && value.uniform_value().is_some_and(|number| number.fract() == 0.0)
}

pub(super) fn slice(ir: &Ir, op: OpId) -> Verdict {
    axes(result_sizes(ir, op).len() >= 3, "it needs 3 or 4 axes")
}

/// The kernel is known to be right only for a key-value cache, which is an input.
pub(super) fn cache_update(ir: &Ir, op: OpId) -> Verdict {
    let cache = ir.operands(op)[0];
    let is_input = ir.defining_op(cache).is_none() && ir.ty(cache).dtype() == Some(DType::F32);
    let is_cache = is_input && matches!(sizes(ir, cache)[..], [1, _, _, _]);
    let problem = "it updates only a key-value cache, in a model with composites";
    form(is_cache && composites::are_beside(ir, op), problem)
}

pub(super) fn strided_slice(ir: &Ir, op: OpId) -> Verdict {
    let Some::<StridedSlice>(slice) = ir.get(op) else { return Ok(()) };
    let masks = slice.ellipsis_mask | slice.new_axis_mask | slice.shrink_axis_mask;
    let steps = ir.term(slice.strides).and_then(|strides| strides.ints()).unwrap_or_default();
    let is_plain = masks == 0 && !slice.offset && steps.len() == sizes(ir, slice.input).len();
    form(is_plain, "it takes only a plain range for each axis")?;
    form(steps.iter().all(|&step| step > 0), "it does not slice backwards")?;
    of_images(ir, op)
}

pub(super) fn pad(ir: &Ir, op: OpId) -> Verdict {
    let is_symmetric = ir.get(op).is_some_and(|pad: MirrorPad| pad.mode.0 == Mirror::Symmetric);
    form(!is_symmetric, "it mirrors only without repeating the edge")?;
    let is_printable = |pad: PadV2| ir.constant(pad.constant_values).is_some_and(is_filler);
    form(ir.get(op).is_none_or(is_printable), "it pads only with whole numbers in f32")?;
    of_images(ir, op)
}

pub(super) fn gather(ir: &Ir, op: OpId) -> Verdict {
    let Some(Gather { params, indices, batch_dims, .. }) = ir.get(op) else { return Ok(()) };
    form(halves::stored(ir, params).is_none(), "it takes no table in f16")?;
    form(batch_dims == 0, "it gathers without batch axes")?;
    axes(sizes(ir, indices).len() == 1, "its indices must be a vector")
}

pub(super) fn one_hot(ir: &Ir, op: OpId) -> Verdict {
    let Some(OneHot { indices, axis, .. }) = ir.get(op) else { return Ok(()) };
    let is_plain = axis == -1 && sizes(ir, indices).len() == 1 && is_real(ir, ir.result(op));
    form(is_plain, "it makes only rows of floats, from a vector")
}
