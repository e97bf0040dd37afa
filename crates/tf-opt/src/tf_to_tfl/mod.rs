//! The steps of TensorFlow's converter from `tf` to `tfl` that conversion here has no need of.

mod composites;
mod known_branches;
mod outline_loops;
mod static_lists;

pub use composites::FUSE_COMPOSITES;
pub use known_branches::OPTIMIZE_FUNCTIONAL_OPS;
pub use outline_loops::OUTLINE_LOOPS;
pub use static_lists::LOWER_STATIC_LISTS;

use tensorkiln_ir::pass::Pass;

pub(crate) static PASSES: &[&Pass] =
    &[&FUSE_COMPOSITES, &LOWER_STATIC_LISTS, &OPTIMIZE_FUNCTIONAL_OPS, &OUTLINE_LOOPS];

/// What every pass needs.
mod prelude {
    pub(super) use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter, Rule};
    pub(super) use tensorkiln_ir::tensor::{DType, Dim, Term};
    pub(super) use tensorkiln_ir::{Value, require};
    pub(super) use tensorkiln_tfl::{Activation, build};
    pub(super) use {tensorkiln_tf_dialect as tf, tensorkiln_tfl as tfl};
}
