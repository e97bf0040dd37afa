//! Losses.

use tensorkiln_ir::string_enum;

use super::*;

string_enum! {
    /// What becomes of the loss of each sample.
    pub enum Reduction { None = "none", Mean = "mean", Sum = "sum" }
}

impl Reduction {
    /// Applies it to all elements of `losses`.
    pub fn apply(self, m: &Math, losses: &Term) -> Result<Term> {
        let axes = Vec::from_iter(0..losses.rank()?);
        match self {
            Self::None => Ok(losses.clone()),
            Self::Mean => m.resolved(losses)?.mean(&axes, false),
            Self::Sum => losses.sum(&axes, false),
        }
    }
}

/// `share * first + (1 - share) * second`.
pub fn blend(share: &Term, first: &Term, second: &Term) -> Result<Term> {
    share.mul(first)?.add(&share.literal(1.0).sub(share)?.mul(second)?)
}

/// The negative log-likelihood of `target`, which holds classes or their probabilities.
pub fn negative_log_likelihood(
    m: &Math,
    logarithms: &Term,
    target: &Term,
    weight: &Option<Term>,
    reduction: Reduction,
    ignored: i64,
    smoothing: f64,
) -> Result<Term> {
    let axis = usize::from(logarithms.rank()? > 1);
    let by_class =
        weight.as_ref().map(|weight| weight.spread(&[axis], logarithms.rank()?)).transpose()?;
    let losses = logarithms.neg()?.times(&by_class)?;
    let smoothed = |own: Term| match smoothing {
        0.0 => Ok(own),
        _ => blend(&own.literal(smoothing), &losses.mean(&[axis], false)?, &own),
    };
    if target.dtype().is_float() {
        let own = losses.mul(&target.convert(losses.dtype())?)?.sum(&[axis], false)?;
        return reduction.apply(m, &smoothed(own)?);
    }
    let is_ignored = target.compare(Comparison::Equal, &target.integer(ignored))?;
    let classes = is_ignored.select(&target.integer(0), target)?;
    let own = gather(&losses, &classes.expand_dims(axis as i64)?, axis)?.squeeze(&[axis as i64])?;
    let zero = own.literal(0.0);
    let each = is_ignored.select(&zero, &smoothed(own)?)?;
    if reduction != Reduction::Mean {
        return reduction.apply(m, &each);
    }
    let weights =
        weight.as_ref().map_or(Ok(zero.literal(1.0)), |weight| weight.gather(&classes, 0, 0))?;
    Reduction::Sum
        .apply(m, &each)?
        .div(&Reduction::Sum.apply(m, &is_ignored.select(&zero, &weights)?)?)
}
