//! Ops that rearrange, repeat, join and pad.

use super::convolution::in_nhwc;
use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![
        lower_reshape,
        lower_transpose,
        lower_expand_dims,
        lower_squeeze,
        lower_reverse,
        lower_concat,
        lower_pack,
        lower_pad,
        lower_pad_v2,
        lower_mirror_pad,
        lower_space_to_depth,
        lower_depth_to_space,
        lower_space_to_batch,
        lower_batch_to_space,
    ];
    rules.extend(renames! {
        Tile { input, multiples } => tfl::Tile { input, multiples };
        BroadcastTo { input, shape } => tfl::BroadcastTo { input, shape };
    });
    rules
}

fn lower_reshape(rw: &mut Rewriter, reshape: tf::Reshape) -> Rewrite {
    let shape = build::narrow(rw, reshape.shape)?;
    let shape = build::reshape(rw, shape, &[Dim::new(check_root(rw)?[0].rank()?)])?;
    rw.replace_with(tfl::Reshape { input: reshape.tensor, shape })
}

fn lower_transpose(rw: &mut Rewriter, transpose: tf::Transpose) -> Rewrite {
    let perm = build::narrow(rw, transpose.perm)?;
    rw.replace_with(tfl::Transpose { input: transpose.x, perm })
}

fn lower_expand_dims(rw: &mut Rewriter, expand: tf::ExpandDims) -> Rewrite {
    let dim = build::narrow(rw, expand.dim)?;
    rw.replace_with(tfl::ExpandDims { input: expand.input, dim })
}

fn lower_squeeze(rw: &mut Rewriter, tf::Squeeze { input, squeeze_dims }: tf::Squeeze) -> Rewrite {
    // With no axes listed, an unknown size that happens to be 1 would change the rank.
    check_root(rw)?[0].rank()?;
    rw.replace_with(tfl::Squeeze { input, squeeze_dims })
}

/// `ReverseV2` becomes one `reverse_v2` per axis, since the kernel reverses only adjacent axes at once.
fn lower_reverse(rw: &mut Rewriter, reverse: tf::ReverseV2) -> Rewrite {
    let mut input = reverse.tensor;
    for axis in rw.ty(input).term()?.axes(&rw.term(reverse.axis)?.ints()?)? {
        let axis = build::axes(rw, &[axis])?;
        input = rw.add(tfl::ReverseV2 { input, axis })?;
    }
    rw.replace(input)
}

fn lower_concat(rw: &mut Rewriter, tf::ConcatV2 { values, axis }: tf::ConcatV2) -> Rewrite {
    let axis = check_root(rw)?[0].axis(rw.term(axis)?.int()?)?;
    if let [only] = values[..] {
        return rw.replace(only);
    }
    rw.replace_with(tfl::Concatenation::of(values, int32(axis)?))
}

fn lower_pack(rw: &mut Rewriter, tf::Pack { values, axis }: tf::Pack) -> Rewrite {
    let packed = check_root(rw)?.remove(0);
    let axis = packed.axis(axis)?;
    if packed.dtype() != DType::Bool {
        return rw.replace_with(tfl::Pack {
            values_count: int32(values.len())?,
            values,
            axis: int32(axis)?,
        });
    }
    // The kernel takes no booleans.
    let dim = build::axes(rw, &[axis])?;
    let values = values
        .into_iter()
        .map(|input| rw.add(tfl::ExpandDims { input, dim }))
        .collect::<Result<_, _>>()?;
    rw.replace_with(tfl::Concatenation::of(values, int32(axis)?))
}

fn lower_pad(rw: &mut Rewriter, pad: tf::Pad) -> Rewrite {
    let padding = build::narrow(rw, pad.paddings)?;
    rw.replace_with(tfl::Pad { input: pad.input, padding })
}

fn lower_pad_v2(rw: &mut Rewriter, pad: tf::PadV2) -> Rewrite {
    let tf::PadV2 { input, paddings, constant_values } = pad;
    let padding = build::narrow(rw, paddings)?;
    if rw.constant(constant_values).and_then(|filler| filler.uniform_value()) == Some(0.0) {
        return rw.replace_with(tfl::Pad { input, padding });
    }
    rw.replace_with(tfl::PadV2 { input, padding, constant_values })
}

fn lower_mirror_pad(rw: &mut Rewriter, pad: tf::MirrorPad) -> Rewrite {
    rw.replace_with(tfl::MirrorPad {
        input: pad.input,
        pad: pad.paddings,
        mode: tfl::MirrorMode(pad.mode.into()),
    })
}

fn lower_space_to_depth(rw: &mut Rewriter, op: tf::SpaceToDepth) -> Rewrite {
    let block_size = int32(op.block_size)?;
    in_nhwc(rw, op.data_format, op.input, |rw, input| {
        rw.add(tfl::SpaceToDepth { input, block_size })
    })
}

fn lower_depth_to_space(rw: &mut Rewriter, op: tf::DepthToSpace) -> Rewrite {
    let block_size = int32(op.block_size)?;
    in_nhwc(rw, op.data_format, op.input, |rw, input| {
        rw.add(tfl::DepthToSpace { input, block_size })
    })
}

fn lower_space_to_batch(rw: &mut Rewriter, op: tf::SpaceToBatchND) -> Rewrite {
    let block_shape = build::narrow(rw, op.block_shape)?;
    let paddings = build::narrow(rw, op.paddings)?;
    rw.replace_with(tfl::SpaceToBatchNd { input: op.input, block_shape, paddings })
}

fn lower_batch_to_space(rw: &mut Rewriter, op: tf::BatchToSpaceND) -> Rewrite {
    let block_shape = build::narrow(rw, op.block_shape)?;
    let crops = build::narrow(rw, op.crops)?;
    rw.replace_with(tfl::BatchToSpaceNd { input: op.input, block_shape, crops })
}
