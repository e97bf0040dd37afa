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

/// What to write.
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

/// A [`Format`], but for what the output's name says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FormatFamily {
    /// A `.tflite` file.
    #[default]
    Tflite,
    /// StableHLO.
    #[cfg(feature = "stablehlo")]
    Stablehlo,
}

impl Format {
    /// The format of `output`. `version` is the oldest StableHLO that must read an artifact, as in `1.10.0`.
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

/// The signatures that the language model of a Hugging Face folder gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decoding {
    /// The most tokens of a prompt and its replies together. The default is 2,048, or the model's own limit if that
    /// is lower.
    pub context_length: Option<usize>,
    /// How many tokens each prefill signature takes. The default is 128 and 32.
    pub prefill_lengths: Vec<usize>,
}

/// Follows a conversion, to show or to time it.
pub trait Observer: Debug + Send + Sync {
    /// Sees the passes before they run. An error ends the conversion.
    fn before_passes(&self, pipeline: &Pipeline) -> Result<(), Diagnostic>;

    /// Sees the program after each pass.
    fn after_pass(&self, ir: &Ir, finished: Finished);

    /// Hears how long the work around the passes took: `read`, `measure`, `verify` and `write`.
    fn after_step(&self, name: &'static str, time: Duration);

    /// Sees each form on the way to machine code, such as `plan` or `llvm`. Its text is made only if it is displayed.
    fn after_codegen_stage(&self, _name: &'static str, _text: &dyn Display) {}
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
    /// Whether pruned weights are stored without their zeros, where that makes a `.tflite` file smaller.
    pub sparse: bool,
    /// What a `.tflite` file tells MediaPipe Tasks and Android's tools.
    pub metadata: Metadata,
    /// The cache and the signatures of a language model.
    pub decoding: Decoding,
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
    /// What the model's own framework computes. With `verify`, the source and the file must do the same.
    pub recording: Option<Recording>,
    /// What runs the source in its own framework. It gets the calls of `verify` without a file, and the source must
    /// give its results.
    pub framework: Option<Arc<dyn Runtime>>,
    /// What follows the passes as they run.
    pub observer: Option<Arc<dyn Observer>>,
    /// Whether long work says how far it is, if the standard error is a terminal.
    pub shows_progress: bool,
    /// Once another thread sets this, the conversion ends with [`Error::Stopped`](crate::Error::Stopped),
    /// after the pass, sample or slab of weights that it is at.
    pub stop: Option<Arc<AtomicBool>>,
}

impl Options {
    /// Fails if they contradict each other.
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
        } else if quantization.per_tensor.is_some()
            && matches!(quantization.mode, None | Some(Mode::Float16))
        {
            "`per_tensor` needs a `quantize` mode with integer weights"
        } else if quantization.is_reported() && !has_samples {
            "`report` needs `calibration`"
        } else {
            return crate::convert::sparsity::check(self).and_then(|()| self.metadata.check());
        };
        Err(Diagnostic::options(problem))
    }
}
