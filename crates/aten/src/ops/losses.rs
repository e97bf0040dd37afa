//! Losses. A `reduction` of 0 gives each, 1 their mean, and 2 their sum.

use super::arithmetic::xlogy;
use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure)];
    MseLoss "mse_loss"(x: Num, target: Num) { reduction: i64 = 1 } = reduced(m, &x.sub(target)?.square()?, reduction);
    L1Loss "l1_loss"(x: Num, target: Num) { reduction: i64 = 1 } = reduced(m, &x.sub(target)?.abs()?, reduction);
    KlDiv "kl_div"(x: Num, target: Num) { reduction: i64 = 1, log_target: bool = false } = {
        let each = if log_target { target.exp()?.mul(&target.sub(x)?)? } else { xlogy(target, target)?.sub(&target.mul(x)?)? };
        reduced(m, &each, reduction)
    };
    BinaryCrossEntropy "binary_cross_entropy"(x: Num, target: Num, weight: Option<Num>) { reduction: i64 = 1 } = {
        let neg_log = |probability: &Term| probability.log()?.clamp(-100.0, f64::INFINITY)?.neg();
        let each = blend(target, &neg_log(x)?, &neg_log(&x.literal(1.0).sub(x)?)?)?;
        reduced(m, &each.times(weight)?, reduction)
    };
    BinaryCrossEntropyWithLogits "binary_cross_entropy_with_logits"(
        x: Num, target: Num, weight: Option<Num>, pos_weight: Option<Num>
    ) { reduction: i64 = 1 } =
        reduced(m, &blend(target, &softplus(&x.neg()?)?.times(pos_weight)?, &softplus(x)?)?.times(weight)?, reduction);
    NllLoss "nll_loss"(x: Num, target, weight: Option<Num>) { reduction: i64 = 1, ignore_index: i64 = -100 } =
        negative_log_likelihood(m, x, target, weight, numbered(reduction), ignore_index, 0.0);
    CrossEntropyLoss "cross_entropy_loss"(x: Num, target, weight: Option<Num>) {
        reduction: i64 = 1, ignore_index: i64 = -100, label_smoothing: Real = Real(0.0)
    } = negative_log_likelihood(m, &x.log_softmax(i64::from(x.rank()? > 1))?, target, weight, numbered(reduction), ignore_index, label_smoothing.0);
}

fn numbered(reduction: i64) -> Reduction {
    match reduction {
        0 => Reduction::None,
        1 => Reduction::Mean,
        _ => Reduction::Sum,
    }
}

fn reduced(m: &Math, losses: &Term, reduction: i64) -> Result<Term> {
    numbered(reduction).apply(m, losses)
}
