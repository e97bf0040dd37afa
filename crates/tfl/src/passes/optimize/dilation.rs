//! Recovers dilated (atrous) convolutions, which TensorFlow writes with space-to-batch and batch-to-space.

use std::iter::zip;

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Dim, Shape, Tensor};
use tensorkiln_ir::{Type, Value, require, rules};

use super::dims;
use crate::passes::sizes;
use crate::{
    BatchToSpaceNd, Conv2d, DepthwiseConv2d, ExpandDims, Pad, Padding, Reshape, SpaceToBatchNd,
    Squeeze, build,
};

pub(super) fn rules() -> Vec<Rule> {
    rules![recover_dilation]
}

/// `batch_to_space(conv(space_to_batch(x)))` becomes `conv(pad(x))`, dilated by the block shape.
fn recover_dilation(rw: &mut Rewriter, gather: BatchToSpaceNd) -> Rewrite {
    const DILATIONS: [&str; 2] = ["dilation_h_factor", "dilation_w_factor"];
    let mut blocks = rw.known(gather.block_shape)?.ints()?;
    // A 1-D convolution works on an image of one row.
    let is_row = blocks.len() == 1;
    let through = |value| if is_row { across_row_axis(rw, value) } else { Ok(value) };
    let output = through(gather.input)?;
    let conv = rw
        .defining_op(output)
        .filter(|_| rw.has_one_use(output) && rw.has_one_use(gather.input))
        .matched()?;
    require!(rw.is::<Conv2d>(conv) || rw.is::<DepthwiseConv2d>(conv));
    let mut conv = rw.state(conv);
    let mut steps = ["stride_h", "stride_w"].into_iter().chain(DILATIONS);
    require!(
        conv.attrs.get("padding") == Some(Padding::Valid)
            && steps.all(|step| conv.attrs.get(step) == Some(1))
    );
    let scatter: SpaceToBatchNd = rw.producer(through(conv.operands[0])?)?;
    require!(blocks == rw.known(scatter.block_shape)?.ints()?);

    let mut input = scatter.input;
    let mut net = net_padding(rw, scatter.paddings, gather.crops).matched()?;
    if is_row {
        let dim = rw.add_constant(Tensor::scalar(DType::I32, 1_i64));
        input = rw.add(ExpandDims { input, dim })?;
        blocks = [vec![1], blocks].concat();
        net = [vec![0, 0], net].concat();
    }
    require!(blocks.len() == 2 && net.len() == 4);
    if net != [0; 4] {
        let amounts = [&[0, 0], &net[..], &[0, 0]].concat();
        let padding = rw.add_constant(Tensor::from_values(DType::I32, &[4, 2], amounts)?);
        input = rw.add(Pad { input, padding })?;
    }
    conv.operands[0] = input;
    for (name, block) in DILATIONS.into_iter().zip(blocks) {
        conv.attrs.set(name, i32::try_from(block).ok().matched()?);
    }
    if !is_row {
        return rw.replace_with_state(conv);
    }
    let [batch, width, depth] = rw.ty(rw.output()).term()?.dims_array()?;
    let image = Type::tensor(Shape::new([batch, Dim::ONE, width, depth]), rw.ty(output).element());
    let conv = rw.add_state(conv.returning(&[image]));
    rw.replace_with(Squeeze { input: rw.result(conv), squeeze_dims: vec![1] })
}

/// The operand of the op that gives `value` by adding or dropping axis 1 of an image of one row.
fn across_row_axis(rw: &Rewriter, value: Value) -> Result<Value, Declined> {
    let op = rw.defining_op(value).matched()?;
    let input = *rw.operands(op).first().matched()?;
    let ((&[batch, Dim::ONE, width, depth], flat) | (flat, &[batch, Dim::ONE, width, depth])) =
        (dims(rw, input)?, dims(rw, value)?)
    else {
        return Err(Declined::NO_MATCH);
    };
    let is_exact = rw.is::<ExpandDims>(op)
        || rw.is::<Squeeze>(op)
        || rw.is::<Reshape>(op) && build::is_describable(flat);
    require!(is_exact && flat == [batch, width, depth]);
    Ok(input)
}

/// Padding whose results are cropped again was never needed. With an unknown size, neither amount is
/// known, but their difference is.
fn net_padding(rw: &Rewriter, paddings: Value, crops: Value) -> Option<Vec<i64>> {
    let mut sizes = sizes::behind(rw, &[paddings, crops]);
    let pairs = zip(sizes.elements(rw, paddings)?, sizes.elements(rw, crops)?);
    pairs
        .map(|(padded, cropped)| padded.minus(&cropped)?.constant().filter(|&net| net >= 0))
        .collect()
}
