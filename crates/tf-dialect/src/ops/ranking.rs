//! Top-k and non-maximum suppression.

use tensorkiln_ir::tensor::{Binary, Comparison, Dim, Span, Unary};

use super::prelude::*;

const SELECTED: Output = Output::named("selected_indices").of(Element::Fixed(DType::I32));
const VALID: Output = Output::named("valid_outputs").of(Element::Fixed(DType::I32));
const SCORES: Output = Output::named("selected_scores");
const INDICES: Output = Output::named("indices").of(Element::AttrOr("index_type", DType::I32));

fn is_in_top(predictions: &Term, targets: &Term, k: &Term) -> Result<Term> {
    let classes = predictions.dims_array::<2>()?[1];
    let targets = targets.to_narrow_index()?;
    let inside = targets.fitted(Dim::ONE, classes)?;
    let own = predictions.gather(&inside.expand_dims(1)?, 1, 1)?;
    let better = predictions.compare(Comparison::Greater, &own)?.convert(DType::I32)?;
    let is_finite =
        predictions.unary(Unary::Abs)?.is_below(f64::INFINITY)?.reduce(Binary::And, &[1], false)?;
    let is_high = better
        .reduce(Binary::Add, &[1], false)?
        .compare(Comparison::Less, &k.to_narrow_index()?)?;
    is_high.and(&is_finite)?.and(&inside.compare(Comparison::Equal, &targets)?)
}

formulas! { OPS, "tf.", m;
    /// The `k` greatest elements along the last axis in descending order, and their positions.
    #[op(results = 2, with = Outputs(&[Output::named("values"), INDICES]))]
    TopKV2(input, k) = {
        let positions = input.ranking(k.with_rank(0)?.to_dims()?[0])?.computed();
        let last = input.axis(-1)?;
        Ok(vec![input.gather(&positions, last, last)?, positions.convert(m.result_dtype_at(1)?)?])
    };
    /// Whether each target is among the `k` greatest of its row.
    #[op(with = FLAGS)]
    InTopKV2(predictions, targets, k) = is_in_top(predictions, targets, k);
    /// The element that sorting the last axis would put at position `n`.
    NthElement(input, n) { #[op(default)] reverse: bool } = {
        let last = input.axis(-1)?;
        let inputs = std::slice::from_ref(input);
        let at = Span::at(n.with_rank(0)?.sizes()?[0], 1);
        input.sort_by(inputs, last, reverse)?[0].slice_axis(last, at)?.squeeze(&[-1])
    };
    /// The positions of the best boxes that overlap no better one by more than a threshold.
    #[op(with = fixed!(I32))]
    NonMaxSuppressionV2(boxes, scores, max_output_size, iou_threshold) = {
        let scalars = [max_output_size, iou_threshold, &scores.literal(f64::NEG_INFINITY), &scores.literal(0.0)];
        boxes.suppress(scores, scalars, false).map(|[positions, ..]| positions)
    };
    /// [`NonMaxSuppressionV2`] of the boxes whose score exceeds a threshold.
    #[op(with = fixed!(I32))]
    NonMaxSuppressionV3(boxes, scores, max_output_size, iou_threshold, score_threshold) = {
        let scalars = [max_output_size, iou_threshold, score_threshold, &scores.literal(0.0)];
        boxes.suppress(scores, scalars, false).map(|[positions, ..]| positions)
    };
    /// [`NonMaxSuppressionV3`] that may pad its result, and also gives its length.
    #[op(results = 2, with = Outputs(&[SELECTED, VALID]))]
    NonMaxSuppressionV4(boxes, scores, max_output_size, iou_threshold, score_threshold) {
        #[op(default)] pad_to_max_output_size: bool,
    } = {
        let scalars = [max_output_size, iou_threshold, score_threshold, &scores.literal(0.0)];
        boxes.suppress(scores, scalars, pad_to_max_output_size).map(|[positions, _, count]| vec![positions, count])
    };
    /// [`NonMaxSuppressionV4`] in which overlap may lower scores, which it also gives.
    #[op(results = 3, with = Outputs(&[SELECTED, SCORES, VALID]))]
    NonMaxSuppressionV5(boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma) {
        #[op(default)] pad_to_max_output_size: bool,
    } = {
        let scalars = [max_output_size, iou_threshold, score_threshold, soft_nms_sigma];
        boxes.suppress(scores, scalars, pad_to_max_output_size).map(Vec::from)
    };
}
