//! The passes of TensorFlow's quantizers, which work on casts and statistics ops.

pub mod annotations;
mod import;
mod spots;
pub mod stablehlo;
pub mod tf;

use tensorkiln_ir::pass::Pass;

pub(crate) static PASSES: &[&Pass] = &[
    &stablehlo::LIFT_SPOTS,
    &stablehlo::INSERT_WEIGHT_PARAM,
    &stablehlo::QUANTIZE,
    &stablehlo::MERGE_FUSION_WITH_DEQUANTIZE,
    &stablehlo::WRAP_IN_CALLS,
    &tf::LIFT_SPOTS,
    &tf::LIFT_WEIGHTED_OPS,
    &tf::PREPROCESS,
    &tf::QUANTIZE,
    &tf::QUANTIZE_WEIGHTS,
    &tf::MERGE_SAVE_FUNCTION,
];
