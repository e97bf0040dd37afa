//! The `aten` ops that are `nn` ops, for which a back end has kernels and integer forms.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Tensor};
use tensorkiln_ir::{Op, Value, require, rules};
use tensorkiln_nn as nn;

use super::view;
use crate::declaration::Real;
use crate::ops::last_axes;
use crate::*;

/// Replaces activations, softmax, norms, attention, resizes and reflections on `f32` with their `nn` ops.
pub static TO_NN: Pass = Pass::new(
    "aten-to-nn",
    Anchor::Function,
    "Convert the layers of PyTorch to nn ops",
    |ir, function, _| {
        let rules = rules![
            gelu,
            hardswish,
            leaky_relu,
            elu,
            softmax,
            log_softmax,
            safe_softmax,
            attention,
            layer_norm,
            rms_norm,
            instance_norm,
            group_norm,
            upsample,
            reflect,
        ];
        Driver::new(rules).without_folding().run(ir, function)?;
        Ok(())
    },
);

/// Declines unless the root has one result, which like `operands` is of `f32` and has axes.
fn require_floats(
    rw: &Rewriter,
    operands: impl IntoIterator<Item = Value>,
) -> Result<(), Declined> {
    let &[result] = rw.results(rw.root()) else { return Err(Declined::NO_MATCH) };
    require!(rw.ty(result).term()?.rank()? > 0);
    nn::frontend::require_f32(rw, operands)
}

fn replace(rw: &mut Rewriter, x: Value, op: impl Op) -> Rewrite {
    require_floats(rw, [x])?;
    rw.replace_with(op)
}

fn gelu(rw: &mut Rewriter, Gelu { x, approximate }: Gelu) -> Rewrite {
    replace(rw, x, nn::Gelu { x, approximate: approximate == Approximation::Tanh })
}

fn hardswish(rw: &mut Rewriter, Hardswish { x }: Hardswish) -> Rewrite {
    replace(rw, x, nn::HardSwish { x })
}

fn leaky_relu(rw: &mut Rewriter, LeakyRelu { x, negative_slope }: LeakyRelu) -> Rewrite {
    replace(rw, x, nn::LeakyRelu { x, alpha: negative_slope.0 as f32 })
}

fn elu(rw: &mut Rewriter, Elu { x, alpha, scale, input_scale }: Elu) -> Rewrite {
    require!([alpha, scale, input_scale] == [Real(1.0); 3]);
    replace(rw, x, nn::Elu { x })
}

fn softmax(rw: &mut Rewriter, Softmax { x, dim }: Softmax) -> Rewrite {
    replace(rw, x, nn::Softmax { logits: x, axis: dim })
}

fn log_softmax(rw: &mut Rewriter, LogSoftmax { x, dim }: LogSoftmax) -> Rewrite {
    replace(rw, x, nn::LogSoftmax { logits: x, axis: dim })
}

/// Decomposed attention: `safe_softmax(matmul(q, k) + mask)` becomes `nn.masked_softmax`.
fn safe_softmax(rw: &mut Rewriter, SafeSoftmax { x, dim }: SafeSoftmax) -> Rewrite {
    let Add { x: scores, other: mask, alpha: None } = rw.producer(x)? else {
        return Err(Declined::NO_MATCH);
    };
    require_floats(rw, [scores, mask])?;
    require!(rw.defining_op(scores).is_some_and(|product| rw.is::<Matmul>(product)));
    rw.replace_with(nn::MaskedSoftmax { scores, mask, axis: dim })
}

/// `scaled_dot_product_attention` becomes `nn.attention`, without a mask that hides nothing.
fn attention(rw: &mut Rewriter, op: Attention) -> Rewrite {
    let Attention { query, key, value, attn_mask: mask, is_causal: causal, scale } = op;
    require_floats(rw, [query, key, value])?;
    // A mask broadcasts anyway, and Hugging Face's models make one even if all positions count.
    let mask = mask.map(|mask| rw.producer(mask).map_or(mask, |expanded: Expand| expanded.x));
    let is_idle =
        |known: &Tensor| known.uniform_value() == Some(f64::from(known.dtype() == DType::Bool));
    let mask = mask.filter(|&mask| !rw.constant(mask).is_some_and(is_idle));
    rw.replace_with(nn::Attention {
        query,
        key,
        value,
        mask,
        scale: scale.map(|scale| scale.0),
        causal,
    })
}

fn norm(
    rw: &Rewriter,
    input: Value,
    affine: [Option<Value>; 2],
    axes: Vec<usize>,
    epsilon: Real,
) -> Result<nn::Norm, Declined> {
    require_floats(rw, affine.into_iter().flatten().chain([input]))?;
    let [gain, offset] = affine;
    let axes = axes.into_iter().map(|axis| axis as i64).collect();
    Ok(nn::Norm { input, gain, offset, axes, centered: true, epsilon: epsilon.0 as f32 })
}

fn layer_norm(rw: &mut Rewriter, op: LayerNorm) -> Rewrite {
    let axes = last_axes(&rw.ty(op.x).term()?, &rw.ty(op.normalized_shape).term()?)?;
    rw.replace_with(norm(rw, op.x, [op.weight, op.bias], axes, op.eps)?)
}

fn rms_norm(rw: &mut Rewriter, op: RmsNorm) -> Rewrite {
    let axes = last_axes(&rw.ty(op.x).term()?, &rw.ty(op.normalized_shape).term()?)?;
    let epsilon = op.eps.unwrap_or(Real(f32::EPSILON.into()));
    rw.replace_with(nn::Norm {
        centered: false,
        ..norm(rw, op.x, [op.weight, None], axes, epsilon)?
    })
}

/// Reshapes per-channel `vectors` to `[1, channels.., 1..]`, with `rank` axes.
fn by_channel(
    rw: &mut Rewriter,
    vectors: [Option<Value>; 2],
    channels: &[Dim],
    rank: usize,
) -> Result<[Option<Value>; 2], Declined> {
    let mut dims = [&[Dim::ONE], channels].concat();
    dims.resize(rank, Dim::ONE);
    let [gain, offset] =
        vectors.map(|vector| vector.map(|vector| view(rw, vector, &dims)).transpose());
    Ok([gain?, offset?])
}

fn instance_norm(rw: &mut Rewriter, op: InstanceNorm) -> Rewrite {
    require!(op.use_input_stats);
    let x = rw.ty(op.x).term()?;
    let affine = by_channel(rw, [op.weight, op.bias], &[x.dim(1)?], x.rank()?)?;
    rw.replace_with(norm(rw, op.x, affine, (2..x.rank()?).collect(), op.eps)?)
}

/// `group_norm(x)` becomes `nn.norm` along the last two axes of `[batch, groups, channels / groups, pixels]`.
fn group_norm(rw: &mut Rewriter, op: GroupNorm) -> Rewrite {
    let x = rw.ty(op.x).term()?;
    let groups = Dim::from_signed(op.num_groups);
    let channels = [groups, x.dim(1)?.divide(groups.known()?)?];
    let rows =
        view(rw, op.x, &[x.dim(0)?, channels[0], channels[1], Dim::product(&x.dims()?[2..])])?;
    let affine = by_channel(rw, [op.weight, op.bias], &channels, 4)?;
    let normalized = rw.add(norm(rw, rows, affine, vec![2, 3], op.eps)?)?;
    rw.replace_with(ReshapeAs { x: normalized, other: op.x })
}

impl Upsample {
    /// How an `nn.resize` does the same, if one does: no factor may leave a part of a pixel over.
    pub fn as_resize(&self, from: &[Dim]) -> Option<(nn::Interpolation, nn::Sampling)> {
        let is_exact = |(&Real(factor), size): (&Real, &Dim)| {
            (size.get().unwrap_or(1) as f64 * factor).fract() == 0.0
        };
        let factors = self.scale_factors.iter().flatten().filter(|_| !self.align_corners);
        let has_plain_steps = factors.zip(from.get(2..)?).all(is_exact);
        let resize = match self.mode {
            Filter::Nearest => (nn::Interpolation::Nearest, nn::Sampling::Origin),
            Filter::NearestExact => (nn::Interpolation::Nearest, nn::Sampling::HalfPixel),
            Filter::Linear if self.align_corners => {
                (nn::Interpolation::Linear, nn::Sampling::AlignCorners)
            }
            Filter::Linear => (nn::Interpolation::Linear, nn::Sampling::HalfPixel),
            Filter::Cubic => return None,
        };
        (has_plain_steps && !self.antialias).then_some(resize)
    }
}

/// A nearest or linear `upsample` of known sizes becomes one `nn.resize` for each pair of axes.
fn upsample(rw: &mut Rewriter, op: Upsample) -> Rewrite {
    require_floats(rw, [op.x])?;
    let from = rw.ty(op.x).term()?;
    let to = rw.ty(rw.output()).term()?;
    let (interpolation, sampling) = op.as_resize(from.dims()?).matched()?;
    let axes = Vec::from_iter(2..from.rank()? as i64);
    let size =
        |&axis: &i64| from.dim(axis)?.known().and(to.dim(axis)?.known()).map(|size| size as i64);
    let sizes = axes.iter().map(size).collect::<Result<Vec<_>, _>>()?;
    // Kernels resize two axes.
    let resize = |image, (axes, sizes): (&[i64], &[i64])| {
        rw.add(nn::Resize {
            image,
            axes: axes.to_vec(),
            sizes: sizes.to_vec(),
            interpolation,
            sampling,
        })
    };
    let resized = axes.rchunks(2).zip(sizes.rchunks(2)).try_fold(op.x, resize)?;
    rw.replace(resized)
}

/// `pad(x, mode = "reflect")` by known amounts becomes `nn.mirror_pad`.
fn reflect(rw: &mut Rewriter, op: Pad) -> Rewrite {
    let amounts = Pad::amounts(&rw.ty(op.x).term()?, &rw.term(op.pad)?)?;
    require!(op.mode == PadMode::Reflect);
    replace(rw, op.x, nn::MirrorPad::reflecting(op.x, &amounts).matched()?)
}
