//! The options of a conversion.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tensorkiln_ir::pass::{Finished, Pass, Pipeline};
use tensorkiln_ir::{Diagnostic, Ir};

use crate::output::extension;
use crate::{
    Deployment, Metadata, Mode, Quantization, Recording, Rnn, Runtime, Selection, Verification,
};

/// The output format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A `.tflite` file.
    #[default]
    Tflite,
    /// A `.litertlm` bundle, which has a language model's `.tflite` file with its tokenizer and chat template.
    #[cfg(feature = "language")]
    Litertlm,
    /// StableHLO as text.
    #[cfg(feature = "stablehlo")]
    StablehloText,
    /// A portable artifact, which this version of StableHLO and all later ones read.
    #[cfg(feature = "stablehlo")]
    StablehloArtifact(crate::StablehloVersion),
}

/// The value of `--to`. [`Format::of`] combines it with the extension of the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FormatFamily {
    /// A `.tflite` file, bare or in a `.litertlm` bundle.
    #[default]
    Tflite,
    /// StableHLO, as text or as a portable artifact.
    #[cfg(feature = "stablehlo")]
    Stablehlo,
}

impl Format {
    /// Picks the format from the extension of `output`. `version` is the oldest StableHLO that must be able to read
    /// an artifact, such as `1.10.0`.
    pub fn of(
        family: FormatFamily,
        output: &Path,
        version: Option<&str>,
    ) -> Result<Self, Diagnostic> {
        match (family, extension(output).as_deref(), version) {
            #[cfg(feature = "stablehlo")]
            (FormatFamily::Stablehlo, Some("mlirbc"), version) => {
                let version = version.map(str::parse).transpose();
                let invalid = |why| Diagnostic::options(why).context("invalid `stablehlo_version`");
                Ok(Self::StablehloArtifact(version.map_err(invalid)?.unwrap_or_default()))
            }
            (_, _, Some(_)) => Err(Diagnostic::options(
                "`stablehlo_version` needs `to` stablehlo and an output that ends in .mlirbc",
            )),
            #[cfg(feature = "stablehlo")]
            (FormatFamily::Stablehlo, Some("mlir"), _) => Ok(Self::StablehloText),
            #[cfg(feature = "stablehlo")]
            (FormatFamily::Stablehlo, ..) => Err(Diagnostic::options(
                "end the output in .mlir for text, or in .mlirbc for a portable artifact",
            )),
            #[cfg(feature = "language")]
            (FormatFamily::Tflite, Some("litertlm"), _) => Ok(Self::Litertlm),
            (FormatFamily::Tflite, ..) => Ok(Self::Tflite),
        }
    }

    /// Fails if a `.tflite` file would get the extension of another format.
    pub(crate) fn check_extension(self, output: &Path) -> Result<(), Diagnostic> {
        let Some(extension) = extension(output).filter(|_| self == Self::Tflite) else {
            return Ok(());
        };
        let help = match extension.as_str() {
            "mlir" | "mlirbc" => "pass `to` stablehlo, or end it in .tflite",
            "o" | "a" | "so" => "use `compile` for machine code, or end it in .tflite",
            "onnx" | "pb" | "pt2" => "end it in .tflite",
            _ => return Ok(()),
        };
        let problem = format!("the output would be a .tflite file, but ends in .{extension}");
        Err(Diagnostic::options(problem).help(help))
    }

    /// Whether it is a `.tflite` file, bare or in a bundle.
    pub(crate) fn is_for_litert(self) -> bool {
        match self {
            Self::Tflite => true,
            #[cfg(feature = "language")]
            Self::Litertlm => true,
            #[cfg(feature = "stablehlo")]
            Self::StablehloText | Self::StablehloArtifact(_) => false,
        }
    }
}

/// The sizes of the KV cache and the prefill signatures, for a language model in a Hugging Face folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decoding {
    /// The most tokens of a prompt and its replies together. The default is 2,048, or the model's own limit if that
    /// is lower.
    pub context_length: Option<usize>,
    /// How many tokens each prefill signature takes. The default is 128 and 32.
    pub prefill_lengths: Vec<usize>,
}

/// Callbacks for tracing or timing a conversion.
pub trait Observer: Debug + Send + Sync {
    /// Called with the pipeline before it runs. An error aborts the conversion.
    fn before_passes(&self, pipeline: &Pipeline) -> Result<(), Diagnostic>;

    /// Called with the program after each pass.
    fn after_pass(&self, ir: &Ir, finished: Finished);

    /// Called with the duration of each step outside the pipeline: `read`, `measure`, `compile`, `verify` and
    /// `write`.
    fn after_step(&self, name: &'static str, time: Duration);

    /// Called after each stage of code generation, such as `plan` or `llvm`. `text` is rendered only if it is
    /// displayed.
    fn after_codegen_stage(&self, _name: &'static str, _text: &dyn Display) {}
}

/// Options for [`convert`](crate::convert). The default converts the whole model to a `.tflite` file, and keeps its
/// types and shapes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which part of the model to convert.
    pub selection: Selection,
    /// The output format.
    pub format: Format,
    /// How recurrent layers are converted for a `.tflite` file.
    pub rnn: Rnn,
    /// Whether unknown TensorFlow and ONNX operators become custom ops of a `.tflite` file instead of errors.
    pub allow_custom_ops: bool,
    /// The inputs and outputs of a `.tflite` file whose axis 1 moves to the end, by name. Input shapes
    /// are given in the source's layout, and calibration samples in the new one.
    pub channels_last: Vec<String>,
    /// Whether pruned weights are stored without their zeros, where that makes a `.tflite` file smaller.
    pub sparse: bool,
    /// The model metadata for MediaPipe Tasks and Android's tools.
    pub metadata: Metadata,
    /// The cache and the signatures of a language model.
    pub decoding: Decoding,
    /// How to quantize.
    pub quantization: Quantization,
    /// The deployment targets of a `.tflite` file.
    pub deployment: Deployment,
    /// Passes of your own. They run on the `tfl` or StableHLO ops after the usual optimizations, and
    /// before fitting a target and quantizing.
    pub passes: Vec<&'static Pass>,
    /// If set, the converted model is compared with the source on these inputs, and written only if they match.
    pub verify: Option<Verification>,
    /// The real runtimes on which `verify` also runs a `.tflite` file.
    pub runtimes: Vec<Arc<dyn Runtime>>,
    /// Calls that were recorded in the model's own framework. With `verify`, the source and the file must reproduce
    /// them.
    pub recording: Option<Recording>,
    /// Runs the source in its own framework. It gets the calls of `verify` with no file, and the imported source must
    /// match its results.
    pub framework: Option<Arc<dyn Runtime>>,
    /// Receives each pass and step as it finishes.
    pub observer: Option<Arc<dyn Observer>>,
    /// Whether to show a progress bar when the standard error is a terminal.
    pub shows_progress: bool,
    /// A cancellation flag. Once another thread sets it, the conversion ends with
    /// [`Error::Stopped`](crate::Error::Stopped) after the current pass, sample or slab of weights.
    pub stop: Option<Arc<AtomicBool>>,
}

impl Options {
    /// Fails if the options contradict each other, whatever the model.
    pub fn check(&self) -> Result<(), Diagnostic> {
        let Self { deployment, quantization, .. } = self;
        let is_tflite = self.format.is_for_litert();
        let has_samples = quantization.calibration.is_some();
        let needs_micro = deployment.max_ram.is_some() || deployment.op_resolver.is_some();
        let problem = if !is_tflite && (self.rnn != Rnn::Loop || self.allow_custom_ops) {
            "`rnn` and `allow_custom_ops` apply only to a .tflite file"
        } else if !is_tflite && (!deployment.targets.is_empty() || deployment.c_array.is_some()) {
            "`target` and `c_array` apply only to a .tflite file"
        } else if self.format != Format::Tflite && (self.sparse || self.metadata.is_wanted()) {
            "`sparse`, `task` and other metadata apply only to a .tflite file"
        } else if needs_micro && deployment.micro().is_none() {
            "`max_ram` and `op_resolver` need `target` micro"
        } else if quantization.min_snr.is_some_and(f64::is_finite) && !has_samples {
            "`min_snr` needs `calibration`"
        } else if !quantization.feedback.is_empty()
            && !has_samples
            && quantization.statistics.is_none()
        {
            "`feedback` needs `calibration`"
        } else if quantization.integer_only
            && quantization.mode.is_some_and(|mode| !matches!(mode, Mode::Int8 | Mode::Int16x8))
        {
            "`integer_only` needs `quantize` int8 or int16x8"
        } else if quantization.per_tensor.is_some() && quantization.mode.is_none() {
            "`per_tensor` needs `quantize`"
        } else if quantization.is_reported() && !has_samples {
            "`report` needs `calibration`"
        } else {
            return crate::convert::sparsity::check(self).and_then(|()| self.metadata.check());
        };
        Err(Diagnostic::options(problem))
    }
}
