//! What a conversion is asked to do.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tensorkiln_ir::pass::Pass;

use crate::{Deployment, Quantization, Rnn, Runtime, Selection, StablehloVersion, Verification};

/// What to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A `.tflite` file.
    #[default]
    Tflite,
    /// StableHLO as text.
    StablehloText,
    /// A portable artifact, which this version of StableHLO and all later ones read.
    StablehloArtifact(StablehloVersion),
}

/// How to convert. The default converts the whole model, as it is declared, to `.tflite`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which part of the model to convert.
    pub selection: Selection,
    /// What to write.
    pub format: Format,
    /// What becomes of recurrent layers in a `.tflite` file.
    pub rnn: Rnn,
    /// Whether TensorFlow ops of unknown kinds become custom ops of a `.tflite` file instead of errors.
    pub allow_custom_ops: bool,
    /// The inputs and outputs of a `.tflite` file whose axis 1 moves to the end, by name. Input shapes
    /// are given in the source's layout, and calibration samples in the new one.
    pub channels_last: Vec<String>,
    /// How to quantize.
    pub quantization: Quantization,
    /// Where a `.tflite` file is to run.
    pub deployment: Deployment,
    /// Passes of your own. They run on the `tfl` or StableHLO ops after the usual optimizations, and
    /// before fitting a target and quantizing.
    pub passes: Vec<&'static Pass>,
    /// If given, the file is written only if it computes what the source does on these inputs.
    pub verify: Option<Verification>,
    /// The real runtimes on which `verify` also runs a `.tflite` file.
    pub runtimes: Vec<Arc<dyn Runtime>>,
    /// Whether long work says how far it is, if the standard error is a terminal.
    pub shows_progress: bool,
    /// Once another thread sets this, the conversion ends with [`Error::Stopped`](crate::Error::Stopped),
    /// after the pass, sample or slab of weights that it is at.
    pub stop: Option<Arc<AtomicBool>>,
}
