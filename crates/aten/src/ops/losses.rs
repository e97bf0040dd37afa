//! Losses. A `reduction` of 0 gives each, 1 their mean, and 2 their sum.

use super::activations::softplus;
use super::arithmetic::xlogy;
use super::indexing::gather;
use super::prelude::*;

aten_ops! { OPS, m, #[op(pure)];
    MseLoss "mse_loss"(x: Num, target: Num) { reduction: i64 = 1 } = reduced(m, &x.sub(target)?.square()?, reduction);
    L1Loss "l1_loss"(x: Num, target: Num) { reduction: i64 = 1 } = reduced(m, &x.sub(target)?.abs()?, reduction);
    KlDiv "kl_div"(x: Num, target: Num) { reduction: i64 = 1, log_target: bool = false } = {
        let each = if log_target { target.exp()?.mul(&target.sub(x)?)? } else { xlogy(target, target)?.sub(&target.mul(x)?)? };
        reduced(m, &each, reduction)
    };
    BinaryCrossEntropy "binary_cross_entropy"(x: Num, target: Num, weight: Option<Num>) { reduction: i64 = 1 } = {
        let surprise = |chance: &Term| chance.log()?.clamp(-100.0, f64::INFINITY)?.neg();
        let each = blend(target, &surprise(x)?, &surprise(&x.literal(1.0).sub(x)?)?)?;
        reduced(m, &each.times(weight)?, reduction)
    };
    BinaryCrossEntropyWithLogits "binary_cross_entropy_with_logits"(
        x: Num, target: Num, weight: Option<Num>, pos_weight: Option<Num>
    ) { reduction: i64 = 1 } =
        reduced(m, &blend(target, &softplus(&x.neg()?)?.times(pos_weight)?, &softplus(x)?)?.times(weight)?, reduction);
    NllLoss "nll_loss"(x: Num, target, weight: Option<Num>) { reduction: i64 = 1, ignore_index: i64 = -100 } =
        of_classes(m, x, target, weight, reduction, ignore_index, 0.0);
    CrossEntropyLoss "cross_entropy_loss"(x: Num, target, weight: Option<Num>) {
        reduction: i64 = 1, ignore_index: i64 = -100, label_smoothing: Real = Real(0.0)
    } = of_classes(m, &x.log_softmax(i64::from(x.rank()? > 1))?, target, weight, reduction, ignore_index, label_smoothing.0);
}

fn reduced(m: &Math, losses: &Term, reduction: i64) -> Result<Term> {
    match reduction {
        0 => Ok(losses.clone()),
        1 => m.resolved(losses)?.mean(&all_axes(losses, &[])?, false),
        _ => losses.sum(&all_axes(losses, &[])?, false),
    }
}

fn blend(share: &Term, first: &Term, second: &Term) -> Result<Term> {
    share.mul(first)?.add(&share.literal(1.0).sub(share)?.mul(second)?)
}

/// The negative log-likelihood of `target`, which holds classes or their probabilities.
fn of_classes(
    m: &Math,
    logarithms: &Term,
    target: &Term,
    weight: &Option<Term>,
    reduction: i64,
    ignored: i64,
    smoothing: f64,
) -> Result<Term> {
    let axis = usize::from(logarithms.rank()? > 1);
    let by_class =
        weight.as_ref().map(|weight| weight.spread(&[axis], logarithms.rank()?)).transpose()?;
    let surprises = logarithms.neg()?.times(&by_class)?;
    let smoothed = |own: Term| match smoothing {
        0.0 => Ok(own),
        _ => blend(&own.literal(smoothing), &surprises.mean(&[axis], false)?, &own),
    };
    if target.dtype().is_float() {
        let own = surprises.mul(&target.convert(surprises.dtype())?)?.sum(&[axis], false)?;
        return reduced(m, &smoothed(own)?, reduction);
    }
    let is_ignored = target.compare(Comparison::Equal, &target.integer(ignored))?;
    let classes = is_ignored.select(&target.integer(0), target)?;
    let own =
        gather(&surprises, &classes.expand_dims(axis as i64)?, axis)?.squeeze(&[axis as i64])?;
    let zero = own.literal(0.0);
    let each = is_ignored.select(&zero, &smoothed(own)?)?;
    if reduction != 1 {
        return reduced(m, &each, reduction);
    }
    let weights =
        weight.as_ref().map_or(Ok(zero.literal(1.0)), |weight| weight.gather(&classes, 0, 0))?;
    reduced(m, &each, 2)?.div(&reduced(m, &is_ignored.select(&zero, &weights)?, 2)?)
}
