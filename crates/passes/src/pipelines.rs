//! The pipelines that take a model of any dialect that is enabled.

use tensorkiln_ir::pass::{Anchor, Pass, Pipeline};
use tensorkiln_ir::transforms;
use {tensorkiln_stablehlo as hlo, tensorkiln_tfl as tfl};

use crate::{stablehlo_to_tfl, tf_to_tfl, xla_call_module};

/// [`to_tfl`] as one pass.
pub static TO_TFL: Pass =
    Pass::new("to-tfl-pipeline", Anchor::Module, "Run all that `convert` runs", |ir, _, _| {
        to_tfl().run(ir)
    });

/// To plain functions without calls, in which the variables that are only read are constants.
pub fn to_functions() -> Pipeline {
    Pipeline::of(&[&hlo::passes::RAISE_CALLS])
        .then(tf_to_tfl::freezing())
        .then(Pipeline::of(&[&xla_call_module::INLINE]))
}

/// To `tfl` ops that LiteRT can run.
pub fn to_tfl() -> Pipeline {
    to_functions()
        .then(refinement())
        .then(Pipeline::of(&[&stablehlo_to_tfl::LEGALIZE]))
        .then(tf_to_tfl::lowering())
        .then(tfl::passes::finishing())
}

/// From StableHLO with CHLO ops to StableHLO alone. Functions and composites stay, unless it
/// `refines` the program to the shapes that its arguments have.
pub fn to_stablehlo(refines: bool) -> Pipeline {
    let refining =
        Pipeline::of(&[&hlo::passes::RAISE_CALLS, &transforms::INLINE]).then(refinement());
    if refines { refining } else { Pipeline::default() }
        .then(Pipeline::of(&[&hlo::passes::DECOMPOSE_CHLO]))
}

/// Refining can bring out calls.
fn refinement() -> Pipeline {
    Pipeline::of(&[&hlo::passes::REFINE_SHAPES, &transforms::INLINE, &transforms::SYMBOL_DCE])
}
