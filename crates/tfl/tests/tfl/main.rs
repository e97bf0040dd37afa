//! The tests of the `tfl` crate.

mod fusions;
mod net;
mod runtime;
