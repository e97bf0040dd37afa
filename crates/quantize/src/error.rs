use tensorkiln_ir::{Diagnostic, Diagnostics, tensor};
use thiserror::Error;

const WAY_OUT: &str = "  way out: --min-snr 20 makes the layers more precise that need it, and so do a wider mode or a \
    recipe. Check that the samples and any given ranges are typical. --min-snr off writes the model anyway";

/// Why a program could not be quantized, or a file about that could not be read.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum Error {
    /// There are no samples for what is named.
    #[error(
        "{0} needs samples of the inputs; pass --calibration with an .npz file that has an array per input"
    )]
    NeedsSamples(&'static str),
    /// The backend has no such scheme.
    #[error("the layer {layer:?} cannot be {scheme}: {why}")]
    Scheme {
        /// The layer's name.
        layer: String,
        /// What was asked for it.
        scheme: crate::Scheme,
        /// What the backend lacks.
        why: &'static str,
    },
    /// Neither samples nor statistics give the named tensor a range.
    #[error("the tensor {0:?} has no range; add it to the statistics, or pass --calibration")]
    NoRange(String),
    /// The named layer has an infinity or NaN among its weights.
    #[error("the weights of {0:?} are not all finite; leave that layer out with a recipe")]
    NotFinite(String),
    /// No choice of schemes gives the wanted signal-to-noise ratio.
    #[error(
        "{wanted} dB is out of reach: with every layer in floats the worst output has {best:.1} dB; widen --io-type"
    )]
    OutOfReach {
        /// The ratio that was asked for, in decibels.
        wanted: f64,
        /// The best that was found.
        best: f64,
    },
    /// The program fails on a sample, counted from 1.
    #[error("sample {number} does not run: {cause}")]
    Sample {
        /// Its position.
        number: usize,
        /// The op that failed, and why.
        cause: Diagnostic,
    },
    /// An output is mostly noise.
    #[error("quantizing ruins the model, so nothing was written:\n{0}{WAY_OUT}")]
    Ruined(Box<crate::Ruin>),
    /// The quantized program fails on a sample on which the source runs.
    #[error("quantizing breaks the model, so nothing was written:\n  {0}\n{WAY_OUT}")]
    Broken(Diagnostic),
    /// A recipe or statistics do not parse.
    #[error("this is not JSON of the form that docs/quantization.md shows: {0}")]
    Json(#[from] serde_json::Error),
    /// One of their entries, counted from 1, makes no sense.
    #[error("{part} {number}: {problem}")]
    Entry {
        /// What such an entry is called.
        part: &'static str,
        /// Its position.
        number: usize,
        /// What is wrong with it.
        problem: String,
    },
    /// Statistics have a later format.
    #[error("these statistics are in format {0}, which needs a later Tensorkiln")]
    Format(u32),
    /// A range is backwards or not finite.
    #[error("{} to {} is not a finite range", .0.low, .0.high)]
    Range(crate::Range),
    /// What a [`Progress`](crate::Progress) gives to end the work.
    #[error("it was stopped")]
    Stopped,
    /// A rewrite failed.
    #[error(transparent)]
    Program(#[from] Diagnostics),
    /// A computation on weights failed.
    #[error(transparent)]
    Tensor(#[from] tensor::Error),
}
