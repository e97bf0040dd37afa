//! The end of an SSD: boxes are decoded against their anchors, and then go through non-maximum
//! suppression.

use tensorkiln_ir::tensor::{Dim, Error, Shape, Span, Tensor};

use super::Custom;
use crate::flexbuffer::Map;
use crate::ops::prelude::*;

pub(super) const CODE: &str = "TFLite_Detection_PostProcess";

/// The most rows that the results may have.
const MAX_DETECTIONS: usize = 1 << 24;

/// A row of the results.
#[derive(Clone, Copy)]
struct Detection {
    anchor: usize,
    class: usize,
    score: f32,
}

/// The decoded boxes, with a score for each class.
struct Candidates {
    boxes: Term,
    scores: Vec<f32>,
    classes: usize,
    overlap: f32,
    threshold: f32,
}

/// `TFLite_Detection_PostProcess`. It gives boxes, classes, scores, and the number of detections.
/// The rows beyond that number are zeros, where LiteRT's fast form leaves them as it finds them.
pub(super) fn post_process(op: &Custom, m: &Math) -> Result<Terms> {
    let [encodings, scores, anchors] = op.floats(m)?;
    let options = op.options()?;
    let limit = options.count("max_detections")?;
    let per_box = options.count("max_classes_per_detection")?;
    let classes = options.count("num_classes")?;
    let rows = limit.saturating_mul(per_box);
    ensure!(rows <= MAX_DETECTIONS, "{rows} detections are too many");
    let shapes: [&[usize]; 4] = [&[1, rows, 4], &[1, rows], &[1, rows], &[1]];
    if [encodings, scores, anchors].iter().any(|x| x.tensor().is_err()) {
        return Ok(Vec::from(shapes.map(|sizes| Term::unknown(F32, Shape::of(sizes)))).into());
    }
    let boxes = decoded(encodings, anchors, &options)?;
    let scores = scores.with_shape(&Shape::new([Dim::ONE, boxes.dim(0)?, Dim::UNKNOWN]))?;
    let columns = scores.dim(2)?.known()?;
    let has_classes = columns == classes || columns == classes + 1;
    ensure!(has_classes, "{columns} scores do not fit {classes} classes and perhaps a background");
    let overlap = options.number("nms_iou_threshold")? as f32;
    ensure!(overlap > 0.0 && overlap <= 1.0, "nms_iou_threshold must be above 0 and at most 1");
    let candidates = Candidates {
        scores: scores.slice_axis(2, Span::at(columns - classes, classes))?.tensor()?.to_vec(),
        boxes,
        classes,
        overlap,
        threshold: options.number("nms_score_threshold")? as f32,
    };
    let groups = if options.flag("use_regular_nms")? {
        let per_class = options.number_or("detections_per_class", 100.0)? as usize;
        ensure!(per_class > 0, "detections_per_class must be positive");
        candidates.by_class(per_class.min(limit), limit)?
    } else {
        candidates.across_classes(per_box, limit)?
    };
    let corners = candidates.boxes.tensor()?.to_vec::<f32>();
    let mut results = shapes.map(|sizes| vec![0.0_f32; sizes.iter().product()]);
    let stride = rows_each(&options)?;
    for (number, group) in groups.iter().enumerate() {
        for (row, found) in (number * stride..).zip(group) {
            results[0][4 * row..][..4].copy_from_slice(&corners[4 * found.anchor..][..4]);
            results[1][row] = found.class as f32;
            results[2][row] = found.score;
        }
    }
    results[3][0] = groups.len() as f32;
    let tensor = |(sizes, values)| Ok(Tensor::from_values(F32, sizes, values)?.into());
    Ok(shapes.into_iter().zip(results).map(tensor).collect::<Result<Vec<Term>>>()?.into())
}

fn rows_each(options: &Map) -> Result<usize> {
    if options.flag("use_regular_nms")? {
        Ok(1)
    } else {
        options.count("max_classes_per_detection")
    }
}

impl Custom {
    /// If this is the detection op, the rows that each detection fills, and the least score that it lists.
    pub fn detection_list(&self) -> Option<(usize, f32)> {
        let options = self.options().ok().filter(|_| self.custom_code == CODE)?;
        Some((rows_each(&options).ok()?, options.number("nms_score_threshold").ok()? as f32))
    }

    /// If this is the detection op, how many classes it tells apart.
    pub fn detected_classes(&self) -> Option<usize> {
        self.options().ok().filter(|_| self.custom_code == CODE)?.count("num_classes").ok()
    }
}

/// Rows of `[top, left, bottom, right]`. Anchors and encodings start with `[y, x, height, width]`.
fn decoded(encodings: &Term, anchors: &Term, options: &Map) -> Result<Term> {
    let [count, _] = anchors.dims_array()?;
    let anchors = anchors.with_shape(&Shape::new([count, Dim::new(4)]))?.convert(F64)?;
    let encodings = encodings.with_shape(&Shape::new([Dim::ONE, count, Dim::UNKNOWN]))?;
    ensure!(encodings.dim(2)?.known()? >= 4, "the encoding of a box needs four numbers");
    let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| options.number(name));
    let scales = Term::from(Tensor::vector(F32, scales.into_iter().collect::<Result<Vec<_>>>()?));
    let encodings = encodings.slice_axis(2, Span::at(0, 4))?.squeeze(&[0])?.convert(F64)?;
    let offsets = encodings.div(&scales.convert(F64)?)?.split_evenly(1, 2)?;
    let anchors = anchors.split_evenly(1, 2)?;
    let centers = offsets[0].mul(&anchors[1])?.add(&anchors[0])?.convert(F32)?;
    let halves = offsets[1].exp()?.scale(0.5)?.mul(&anchors[1])?.convert(F32)?.computed();
    if halves.tensor()?.to_vec::<f32>().iter().any(|&half| half < 0.0) {
        return Err(Error::Invalid("an anchor has a negative size".into()));
    }
    Ok(Term::concat(&[centers.sub(&halves)?, centers.add(&halves)?], 1)?.computed())
}

/// The best first. Of equal scores, the earlier stays first.
fn sort(detections: &mut [Detection]) {
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
}

impl Candidates {
    fn anchors(&self) -> std::ops::Range<usize> {
        0..self.scores.len() / self.classes
    }

    fn detection(&self, anchor: usize, class: usize) -> Detection {
        Detection { anchor, class, score: self.scores[anchor * self.classes + class] }
    }

    /// The anchors that overlap no better one, best first.
    fn suppress(&self, scores: Vec<f32>, limit: usize) -> Result<Vec<usize>> {
        let scores = Term::from(Tensor::vector(F32, scores));
        // A score may equal the threshold here.
        let floats = [self.overlap, self.threshold.next_down(), 0.0];
        let [overlap, floor, sigma] = floats.map(|number| scores.literal(number.into()));
        let limit = Term::of_size(I32, Dim::new(limit));
        let [kept, ..] = self.boxes.suppress(&scores, [&limit, &overlap, &floor, &sigma], false)?;
        Ok(kept.tensor()?.to_vec::<i64>().into_iter().map(|at| at as usize).collect())
    }

    /// The regular form: boxes suppress only those of their own class.
    fn by_class(&self, per_class: usize, limit: usize) -> Result<Vec<Vec<Detection>>> {
        let mut found = Vec::new();
        for class in 0..self.classes.min(self.scores.len()) {
            let scores = self.anchors().map(|anchor| self.detection(anchor, class).score);
            let kept = self.suppress(scores.collect(), per_class)?;
            found.extend(kept.into_iter().map(|anchor| self.detection(anchor, class)));
        }
        sort(&mut found);
        Ok(found.into_iter().take(limit).map(|detection| vec![detection]).collect())
    }

    /// The fast form: each box competes with its best score, and then gives its best classes.
    fn across_classes(&self, per_box: usize, limit: usize) -> Result<Vec<Vec<Detection>>> {
        let best = |row: &[f32]| row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let kept = self.suppress(self.scores.chunks(self.classes).map(best).collect(), limit)?;
        let best_classes = |anchor| {
            let mut all =
                Vec::from_iter((0..self.classes).map(|class| self.detection(anchor, class)));
            sort(&mut all);
            all.truncate(per_box);
            all
        };
        Ok(kept.into_iter().map(best_classes).collect())
    }
}
