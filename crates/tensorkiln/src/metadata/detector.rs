//! The outputs of an object detector: finished detections, or offsets from anchors that MediaPipe decodes.

use serde_json::{Value, json};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{Dim, Tensor};
use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_tfl::Custom;
use tensorkiln_tflite_file::metadata::{detector_options, from_float};

use super::ports::{
    OTHER_TASK, check_score_types, dims, has_word, is_single, wrong_count, wrong_type,
};
use super::tasks::{AXIS_LABELS, features, tensor};
use super::{Draft, OUTPUTS, ScoreActivation};
use crate::TensorSummary;

/// The names by which MediaPipe finds the outputs, in the order of the results of SSD's post-processing.
const NAMES: [&str; 4] = ["location", "category", "score", "number of detections"];

impl Draft<'_> {
    pub(super) fn detector_outputs(
        &mut self,
        outputs: &[TensorSummary],
        subgraph: &mut Value,
    ) -> Result<(), Diagnostic> {
        let (problem, help) = match (outputs.len(), &self.sources.anchors) {
            (4, None) => {
                return check_score_types(outputs)
                    .and_then(|()| self.detections(outputs, subgraph));
            }
            (2, Some(anchors)) => {
                return check_score_types(outputs)
                    .and_then(|()| self.offsets(outputs, anchors, subgraph));
            }
            (4, Some(_)) => (
                "its four outputs are finished detections, which need no `anchors`",
                "leave them out",
            ),
            (2, None) => (
                "its two outputs are boxes and scores that MediaPipe has to decode",
                "pass `anchors`",
            ),
            _ => {
                return Err(wrong_count(
                    outputs,
                    "output",
                    "boxes and scores, or boxes, classes, scores and their count",
                ));
            }
        };
        Err(Diagnostic::options(problem).help(help))
    }

    fn detections(
        &mut self,
        outputs: &[TensorSummary],
        subgraph: &mut Value,
    ) -> Result<(), Diagnostic> {
        let results = Vec::from_iter((0..outputs.len()).map(|at| post_processed(self.ir, at)));
        let guess = |at: usize| match (&results[at], dims(&outputs[at]).len()) {
            (Some((result, _)), _) => Some(*result),
            (None, 3) => Some(0),
            (None, 1) => Some(3),
            _ if has_word(&outputs[at], &["score", "conf"]) => Some(2),
            _ => has_word(&outputs[at], &["class", "categor", "label"]).then_some(1),
        };
        let positions =
            self.positions(outputs, &["boxes", "classes", "scores", "count"], &guess)?;
        let mut described = vec![Value::Null; outputs.len()];
        for (role, &at) in positions.iter().enumerate() {
            let (fits, wanted) = match (role, dims(&outputs[at])) {
                (0, dims) => (
                    matches!(dims, [batch, _, corners] if is_single(batch) && corners.get() == Some(4)),
                    "boxes as [1, count, 4]",
                ),
                (3, dims) => (matches!(dims, [batch] if is_single(batch)), "a count as [1]"),
                (_, dims) => (
                    matches!(dims, [batch, _] if is_single(batch)),
                    "classes and scores as [1, count]",
                ),
            };
            // Files seldom state the shapes of a custom op's results.
            if !results[at].as_ref().map_or(fits, |&(result, _)| result == role) {
                return Err(wrong_type(&outputs[at], "output", &format!("{wanted} there"))
                    .help("check `task` and `task_ports`"));
            }
            described[at] = output(role);
        }
        let at = positions[1];
        let classes = results[at].map(|(_, classes)| classes);
        let labels = self.labels(1)?[0];
        described[at]["associated_files"] =
            self.label_file(labels, "labels.txt", "TENSOR_VALUE_LABELS", classes, &outputs[at])?;
        subgraph[OUTPUTS] = described.into();
        subgraph["output_tensor_groups"] =
            json!([{ "name": "detection_result", "tensor_names": NAMES[..3] }]);
        Ok(())
    }

    fn offsets(
        &mut self,
        outputs: &[TensorSummary],
        anchors: &Tensor,
        subgraph: &mut Value,
    ) -> Result<(), Diagnostic> {
        let rows_and_depth = |port: &TensorSummary| match dims(port) {
            [batch, rows, depth] | [batch, Dim::ONE, rows, depth] if is_single(batch) => {
                rows.get().zip(depth.get())
            }
            _ => None,
        };
        let sized = |port| {
            rows_and_depth(port)
                .ok_or_else(|| wrong_type(port, "output", "a row per anchor").help(OTHER_TASK))
        };
        let sizes = [sized(&outputs[0])?, sized(&outputs[1])?];
        let is_scores = |at: usize| match sizes.map(|(_, depth)| depth == 4) {
            [true, true] => has_word(&outputs[at], &["score", "class", "logit", "conf"]),
            are_boxes => !are_boxes[at],
        };
        if !sizes.iter().any(|&(_, depth)| depth == 4) {
            return Err(wrong_type(
                &outputs[0],
                "output",
                "one output of boxes as [1, anchors, 4]",
            )
            .help(OTHER_TASK));
        }
        let positions =
            self.positions(outputs, &["boxes", "scores"], &|at| Some(is_scores(at).into()))?;
        let boxes = positions[0];
        let scores = positions[1];
        let (count, classes) = sizes[scores];
        if sizes[boxes] != (count, 4) {
            return Err(wrong_type(
                &outputs[boxes],
                "output",
                &format!("boxes as [1, {count}, 4]"),
            )
            .help("check `task` and `task_ports`"));
        }

        let given = &self.sources.options.metadata;
        let rows = anchor_rows(anchors, count).map_err(|error| match &given.anchors {
            Some(path) => error.context(path.display()),
            None => error,
        })?;
        let scale = |at: usize| from_float(given.box_scales[at]);
        let options = json!({
            "min_parser_version": "1.0.0",
            "ssd_anchors_options": { "fixed_anchors_schema": { "anchors": rows } },
            "tensors_decoding_options": {
                "num_classes": classes, "num_boxes": count, "num_coords": 4, "num_values_per_keypoint": 2,
                "y_scale": scale(0), "x_scale": scale(1), "h_scale": scale(2), "w_scale": scale(3),
                "apply_exponential_on_box_size": true,
                "sigmoid_score": given.score_activation == Some(ScoreActivation::Sigmoid),
            },
        });
        let mut described = vec![output(0); 2];
        described[scores] = output(2);
        let labels = self.labels(1)?[0];
        described[scores]["associated_files"] =
            self.label_file(labels, "labels.txt", AXIS_LABELS, Some(classes), &outputs[scores])?;
        subgraph[OUTPUTS] = described.into();
        subgraph["custom_metadata"] = json!([detector_options(&options)]);
        Ok(())
    }
}

/// The description of the output at this place of [`NAMES`].
fn output(role: usize) -> Value {
    // The index finds left, top, right and bottom in a row of top, left, bottom and right.
    let corners =
        json!({ "index": [1, 0, 3, 2], "type": "BOUNDARIES", "coordinate_type": "RATIO" });
    let mut described = if role == 0 {
        tensor(NAMES[0], "BoundingBoxProperties", corners)
    } else {
        features(NAMES[role])
    };
    if role != 3 {
        described["content"]["range"] = json!({ "min": 2, "max": 2 });
    }
    described
}

/// Which result of SSD's post-processing the output at `position` is, and how many classes that has.
fn post_processed(ir: &Ir, position: usize) -> Option<(usize, usize)> {
    let output = *ir.yielded(ir.body(*Func::all_public(ir).first()?)?).get(position)?;
    let op = ir.defining_op(output)?;
    let classes = ir.get::<Custom>(op)?.detected_classes()?;
    Some((ir.results(op).iter().position(|&result| result == output)?, classes))
}

fn anchor_rows(anchors: &Tensor, count: usize) -> Result<Value, Diagnostic> {
    /// Anchors reach beyond the image, but not by this many of its sizes.
    const MAX_CENTER: f32 = 2.0;
    let help = "give each anchor its center's y and x, its height and its width, as fractions of the image";
    if !anchors.dtype().is_float()
        || !matches!(anchors.sizes(), &[rows, 4] | &[1, rows, 4] if rows == count)
    {
        let problem = format!(
            "it is {}{}, but the model needs floats as [{count}, 4]",
            anchors.dtype(),
            anchors.shape()
        );
        return Err(Diagnostic::options(problem).help(help));
    }
    let row = |(at, row): (usize, &[f32])| {
        let is_sound = row[..2].iter().all(|center| center.abs() <= MAX_CENTER)
            && row[2..].iter().all(|size| size.is_finite() && *size > 0.0);
        let names = ["y_center", "x_center", "height", "width"];
        let fields = names.into_iter().zip(row.iter().copied().map(from_float));
        is_sound
            .then(|| Value::from_iter(fields))
            .ok_or_else(|| Diagnostic::options(format!("anchor {at} is {row:?}")).help(help))
    };
    anchors.to_vec::<f32>().chunks(4).enumerate().map(row).collect()
}
