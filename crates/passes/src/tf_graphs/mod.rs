//! From TensorFlow's graphs to plain functions of `tf` ops, which run or go on to another dialect.

mod functionalize;
mod prepare;
mod variables;

pub use functionalize::FUNCTIONALIZE;
pub use prepare::PREPARE;
use variables::CHECK_VARIABLES;

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult, Pipeline};
use tensorkiln_ir::{Ir, OpId, Registry, transforms};
use {tensorkiln_tf_dialect as tf, tensorkiln_tf_executor as executor};

/// Infers shapes, folds constants and simplifies control flow, for as long as one helps the next.
pub static RESOLVE: Pass = Pass::new(
    "tf-resolve",
    Anchor::Module,
    "Infer shapes, fold and inline known branches until nothing changes",
    resolve,
);

/// Lowers tensor lists, and resolves before and after. It does nothing to a module that has none.
pub(crate) static RESOLVE_LISTS: Pass =
    Pass::new("tf-resolve-lists", Anchor::Module, "Lower tensor lists", |ir, module, context| {
        let is_list_op = |op| {
            ["tf.TensorList", "tf.TensorArray"].iter().any(|start| ir.name(op).starts_with(start))
        };
        if ir.walk(module).into_iter().any(is_list_op) {
            resolve(ir, module, context)?;
            tf::passes::LOWER_TENSOR_LISTS.run_on(ir, module, context)?;
            resolve(ir, module, context)?;
            CHECK_VARIABLES.run_on(ir, module, context)?;
        }
        Ok(())
    });

fn resolve(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    loop {
        tf::passes::SHAPE_INFERENCE.run_on(ir, module, context)?;
        transforms::CANONICALIZE.run_on(ir, module, context)?;
        if !transforms::simplify_control_flow(ir, module) {
            // Folding has made more sizes known.
            return tf::passes::SHAPE_INFERENCE.run_on(ir, module, context);
        }
    }
}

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

/// What follows [`freezing`]: to ops that each have a definition, and the most refined types.
pub fn resolving() -> Pipeline {
    Pipeline::of(&[&RESOLVE, &RESOLVE_LISTS, &CHECK_VARIABLES])
}

pub(crate) fn register(registry: Registry) -> Registry {
    [&tf::DIALECT, &tf::saved_model::DIALECT, &executor::DIALECT, &executor::tfg::DIALECT]
        .into_iter()
        .fold(registry, Registry::with_dialect)
        .with_passes(&[&FUNCTIONALIZE, &PREPARE, &RESOLVE])
}
