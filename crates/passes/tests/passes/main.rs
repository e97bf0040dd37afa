//! The conversions and their pipelines.

mod control_flow;
mod quantize_stablehlo;
mod snapshots;
mod tf_to_tfl;
