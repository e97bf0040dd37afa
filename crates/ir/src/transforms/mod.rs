//! Passes that work on any dialect.

mod canonicalize;
mod cse;
mod inline;
mod symbol_dce;

pub use canonicalize::CANONICALIZE;
pub use cse::CSE;
pub use inline::INLINE;
pub use symbol_dce::SYMBOL_DCE;

pub(crate) static ALL: &[&crate::pass::Pass] = &[&CANONICALIZE, &CSE, &INLINE, &SYMBOL_DCE];
