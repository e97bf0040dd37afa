//! Losses.

use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure)];
    NegativeLogLikelihoodLoss(x: Wide, target, weight: Option<Wide>) {
        ignore_index: Option<i64>, reduction: Reduction = Reduction::Mean,
    } = loss(m, x, target, weight, reduction, ignore_index);
    SoftmaxCrossEntropyLoss(scores: Wide, labels, weights: Option<Wide>) {
        ignore_index: Option<i64>, reduction: Reduction = Reduction::Mean,
    } = {
        let logarithms = scores.log_softmax(1)?;
        Ok([loss(m, &logarithms, labels, weights, reduction, ignore_index)?, logarithms])
    };
}

fn loss(
    m: &Math,
    logarithms: &Term,
    classes: &Term,
    weights: &Option<Term>,
    reduction: Reduction,
    ignored: Option<i64>,
) -> Result<Term> {
    ensure!(classes.dtype().is_integer(), "classes must be integers");
    let ignored = ignored.unwrap_or(i32::MIN.into());
    negative_log_likelihood(m, logarithms, classes, weights, reduction, ignored, 0.0)
}
