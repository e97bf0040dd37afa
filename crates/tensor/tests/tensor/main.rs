//! The tests of this crate, in one binary.

mod gradients;
mod kernels;
mod requantize;
