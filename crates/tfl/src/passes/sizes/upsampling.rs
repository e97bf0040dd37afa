//! Sub-pixel convolution in place of a transposed convolution of unknown size. That needs its result's shape as an
//! operand, and XNNPACK takes it only if the shape is constant.

use std::iter::zip;

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Term};
use tensorkiln_ir::{Ir, OpId, Value, require};

use super::{Sizes, erase_dead_ops};
use crate::passes::optimize::replaceable;
use crate::{Conv2d, DepthToSpace, Pad, Padding, TransposeConv, build};

/// Replaces such transposed convolutions. It follows `tfl-optimize`, which fuses nothing across a `depth_to_space`.
pub static CONVOLVE_TO_UPSAMPLE: Pass = Pass::new(
    "tfl-convolve-to-upsample",
    Anchor::Function,
    "Turn transposed convolutions of unknown size into convolutions and depth_to_space",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let ops = ir.walk(function);
    if !ops.iter().any(|&op| ir.is::<TransposeConv>(op)) {
        return Ok(());
    }
    let mut sizes = Sizes::default();
    ops.iter().for_each(|&op| super::analysis::visit(&mut sizes, ir, op));
    let layers = ops.into_iter().filter_map(|op| Some((op, ir.get::<TransposeConv>(op)?)));
    let exact = layers.filter(|(_, layer)| multiplies_sizes(ir, &mut sizes, layer) == Some(true));
    for op in Vec::from_iter(exact.map(|(op, _)| op)) {
        if let Ok(upsampled) = Rewriter::before(ir, op, convolve) {
            ir.replace_op(op, &[upsampled]);
        }
    }
    erase_dead_ops(ir, function);
    Ok(())
}

/// Whether the result's shape is computed, and is the input's times the strides.
fn multiplies_sizes(ir: &Ir, sizes: &mut Sizes, layer: &TransposeConv) -> Option<bool> {
    let given = sizes.shape(ir, layer.input)?;
    let wanted = sizes.elements(ir, layer.output_shape)?;
    let factors = [1, layer.stride_h, layer.stride_w].map(i64::from);
    let mut axes = zip(zip(given, wanted), factors);
    let is_exact = axes.all(|((from, to), factor)| from.times(&factor.into()) == Some(to));
    Some(is_exact && ir.constant(layer.output_shape).is_none())
}

/// How one axis of the weights is dealt out to the positions in a block.
struct Taps {
    /// How many inputs before and after its own a block depends on.
    reach: [usize; 2],
    /// The zeros around the weights that give each position as many.
    zeros: [usize; 2],
}

impl Taps {
    fn of(length: usize, stride: usize) -> Self {
        let cropped = length.saturating_sub(stride) / 2;
        let [before, after] =
            [length - 1 - cropped, stride - 1 + cropped].map(|span| span / stride);
        let first = stride * after - cropped;
        Self {
            reach: [before, after],
            zeros: [first, (before + 1 + after) * stride - length - first],
        }
    }

    fn count(&self) -> usize {
        self.reach[0] + 1 + self.reach[1]
    }
}

/// `transpose_conv(x)` becomes `depth_to_space(conv(x))`, where the convolution computes each output block as channels.
fn convolve(rw: &mut Rewriter) -> Result<Value, Declined> {
    /// The zeros may make the weights and the work this many times as large.
    const MAX_GROWTH: f64 = 2.25;
    let layer = rw.get::<TransposeConv>(rw.root()).matched()?;
    let ty = rw.ty(rw.output());
    let weights = replaceable(rw, layer.weights).matched()?;
    let &[channels, height, width, depth] = weights.tensor()?.sizes() else {
        return Err(Declined::NO_MATCH);
    };
    let stride = usize::try_from(layer.stride_h).ok().matched()?;
    require!(stride > 1 && layer.stride_w == layer.stride_h && height.min(width) > 0);
    require!(layer.padding == Padding::Same || [height, width] == [stride; 2]);
    require!(weights.dtype() == DType::F32 && ty.dtype() == Some(DType::F32));
    let [rows, columns] = [height, width].map(|length| Taps::of(length, stride));
    let spread = [rows.count(), stride, columns.count(), stride];
    require!(
        spread.map(|size| size as f64).iter().product::<f64>()
            <= MAX_GROWTH * (height * width) as f64
    );

    let blocks = Dim::new(stride * stride * channels);
    let filter = weights
        .pad(&[[0, 0], rows.zeros, columns.zeros, [0, 0]], &weights.literal(0.0))?
        .reshape(&[channels, spread[0], stride, spread[2], stride, depth].map(Dim::new))?
        .reverse(&[1, 3])?
        .transpose(&[2, 4, 0, 1, 3, 5])?
        .reshape(&[blocks, Dim::new(rows.count()), Dim::new(columns.count()), Dim::new(depth)])?;
    let bias: Term =
        if rw.ty(layer.bias).is_none() { weights.literal(0.0) } else { rw.known(layer.bias)? };
    let bias = bias.broadcast_to(&[stride * stride, channels].map(Dim::new))?.reshape(&[blocks])?;
    let filter = rw.add_known(&filter)?;
    let bias = rw.add_known(&bias)?;

    let is_centered = [&rows, &columns].iter().all(|taps| taps.reach[0] == taps.reach[1]);
    let mut input = layer.input;
    let mut padding = Padding::Same;
    if !is_centered {
        let amounts = build::paddings(rw, &[[0, 0], rows.reach, columns.reach, [0, 0]])?;
        input = rw.add(Pad { input, padding: amounts })?;
        padding = Padding::Valid;
    }
    let activation = layer.activation;
    let input = rw.add(Conv2d { padding, activation, ..Conv2d::plain(input, filter, bias) })?;
    Ok(rw.add_typed(DepthToSpace { input, block_size: layer.stride_h }, ty))
}
