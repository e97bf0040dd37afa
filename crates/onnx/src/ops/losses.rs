//! Losses.

use super::prelude::*;

string_enum! {
    /// What becomes of the loss of each sample.
    pub enum LossReduction { None = "none", Mean = "mean", Sum = "sum" }
}

operators! { OPS, "onnx.", op, m, #[op(pure)];
    NegativeLogLikelihoodLoss(x: Wide, target, weight: Option<Wide>) {
        ignore_index: Option<i64>, reduction: LossReduction = LossReduction::Mean,
    } = reduction.loss(m, x, target, weight, ignore_index);
    SoftmaxCrossEntropyLoss(scores: Wide, labels, weights: Option<Wide>) {
        ignore_index: Option<i64>, reduction: LossReduction = LossReduction::Mean,
    } = {
        let logarithms = scores.log_softmax(1)?;
        Ok([reduction.loss(m, &logarithms, labels, weights, ignore_index)?, logarithms])
    };
}

impl LossReduction {
    fn loss(
        self,
        m: &Math,
        logarithms: &Term,
        classes: &Term,
        weights: &Option<Term>,
        ignored: Option<i64>,
    ) -> Result<Term> {
        let reduction = match self {
            Self::None => Reduction::None,
            Self::Mean => Reduction::Mean,
            Self::Sum => Reduction::Sum,
        };
        ensure!(classes.dtype().is_integer(), "classes must be integers");
        negative_log_likelihood(
            m,
            logarithms,
            classes,
            weights,
            reduction,
            ignored.unwrap_or(i32::MIN.into()),
            0.0,
        )
    }
}
