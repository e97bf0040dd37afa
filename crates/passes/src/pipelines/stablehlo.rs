//! The ways to StableHLO and to machine code.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::passes;
use tensorkiln_ir::transforms::*;
use tensorkiln_stablehlo::passes::{DECOMPOSE_CHLO, REFINE_SHAPES};

use crate::frontends::{Backend, Frontends, Phase};
use crate::stages;
use crate::to_stablehlo::{LEGALIZE, LOWER_COMPUTED_BOUNDS};

/// From any dialect to StableHLO.
pub fn to_stablehlo(frontends: &Frontends) -> Pipeline {
    legalizing(frontends, Backend::Stablehlo, passes![LEGALIZE, CSE, REFINE_SHAPES, DECOMPOSE_CHLO])
}

/// To ops that machine code can trace. They stay those of the source, whose definitions say when an index is an error.
pub fn to_compilable(frontends: &Frontends) -> Pipeline {
    legalizing(frontends, Backend::Native, passes![LOWER_COMPUTED_BOUNDS, RESOLVE])
}

/// For a `.tflite` file's ops, which machine code traces as they are, but for slices whose bounds are computed.
pub fn without_computed_bounds() -> Pipeline {
    passes![LOWER_COMPUTED_BOUNDS]
}

fn legalizing(frontends: &Frontends, backend: Backend<'_>, legalize: Pipeline) -> Pipeline {
    let own = |phase| frontends.passes(phase, backend);
    Pipeline::default()
        .stage(&stages::NORMALIZE, [own(Phase::Normalize), passes![INLINE, SYMBOL_DCE]])
        .stage(&stages::RESOLVE, [passes![RESOLVE], own(Phase::Resolve)])
        .stage(&stages::LEGALIZE, [own(Phase::Legalize), legalize])
}

/// From StableHLO with CHLO ops to StableHLO alone. Functions and composites stay, unless it
/// `refines` the program to the shapes that its arguments have.
pub fn to_plain_stablehlo(frontends: &Frontends, refines: bool) -> Pipeline {
    let own = |phase| frontends.passes(phase, Backend::Stablehlo);
    Pipeline::default()
        .stage(&stages::NORMALIZE, [own(Phase::Normalize), passes![INLINE]])
        .stage(&stages::RESOLVE, [own(Phase::Resolve)])
        .only_if(refines)
        .stage(&stages::LEGALIZE, [passes![DECOMPOSE_CHLO]])
}

/// What follows either to quantize. Nothing is folded at its end, which would widen the weights again.
#[cfg(feature = "quantize-stablehlo")]
pub fn quantizing_stablehlo(quantization: crate::quantization::Quantization) -> Pipeline {
    use tensorkiln_stablehlo::layers::{EXPAND, FUSE};
    let quantize = passes![crate::quantization::QUANTIZE_STABLEHLO].with_setting(quantization);
    Pipeline::default()
        .stage(&stages::QUANTIZE, [passes![FUSE, CSE], quantize])
        .stage(&stages::FINALIZE, [passes![EXPAND, CSE]])
}
