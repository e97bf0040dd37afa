//! Ops that shift or scale along an axis. They become plain arithmetic, which `tfl-optimize` then
//! fuses into the layer before.

use tensorkiln_tf_dialect::DataFormat;

use super::prelude::*;

macro_rules! batch_norms {
    ($($source:ident),*) => {
        [$(Rule::new("lower_batch_norm", |rw, op: tf::$source| {
            let tf::$source { x, scale, offset, mean, variance, epsilon, data_format, is_training, exponential_avg_factor } =
                op;
            lower_batch_norm(rw, tf::FusedBatchNorm {
                x, scale, offset, mean, variance, epsilon, data_format, is_training, exponential_avg_factor,
            })
        })),*]
    };
}

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![lower_bias_add, lower_local_response_norm];
    rules.extend(batch_norms!(FusedBatchNorm, FusedBatchNormV2, FusedBatchNormV3));
    rules.extend(renames! {
        Softmax { logits } => tfl::Softmax { input: logits, beta: 1.0 };
        LogSoftmax { logits } => tfl::LogSoftmax { input: logits };
    });
    rules
}

/// Shapes `vector` so that it broadcasts along the channels of a tensor of `rank`.
fn per_channel(
    rw: &mut Rewriter,
    vector: Value,
    rank: usize,
    format: DataFormat,
) -> Result<Value, Declined> {
    let mut dims = vec![Dim::ONE; rank - format.channel_axis(rank)];
    [dims[0]] = rw.ty(vector).term()?.dims_array()?;
    build::reshape(rw, vector, &dims)
}

fn lower_bias_add(rw: &mut Rewriter, add: tf::BiasAdd) -> Rewrite {
    let bias = per_channel(rw, add.bias, check_root(rw)?[0].rank()?, add.data_format)?;
    rw.replace_with(tfl::Add::of(add.value, bias))
}

/// A batch norm becomes `x * factor + shift`. In training mode the statistics are computed from the batch.
fn lower_batch_norm(rw: &mut Rewriter, norm: tf::FusedBatchNorm) -> Rewrite {
    let rank = check_root(rw)?[0].rank()?;
    let spread = |rw: &mut Rewriter, vector| per_channel(rw, vector, rank, norm.data_format);
    let stored = rw.ty(norm.x).term()?.dtype();
    let computed = rw.ty(norm.scale).term()?.dtype();
    let mut x = build::cast(rw, norm.x, computed)?;
    let mut shift = spread(rw, norm.offset)?;
    let variance = if norm.is_training {
        let others: Vec<_> =
            (0..rank).filter(|&axis| axis != norm.data_format.channel_axis(rank)).collect();
        let axes = build::axes(rw, &others)?;
        let mean = rw.add(tfl::Mean { input: x, axes, keep_dims: true })?;
        x = rw.add(tfl::Sub::of(x, mean))?;
        let squares = rw.add(tfl::Square { x })?;
        rw.add(tfl::Mean { input: squares, axes, keep_dims: true })?
    } else {
        spread(rw, norm.variance)?
    };
    let epsilon = build::scalar(rw, variance, norm.epsilon.into())?;
    let scale = spread(rw, norm.scale)?;
    let padded = rw.add(tfl::Add::of(variance, epsilon))?;
    let inverse = rw.add(tfl::Rsqrt { x: padded })?;
    let factor = rw.add(tfl::Mul::of(inverse, scale))?;
    if !norm.is_training {
        let mean = spread(rw, norm.mean)?;
        let scaled_mean = rw.add(tfl::Mul::of(mean, factor))?;
        shift = rw.add(tfl::Sub::of(shift, scaled_mean))?;
    }
    let scaled = rw.add(tfl::Mul::of(x, factor))?;
    let y = rw.add(tfl::Add::of(scaled, shift))?;
    let y = build::cast(rw, y, stored)?;
    rw.replace(y)
}

fn lower_local_response_norm(rw: &mut Rewriter, norm: tf::LRN) -> Rewrite {
    let tf::LRN { input, depth_radius, bias, alpha, beta } = norm;
    rw.replace_with(tfl::LocalResponseNormalization {
        input,
        radius: int32(depth_radius)?,
        bias,
        alpha,
        beta,
    })
}
