//! The tests of the `tfl` crate.

mod algebra;
mod control_nodes;
mod counters;
mod coverage;
mod deduced_bounds;
mod fusions;
mod gpu;
mod in_place;
mod invariants;
mod kernel_call;
mod net;
mod program;
mod raising;
mod runtime;
mod runtime_faults;
mod targets;
mod traced_kernels;
mod transposes;
mod variables;
