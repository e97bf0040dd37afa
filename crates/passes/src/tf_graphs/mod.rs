//! From TensorFlow's graphs to plain functions of `tf` ops, which run or go on to another dialect.

mod functionalize;
mod prepare;
mod training;
mod variables;

use functionalize::FUNCTIONALIZE;
use prepare::PREPARE;
pub(crate) use variables::CHECK_VARIABLES;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::{Registry, transforms};
use {tensorkiln_tf_dialect as tf, tensorkiln_tf_executor as executor};

/// To functions without calls, whose control flow has regions and in which the variables that are
/// only read are constants.
pub fn freezing() -> Pipeline {
    let to_plain_functions = Pipeline::of(&[
        &executor::passes::GRAPH_PRUNING,
        &FUNCTIONALIZE,
        &executor::passes::ISLAND_COARSENING,
        &executor::passes::TO_FUNCTIONAL,
        &tf::passes::TO_REGIONS,
        &transforms::INLINE,
        &PREPARE,
        &transforms::SYMBOL_DCE,
        &tf::passes::OPTIMIZE_GLOBAL_TENSORS,
    ]);
    to_plain_functions
        .then_with(&tf::passes::FREEZE_GLOBAL_TENSORS, "allow-mutable-tensors")
        .expect("the pass has this option")
        .then(Pipeline::of(&[&tf::passes::LOWER_STATE]))
}

pub(crate) fn register(registry: Registry) -> Registry {
    [&tf::DIALECT, &tf::saved_model::DIALECT, &executor::DIALECT, &executor::tfg::DIALECT]
        .into_iter()
        .fold(registry, Registry::with_dialect)
        .with_passes(&[&FUNCTIONALIZE, &PREPARE, &CHECK_VARIABLES])
}
