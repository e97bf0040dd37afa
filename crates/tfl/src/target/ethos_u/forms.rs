//! Ops that the NPU takes on another view of their operands. The rules keep quantized types.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{Interpolation, Sampling};
use tensorkiln_ir::{Op, OpId, Value, ops, require, rules};

use super::{OnCpu, fails_in_floats, on_npu};
use crate::kernels::ethos_u::MEAN_AXIS_LIMIT;
use crate::properties::is_elementwise;
use crate::target::views::{
    lifted, merge_views, output_sized, replace_reshaped, reshaped, resized, root_state, sizes,
    transposed,
};
use crate::{
    ArgMax, ArgMin, BroadcastTo, DepthToSpace, Mean, Neg, ReduceMax, ReduceMin,
    ResizeNearestNeighbor, Softmax, SpaceToDepth, Sum, Tile, build,
};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        depth_to_space,
        space_to_depth,
        tile_to_broadcast,
        tile_to_upsample,
        mean_of_image,
        softmax_in_batches,
        scalars_as_vectors
    ]
}

/// These would hide the norms from the quantizer, so they come after it.
pub(super) fn late_rules() -> Vec<Rule> {
    rules![merge_views, fill_channels]
}

/// An elementwise op on one channel becomes `reshape(op(reshape(x)))`, with the width as its channels. The NPU works on
/// 16 channels at a time.
fn fill_channels(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(is_elementwise(rw, op) && rw.results(op).len() == 1);
    let result = sizes(rw, on_npu(rw, rw.output())?)?;
    let without_channel = |sizes: &[usize]| sizes[..sizes.len().saturating_sub(1)].to_vec();
    require!(result.last() == Some(&1) && result.iter().filter(|&&size| size > 1).count() > 1);
    let mut state = root_state(rw);
    for operand in &mut state.operands {
        *operand = reshaped(rw, *operand, &without_channel(&sizes(rw, *operand)?))?;
    }
    state.result_types = vec![output_sized(rw, &without_channel(&result))];
    let op = rw.add_state(state);
    replace_reshaped(rw, rw.result(op))
}

/// `x`, viewed with four `sizes`, with the middle two axes swapped.
fn swapped(rw: &mut Rewriter, x: Value, sizes: [usize; 4]) -> Result<Value, Declined> {
    let input = reshaped(rw, x, &sizes)?;
    let result = transposed(rw, input, &[0, 2, 1, 3])?;
    on_npu(rw, result)
}

/// Pixel shuffle: `depth_to_space(x)` becomes `reshape(transpose(reshape(x)))`.
fn depth_to_space(rw: &mut Rewriter, OnCpu(op): OnCpu<DepthToSpace>) -> Rewrite {
    let &[batch, height, width, channels] = &sizes(rw, op.input)?[..] else {
        return Err(Declined::NO_MATCH);
    };
    let block = usize::try_from(op.block_size).ok().filter(|&block| block > 0).matched()?;
    let result = swapped(rw, op.input, [batch * height, width, block, channels / block])?;
    replace_reshaped(rw, result)
}

/// `space_to_depth(x)` becomes `reshape(transpose(reshape(x)))`.
fn space_to_depth(rw: &mut Rewriter, OnCpu(op): OnCpu<SpaceToDepth>) -> Rewrite {
    let &[batch, height, width, channels] = &sizes(rw, rw.output())?[..] else {
        return Err(Declined::NO_MATCH);
    };
    let block = usize::try_from(op.block_size).ok().filter(|&block| block > 0).matched()?;
    let result = swapped(rw, op.input, [batch * height, block, width, channels / block])?;
    replace_reshaped(rw, result)
}

/// `x`, viewed with the sizes `from`, repeated until it has the sizes `to`.
fn tiled(rw: &mut Rewriter, x: Value, from: &[usize], to: &[usize]) -> Result<Value, Declined> {
    require!(!from.contains(&0));
    let input = reshaped(rw, x, from)?;
    let repeats = Vec::from_iter(to.iter().zip(from).map(|(to, from)| to / from));
    let multiples = build::axes(rw, &repeats)?;
    let result = rw.add_typed(Tile { input, multiples }, resized(rw, input, to)?);
    on_npu(rw, result)
}

/// `broadcast_to(x)` becomes `tile(x)`.
fn tile_to_broadcast(rw: &mut Rewriter, OnCpu(op): OnCpu<BroadcastTo>) -> Rewrite {
    let to = sizes(rw, rw.output())?;
    let result = tiled(rw, op.input, &lifted(&sizes(rw, op.input)?, 1, to.len()), &to)?;
    rw.replace(result)
}

/// `resize_nearest_neighbor(x)` by whole factors becomes two tiles, which repeat each pixel and then each row.
fn tile_to_upsample(rw: &mut Rewriter, OnCpu(op): OnCpu<ResizeNearestNeighbor>) -> Rewrite {
    let from = sizes(rw, op.input)?;
    let to = sizes(rw, rw.output())?;
    let (&[batch, height, width, channels], &[_, rows, columns, _]) = (&from[..], &to[..]) else {
        return Err(Declined::NO_MATCH);
    };
    let sampling = Sampling::from_flags(op.align_corners, op.half_pixel_centers)?;
    let repeats = |from: usize, to: usize| {
        let blends = sampling.blends(Interpolation::Nearest, from, to);
        blends.iter().enumerate().all(|(at, ([source, _], _))| *source == at / (to / from))
    };
    require!(rows.is_multiple_of(height) && columns.is_multiple_of(width) && !to.contains(&0));
    require!(repeats(height, rows) && repeats(width, columns));
    let pixels = batch * height * width;
    let wide = tiled(rw, op.input, &[pixels, 1, channels], &[pixels, columns / width, channels])?;
    let row = columns * channels;
    let result = tiled(rw, wide, &[batch * height, 1, row], &[batch * height, rows / height, row])?;
    replace_reshaped(rw, result)
}

/// A mean along neighbouring axes becomes one along the width of one image, or along its height too if that is long.
fn mean_of_image(rw: &mut Rewriter, OnCpu(mean): OnCpu<Mean>) -> Rewrite {
    let from = sizes(rw, mean.input)?;
    let mut axes = rw.ty(mean.input).stored().term()?.axes(&rw.known(mean.axes)?.ints()?)?;
    axes.retain(|&axis| from[axis] != 1);
    let (&first, &last) = axes.iter().min().zip(axes.iter().max()).matched()?;
    require!((first..last).all(|axis| axes.contains(&axis) || from[axis] == 1));
    let [outer, length, inner] = [&from[..first], &from[first..=last], &from[last + 1..]]
        .map(|sizes| sizes.iter().product::<usize>());
    let (image, axes) = if length < MEAN_AXIS_LIMIT {
        ([1, outer, length, inner], &[2][..])
    } else {
        require!(outer == 1);
        let height =
            (2..=length.isqrt()).rfind(|&height| length.is_multiple_of(height)).matched()?;
        ([1, height, length / height, inner], &[1, 2][..])
    };
    let input = reshaped(rw, mean.input, &image)?;
    let axes = build::axes(rw, axes)?;
    let result = rw
        .add_typed(Mean { input, axes, keep_dims: true }, output_sized(rw, &[1, outer, 1, inner]));
    let result = on_npu(rw, result)?;
    replace_reshaped(rw, result)
}

/// A softmax of too many rows takes each line of an image as one of a batch.
fn softmax_in_batches(rw: &mut Rewriter, OnCpu(softmax): OnCpu<Softmax>) -> Rewrite {
    let from = sizes(rw, softmax.input)?;
    let &[ref lines @ .., width, classes] = &from[..] else { return Err(Declined::NO_MATCH) };
    let batches = [lines.iter().product(), 1, width, classes];
    let input = reshaped(rw, softmax.input, &batches)?;
    let result = rw.add_typed(Softmax { input, ..softmax }, output_sized(rw, &batches));
    let result = on_npu(rw, result)?;
    replace_reshaped(rw, result)
}

/// An elementwise op or a reduction on scalars takes vectors of one element. The reshapes between two such ops merge.
fn scalars_as_vectors(rw: &mut Rewriter, OnCpu(op): OnCpu<OpId>) -> Rewrite {
    let is_reduction = rw.is_any(op, ops![Mean, ReduceMax, ReduceMin, Sum]);
    require!(is_reduction || is_elementwise(rw, op));
    let mut state = root_state(rw);
    let mut result = lifted(&sizes(rw, rw.output())?, 1, 1);
    if is_reduction {
        require!(sizes(rw, rw.output())?.is_empty());
        result = vec![1; sizes(rw, state.operands[0])?.len()];
        state.attrs.set("keep_dims", true);
    } else {
        for operand in &mut state.operands {
            if sizes(rw, *operand)?.is_empty() && rw.constant(*operand).is_none() {
                *operand = reshaped(rw, *operand, &[1])?;
            }
        }
    }
    state.result_types = vec![output_sized(rw, &result)];
    let op = rw.add_state(state);
    let result = on_npu(rw, rw.result(op))?;
    replace_reshaped(rw, result)
}

/// `arg_max(x)` on floats becomes `arg_min(-x)`, on which Vela does not fail.
pub(in crate::target) fn search_negation(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.is::<ArgMax>(op) && fails_in_floats(rw, op));
    let mut state = rw.state(op);
    state.def = ArgMin::def();
    state.operands[0] = rw.add(Neg { x: state.operands[0] })?;
    rw.replace_with_state(state)
}
