//! What the user says about a model, for its metadata.

use std::path::PathBuf;

use tensorkiln_ir::Diagnostic;

/// The MediaPipe task that is to run a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// From an image to a score per class.
    ImageClassifier,
    /// From an image to boxes with classes.
    ObjectDetector,
    /// From an image to a score per pixel and class.
    ImageSegmenter,
    /// From tokens to a score per class.
    TextClassifier,
    /// From a waveform to a score per class.
    AudioClassifier,
}

/// What MediaPipe applies to the scores of a segmenter, or of a detector with anchors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScoreActivation {
    /// Nothing.
    None,
    /// The logistic function.
    Sigmoid,
    /// A softmax over the classes.
    Softmax,
}

/// Options for the model metadata of a `.tflite` file. The default adds none, and keeps that of a `.tflite` input.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// The MediaPipe task to describe the inputs and outputs for. All fields but the `model_` ones require it.
    pub task: Option<Task>,
    /// For each output with classes, a text file with a name per line.
    pub labels: Vec<PathBuf>,
    /// The model takes `(pixel - mean) / std` of pixels from 0 to 255. One number, or one per channel.
    pub mean: Vec<f32>,
    /// The standard deviation that goes with `mean`.
    pub std: Vec<f32>,
    /// A text file with a token per line.
    pub vocabulary: Option<PathBuf>,
    /// The regular expression that separates words, for a text classifier with one input.
    pub delimiter_regex: Option<String>,
    /// The sample rate of an audio classifier, in hertz.
    pub sample_rate: Option<u32>,
    /// An `.npy` file with the center's y and x, the height and the width of each anchor, as fractions of the image.
    pub anchors: Option<PathBuf>,
    /// The divisors of a detector's box offsets: y, x, height and width.
    pub box_scales: Vec<f32>,
    /// The activation that turns the outputs into scores.
    pub score_activation: Option<ScoreActivation>,
    /// The names of BERT's ids, mask and segments, of a detector's boxes, classes, scores and count, or of its
    /// boxes and scores.
    pub task_ports: Vec<String>,
    /// The model's name.
    pub model_name: Option<String>,
    /// A description of the model.
    pub model_description: Option<String>,
    /// The model's version.
    pub model_version: Option<String>,
    /// The model's author.
    pub model_author: Option<String>,
    /// The model's licence.
    pub model_license: Option<String>,
}

impl Metadata {
    pub(crate) fn is_wanted(&self) -> bool {
        *self != Self::default()
    }

    pub(crate) fn read_files(&self) -> impl Iterator<Item = PathBuf> {
        self.labels.iter().chain(&self.vocabulary).chain(&self.anchors).cloned()
    }

    /// The fields of the metadata that describe the whole model.
    pub(super) fn descriptions(&self) -> [(&'static str, &Option<String>); 5] {
        [
            ("name", &self.model_name),
            ("description", &self.model_description),
            ("version", &self.model_version),
            ("author", &self.model_author),
            ("license", &self.model_license),
        ]
    }

    /// Fails if the fields contradict each other, whatever the model.
    pub(crate) fn check(&self) -> Result<(), Diagnostic> {
        use Task::*;
        let is = |tasks: &[Task]| self.task.is_some_and(|task| tasks.contains(&task));
        let has_image = is(&[ImageClassifier, ObjectDetector, ImageSegmenter]);
        let has_anchors = self.anchors.is_some();
        #[rustfmt::skip]
        let needs = [
            (!self.labels.is_empty(), self.task.is_some(), "`labels` needs `task`"),
            (!self.mean.is_empty(), has_image, "`mean` needs a `task` that takes an image"),
            (!self.mean.is_empty(), !self.std.is_empty(), "`mean` needs `std`"),
            (!self.std.is_empty(), !self.mean.is_empty(), "`std` needs `mean`"),
            (self.vocabulary.is_some(), is(&[TextClassifier]), "`vocabulary` needs `task` text-classifier"),
            (self.delimiter_regex.is_some(), self.vocabulary.is_some(), "`delimiter_regex` needs `vocabulary`"),
            (self.sample_rate.is_some(), is(&[AudioClassifier]), "`sample_rate` needs `task` audio-classifier"),
            (is(&[AudioClassifier]), self.sample_rate.is_some_and(|rate| (1..=i32::MAX as u32).contains(&rate)),
                "`task` audio-classifier needs `sample_rate`, such as 16000"),
            (has_anchors, is(&[ObjectDetector]), "`anchors` needs `task` object-detector"),
            (!self.box_scales.is_empty(), has_anchors, "`box_scales` needs `anchors`"),
            (has_anchors, self.box_scales.len() == 4 && self.box_scales.iter().all(is_positive),
                "`anchors` needs `box_scales`, which are four numbers above 0: 10,10,5,5 for SSD, or 1,1,1,1"),
            (has_anchors, matches!(self.score_activation, Some(ScoreActivation::None | ScoreActivation::Sigmoid)),
                "`anchors` needs `score_activation`: sigmoid if the scores are logits, or else none"),
            (self.score_activation.is_some(), has_anchors || is(&[ImageSegmenter]),
                "`score_activation` needs `task` image-segmenter, or `anchors`"),
            (!self.task_ports.is_empty(), is(&[ObjectDetector, TextClassifier]),
                "`task_ports` needs `task` object-detector or text-classifier"),
            (true, self.mean.iter().all(|mean| mean.is_finite()) && self.std.iter().all(is_positive),
                "each of `mean` must be a finite number, and each of `std` be above 0"),
        ];
        if let Some((.., problem)) =
            needs.iter().find(|&&(is_given, is_met, _)| is_given && !is_met)
        {
            return Err(Diagnostic::options(problem));
        }
        // PyTorch states them for pixels from 0 to 1. Taken as they are, they would give garbage.
        if self.std.iter().any(|&std| std < 1.0) {
            let [mean, std] = [&self.mean, &self.std].map(|numbers| {
                let scaled =
                    |number: &f32| ((f64::from(*number) * 255e3).round() / 1e3).to_string();
                Vec::from_iter(numbers.iter().map(scaled)).join(",")
            });
            let error = Diagnostic::options(
                "`mean` and `std` are for pixels from 0 to 255, but `std` is under 1",
            );
            return Err(error.help(format!("multiply them by 255, which gives {mean} and {std}")));
        }
        Ok(())
    }
}

fn is_positive(number: &f32) -> bool {
    number.is_normal() && *number > 0.0
}
