//! The errors of quantization, and of reading recipes and statistics.

use tensorkiln_ir::{Diagnostic, Diagnostics, ErrorKind, tensor};
use thiserror::Error;

const WAY_OUT: &str = "  way out: `min_snr` 20 makes the layers more precise that need it, and so do a wider mode or a \
    recipe. Check that the samples and any given ranges are typical. `min_snr` off writes the model anyway";

/// Why a program could not be quantized, or a file about that could not be read.
#[derive(Debug, Error)]
#[error("{}", self.diagnostic())]
#[non_exhaustive]
pub enum Error {
    /// There are no samples for what is named.
    NeedsSamples(&'static str),
    /// The backend has no such scheme.
    Scheme {
        /// The layer's name.
        layer: String,
        /// What was asked for it.
        scheme: crate::Scheme,
        /// What the backend lacks.
        why: &'static str,
    },
    /// Neither samples nor statistics give the named tensor a range.
    NoRange(String),
    /// An input is zero in every sample.
    AlwaysZero {
        /// Its name.
        input: String,
        /// That of its tensor, by which statistics know it.
        tensor: String,
    },
    /// The named layer has an infinity or NaN among its weights.
    NotFinite(String),
    /// No choice of schemes gives the wanted signal-to-noise ratio.
    OutOfReach(Box<crate::Shortfall>),
    /// Only integers are allowed, but ops stay in floats. Each entry names some, with the reason.
    NotIntegers(Vec<String>),
    /// The program fails on a sample, counted from 1.
    Sample {
        /// Its position.
        number: usize,
        /// The op that failed, and why.
        cause: Diagnostic,
    },
    /// An output is mostly noise.
    Ruined(Box<crate::Ruin>),
    /// The quantized program fails on a sample on which the source runs.
    Broken(Diagnostic),
    /// A recipe or statistics do not parse.
    Json(#[from] serde_json::Error),
    /// One of their entries, counted from 1, makes no sense.
    Entry {
        /// What such an entry is called.
        part: &'static str,
        /// Its position.
        number: usize,
        /// What is wrong with it.
        problem: Diagnostic,
    },
    /// Statistics have a later format.
    Format(u32),
    /// A range is backwards or not finite.
    Range(crate::Range),
    /// What a [`Progress`](crate::Progress) gives to end the work.
    Stopped,
    /// A rewrite failed.
    Program(#[from] Diagnostics),
    /// A computation on weights failed.
    Tensor(#[from] tensor::Error),
}

impl Error {
    fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::NeedsSamples(what) => {
                Diagnostic::options(format!("{what} needs samples of the inputs"))
                    .help("pass `calibration` with an .npz file that has an array per input")
            }
            Self::Scheme { layer, scheme, why } => Diagnostic::unsupported(why)
                .context(format!("the layer {layer:?} cannot be {scheme}")),
            Self::NoRange(tensor) => {
                Diagnostic::options(format!("the tensor {tensor:?} has no range"))
                    .help("add it to the statistics, or pass `calibration`")
            }
            Self::AlwaysZero { input, tensor } => {
                Diagnostic::options(format!("the input {input:?} is zero in every sample, so its range is unknown")).help(format!(
                    "if it is a streaming model's state, name the output that feeds it with `feedback`; \
                     or else calibrate on real values, or give {tensor:?} a range in `statistics`"
                ))
            }
            Self::NotFinite(layer) => {
                Diagnostic::unsupported(format!("the weights of {layer:?} are not all finite"))
                    .help("leave that layer out with a recipe")
            }
            Self::OutOfReach(shortfall) => Diagnostic::options(format!(
                "{shortfall}  way out: lower `min_snr`, widen `io_type`, or allow floats by not asking for `integer_only`"
            )),
            Self::NotIntegers(reasons) => Diagnostic::unsupported(format!(
                "not all of the model can run on integers, so nothing was written:\n  {}\n  \
                 way out: allow floats by not asking for `integer_only`, or spare those layers with a recipe",
                reasons.join("\n  ")
            )),
            Self::Sample { number, cause } => {
                Diagnostic::new(cause.kind, cause).context(format!("sample {number} does not run"))
            }
            Self::Ruined(ruin) => Diagnostic::options(format!(
                "quantizing ruins the model, so nothing was written:\n{ruin}{WAY_OUT}"
            )),
            Self::Broken(cause) => Diagnostic::new(
                ErrorKind::Execution,
                format!(
                    "quantizing breaks the model, so nothing was written:\n  {cause}\n{WAY_OUT}"
                ),
            ),
            Self::Json(cause) => Diagnostic::invalid(cause)
                .context("this is not JSON of the form that docs/quantization.md shows"),
            Self::Entry { part, number, problem } => {
                problem.clone().context(format!("{part} {number}"))
            }
            Self::Format(format) => Diagnostic::unsupported(format!(
                "these statistics are in format {format}, which needs a later Tensorkiln"
            )),
            Self::Range(range) => Diagnostic::invalid(format!(
                "{} to {} is not a finite range",
                range.low, range.high
            )),
            Self::Stopped => Diagnostic::new(ErrorKind::Execution, "it was stopped"),
            Self::Program(errors) => Diagnostic::invalid(errors),
            Self::Tensor(error) => error.clone().into(),
        }
    }
}

/// The errors of [`Error::Program`] stay apart, each with its own kind and place.
impl From<Error> for Diagnostics {
    fn from(error: Error) -> Self {
        match error {
            Error::Program(errors) => errors,
            other => other.diagnostic().into(),
        }
    }
}
