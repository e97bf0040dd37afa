//! The conversions and their pipelines.

mod control_flow;
mod quantize_stablehlo;
mod tf_to_tfl;
