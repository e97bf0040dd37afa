//! The passes that need no other dialect.

mod freeze;
mod global_tensors;
mod lists;
mod regions;
mod shape_inference;
mod state;
mod tables;
mod widen_floats;

pub use freeze::retain_arguments;
pub use global_tensors::{FREEZE_GLOBAL_TENSORS, OPTIMIZE_GLOBAL_TENSORS};
pub use lists::*;
pub use regions::{TO_FUNCTIONS, TO_REGIONS};
pub(crate) use shape_inference::result_types;
pub use shape_inference::{Embedded, SHAPE_INFERENCE, infer_as_tensorflow};
pub use state::LOWER_STATE;
pub use widen_floats::WIDEN_FLOATS;
