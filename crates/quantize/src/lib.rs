//! Post-training quantization: turns a program on floats into one on integers, in any dialect that is a [`Backend`].
//!
//! A [`Recipe`] gives each layer a [`Scheme`]. The [`Quantizer`] has the backend rewrite what its integer
//! kernels lack, gathers [`Statistics`] by running samples, chooses a range for each group of tensors that
//! must share a scale, and stores every tensor as its op needs it.
//!
//! ```
//! use tensorkiln_quantize::{Mode, Recipe, Scheme};
//!
//! let exceptions = Recipe::from_json(r#"[{"regex": "head", "operation": "*", "algorithm_key": "no_quantize"}]"#)?;
//! let recipe = Recipe::of(Mode::Int8.into()).then(exceptions);
//! assert_eq!(recipe.scheme("CONV_2D", "head/conv;", true), Scheme::Float);
//! assert_eq!(recipe.scheme("CONV_2D", "stem/conv;", true), Mode::Int8.into());
//! # Ok::<(), tensorkiln_quantize::Error>(())
//! ```

mod accuracy;
mod apply;
mod backend;
mod calibrate;
mod clipping;
mod compensate;
mod declared;
mod detections;
mod drift;
mod equalize;
mod error;
mod exempt;
mod gather;
mod groups;
mod histogram;
mod holdout;
mod layers;
mod noise;
mod notes;
mod paired;
mod partition;
mod precedent;
mod program;
mod quantizer;
mod range;
mod recipe;
mod report;
mod samples;
mod scheme;
mod search;
mod sensitivity;
mod statistics;
mod store;
mod stream;
mod ties;
mod tokens;
mod verdict;
mod weights;

pub use accuracy::{
    Accuracy, OutputAccuracy, OutputKind, RUINED_BELOW, RowAccuracy, Score, least_accepted,
};
pub use backend::{Backend, Channels, RangeOf, Weights, Work};
pub use declared::Declared;
pub use detections::{DetectionList, Detections};
pub use error::Error;
pub use layers::Layers;
pub use notes::listing;
pub use program::likely_sizes;
pub use quantizer::{Quantized, Quantizer};
pub use range::Range;
pub use recipe::Recipe;
pub use report::{LayerNoise, Report};
pub use samples::{Progress, Sample};
pub use scheme::{Granularity, IoType, Method, Mode, Scheme, WeightFormat};
pub use search::DEFAULT_GOAL;
pub use statistics::Statistics;
pub use stream::Feedback;
pub use verdict::{Ruin, Shortfall};
pub use weights::spanning_type;

type Result<T, E = Error> = std::result::Result<T, E>;
