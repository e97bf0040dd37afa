//! From the ops of any dialect to LiteRT's: `nn` ops become its kernels, and all others their definitions.

mod cache;
mod channels_last;
mod composites;
#[cfg(any(feature = "aten-to-tfl", feature = "onnx-to-tfl"))]
pub(crate) mod kernels;
mod layers;
pub(crate) mod norm;
#[cfg(any(feature = "aten-to-tfl", feature = "onnx-to-tfl", feature = "stablehlo-to-tfl"))]
mod padding;
mod state;
#[cfg(any(feature = "onnx-to-tfl", feature = "tf-to-tfl"))]
pub(crate) mod suppression;

pub use channels_last::{CHANNELS_LAST, ChannelsLast};
pub use composites::OUTLINE_COMPOSITES;
pub(crate) use norm::CANONICALIZE_NORMS;
#[cfg(any(feature = "aten-to-tfl", feature = "onnx-to-tfl", feature = "stablehlo-to-tfl"))]
pub(crate) use padding::pad_or_trim;

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Lowering, Rewrite, Rewriter};
use tensorkiln_ir::{Ir, OpId, Registry, Semantics, Traits, require, rules};
use tensorkiln_tfl::{self as tfl, target::Target};

use crate::frontends::Frontends;
use crate::quantization::{QUANTIZE_TFL, Quantization};
use crate::{pipelines, quantize_tfl, stages};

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

/// The choices of a [pipeline](pipelines::to_tflite) that leads to a `.tflite` file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// What becomes of recurrent layers.
    pub rnn: Rnn,
    /// Whether ops of unknown kinds become custom ops instead of errors.
    pub allow_custom_ops: bool,
    /// The inputs and outputs whose axis 1 moves to the end.
    pub channels_last: Vec<String>,
    /// Further passes, which follow the usual optimizations.
    pub passes: Vec<&'static Pass>,
    /// What must run the file, besides the newest LiteRT.
    pub targets: Vec<Target>,
    /// How to quantize.
    pub quantization: Quantization,
}

/// The whole [pipeline](pipelines::to_tflite) with its defaults, as one pass.
pub static PIPELINE: Pass = Pass::new(
    "to-tfl-pipeline",
    Anchor::Module,
    "Run all that `convert` runs",
    |ir, _, context| {
        let frontends = Frontends::built_in().used_by(ir);
        pipelines::to_tflite(&frontends, &Settings::default()).run_within(ir, context)
    },
);

/// Replaces `nn` ops and ops with a definition by `tfl` ops. It leaves those that it cannot convert, and records why
/// for `tfl-runtime-verify` to report.
pub static LEGALIZE: Pass = Pass::new(
    "tfl-legalize",
    Anchor::Function,
    "Convert nn ops, and any op that has a definition, to tfl ops",
    |ir, function, context| {
        let rules = [
            cache::rules(),
            layers::rules(),
            state::rules(),
            rules![norm::lower, lower_by_definition],
        ];
        context.convert(ir, function, rules.into_iter().flatten().collect())
    },
);

/// Whether `op` is in the body of an op such as a reduction, and so a part of that op's definition.
pub(crate) fn is_in_formula(ir: &Ir, op: OpId) -> bool {
    ir.ancestors(op).skip(1).any(|outer| ir.interface::<dyn Semantics>(outer).is_some())
}

pub(crate) fn lower_by_definition(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(
        !rw.def(op).is_in(&tfl::DIALECT)
            && rw.has(op, Traits::PURE)
            && !rw.has(op, Traits::CONSTANT)
    );
    require!(rw.interface::<dyn Semantics>(op).is_some() && !is_in_formula(rw, op));
    Lowering::new(rw, &tfl::TARGET).replace_by_definition()
}

pub(crate) fn register(registry: Registry) -> Registry {
    let own = [
        &PIPELINE,
        &LEGALIZE,
        &CANONICALIZE_NORMS,
        &OUTLINE_COMPOSITES,
        &quantize_tfl::DECLARE_SCALES,
        &quantize_tfl::DECLARE_UNSIGNED_SCALES,
        &QUANTIZE_TFL,
    ];
    registry.with_dialect(&tfl::DIALECT).with_passes(&own).with_passes(stages::ALL)
}
