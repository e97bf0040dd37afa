//! The `onnx` ops that are `nn` ops, for which a back end has kernels and integer forms.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{Op, Value, require, rules};
use tensorkiln_nn::{self as nn, frontend::require_f32};

use super::attention::{attention, safe_softmax};
use super::view;
use crate::*;

/// Replaces activations, softmax, norms, attention and reflections on `f32` with their `nn` ops. `nn-raise` finds
/// the resizes, and what exporters spell out in plain arithmetic.
pub static TO_NN: Pass = Pass::new(
    "onnx-to-nn",
    Anchor::Function,
    "Convert the layers of ONNX to nn ops",
    |ir, function, _| {
        // Attention takes its softmax along.
        Driver::new(rules![attention, safe_softmax]).without_folding().run_bottom_up(ir, function);
        let rules = rules![
            gelu,
            hard_swish,
            leaky_relu,
            elu,
            softmax,
            log_softmax,
            layer_norm,
            rms_norm,
            instance_norm,
            group_norm,
            reflect
        ];
        Driver::new(rules).without_folding().run(ir, function)?;
        Ok(())
    },
);

fn replace(rw: &mut Rewriter, x: Value, op: impl Op) -> Rewrite {
    require_f32(rw, [x])?;
    let result = rw.add(op)?;
    rw.replace(result)
}

fn gelu(rw: &mut Rewriter, Gelu { x, approximate }: Gelu) -> Rewrite {
    replace(rw, x, nn::Gelu { x, approximate: approximate == Approximation::Tanh })
}

fn hard_swish(rw: &mut Rewriter, HardSwish { x }: HardSwish) -> Rewrite {
    replace(rw, x, nn::HardSwish { x })
}

fn leaky_relu(rw: &mut Rewriter, LeakyRelu { x, alpha }: LeakyRelu) -> Rewrite {
    replace(rw, x, nn::LeakyRelu { x, alpha: alpha as f32 })
}

fn elu(rw: &mut Rewriter, Elu { x, alpha }: Elu) -> Rewrite {
    require!(alpha == 1.0);
    replace(rw, x, nn::Elu { x })
}

fn softmax(rw: &mut Rewriter, Softmax { x, axis }: Softmax) -> Rewrite {
    replace(rw, x, nn::Softmax { logits: x, axis })
}

fn log_softmax(rw: &mut Rewriter, LogSoftmax { x, axis }: LogSoftmax) -> Rewrite {
    replace(rw, x, nn::LogSoftmax { logits: x, axis })
}

/// The norm along the axes from `first` on.
fn norm(
    rw: &Rewriter,
    input: Value,
    [gain, offset]: [Option<Value>; 2],
    first: i64,
    epsilon: f64,
) -> Result<nn::Norm, Declined> {
    require_f32(rw, gain.into_iter().chain(offset))?;
    let like = rw.ty(input).term()?;
    let axes = (like.axis(first)? as i64..like.rank()? as i64).collect();
    Ok(nn::Norm { input, gain, offset, axes, centered: true, epsilon: epsilon as f32 })
}

fn layer_norm(
    rw: &mut Rewriter,
    LayerNormalization { x, scale, b, axis, epsilon }: LayerNormalization,
) -> Rewrite {
    replace(rw, x, norm(rw, x, [Some(scale), b], axis, epsilon)?)
}

fn rms_norm(
    rw: &mut Rewriter,
    RMSNormalization { x, scale, axis, epsilon }: RMSNormalization,
) -> Rewrite {
    replace(rw, x, nn::Norm { centered: false, ..norm(rw, x, [Some(scale), None], axis, epsilon)? })
}

fn instance_norm(
    rw: &mut Rewriter,
    InstanceNormalization { x, scale, b, epsilon }: InstanceNormalization,
) -> Rewrite {
    let mut dims = vec![Dim::ONE; rw.ty(x).term()?.rank()?.max(2)];
    dims[1] = Dim::UNKNOWN;
    let affine = [Some(view(rw, scale, &dims)?), Some(view(rw, b, &dims)?)];
    replace(rw, x, norm(rw, x, affine, 2, epsilon)?)
}

/// `GroupNormalization(x)` becomes `nn.norm` along the last two axes of `[batch, groups, channels / groups, pixels]`.
fn group_norm(rw: &mut Rewriter, op: GroupNormalization) -> Rewrite {
    require_f32(rw, [op.x])?;
    let like = rw.ty(op.x).term()?;
    let groups = Dim::from_signed(op.num_groups);
    let depth = Dim::new(like.dim(1)?.divide(groups.known()?)?.known()?);
    let shape = super::list(rw, [0, groups.signed(), depth.signed(), -1]);
    let rows = rw.add(Reshape { x: op.x, shape, allowzero: false })?;
    let dims = [Dim::ONE, groups, depth, Dim::ONE];
    let affine = [Some(view(rw, op.scale, &dims)?), Some(view(rw, op.bias, &dims)?)];
    let x = rw.add(norm(rw, rows, affine, 2, op.epsilon)?)?;
    let shape = rw.add(Shape { x: op.x, start: 0, end: None })?;
    rw.replace_with(Reshape { x, shape, allowzero: true })
}

/// `Pad(x, mode = "reflect")` by known amounts becomes `nn.mirror_pad`.
fn reflect(rw: &mut Rewriter, Pad { x, pads, axes, mode, .. }: Pad) -> Rewrite {
    require!(mode == Border::Reflect);
    let amounts = Pad::amounts(
        &rw.ty(x).term()?,
        &rw.term(pads)?,
        &axes.map(|axes| rw.term(axes)).transpose()?,
    )?;
    replace(rw, x, nn::MirrorPad::reflecting(x, &amounts).matched()?)
}
