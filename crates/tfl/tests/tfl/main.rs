//! The tests of the `tfl` crate.

mod algebra;
mod alternatives;
mod counters;
mod deduced_bounds;
mod fusions;
mod gpu;
mod in_place;
mod invariants;
mod net;
mod pinning;
mod program;
mod quantized;
mod runtime;
mod runtime_faults;
mod targets;
mod transposes;
mod variables;
