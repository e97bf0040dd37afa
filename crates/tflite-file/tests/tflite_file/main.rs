//! The tests of the `tflite-file` crate.

mod layout;
mod metadata;
mod round_trip;
mod sparsity;
