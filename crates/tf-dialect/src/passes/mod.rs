//! The passes that need no other dialect.

mod broadcast_fold;
mod freeze;
mod global_tensors;
mod layout;
mod lists;
mod regions;
mod shape_inference;
mod state;
mod tables;
mod unused_arguments;
mod widen_floats;

pub use broadcast_fold::BROADCAST_FOLD;
pub use global_tensors::{FREEZE_GLOBAL_TENSORS, OPTIMIZE_GLOBAL_TENSORS};
pub use layout::{LAYOUT_ASSIGNMENT, MOVE_TRANSPOSES};
pub use lists::*;
pub use regions::{TO_FUNCTIONS, TO_REGIONS};
pub(crate) use shape_inference::result_types;
pub use shape_inference::{Embedded, SHAPE_INFERENCE, infer_as_tensorflow};
pub use state::LOWER_STATE;
pub use unused_arguments::REMOVE_UNUSED_ARGUMENTS;
pub use widen_floats::WIDEN_FLOATS;
