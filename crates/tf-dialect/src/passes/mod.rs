//! The passes that need no other dialect.

mod freeze;
mod global_tensors;
mod shape_inference;

pub use global_tensors::{FREEZE_GLOBAL_TENSORS, OPTIMIZE_GLOBAL_TENSORS};
pub use shape_inference::SHAPE_INFERENCE;
