//! The order of all passes. `to_tflite` is the whole way; the others take a part of it, or end elsewhere.
//!
//! Each [stage](stages) runs once, and none depends on which later ones run. A source adds only the passes of its
//! own [`Frontends`].

#[cfg(feature = "to-stablehlo")]
mod stablehlo;
#[cfg(feature = "to-tfl")]
mod tflite;

#[cfg(feature = "to-stablehlo")]
pub use stablehlo::*;
#[cfg(feature = "to-tfl")]
pub use tflite::*;

use tensorkiln_ir::pass::Pipeline;

use crate::frontends::{Backend, Frontends, Phase};
use crate::stages;

/// To functions that the interpreter runs. Nothing is folded, unless tensor lists need it.
pub fn to_runnable(frontends: &Frontends) -> Pipeline {
    let own = |phase| frontends.passes(phase, Backend::Interpreter);
    Pipeline::default()
        .stage(&stages::NORMALIZE, [own(Phase::Normalize)])
        .stage(&stages::RESOLVE, [own(Phase::Resolve)])
}
