//! The `nn` ops for which LiteRT has a kernel. Other types than `f32` are left to their definitions.

use tensorkiln_ir::rewrite::{Declined, Lowering, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Dim, Mirror};
use tensorkiln_ir::{Op, Value, require, rules};
use tensorkiln_nn as nn;
use tensorkiln_tfl::{self as tfl, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        lower_gelu,
        lower_hard_swish,
        lower_leaky_relu,
        lower_elu,
        lower_softmax,
        lower_log_softmax,
        lower_masked_softmax,
        lower_attention,
        lower_resize,
        lower_mirror_pad,
    ]
}

pub(super) fn require_floats(rw: &Rewriter) -> Result<(), Declined> {
    (rw.ty(rw.output()).dtype() == Some(DType::F32)).then_some(()).matched()
}

fn lower_gelu(rw: &mut Rewriter, nn::Gelu { x, approximate }: nn::Gelu) -> Rewrite {
    require_floats(rw)?;
    rw.replace_with(tfl::Gelu { x, approximate })
}

fn lower_hard_swish(rw: &mut Rewriter, nn::HardSwish { x }: nn::HardSwish) -> Rewrite {
    require_floats(rw)?;
    rw.replace_with(tfl::HardSwish { x })
}

fn lower_leaky_relu(rw: &mut Rewriter, nn::LeakyRelu { x, alpha }: nn::LeakyRelu) -> Rewrite {
    require_floats(rw)?;
    rw.replace_with(tfl::LeakyRelu { x, alpha })
}

fn lower_elu(rw: &mut Rewriter, nn::Elu { x }: nn::Elu) -> Rewrite {
    require_floats(rw)?;
    rw.replace_with(tfl::Elu { x })
}

/// Applies a kernel that works along the last axis to `axis` of `x`.
fn along<T: Op>(
    rw: &mut Rewriter,
    x: Value,
    axis: i64,
    kernel: fn(Value) -> T,
) -> Result<Value, Declined> {
    require_floats(rw)?;
    let like = rw.ty(x).term()?;
    let mut swapped = Vec::from_iter(0..like.rank()?);
    swapped.swap(like.axis(axis)?, like.axis(-1)?);
    let input = build::transpose(rw, x, &swapped)?;
    let result = rw.add(kernel(input))?;
    build::transpose(rw, result, &swapped)
}

fn softmax(input: Value) -> tfl::Softmax {
    tfl::Softmax { input, beta: 1.0 }
}

fn lower_softmax(rw: &mut Rewriter, op: nn::Softmax) -> Rewrite {
    let result = along(rw, op.logits, op.axis, softmax)?;
    rw.replace(result)
}

fn lower_log_softmax(rw: &mut Rewriter, op: nn::LogSoftmax) -> Rewrite {
    let result = along(rw, op.logits, op.axis, |input| tfl::LogSoftmax { input })?;
    rw.replace(result)
}

fn lower_masked_softmax(rw: &mut Rewriter, op: nn::MaskedSoftmax) -> Rewrite {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let [logits, factors] =
        nn::MaskedSoftmax::parts(&l.trace(op.scores)?, &l.trace(op.mask)?, op.axis)?;
    let logits = l.write(&logits)?;
    let factors = l.write(&factors)?;
    let weights = along(rw, logits, op.axis, softmax)?;
    rw.replace_with(tfl::Mul::of(weights, factors))
}

fn lower_attention(rw: &mut Rewriter, op: nn::Attention) -> Rewrite {
    require_floats(rw)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let mask = op.mask.map(|mask| l.trace(mask)).transpose()?;
    let query = l.trace(op.query)?;
    let key = l.trace(op.key)?;
    let scores = nn::Scores::of(&query, &key, mask.as_ref(), op.scale, op.causal)?;
    let logits = l.write(&scores.logits)?;
    let weights = l.add(softmax(logits))?;
    let mixed = scores.mix(&l.trace(weights)?, &l.trace(op.value)?)?;
    l.replace_by(&[mixed])
}

/// The kernels take NHWC. The transposes around one for NCHW cancel with those of the convolutions.
fn lower_resize(rw: &mut Rewriter, resize: nn::Resize) -> Rewrite {
    require_floats(rw)?;
    let like = rw.ty(resize.image).term()?;
    let result = rw.result_terms(rw.root())?.remove(0);
    let axes = like.axes(&resize.axes)?;
    let (input, sizes, back) = match (like.dims()?, result.dims()?, &axes[..]) {
        (_, &[_, height, width, _], [1] | [2] | [1, 2]) => (resize.image, [height, width], None),
        (_, &[_, _, height, width], [3] | [2, 3]) => {
            let input = build::transpose(rw, resize.image, &[0, 2, 3, 1])?;
            (input, [height, width], Some([0, 3, 1, 2]))
        }
        (from, to, &[first, ..]) if axes == [first] || axes == [first, first + 1] => {
            let view = |dims: &[Dim]| {
                let width = axes.get(1).map_or(Dim::ONE, |&second| dims[second]);
                [
                    Dim::product(&dims[..first]),
                    dims[first],
                    width,
                    Dim::product(&dims[first + axes.len()..]),
                ]
            };
            (build::reshape(rw, resize.image, &view(from))?, [view(to)[1], view(to)[2]], None)
        }
        _ => return Err(Declined::NO_MATCH),
    };
    require!(sizes.iter().all(|size| size.is_known()));
    let size = build::ints(rw, sizes.map(Dim::signed))?;
    let resized = self::resize(rw, input, size, resize.interpolation, resize.sampling)?;
    let resized = back.map_or(Ok(resized), |order| build::transpose(rw, resized, &order))?;
    let resized = build::reshape(rw, resized, result.dims()?)?;
    rw.replace(resized)
}

/// Adds the kernel that resizes an NHWC image to the vector `size`.
pub(super) fn resize(
    rw: &mut Rewriter,
    input: Value,
    size: Value,
    interpolation: nn::Interpolation,
    sampling: nn::Sampling,
) -> Result<Value, Declined> {
    let align_corners = sampling == nn::Sampling::AlignCorners;
    let half_pixel_centers = sampling == nn::Sampling::HalfPixel;
    match interpolation {
        nn::Interpolation::Nearest => {
            rw.add(tfl::ResizeNearestNeighbor { input, size, align_corners, half_pixel_centers })
        }
        nn::Interpolation::Linear => {
            rw.add(tfl::ResizeBilinear { input, size, align_corners, half_pixel_centers })
        }
    }
}

fn lower_mirror_pad(rw: &mut Rewriter, op: nn::MirrorPad) -> Rewrite {
    let amounts = nn::MirrorPad::amounts(&op.before, &op.after)?;
    let pad = build::paddings(rw, &amounts)?;
    let mode = tfl::MirrorMode(if op.symmetric { Mirror::Symmetric } else { Mirror::Reflect });
    rw.replace_with(tfl::MirrorPad { input: op.input, pad, mode })
}
