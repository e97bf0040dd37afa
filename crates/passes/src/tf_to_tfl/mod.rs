//! From TensorFlow's ops to LiteRT's. The rules are in a file per op family.

/// Rules that map each field of a `tf` op to a `tfl` op, written `tf op { fields } => tfl op`.
macro_rules! renames {
    ($($source:ident $fields:tt => $target:expr;)*) => {
        [$(Rule::new(concat!("lower_", stringify!($source)), |rw, tf::$source $fields| {
            rw.replace_with($target)
        })),*]
    };
}

mod convolution;
mod einsum;
mod elementwise;
mod indexing;
mod layout;
mod linear;
mod normalization;
mod prepare;
mod reduction;
mod values;

pub use prepare::PREPARE;

use tensorkiln_ir::pass::{Anchor, Pass, Pipeline};
use tensorkiln_ir::{Registry, transforms};
use {tensorkiln_tf_dialect as tf, tensorkiln_tf_executor as executor, tensorkiln_tfl as tfl};

/// Replaces `tf` ops with `tfl` ops, and folds constants. It leaves the ops that it cannot convert,
/// and records why for `tfl-runtime-verify` to report.
pub static LEGALIZE: Pass = Pass::new(
    "tfl-legalize-tf",
    Anchor::Function,
    "Convert tf ops to tfl ops",
    |ir, function, context| {
        let families = [
            convolution::rules(),
            einsum::rules(),
            elementwise::rules(),
            indexing::rules(),
            layout::rules(),
            linear::rules(),
            normalization::rules(),
            reduction::rules(),
            values::rules(),
        ];
        context.convert(ir, function, families.into_iter().flatten().collect())
    },
);

/// The whole [`pipeline`] as one pass.
pub static PIPELINE: Pass = Pass::new(
    "tf-to-tfl-pipeline",
    Anchor::Module,
    "Convert a TensorFlow model to tfl ops",
    |ir, _, _| pipeline().run(ir),
);

/// The first part of the [`pipeline`]: from `tf_executor` graphs to plain functions of `tf` ops, in
/// which the variables that are only read are constants.
pub fn freezing() -> Pipeline {
    let to_plain_functions = Pipeline::of(&[
        &executor::passes::GRAPH_PRUNING,
        &executor::passes::ISLAND_COARSENING,
        &executor::passes::TO_FUNCTIONAL,
        &transforms::INLINE,
        &PREPARE,
        &transforms::SYMBOL_DCE,
        &tf::passes::OPTIMIZE_GLOBAL_TENSORS,
    ]);
    // A variable that is written stays, so that its ops are reported with all the others.
    to_plain_functions
        .then_with(&tf::passes::FREEZE_GLOBAL_TENSORS, "allow-mutable-tensors")
        .expect("the pass has this option")
}

/// The second part of the [`pipeline`]: from `tf` ops to `tfl` ops that are yet to be optimized.
pub fn lowering() -> Pipeline {
    Pipeline::of(&[
        &tf::passes::SHAPE_INFERENCE,
        &transforms::CANONICALIZE,
        // Folding has made more sizes known.
        &tf::passes::SHAPE_INFERENCE,
        &tfl::passes::RECOVER_ACTIVATIONS,
        &LEGALIZE,
    ])
}

/// From `tf_executor` graphs, or plain `tf` ops, to `tfl` ops that LiteRT can run.
pub fn pipeline() -> Pipeline {
    freezing().then(lowering()).then(tfl::passes::finishing())
}

pub(crate) fn register(registry: Registry) -> Registry {
    [&tf::DIALECT, &tf::saved_model::DIALECT, &executor::DIALECT, &tfl::DIALECT]
        .into_iter()
        .fold(registry, Registry::with_dialect)
        .with_passes(&[&PREPARE, &LEGALIZE, &PIPELINE])
}

/// What every family's rules need.
mod prelude {
    pub(super) use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
    pub(super) use tensorkiln_ir::tensor::{DType, Dim, Term};
    pub(super) use tensorkiln_ir::{Value, require, rules};
    pub(super) use tensorkiln_tfl::{Activation, build};
    pub(super) use {tensorkiln_tf_dialect as tf, tensorkiln_tfl as tfl};

    /// An attribute in the width that files store.
    pub(super) fn int32<T: TryInto<i32> + Copy + std::fmt::Display>(
        value: T,
    ) -> Result<i32, Declined> {
        value.try_into().map_err(|_| Declined::because(format!("{value} does not fit in 32 bits")))
    }

    /// What is known of the root's results. Declines with the reason if they cannot be inferred.
    pub(super) fn check_root(rw: &Rewriter) -> Result<Vec<Term>, Declined> {
        Ok(rw.result_terms(rw.root())?)
    }
}
