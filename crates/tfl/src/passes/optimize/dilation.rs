//! TensorFlow writes a dilated convolution as a plain one between two ops that move blocks of
//! pixels into the batch and back.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{require, rules};

use crate::{BatchToSpaceNd, Conv2d, DepthwiseConv2d, Pad, Padding, SpaceToBatchNd};

pub(super) fn rules() -> Vec<Rule> {
    rules![recover_dilation]
}

fn recover_dilation(rw: &mut Rewriter, gather: BatchToSpaceNd) -> Rewrite {
    const DILATIONS: [&str; 2] = ["dilation_h_factor", "dilation_w_factor"];
    let conv = rw.defining_op(gather.input).matched()?;
    require!(
        (rw.is::<Conv2d>(conv) || rw.is::<DepthwiseConv2d>(conv)) && rw.has_one_use(gather.input)
    );
    let mut conv = rw.state(conv);
    let mut steps = ["stride_h", "stride_w"].into_iter().chain(DILATIONS);
    require!(
        conv.attrs.get("padding") == Some(Padding::Valid)
            && steps.all(|step| conv.attrs.get(step) == Some(1))
    );
    let scatter: SpaceToBatchNd = rw.producer(conv.operands[0])?;
    let blocks = rw.known(scatter.block_shape)?.ints()?;
    require!(blocks.len() == 2 && blocks == rw.known(gather.block_shape)?.ints()?);

    // Padding whose results are cropped again was never needed.
    let (padded, cropped) = (rw.known(scatter.paddings)?.ints()?, rw.known(gather.crops)?.ints()?);
    let net: Vec<i64> = padded
        .iter()
        .zip(cropped)
        .map(|(padded, cropped)| padded.saturating_sub(cropped))
        .collect();
    let &[top, bottom, left, right] = net.as_slice() else { return Err(Declined::NO_MATCH) };
    require!(net.iter().all(|&amount| amount >= 0));
    conv.operands[0] = scatter.input;
    if net != [0; 4] {
        let padding = rw.add_constant(Tensor::from_values(
            DType::I32,
            &[4, 2],
            vec![0, 0, top, bottom, left, right, 0, 0],
        )?);
        conv.operands[0] = rw.add(Pad { input: scatter.input, padding })?;
    }
    for (name, block) in DILATIONS.into_iter().zip(blocks) {
        conv.attrs.set(name, i32::try_from(block).ok().matched()?);
    }
    rw.replace_with_state(conv)
}
