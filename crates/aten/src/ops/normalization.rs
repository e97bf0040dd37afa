//! Normalization layers. Their further results are the mean and the reciprocal deviation.

use tensorkiln_nn::Norm;

use super::prelude::*;
use super::reductions::variance;

aten_ops! { OPS, m, #[op(pure, with = Role::Layer)];
    /// With `training`, it takes the statistics of the batch. [`RunningStatistics`] has what that does to the layer.
    BatchNorm "batch_norm"(x: Num, weight: Option<Num>, bias: Option<Num>, running_mean: Option<Num>, running_var: Option<Num>) {
        training: bool = false, eps: Real,
    } = if training {
        let [normalized, mean, factor] = normalize(x, &all_but_channels(x)?, true, eps)?;
        Ok([by_channel(&normalized, weight, bias)?, mean.flat()?, factor.flat()?])
    } else {
        let nothing = x.literal(0.0).broadcast_to(&[Dim::new(0)])?;
        Ok([frozen(x, [weight, bias, running_mean, running_var], eps)?, nothing.clone(), nothing])
    };
    InstanceNorm "instance_norm"(x: Num, weight: Option<Num>, bias: Option<Num>, running_mean: Option<Num>, running_var: Option<Num>) {
        use_input_stats: bool, eps: Real,
    } = if use_input_stats {
        by_channel(&normalize(x, &Vec::from_iter(2..x.rank()?), true, eps)?[0], weight, bias)
    } else {
        frozen(x, [weight, bias, running_mean, running_var], eps)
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
        let [normalized, mean, factor] = normalize(x, &last_axes(x, normalized_shape)?, true, eps)?;
        Ok([normalized.times(weight)?.plus(bias)?, mean, factor])
    };
    /// The default of `eps` is the precision of the floats that it computes in.
    RmsNorm "rms_norm"(x: Num, normalized_shape, weight: Option<Num>) { eps: Option<Real> } = {
        let precision = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let [normalized, _, factor] = normalize(x, &last_axes(x, normalized_shape)?, false, eps.unwrap_or(Real(precision)))?;
        Ok([normalized.times(weight)?, factor])
    };
    GroupNorm "group_norm"(x: Num, weight: Option<Num>, bias: Option<Num>) { num_groups: i64, eps: Real = Real(1e-5) } = {
        let groups = Dim::from_signed(num_groups);
        let rows = x.merged(2..x.rank()?)?.regrouped(1..2, &[groups, x.dim(1)?.divide(groups.known()?)?])?;
        let [normalized, mean, factor] = normalize(&rows, &[2, 3], true, eps)?;
        Ok([by_channel(&normalized.reshape(x.dims()?)?, weight, bias)?, mean.merged(1..4)?, factor.merged(1..4)?])
    };
}

/// The axes of `x` that a `normalized_shape` stands for.
pub(crate) fn last_axes(x: &Term, normalized_shape: &Term) -> Result<Vec<usize>> {
    Ok((x.axis(-Dim::product(normalized_shape.dims()?).signed())?..x.rank()?).collect())
}

fn all_but_channels(x: &Term) -> Result<Vec<usize>> {
    Ok([0].into_iter().chain(x.axis(1)? + 1..x.rank()?).collect())
}

fn normalize(x: &Term, axes: &[usize], centered: bool, Real(epsilon): Real) -> Result<[Term; 3]> {
    let [deviations, factor] = Norm::parts(x, axes, centered, epsilon)?;
    Ok([deviations.mul(&factor)?, x.mean(axes, true)?, factor])
}

fn by_channel(x: &Term, gain: &Option<Term>, offset: &Option<Term>) -> Result<Term> {
    let spread = |vector: &Option<Term>| {
        vector.as_ref().map(|vector| vector.spread(&[1], x.rank()?)).transpose()
    };
    x.times(&spread(gain)?)?.plus(&spread(offset)?)
}

/// One factor and one shift per channel, which fold into the layer before.
fn frozen(
    x: &Term,
    [weight, bias, mean, variance]: [&Option<Term>; 4],
    Real(epsilon): Real,
) -> Result<Term> {
    let (Some(mean), Some(variance)) = (mean, variance) else {
        return Err(Error::Invalid("a norm outside of training needs running statistics".into()));
    };
    let factor = variance.offset(epsilon)?.unary(Unary::Rsqrt)?.times(weight)?;
    let shift = mean.mul(&factor)?.neg()?.plus(bias)?;
    by_channel(x, &Some(factor), &Some(shift))
}
