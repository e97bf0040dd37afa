//! Greedy non-maximum suppression, with Gaussian Soft-NMS (Bodla et al., 2017). It is sequential, so it is computed
//! only on known elements.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{DType, Dim, Result, Shape, Tensor, Term};

impl Term {
    /// Non-maximum suppression of these boxes, each `[y1, x1, y2, x2]`. It gives the positions of
    /// those that it keeps as `i32`, their scores, and their number.
    ///
    /// The scalars are the most boxes to keep, the overlap above which one goes, the score that one
    /// must exceed, and the sigma by which overlap lowers a score instead, unless it is 0. With
    /// `pads` the first two results are filled up with zeros.
    pub fn suppress(&self, scores: &Term, scalars: [&Term; 4], pads: bool) -> Result<[Term; 3]> {
        let boxes = self.with_shape(&Shape::new([scores.dims_array::<1>()?[0], Dim::new(4)]))?;
        let limit = scalars[0].with_rank(0)?.to_dims()?[0];
        let known =
            [&boxes, scores].into_iter().chain(scalars).map(|term| Ok(term.tensor()?.to_vec()));
        let Ok(known) = known.collect::<Result<Vec<Vec<f32>>>>() else {
            let kept = Shape::new([if pads { limit } else { Dim::UNKNOWN }]);
            let [positions, scores] =
                [DType::I32, scores.dtype()].map(|dtype| Term::unknown(dtype, kept.clone()));
            return Ok([positions, scores, Term::unknown(DType::I32, Shape::of(&[]))]);
        };
        let [overlap, floor, sigma] = [3, 4, 5].map(|at| known[at].first().copied().unwrap_or(0.0));
        let kept = non_max_suppression(
            known[0].as_chunks().0,
            &known[1],
            limit.known()?,
            [overlap, floor, sigma],
        );
        let count = kept.len();
        let gap = if pads { limit.known()? - kept.len() } else { 0 };
        let (positions, kept_scores): (Vec<i64>, Vec<f32>) = kept.into_iter().unzip();
        let padded = |vector: Term| vector.pad(&[[0, gap]], &vector.literal(0.0));
        Ok([
            padded(Tensor::vector(DType::I32, positions).into())?,
            padded(Tensor::vector(scores.dtype(), kept_scores).into())?,
            Term::of_size(DType::I32, Dim::new(count)),
        ])
    }
}

fn non_max_suppression(
    boxes: &[[f32; 4]],
    scores: &[f32],
    limit: usize,
    [overlap, floor, sigma]: [f32; 3],
) -> Vec<(i64, f32)> {
    // Integers that are ordered like the floats. The mapping is its own inverse.
    let ordered = |bits: i32| bits ^ ((bits >> 31) as u32 >> 1) as i32;
    let entry = |score: f32, at: usize, compared: usize| {
        (ordered(score.to_bits() as i32), Reverse(at), compared)
    };
    let passing = scores.iter().enumerate().filter(|(_, score)| **score > floor);
    let mut queue: BinaryHeap<_> = passing.map(|(at, &score)| entry(score, at, 0)).collect();
    let mut kept: Vec<(i64, f32)> = Vec::new();
    while let Some((key, Reverse(at), compared)) = queue.pop().filter(|_| kept.len() < limit) {
        let before = f32::from_bits(ordered(key) as u32);
        let mut ious = kept[compared..]
            .iter()
            .rev()
            .map(|other| intersection_over_union(boxes[at], boxes[other.0 as usize]));
        let lowered = ious.try_fold(before, |score, iou| match sigma > 0.0 {
            true => Some(score * (-0.5 / sigma * iou * iou).exp()),
            false => (iou <= overlap).then_some(score),
        });
        match lowered {
            Some(score) if score == before => kept.push((at as i64, score)),
            Some(score) if score > floor => queue.push(entry(score, at, kept.len())),
            _ => {}
        }
    }
    kept
}

/// The intersection of two boxes over their union. Either corner of a box may come first.
fn intersection_over_union(a: [f32; 4], b: [f32; 4]) -> f32 {
    let extent = |corners: [f32; 4], axis: usize| {
        (corners[axis].min(corners[axis + 2]), corners[axis].max(corners[axis + 2]))
    };
    let area = |corners| {
        (extent(corners, 0).1 - extent(corners, 0).0)
            * (extent(corners, 1).1 - extent(corners, 1).0)
    };
    let common = |axis| {
        (extent(a, axis).1.min(extent(b, axis).1) - extent(a, axis).0.max(extent(b, axis).0))
            .max(0.0)
    };
    let intersection = common(0) * common(1);
    if area(a) <= 0.0 || area(b) <= 0.0 {
        0.0
    } else {
        intersection / (area(a) + area(b) - intersection)
    }
}
