//! The words by which the command and the Python package name the values of options.

use tensorkiln_ir::Diagnostic;

use crate::{FormatFamily, IoType, Mode, PerTensor, Rnn, ScoreActivation, Task};

/// An option whose values have names, such as [`Mode`].
pub trait Named: Copy + 'static {
    /// Each name with its value and its help text. A name with no help text is an alias.
    const NAMES: &[(&'static str, Self, &'static str)];

    /// Looks up `name`, ignoring case. The error mentions `setting` and lists the valid names.
    fn named(name: &str, setting: &str) -> Result<Self, Diagnostic> {
        let found = Self::NAMES.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name));
        found.map(|&(_, value, _)| value).ok_or_else(|| {
            let listed = Self::NAMES.iter().filter(|(.., meaning)| !meaning.is_empty());
            let listed = Vec::from_iter(listed.map(|&(own, ..)| own)).join(", ");
            Diagnostic::options(format!("invalid value '{name}' for `{setting}`"))
                .help(format!("the values are {listed}"))
        })
    }
}

impl Named for Mode {
    const NAMES: &[(&str, Self, &str)] = &[
        ("float16", Self::Float16, "Float16 quantization: weights in half precision"),
        (
            "dynamic-int8",
            Self::DynamicInt8,
            "Dynamic range quantization: 8-bit weights, and activations quantized at run time; not for StableHLO",
        ),
        (
            "weight-int8",
            Self::WeightInt8,
            "Weight-only quantization: 8-bit weights, and arithmetic in floats",
        ),
        (
            "weight-int4",
            Self::WeightInt4,
            "Weight-only quantization: 4-bit weights, with a scale per block or per channel",
        ),
        (
            "int8",
            Self::Int8,
            "Static quantization: 8-bit weights and activations; needs --calibration",
        ),
        (
            "int16x8",
            Self::Int16x8,
            "Static quantization: 8-bit weights and 16-bit activations; needs --calibration; not for StableHLO",
        ),
    ];
}

impl Named for IoType {
    const NAMES: &[(&str, Self, &str)] = &[
        ("float32", Self::Float32, "32-bit floats"),
        ("float", Self::Float32, ""),
        ("int8", Self::Int8, "Signed 8-bit integers"),
        ("uint8", Self::Uint8, "Unsigned 8-bit integers"),
        ("quantized_uint8", Self::Uint8, ""),
        ("int16", Self::Int16, "Signed 16-bit integers"),
    ];
}

impl Named for PerTensor {
    const NAMES: &[(&str, Self, &str)] = &[
        ("dense", Self::DenseLayers, "Fully connected layers"),
        ("all", Self::AllLayers, "All layers"),
    ];
}

impl Named for Rnn {
    const NAMES: &[(&str, Self, &str)] = &[
        ("loop", Self::Loop, "A WHILE loop, which keeps no state between calls"),
        ("fused", Self::Fused, "The fused LSTM operator, whose state the caller must reset"),
        ("unrolled", Self::Unrolled, "A copy of the cell for each time step"),
    ];
}

impl Named for Task {
    const NAMES: &[(&str, Self, &str)] = &[
        ("image-classifier", Self::ImageClassifier, "From an image to a score per class"),
        ("object-detector", Self::ObjectDetector, "From an image to boxes with classes"),
        ("image-segmenter", Self::ImageSegmenter, "From an image to a score per pixel and class"),
        ("text-classifier", Self::TextClassifier, "From tokens to a score per class"),
        ("audio-classifier", Self::AudioClassifier, "From a waveform to a score per class"),
    ];
}

impl Named for ScoreActivation {
    const NAMES: &[(&str, Self, &str)] = &[
        ("none", Self::None, "The model gives scores"),
        ("sigmoid", Self::Sigmoid, "The model gives the logits of independent classes"),
        (
            "softmax",
            Self::Softmax,
            "The model gives the logits of exclusive classes; only for a segmenter",
        ),
    ];
}

impl Named for FormatFamily {
    const NAMES: &[(&str, Self, &str)] = &[
        (
            "tflite",
            Self::Tflite,
            "A .tflite file, or a .litertlm bundle if the output ends in that",
        ),
        #[cfg(feature = "stablehlo")]
        (
            "stablehlo",
            Self::Stablehlo,
            "Text if the output ends in .mlir, or a portable artifact if it ends in .mlirbc",
        ),
    ];
}
