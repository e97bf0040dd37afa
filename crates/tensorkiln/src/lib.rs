//! Converts TensorFlow, Keras and JAX models to `.tflite`, without TensorFlow. [`convert`] takes the path of a
//! SavedModel, a GraphDef, StableHLO or a `.tflite` file, and has the [`Options`] of the `tensorkiln` command.
//!
//! ```
//! let folder = tempfile::tempdir()?;
//! let (model, output) = (folder.path().join("tanh.mlir"), folder.path().join("tanh.tflite"));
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
mod channels_last;
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "native")]
mod compile;
mod convert;
mod deployment;
mod error;
mod input;
mod inspect;
mod model;
mod options;
mod output;
mod port_order;
mod progress;
mod quantization;
mod sample_lists;
mod samples;
mod summary;
mod verify;

pub use arrays::{Arrays, parse_npy, read_npz, write_npz};
#[cfg(feature = "native")]
pub use compile::{CompileOptions, CompileSummary, compile};
pub use convert::{convert, convert_to_bytes};
pub use deployment::Deployment;
pub use error::Error;
pub use input::Source;
pub use inspect::{Inspection, Layer, inspect};
pub use model::Model;
pub use options::{Format, Options};
pub use quantization::{PerTensor, Quantization};
#[doc(hidden)]
pub use sample_lists::name_listed_samples;
pub use samples::Calibration;
pub use summary::{GraphSummary, Summary, TensorSummary};
pub use tensorkiln_ir as ir;
pub use tensorkiln_passes::pipelines::Rnn;
pub use tensorkiln_quantize::{
    Accuracy, IoType, LayerNoise, Mode, OutputAccuracy, Range, Report, Score,
};
pub use tensorkiln_stablehlo::vhlo::Version as StablehloVersion;
pub use tensorkiln_tf_import::{Selection, write_graph_def};
pub use tensorkiln_tfl::kernels::{Month, Release};
pub use tensorkiln_tfl::target::Target;
#[doc(hidden)]
pub use verify::ChildRuntime;
pub use verify::{
    Culprit, Finding, Invocation, Mismatch, OutputNoise, Runtime, RuntimeCheck, RuntimeError,
    Trial, Verification, Verified,
};

/// Every dialect and pass: those of the conversions, and those that match TensorFlow's `tf-opt`.
pub fn registry() -> ir::Registry {
    tensorkiln_tf_opt::register(tensorkiln_passes::registry())
}
