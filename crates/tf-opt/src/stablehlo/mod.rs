//! TensorFlow's passes on StableHLO.

mod fold_broadcast;
mod nchw_to_nhwc;
mod outline_composites;

pub use fold_broadcast::FOLD_BROADCAST;
pub use nchw_to_nhwc::NCHW_TO_NHWC;
pub use outline_composites::OUTLINE_COMPOSITES;

use tensorkiln_ir::pass::Pass;

pub(crate) static PASSES: &[&Pass] = &[&OUTLINE_COMPOSITES, &FOLD_BROADCAST, &NCHW_TO_NHWC];

/// What every pass needs.
mod prelude {
    pub(super) use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
    pub(super) use tensorkiln_ir::rewrite::{Driver, Matched, Rewrite, Rewriter};
    pub(super) use tensorkiln_ir::{At, Ir, OpId, Value, require, rules};
    pub(super) use tensorkiln_stablehlo::*;
}
