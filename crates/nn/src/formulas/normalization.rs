//! Normalization, and the logarithm that normalizes a softmax.

use super::*;
use crate::Norm;

/// `x` normalized along `axes`, its mean, and its reciprocal deviation.
pub fn normalize(x: &Term, axes: &[usize], centered: bool, epsilon: f64) -> Result<[Term; 3]> {
    let [deviations, factor] = Norm::parts(x, axes, centered, epsilon)?;
    Ok([deviations.mul(&factor)?, x.mean(axes, true)?, factor])
}

/// Scales and shifts each channel.
pub fn by_channel(x: &Term, gain: &Option<Term>, offset: &Option<Term>) -> Result<Term> {
    let spread = |vector: &Option<Term>| {
        vector.as_ref().map(|vector| vector.spread(&[1], x.rank()?)).transpose()
    };
    x.times(&spread(gain)?)?.plus(&spread(offset)?)
}

/// A batch norm outside of training: one factor and one shift per channel, which fold into the layer before.
pub fn batch_norm(
    x: &Term,
    [weight, bias, mean, variance]: [&Option<Term>; 4],
    epsilon: f64,
) -> Result<Term> {
    let (Some(mean), Some(variance)) = (mean, variance) else {
        return Err(Error::Invalid("a norm outside of training needs running statistics".into()));
    };
    let factor = variance.offset(epsilon)?.unary(Unary::Rsqrt)?.times(weight)?;
    let shift = mean.mul(&factor)?.neg()?.plus(bias)?;
    by_channel(x, &Some(factor), &Some(shift))
}

/// `x` normalized within each of `groups` groups of channels, and the mean and the reciprocal deviation of those.
pub fn group_norm(x: &Term, groups: i64, epsilon: f64) -> Result<[Term; 3]> {
    let groups = Dim::from_signed(groups);
    let rows =
        x.merged(2..x.rank()?)?.regrouped(1..2, &[groups, x.dim(1)?.divide(groups.known()?)?])?;
    let [normalized, mean, factor] = normalize(&rows, &[2, 3], true, epsilon)?;
    Ok([normalized.reshape(x.dims()?)?, mean.merged(1..4)?, factor.merged(1..4)?])
}

/// `log(Σ exp(x))` along `axes`, which does not overflow.
pub fn log_sum_exp(x: &Term, axes: &[usize], keep_axes: bool) -> Result<Term> {
    let greatest = x.reduce(Binary::Max, axes, true)?;
    let shift = greatest.abs()?.equals(f64::INFINITY)?.select(&x.literal(0.0), &greatest)?;
    let logarithm = x.sub(&shift)?.exp()?.sum(axes, keep_axes)?.log()?;
    logarithm.add(&shift.reshape(logarithm.dims()?)?)
}
