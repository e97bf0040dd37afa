//! Converts models for LiteRT, without their frameworks. [`convert`] takes the path of a SavedModel, a GraphDef,
//! StableHLO, a `.pt2`, ONNX or `.tflite` file, or a Hugging Face folder, and has the [`Options`] of the command.
//! A [`Compiler`] does the same with further dialects and [front ends](Frontend), and from an [`Ir`](ir::Ir).
//!
//! ```
//! let folder = tempfile::tempdir()?;
//! let model = folder.path().join("tanh.mlir");
//! let output = folder.path().join("tanh.tflite");
//! std::fs::write(&model, "func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
//!     %y = stablehlo.tanh %x : tensor<?x4xf32>
//!     return %y : tensor<?x4xf32>
//! }")?;
//!
//! let mut options = tensorkiln::Options::default();
//! options.verify = Some(tensorkiln::Verification::Random);
//! let summary = tensorkiln::convert(model, output, &options)?;
//! assert_eq!(summary.ops, [("tanh", 1)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arrays;
mod c_sources;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "native")]
mod compile;
mod compiler;
mod convert;
mod deployment;
mod error;
pub mod frontend;
mod inspect;
mod job;
#[cfg(feature = "language")]
mod language;
mod metadata;
mod model;
mod names;
mod options;
mod output;
mod progress;
mod quantization;
mod samples;
mod signatures;
mod summary;
mod tflite_convert;
mod verify;

pub use arrays::{Arrays, parse_npy, read_npz, write_npz};
#[cfg(feature = "native")]
pub use compile::{CompileOptions, CompileSummary, compile};
pub use compiler::{Compiler, Input, registry};
pub use convert::{convert, convert_to_bytes};
pub use deployment::{Deployment, parse_size};
pub use error::Error;
pub use frontend::Frontend;
pub use inspect::{Inspection, Layer, inspect};
pub use metadata::{Metadata, MetadataSummary, ScoreActivation, Task};
pub use model::Model;
pub use names::Named;
pub use options::{Decoding, Format, FormatFamily, Observer, Options};
pub use quantization::{PerTensor, Quantization};
pub use samples::Calibration;
pub use summary::{BundleSummary, GraphSummary, Summary, TensorSummary};
pub use tensorkiln_ir::{self as ir, Selection};
pub use tensorkiln_nn as nn;
pub use tensorkiln_passes::to_tfl::Rnn;
pub use tensorkiln_quantize::{
    Accuracy, IoType, LayerNoise, Mode, OutputAccuracy, Range, Report, RowAccuracy, Score,
};
#[cfg(feature = "stablehlo")]
pub use tensorkiln_stablehlo::vhlo::Version as StablehloVersion;
#[cfg(feature = "tensorflow")]
pub use tensorkiln_tf_import::write_graph_def;
pub use tensorkiln_tfl::kernels::{Month, Release};
pub use tensorkiln_tfl::target::Target;
pub use tflite_convert::TfliteConvertOptions;
pub use verify::{
    ChildRuntime, Culprit, Finding, Invocation, Mismatch, OutputNoise, Perplexity, RecordedCall,
    Recording, Runtime, RuntimeCheck, RuntimeError, Trial, Verification, Verified,
};
