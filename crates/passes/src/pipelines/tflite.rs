//! The way to a `.tflite` file.

use tensorkiln_ir::interfaces::Quantization;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::transforms::*;
use tensorkiln_ir::{Ir, passes};
use tensorkiln_nn as nn;
use tensorkiln_tfl::passes::*;
use tensorkiln_tfl::target::{self, Target, Targets};

use crate::frontends::{Backend, Frontends, Phase};
use crate::quantization::QUANTIZE_TFL;
use crate::quantize_tfl::{DECLARE_SCALES, DECLARE_UNSIGNED_SCALES};
use crate::stages;
use crate::to_tfl::{CANONICALIZE_NORMS, CHANNELS_LAST, ChannelsLast, LEGALIZE, Rnn, Settings};

/// From any dialect to the ops of a `.tflite` file.
#[rustfmt::skip]
pub fn to_tflite(frontends: &Frontends, settings: &Settings) -> Pipeline {
    let own = |phase| frontends.passes(phase, Backend::Tflite(settings));
    let Settings { rnn, channels_last: ports, .. } = settings;
    Pipeline::default()
        .stage(&stages::NORMALIZE, [own(Phase::Normalize), passes![INLINE, SYMBOL_DCE]])
        // Folding would lose the scales of weights, so those are declared first.
        .stage(&stages::RESOLVE, [passes![DECLARE_SCALES, RESOLVE], own(Phase::Resolve)])
        .stage(&stages::RAISE, [passes![CSE, nn::RAISE]])
        .stage(&stages::LEGALIZE, [
            own(Phase::Legalize),
            passes![LEGALIZE, LEGALIZE_CONTROL_FLOW, KEEP_INFINITIES],
            passes![GUARD_LOGARITHMS].only_if(!settings.quantization.is_asked),
            passes![FIT_KERNELS],
            passes![CHANNELS_LAST].with_setting(ChannelsLast(ports.clone())).only_if(!ports.is_empty()),
        ])
        .stage(&stages::OPTIMIZE, [
            // Weights that are shared must look shared before anything is fused into them.
            passes![CSE, FOLD_SIZES, OPTIMIZE, CSE, MINIMIZE_TRANSPOSES, CSE],
            passes![SIMPLIFY_CONTROL_FLOW, HOIST_INVARIANTS],
            passes![FUSE_LSTM].only_if(*rnn == Rnn::Fused),
            passes![UNROLL_LOOPS, CANONICALIZE, SIMPLIFY_CONTROL_FLOW, CSE].only_if(*rnn == Rnn::Unrolled),
            passes![OPTIMIZE, CSE].only_if(*rnn != Rnn::Loop),
            Pipeline::of(&settings.passes),
            passes![FIT_KERNELS, RUNTIME_VERIFY],
        ])
        // These folds would hurt quantization. After it, they take what is still in floats.
        .then(deployment(settings, passes![CONVOLVE_TO_UPSAMPLE, FOLD_NORMALIZATION, STORE_INTEGER_WEIGHTS, CSE]))
}

/// Whether `ir` has fake quantization or quantized types, for which [`to_tflite`] picks integer kernels unasked.
pub fn declares_scales(ir: &Ir, frontends: &Frontends) -> bool {
    let mut ir = ir.clone();
    let normalized =
        frontends.passes(Phase::Normalize, Backend::Tflite(&Settings::default())).run(&mut ir);
    let declares = |op| {
        ir.def(op).get::<Quantization>().is_some()
            || ir.results(op).iter().any(|&result| ir.ty(result).quantization().is_some())
    };
    normalized.is_ok() && ir.walk(ir.root()).into_iter().any(declares)
}

/// The stages that a converted model shares with one that was a `.tflite` file already.
#[rustfmt::skip]
fn deployment(Settings { targets, quantization, .. }: &Settings, folds: Pipeline) -> Pipeline {
    Pipeline::default()
        .stage(&stages::FIT, [
            passes![target::UNPACK].only_if(!targets.is_empty()),
            passes![CANONICALIZE_NORMS, CSE, target::FIT_GPU].only_if(targets.contains(&Target::Gpu)),
            passes![UNPIN, DECLARE_UNSIGNED_SCALES].only_if(targets.iter().any(|target| target.is_microcontroller())),
            passes![target::FIT_ETHOS_U].only_if(targets.contains(&Target::EthosU)),
            passes![target::EXPAND_FOR_ETHOS_U].only_if(targets.contains(&Target::EthosU) && quantization.is_asked),
            passes![target::DECOMPOSE].only_if(targets.iter().any(|&target| target != Target::Gpu)),
        ])
        .stage(&stages::QUANTIZE, [passes![QUANTIZE_TFL].with_setting(quantization.clone())])
        .stage(&stages::FINALIZE, [folds, passes![COPY_REGION_RESULTS, target::FINISH, target::VERIFY]])
        .with_setting(Targets::new(targets))
}

/// From the ops that a `.tflite` file held to the same ops, but for what `settings` ask. It propagates shapes only
/// if it `refines` the inputs', since a file's own may be stale.
pub fn rewriting(settings: &Settings, refines: bool) -> Pipeline {
    let dequantizing =
        passes![DECLARE_SCALES, RAISE_CUSTOM_LAYERS].only_if(settings.quantization.is_asked);
    let custom = Pipeline::of(&settings.passes).then(passes![FIT_KERNELS, RUNTIME_VERIFY]);
    Pipeline::default()
        .stage(&stages::RESOLVE, [passes![PROPAGATE_SHAPES].only_if(refines), dequantizing])
        .stage(&stages::OPTIMIZE, [custom.only_if(!settings.passes.is_empty())])
        .then(deployment(settings, Pipeline::default()))
}
