//! jax2tf and Keras put a StableHLO artifact into a TensorFlow graph as one op.

mod inline;
mod program;

pub use inline::INLINE;
pub use program::{MAIN, Program};

use tensorkiln_ir::Registry;
use {tensorkiln_stablehlo as hlo, tensorkiln_tf_dialect as tf};

pub(crate) fn register(registry: Registry) -> Registry {
    hlo::register(registry).with_dialect(&tf::DIALECT).with_passes(&[&INLINE])
}
