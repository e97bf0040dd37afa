//! Describes the inputs and outputs of a model for a task, provided that MediaPipe takes them.

use std::iter::zip;

use serde_json::{Value, json};
use tensorkiln_ir::dialects::func::{Func, Port};
use tensorkiln_ir::tensor::{DType, Dim};
use tensorkiln_ir::{Attr, Diagnostic};
use tensorkiln_tflite_file::Layout;
use tensorkiln_tflite_file::metadata::segmenter_options;

use super::lists::List;
use super::ports::{
    OTHER_TASK, check_score_types, check_type, dims, is_single, known, move_channels, only,
    wrong_type,
};
use super::unsigned::make_unsigned;
use super::{Draft, INPUTS, OUTPUTS, ScoreActivation, Task, graphs};
use crate::{IoType, Quantization, TensorSummary};

pub(super) const AXIS_LABELS: &str = "TENSOR_AXIS_LABELS";

impl Draft<'_> {
    /// The description of the only subgraph, and the oldest parser that knows all its fields.
    pub(super) fn describe(&mut self, task: Task) -> Result<(Value, &'static str), Diagnostic> {
        let Quantization { input_type, output_type, .. } = self.sources.options.quantization;
        for function in Func::all_public(self.ir) {
            make_unsigned(
                self.ir,
                function,
                [input_type, output_type].map(|ty| ty == Some(IoType::Uint8)),
            );
        }
        let graphs = graphs(self.ir);
        let [graph] = &graphs[..] else {
            let problem = format!("MediaPipe takes one signature, but it has {}", graphs.len());
            return Err(Diagnostic::options(problem).help("pick one with `signatures`"));
        };
        if Layout::of(self.ir)?.subgraphs() > 1 {
            return Err(Diagnostic::options(
                "MediaPipe takes one subgraph, but it has more for its loops, branches, variables or composites",
            )
            .help("`rnn` fused or unrolled removes the loops of recurrent layers"));
        }
        let inputs = &graph.inputs[..];
        let outputs = &graph.outputs[..];
        let (mut subgraph, mut parser) = match task {
            Task::TextClassifier => self.text_inputs(inputs)?,
            Task::AudioClassifier => (json!({ INPUTS: [self.audio_input(inputs)?] }), "1.3.0"),
            _ => (json!({ INPUTS: [self.image_input(inputs)?] }), "1.0.0"),
        };
        match task {
            Task::ObjectDetector => {
                self.detector_outputs(outputs, &mut subgraph)?;
                parser = "1.2.0";
            }
            Task::ImageSegmenter => self.segmenter_output(&inputs[0], outputs, &mut subgraph)?,
            _ => subgraph[OUTPUTS] = self.classifier_outputs(outputs)?,
        }
        let is_custom = subgraph.get("custom_metadata").is_some();
        Ok((subgraph, if is_custom { "1.5.0" } else { parser }))
    }

    fn audio_input(&self, inputs: &[TensorSummary]) -> Result<Value, Diagnostic> {
        let input = only(inputs, "input")?;
        check_type(input, "input", &[DType::F32], "leave `input_type` at float32")?;
        let samples = match dims(input) {
            [samples] => samples,
            [batch, samples] if is_single(batch) => samples,
            _ => {
                return Err(
                    wrong_type(input, "input", "a waveform as [1, samples]").help(OTHER_TASK)
                );
            }
        };
        known(input, *samples)?;
        let audio =
            json!({ "sample_rate": self.sources.options.metadata.sample_rate, "channels": 1 });
        Ok(tensor("audio", "AudioProperties", audio))
    }

    fn classifier_outputs(&mut self, outputs: &[TensorSummary]) -> Result<Value, Diagnostic> {
        check_score_types(outputs)?;
        let mut described = Vec::new();
        for (at, (output, labels)) in zip(outputs, self.labels(outputs.len())?).enumerate() {
            let classes = match dims(output).split_last() {
                Some((classes, outer)) if outer.iter().all(is_single) => *classes,
                _ => {
                    return Err(
                        wrong_type(output, "output", "scores as [1, classes]").help(OTHER_TASK)
                    );
                }
            };
            let mut scores = features(&output.name);
            let file = if at == 0 { "labels.txt".to_owned() } else { format!("labels_{at}.txt") };
            scores["associated_files"] =
                self.label_file(labels, &file, AXIS_LABELS, classes.get(), output)?;
            described.push(scores);
        }
        Ok(described.into())
    }

    fn segmenter_output(
        &mut self,
        image: &TensorSummary,
        outputs: &[TensorSummary],
        subgraph: &mut Value,
    ) -> Result<(), Diagnostic> {
        let output = only(outputs, "output")?;
        check_type(
            output,
            "output",
            &[DType::F32, DType::U8, DType::I8],
            "let it give scores, not an argmax",
        )?;
        let wanted = || wrong_type(output, "output", "scores as [1, height, width, classes]");
        let (&[batch, height, width, classes], &[_, image_height, image_width, _]) =
            (dims(output), dims(image))
        else {
            return Err(wanted().help(OTHER_TASK));
        };
        // A mask has about the proportions of its image.
        let distortion = |height: Dim, width: Dim| {
            let ratio = |a: Dim, b: Dim| a.signed() as f64 / b.signed() as f64;
            (ratio(height, width) / ratio(image_height, image_width)).ln().abs()
        };
        if !is_single(&batch) {
            return Err(wanted().help(OTHER_TASK));
        } else if distortion(width, classes) < distortion(height, width) {
            return Err(wanted().help(move_channels(output)));
        }
        let mut masks =
            tensor(&output.name, "ImageProperties", json!({ "color_space": "GRAYSCALE" }));
        masks["content"]["range"] = json!({ "min": 1, "max": 2 });
        let labels = self.labels(1)?[0];
        masks["associated_files"] =
            self.label_file(labels, "labels.txt", AXIS_LABELS, classes.get(), output)?;
        let activation = match self.sources.options.metadata.score_activation {
            Some(ScoreActivation::Softmax) if classes.get() == Some(1) => {
                let problem =
                    format!("a softmax over the one class of '{}' is always 1", output.name);
                return Err(Diagnostic::options(problem).help("use `score_activation` sigmoid"));
            }
            Some(ScoreActivation::Softmax) => "SOFTMAX",
            Some(ScoreActivation::Sigmoid) => "SIGMOID",
            Some(ScoreActivation::None) | None => "NONE",
        };
        subgraph[OUTPUTS] = json!([masks]);
        let options = json!({ "activation": activation, "min_parser_version": "1.0.0" });
        subgraph["custom_metadata"] = json!([segmenter_options(&options)]);
        Ok(())
    }
}

impl<'a> Draft<'a> {
    /// The labels of each of `count` outputs with classes.
    pub(super) fn labels(&self, count: usize) -> Result<Vec<Option<&'a List<'a>>>, Diagnostic> {
        let labels = &self.sources.labels;
        if ![0, count].contains(&labels.len()) {
            let problem =
                format!("`labels` has {} files, but {count} outputs have classes", labels.len());
            return Err(Diagnostic::options(problem).help("give a file for each, in their order"));
        }
        Ok((0..count).map(|at| labels.get(at)).collect())
    }

    /// Attaches the `labels` of `output` as the file `name`, and gives the list that names it.
    pub(super) fn label_file(
        &mut self,
        labels: Option<&List<'_>>,
        name: &str,
        kind: &str,
        classes: Option<usize>,
        output: &TensorSummary,
    ) -> Result<Value, Diagnostic> {
        let Some(labels) = labels else { return Ok(Value::Null) };
        let count = labels.lines.len();
        if let Some(classes) = classes.filter(|&classes| classes != count) {
            let help = match count.abs_diff(classes) {
                1 => {
                    "give a line per class, and see whether the first is to be a background class or a heading"
                }
                _ => "give a line per class, in the model's order",
            };
            let problem = format!(
                "has {count} labels, but the output '{}' has {classes} classes",
                output.name
            );
            return Err(labels.error(problem, help));
        }
        Ok(self.attach_lines(&labels.lines, name, kind))
    }

    pub(super) fn attach_lines(&mut self, lines: &[String], name: &str, kind: &str) -> Value {
        self.metadata.files.set(name, Attr::String((lines.join("\n") + "\n").into()));
        json!([{ "name": name, "type": kind }])
    }

    /// The position among `ports` of each of the `roles`. Without `task_ports`, `guess` gives a port's role.
    pub(super) fn positions(
        &self,
        ports: &[TensorSummary],
        roles: &[&str],
        guess: &dyn Fn(usize) -> Option<usize>,
    ) -> Result<Vec<usize>, Diagnostic> {
        let given = &self.sources.options.metadata.task_ports;
        let role_of = |at: usize| match given.is_empty() {
            true => guess(at),
            false => given
                .iter()
                .position(|name| Port::short_name(name) == Port::short_name(&ports[at].name)),
        };
        let position = |role| (0..ports.len()).find(|&at| role_of(at) == Some(role));
        let positions = (0..roles.len()).map(position).collect::<Option<_>>();
        positions.filter(|_| given.len() <= roles.len()).ok_or_else(|| {
            let names = Vec::from_iter(ports.iter().map(|port| &port.name));
            let problem = match given.is_empty() {
                true => format!("it is not clear what each of {names:?} is for"),
                false => format!("`task_ports` has {given:?}, but needs each of {names:?} once"),
            };
            Diagnostic::options(problem)
                .help(format!("list them in `task_ports` in the order {}", roles.join(", ")))
        })
    }
}

/// The description of a tensor with this kind of content.
pub(super) fn tensor(name: &str, kind: &str, properties: Value) -> Value {
    json!({ "name": name, "content": { "content_properties_type": kind, "content_properties": properties } })
}

pub(super) fn features(name: &str) -> Value {
    tensor(name, "FeatureProperties", json!({}))
}
