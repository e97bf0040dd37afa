//! From TensorFlow's ops to LiteRT's. The rules are in a file per op family. An op that has
//! none, or whose rule declines, is lowered through its definition.

/// Rules that map each field of a `tf` op to a `tfl` op, written `tf op { fields } => tfl op`.
macro_rules! renames {
    ($($source:ident $fields:tt => $target:expr;)*) => {
        [$(Rule::new(concat!("lower_", stringify!($source)), |rw, tf::$source $fields| {
            rw.replace_with($target)
        })),*]
    };
}

pub mod composites;
mod convolution;
mod custom;
mod detection;
mod einsum;
mod elementwise;
mod gradients;
mod indexing;
mod initializer;
mod layout;
mod linear;
mod logarithms;
mod normalization;
mod reduction;
mod refusals;
mod selection;
mod spare_rows;
mod state;
mod suppression;
mod values;

pub(crate) use custom::TO_CUSTOM_OPS;
pub use detection::{DETECTION, FUSE_DETECTION};
pub(crate) use gradients::SUM_BROADCAST_AXES;
pub(crate) use initializer::CALL_INITIALIZER;
pub(crate) use spare_rows::ADD_SPARE_ROWS;

use tensorkiln_ir::pass::{Anchor, Pass, Pipeline};
use tensorkiln_ir::{OpId, Registry};

use crate::frontends::Frontends;
use crate::to_tfl;
use prelude::*;

/// Replaces `tf` ops with `tfl` ops, and folds constants. It leaves the ops that it cannot convert,
/// and records why for `tfl-runtime-verify` to report.
pub static LEGALIZE: Pass = Pass::new(
    "tfl-legalize-tf",
    Anchor::Function,
    "Convert tf ops to tfl ops",
    |ir, function, context| {
        refusals::refuse_augmentation(ir, function)?;
        let families = [
            convolution::rules(),
            einsum::rules(),
            elementwise::rules(),
            gradients::rules(),
            indexing::rules(),
            layout::rules(),
            linear::rules(),
            logarithms::rules(),
            normalization::rules(),
            reduction::rules(),
            selection::rules(),
            state::rules(),
            suppression::rules(),
            values::rules(),
            refusals::rules(),
            rules![lower_by_definition],
        ];
        context.convert(ir, function, families.into_iter().flatten().collect())
    },
);

/// The whole [`pipeline`] as one pass.
pub static PIPELINE: Pass = Pass::new(
    "tf-to-tfl-pipeline",
    Anchor::Module,
    "Convert a TensorFlow model to tfl ops",
    |ir, module, context| to_tfl::PIPELINE.run_on(ir, module, context),
);

fn lower_by_definition(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).is_in(&tf::DIALECT));
    to_tfl::lower_by_definition(rw, op)
}

/// [The pipeline](crate::pipelines::to_tflite) with its defaults, for a program of any built-in dialect.
pub fn pipeline() -> Pipeline {
    crate::pipelines::to_tflite(&Frontends::built_in(), &Default::default())
}

pub(crate) fn register(registry: Registry) -> Registry {
    registry.with_passes(&[
        &CALL_INITIALIZER,
        &LEGALIZE,
        &ADD_SPARE_ROWS,
        &SUM_BROADCAST_AXES,
        &TO_CUSTOM_OPS,
        &PIPELINE,
        &FUSE_DETECTION,
    ])
}

/// What every family's rules need.
mod prelude {
    pub(super) use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
    pub(super) use tensorkiln_ir::tensor::{DType, Dim, Term};
    pub(super) use tensorkiln_ir::{Value, require, rules};
    pub(super) use tensorkiln_tfl::Activation;
    pub(super) use tensorkiln_tfl::build::{self, int32};
    pub(super) use {tensorkiln_tf_dialect as tf, tensorkiln_tfl as tfl};

    /// What is known of the root's results. Declines with the reason if they cannot be inferred.
    pub(super) fn check_root(rw: &Rewriter) -> Result<Vec<Term>, Declined> {
        Ok(rw.result_terms(rw.root())?)
    }
}
