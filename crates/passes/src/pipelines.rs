//! The pipelines that take a model of any dialect that is enabled.

use tensorkiln_ir::pass::{Anchor, Pass, Pipeline};
use tensorkiln_ir::transforms;
use {tensorkiln_stablehlo as hlo, tensorkiln_tfl as tfl};

use crate::{quantize_tfl, stablehlo_to_tfl, tf_graphs, tf_to_tfl, to_stablehlo, xla_call_module};

/// [`to_tfl`] with its defaults, as one pass.
pub static TO_TFL: Pass =
    Pass::new("to-tfl-pipeline", Anchor::Module, "Run all that `convert` runs", |ir, _, _| {
        to_tfl(TflOptions::default()).run(ir)
    });

/// What becomes of recurrent layers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rnn {
    /// They stay loops, and no call depends on an earlier one.
    #[default]
    Loop,
    /// Plain LSTMs become the fused op, whose state lasts until the caller resets it.
    Fused,
    /// Every loop is replaced by copies of its body.
    Unrolled,
}

/// The choices of [`to_tfl`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TflOptions {
    /// What becomes of recurrent layers.
    pub rnn: Rnn,
    /// Whether TensorFlow ops of unknown kinds become custom ops instead of errors.
    pub allow_custom_ops: bool,
    /// Whether the result is to be quantized, and so keeps its normalizations apart from its weights.
    pub is_for_quantizer: bool,
}

/// To plain functions without calls, in which the variables that are only read are constants.
pub fn to_functions() -> Pipeline {
    Pipeline::of(&[&hlo::passes::RAISE_CALLS])
        .then(tf_graphs::freezing())
        .then(Pipeline::of(&[&xla_call_module::INLINE]))
}

/// To functions that the interpreter runs. Nothing is folded, unless tensor lists need it.
pub fn to_runnable() -> Pipeline {
    to_functions().then(Pipeline::of(&[&tf_graphs::RESOLVE_LISTS, &tf_to_tfl::CALL_INITIALIZER]))
}

/// To `tfl` ops that LiteRT can run. They compute on floats, whatever scales the model declares.
pub fn to_tfl(options: TflOptions) -> Pipeline {
    let optimizing = Pipeline::of(&[&tfl::passes::OPTIMIZE, &transforms::CSE]);
    let loops = match options.rnn {
        Rnn::Loop => Pipeline::default(),
        Rnn::Fused => Pipeline::of(&[&tfl::passes::FUSE_LSTM]).then(optimizing),
        Rnn::Unrolled => Pipeline::of(&[
            &transforms::UNROLL_LOOPS,
            &transforms::CANONICALIZE,
            &transforms::SIMPLIFY_CONTROL_FLOW,
            &transforms::CSE,
        ])
        .then(optimizing),
    };
    Pipeline::of(&[&tf_to_tfl::FUSE_DETECTION])
        .then(to_functions())
        // Before anything is folded, which would lose the scales of weights.
        .then(Pipeline::of(&[&quantize_tfl::DECLARE_SCALES]))
        .then(refinement())
        .then(Pipeline::of(&[&stablehlo_to_tfl::LEGALIZE]))
        .then(tf_to_tfl::lowering())
        .then(if_wanted(options.allow_custom_ops, &tf_to_tfl::TO_CUSTOM_OPS))
        .then(tfl::passes::optimizing())
        // It needs `depth_to_space`, which has no kernel for 16 bits.
        .then(if_wanted(!options.is_for_quantizer, &tfl::passes::CONVOLVE_TO_UPSAMPLE))
        .then(loops)
        .then(Pipeline::of(&[if options.is_for_quantizer {
            &tfl::passes::CANONICALIZE_NORMS
        } else {
            &tfl::passes::FOLD_NORMALIZATION
        }]))
        .then(if_wanted(!options.is_for_quantizer, &tfl::passes::STORE_INTEGER_WEIGHTS))
        .then(Pipeline::of(&[&transforms::CSE]))
        .then(tfl::passes::finishing())
}

/// From what [`to_tfl`] gives, once ops have been added to it, to the same form.
pub fn reoptimizing() -> Pipeline {
    tfl::passes::optimizing().then(tfl::passes::finishing())
}

/// From `tfl` ops that a file held to the same ops, with types inferred anew if it `refines`. If it
/// `dequantizes`, they are ready for the quantizer. Only what LiteRT would run wrongly gains ops.
pub fn rewriting(refines: bool, dequantizes: bool) -> Pipeline {
    if_wanted(refines, &tensorkiln_tf_dialect::passes::SHAPE_INFERENCE)
        .then(if_wanted(dequantizes, &quantize_tfl::DECLARE_SCALES))
        .then(Pipeline::of(&[&tfl::passes::COPY_REGION_RESULTS]))
        // The quantizer does this last.
        .then(if_wanted(!dequantizes, &tfl::passes::AVOID_RUNTIME_FAULTS))
}

/// From StableHLO with CHLO ops to StableHLO alone. Functions and composites stay, unless it
/// `refines` the program to the shapes that its arguments have.
pub fn to_plain_stablehlo(refines: bool) -> Pipeline {
    let refining =
        Pipeline::of(&[&hlo::passes::RAISE_CALLS, &transforms::INLINE]).then(refinement());
    if refines { refining } else { Pipeline::default() }
        .then(Pipeline::of(&[&hlo::passes::DECOMPOSE_CHLO]))
}

/// From TensorFlow or TFLite to StableHLO.
pub fn to_stablehlo() -> Pipeline {
    to_functions()
        .then(Pipeline::of(&[&tfl::passes::INLINE_COMPOSITES]))
        .then(tf_graphs::resolving())
        .then(Pipeline::of(&[&to_stablehlo::LEGALIZE, &transforms::CSE]))
        .then(refinement())
        .then(Pipeline::of(&[&hlo::passes::DECOMPOSE_CHLO]))
}

/// From StableHLO without calls to the layers that the quantizer takes.
pub fn to_layers() -> Pipeline {
    Pipeline::of(&[&hlo::layers::FUSE, &transforms::CSE])
}

/// From those layers, quantized, back to StableHLO. Nothing is folded, which would widen the weights again.
pub fn from_layers() -> Pipeline {
    Pipeline::of(&[&hlo::layers::EXPAND, &transforms::CSE])
}

/// From any dialect to StableHLO and CHLO without calls, with all folded that can be.
pub fn to_compilable() -> Pipeline {
    to_functions()
        .then(Pipeline::of(&[&tfl::passes::INLINE_COMPOSITES]))
        .then(refinement())
        .then(tf_graphs::resolving())
        .then(Pipeline::of(&[
            &tensorkiln_tf_dialect::passes::WIDEN_FLOATS,
            &to_stablehlo::LEGALIZE,
            &transforms::CSE,
        ]))
        .then(refinement())
        .then(Pipeline::of(&[&transforms::CANONICALIZE, &transforms::CSE]))
}

/// Refining can bring out calls.
fn refinement() -> Pipeline {
    Pipeline::of(&[&hlo::passes::REFINE_SHAPES, &transforms::INLINE, &transforms::SYMBOL_DCE])
}

fn if_wanted(is_wanted: bool, pass: &'static Pass) -> Pipeline {
    if is_wanted { Pipeline::of(&[pass]) } else { Pipeline::default() }
}
