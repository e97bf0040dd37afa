//! Passes that work on any dialect.

mod canonicalize;
mod control_flow;
mod cse;
mod inline;
mod invariants;
mod resolve;
pub mod shapes;
mod symbol_dce;
mod unroll;
pub mod widen;

pub use canonicalize::CANONICALIZE;
pub use control_flow::{SIMPLIFY_CONTROL_FLOW, simplify_control_flow};
pub use cse::CSE;
pub use inline::INLINE;
pub use invariants::HOIST_INVARIANTS;
pub use resolve::RESOLVE;
pub use shapes::PROPAGATE_SHAPES;
pub use symbol_dce::SYMBOL_DCE;
pub use unroll::UNROLL_LOOPS;

pub(crate) static ALL: &[&crate::pass::Pass] = &[
    &CANONICALIZE,
    &CSE,
    &HOIST_INVARIANTS,
    &INLINE,
    &PROPAGATE_SHAPES,
    &RESOLVE,
    &SIMPLIFY_CONTROL_FLOW,
    &SYMBOL_DCE,
    &UNROLL_LOOPS,
];
