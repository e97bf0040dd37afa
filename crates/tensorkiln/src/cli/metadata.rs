//! The flags of `tensorkiln convert` that write model metadata.

use std::path::PathBuf;

use clap::Args;

use super::choice;
use crate::{Metadata, ScoreActivation, Task};

#[derive(Args)]
#[command(next_help_heading = "Metadata for MediaPipe Tasks and Android")]
pub(super) struct MetadataFlags {
    /// Write the metadata that this MediaPipe task needs
    #[arg(long, value_parser = choice::<Task>())]
    task: Option<Task>,
    /// A text file with one class name per line; repeat it for a classifier with several outputs
    #[arg(long, value_name = "FILE")]
    labels: Vec<PathBuf>,
    /// The mean for image normalization: the model takes (pixel - mean) / std, for pixels from 0 to 255. One number,
    /// or one per channel
    #[arg(long, value_name = "N,N,N", value_delimiter = ',', value_parser = number, allow_hyphen_values = true)]
    mean: Vec<f32>,
    /// The standard deviation that goes with --mean
    #[arg(long, value_name = "N,N,N", value_delimiter = ',', value_parser = number)]
    std: Vec<f32>,
    /// A text file with one token per line, for a text classifier
    #[arg(long, value_name = "FILE")]
    vocabulary: Option<PathBuf>,
    /// What separates the words for a text classifier with one input [default: [^\w\']+]
    #[arg(long, value_name = "REGEX")]
    delimiter_regex: Option<String>,
    /// The sample rate that an audio classifier expects
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// The anchor boxes of a detector that outputs raw boxes and scores: a row of center y, center x, height and
    /// width for each
    #[arg(long, value_name = "FILE.npy")]
    anchors: Option<PathBuf>,
    /// The divisors of the box offsets, as in 10,10,5,5 for SSD
    #[arg(long, value_name = "Y,X,H,W", value_delimiter = ',', value_parser = number)]
    box_scales: Vec<f32>,
    /// The activation that MediaPipe applies to the scores of a segmenter, or of a detector with anchors
    #[arg(long, value_name = "FUNCTION", value_parser = choice::<ScoreActivation>())]
    score_activation: Option<ScoreActivation>,
    /// Which tensor is which, if the names do not tell: BERT's ids, mask and segments; a detector's boxes, classes,
    /// scores and count; or its boxes and scores
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = name)]
    task_ports: Vec<String>,
    /// The model's name
    #[arg(long, value_name = "TEXT")]
    model_name: Option<String>,
    /// A description of the model
    #[arg(long, value_name = "TEXT")]
    model_description: Option<String>,
    /// The model's version
    #[arg(long, value_name = "TEXT")]
    model_version: Option<String>,
    /// The model's author
    #[arg(long, value_name = "TEXT")]
    model_author: Option<String>,
    /// The model's licence
    #[arg(long, value_name = "TEXT")]
    model_license: Option<String>,
}

fn number(text: &str) -> Result<f32, std::num::ParseFloatError> {
    text.trim().parse()
}

fn name(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}

impl From<MetadataFlags> for Metadata {
    fn from(flags: MetadataFlags) -> Self {
        Self {
            task: flags.task,
            labels: flags.labels,
            mean: flags.mean,
            std: flags.std,
            vocabulary: flags.vocabulary,
            delimiter_regex: flags.delimiter_regex,
            sample_rate: flags.sample_rate,
            anchors: flags.anchors,
            box_scales: flags.box_scales,
            score_activation: flags.score_activation,
            task_ports: flags.task_ports,
            model_name: flags.model_name,
            model_description: flags.model_description,
            model_version: flags.model_version,
            model_author: flags.model_author,
            model_license: flags.model_license,
        }
    }
}
