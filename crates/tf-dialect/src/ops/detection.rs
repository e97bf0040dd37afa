//! Non-maximum suppression for a batch of images with several classes.

use tensorkiln_ir::tensor::{Binary, Comparison, Dim, Extreme};

use super::prelude::*;

/// The score of a box that is suppressed. LiteRT's kernels would clamp an infinity.
const DROPPED: f64 = f32::MIN as f64;
/// The greedy selection is unrolled, and each round of it takes a few dozen ops.
const MAX_ROUNDS: usize = 1000;

const fn floats(name: &'static str) -> Output {
    Output::named(name).of(Element::Fixed(DType::F32))
}

const DETECTIONS: Outputs = Outputs(&[
    floats("nmsed_boxes"),
    floats("nmsed_scores"),
    floats("nmsed_classes"),
    Output::named("valid_detections").of(Element::Fixed(DType::I32)),
]);

/// The corner nearest to the origin, and the one opposite.
fn corners(boxes: &Term) -> Result<[Term; 2]> {
    let given = boxes.split_evenly(-1, 2)?;
    Ok([given[0].binary(Binary::Min, &given[1])?, given[0].max(&given[1])?])
}

fn area([near, far]: &[Term; 2]) -> Result<Term> {
    far.sub(near)?.max(&far.literal(0.0))?.reduce(Binary::Mul, &[3], false)
}

/// For each image and class: the positions and scores of the boxes that survive, the best first.
fn survivors(boxes: &Term, scores: &Term, rounds: usize, overlap: &Term) -> Result<[Term; 2]> {
    let all = corners(boxes)?;
    let mut scores = scores.clone();
    let areas = area(&all)?;
    let numbers = Term::positions(DType::I32, scores.dim(2)?, 2, 3)?;
    let mut positions = Vec::new();
    let mut kept = Vec::new();
    for _ in 0..rounds {
        let at = scores.arg_reduce(Extreme::Max, 2, DType::I32)?.expand_dims(2)?;
        let [near, far] = [all[0].gather(&at, 2, 2)?, all[1].gather(&at, 2, 2)?];
        let shared = area(&[all[0].max(&near)?, all[1].binary(Binary::Min, &far)?])?;
        let union = areas.add(&areas.gather(&at, 2, 2)?)?.sub(&shared)?;
        let share = shared.div(&union.max(&union.literal(f32::MIN_POSITIVE.into()))?)?;
        let is_beaten = share.compare(Comparison::Greater, overlap)?;
        kept.push(scores.gather(&at, 2, 2)?);
        let is_out = is_beaten.or(&numbers.compare(Comparison::Equal, &at)?)?;
        scores = is_out.select(&scores.literal(DROPPED), &scores)?.computed();
        positions.push(at);
    }
    Ok([Term::concat(&positions, 2)?, Term::concat(&kept, 2)?])
}

fn detect(
    [boxes, scores]: [&Term; 2],
    [per_class, total]: [usize; 2],
    [overlap, floor]: [&Term; 2],
    clips: bool,
) -> Result<Vec<Term>> {
    let [batch, count, classes] = scores.dims_array()?;
    let rounds = count.get().map_or(per_class, |count| count.min(per_class));
    ensure!(rounds > 0 && total > 0, "there must be boxes, and room for them");
    if rounds > MAX_ROUNDS {
        return Err(Error::Unsupported(format!("keeping over {MAX_ROUNDS} boxes per class")));
    }
    let dropped = scores.literal(DROPPED);
    let four = Dim::new(4);
    let boxes = boxes.transpose(&[0, 2, 1, 3])?.broadcast_to(&[batch, classes, count, four])?;
    let scores = scores.compare(Comparison::Greater, floor)?.select(scores, &dropped)?;
    let [positions, kept] = survivors(&boxes, &scores.transpose(&[0, 2, 1])?, rounds, overlap)?;

    let length = classes.known()? * rounds;
    let kept = kept.reshape(&[batch, Dim::new(length)])?;
    let kept = kept.pad(&[[0, 0], [0, total.saturating_sub(length)]], &dropped)?;
    let order = kept.ranking(Dim::new(total))?.computed();
    let best = kept.gather(&order, 1, 1)?;
    let is_valid = best.is_above(DROPPED)?;
    let zero = best.literal(0.0);
    let order = is_valid.select(&order, &order.integer(0))?;
    let found = boxes.gather(&positions, 2, 2)?.reshape(&[batch, Dim::new(length), four])?;
    let found = found.gather(&order, 1, 1)?;
    let found = if clips { found.clamp(0.0, 1.0)? } else { found };
    Ok(vec![
        is_valid.expand_dims(2)?.select(&found, &zero)?,
        is_valid.select(&best, &zero)?,
        order.binary(Binary::FloorDiv, &order.integer(rounds as i64))?.convert(DType::F32)?,
        is_valid.convert(DType::I32)?.reduce(Binary::Add, &[1], false)?,
    ])
}

formulas! { OPS, "tf.", m;
    /// The best boxes of each image, after suppression within each class. Zeros fill the results.
    #[op(results = 4, with = DETECTIONS)]
    CombinedNonMaxSuppression(boxes, scores, max_output_size_per_class, max_total_size, iou_threshold, score_threshold) {
        #[op(default)] pad_per_class: bool,
        #[op(default = true)] clip_boxes: bool,
    } = {
        let size = |limit: &Term| Ok::<_, Error>(limit.with_rank(0)?.sizes()?[0]);
        let per_class = size(max_output_size_per_class)?;
        let mut total = size(max_total_size)?;
        if pad_per_class {
            total = total.min(per_class * scores.dims_array::<3>()?[2].known()?);
        }
        detect([boxes, scores], [per_class, total], [iou_threshold, score_threshold], clip_boxes)
    };
}
