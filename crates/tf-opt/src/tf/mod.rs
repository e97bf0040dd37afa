//! TensorFlow's passes on `tf`.

mod broadcast_fold;
mod layout;
mod shape_inference;
mod unused_arguments;
mod xla_call_module;

pub use broadcast_fold::BROADCAST_FOLD;
pub use layout::{Direction, LAYOUT_ASSIGNMENT, MOVE_TRANSPOSES, Mover};
pub use shape_inference::SHAPE_INFERENCE;
pub use unused_arguments::REMOVE_UNUSED_ARGUMENTS;
pub use xla_call_module::{DESERIALIZE, SERIALIZE};

use tensorkiln_ir::pass::Pass;

pub(crate) static PASSES: &[&Pass] = &[
    &REMOVE_UNUSED_ARGUMENTS,
    &BROADCAST_FOLD,
    &LAYOUT_ASSIGNMENT,
    &MOVE_TRANSPOSES,
    &SERIALIZE,
    &DESERIALIZE,
    &SHAPE_INFERENCE,
];
