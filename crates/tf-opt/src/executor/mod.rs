//! TensorFlow's passes on the devices of `tf_executor` graphs.

mod islands;
mod launches;
mod tpu_coarsening;

pub use islands::{PARALLEL_EXECUTE_TO_ISLANDS, REPLICATE_TO_ISLAND};
pub use launches::LAUNCH_TO_ATTRIBUTE;
pub use tpu_coarsening::TPU_V1_ISLAND_COARSENING;

use tensorkiln_ir::pass::Pass;

pub(crate) static PASSES: &[&Pass] = &[
    &TPU_V1_ISLAND_COARSENING,
    &LAUNCH_TO_ATTRIBUTE,
    &REPLICATE_TO_ISLAND,
    &PARALLEL_EXECUTE_TO_ISLANDS,
];
