//! Normalization layers. Their further results are the mean and the reciprocal deviation.

use super::prelude::*;
use super::reductions::variance;

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Layer)];
    /// With `training`, it takes the statistics of the batch. [`RunningStatistics`] has what that does to the layer.
    BatchNorm "batch_norm"(x: Num, weight: Option<Num>, bias: Option<Num>, running_mean: Option<Num>, running_var: Option<Num>) {
        training: bool = false, eps: Real,
    } = if training {
        let [normalized, mean, factor] = normalize(x, &all_but_channels(x)?, true, eps.0)?;
        Ok([by_channel(&normalized, weight, bias)?, mean.flat()?, factor.flat()?])
    } else {
        let nothing = x.literal(0.0).broadcast_to(&[Dim::new(0)])?;
        Ok([batch_norm(x, [weight, bias, running_mean, running_var], eps.0)?, nothing.clone(), nothing])
    };
    InstanceNorm "instance_norm"(x: Num, weight: Option<Num>, bias: Option<Num>, running_mean: Option<Num>, running_var: Option<Num>) {
        use_input_stats: bool, eps: Real,
    } = if use_input_stats {
        by_channel(&normalize(x, &Vec::from_iter(2..x.rank()?), true, eps.0)?[0], weight, bias)
    } else {
        batch_norm(x, [weight, bias, running_mean, running_var], eps.0)
    };
    /// The running mean and variance of a batch or instance norm after a step of training.
    RunningStatistics "running_statistics"(x: Num, running_mean: Num, running_var: Num) { momentum: Real, per_instance: bool } = {
        let axes = all_but_channels(x)?.into_iter().skip(per_instance.into()).map(|axis| axis as i64);
        let [variance, mean] = variance(x, &Vec::from_iter(axes), Real(1.0), false)?;
        let moved = |old: &Term, new: Term| {
            let new = if per_instance { new.mean(&[0], false)? } else { new };
            old.scale(1.0 - momentum.0)?.add(&new.scale(momentum.0)?)
        };
        Ok([moved(running_mean, mean)?, moved(running_var, variance)?])
    };
    LayerNorm "layer_norm"(x: Num, normalized_shape, weight: Option<Num>, bias: Option<Num>) { eps: Real = Real(1e-5) } = {
        let [normalized, mean, factor] = normalize(x, &last_axes(x, normalized_shape)?, true, eps.0)?;
        Ok([normalized.times(weight)?.plus(bias)?, mean, factor])
    };
    /// The default of `eps` is the precision of the floats that it computes in.
    RmsNorm "rms_norm"(x: Num, normalized_shape, weight: Option<Num>) { eps: Option<Real> } = {
        let precision = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let [normalized, _, factor] = normalize(x, &last_axes(x, normalized_shape)?, false, eps.map_or(precision, |eps| eps.0))?;
        Ok([normalized.times(weight)?, factor])
    };
    GroupNorm "group_norm"(x: Num, weight: Option<Num>, bias: Option<Num>) { num_groups: i64, eps: Real = Real(1e-5) } = {
        let [normalized, mean, factor] = group_norm(x, num_groups, eps.0)?;
        Ok([by_channel(&normalized, weight, bias)?, mean, factor])
    };
}

/// The axes of `x` that a `normalized_shape` stands for.
pub(crate) fn last_axes(x: &Term, normalized_shape: &Term) -> Result<Vec<usize>> {
    Ok((x.axis(-Dim::product(normalized_shape.dims()?).signed())?..x.rank()?).collect())
}

fn all_but_channels(x: &Term) -> Result<Vec<usize>> {
    Ok([0].into_iter().chain(x.axis(1)? + 1..x.rank()?).collect())
}
