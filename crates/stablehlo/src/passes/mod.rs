//! The passes that need no other dialect.

mod canonical;
mod channels_last;
mod decompose;
mod erfc;
mod raise;
mod refine_shapes;
mod sorted;

pub(crate) use canonical::rules as canonical_rules;

pub use channels_last::to_channels_last;
pub use decompose::DECOMPOSE_CHLO;
pub use raise::RAISE_CALLS;
pub use refine_shapes::REFINE_SHAPES;

use tensorkiln_ir::pass::Pass;

pub(crate) static ALL: &[&Pass] = &[&RAISE_CALLS, &REFINE_SHAPES, &DECOMPOSE_CHLO];

/// What every pass needs.
pub(crate) mod prelude {
    pub(crate) use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
    pub(crate) use tensorkiln_ir::rewrite::{
        Declined, Driver, Lowering, Matched, Rewrite, Rewriter, Rule,
    };
    pub(crate) use tensorkiln_ir::{At, Ir, OpId, OpState, Type, Value, require, rules};

    pub(crate) use crate::*;
}
