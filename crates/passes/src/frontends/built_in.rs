//! The passes of StableHLO, TensorFlow, LiteRT and decoders of `nn` ops as sources.

use super::FrontendPasses;

/// One program may need several: a SavedModel can hold StableHLO.
pub(super) const ALL: &[FrontendPasses] = &[
    #[cfg(feature = "to-stablehlo")]
    stablehlo::PASSES,
    #[cfg(feature = "tf-graphs")]
    tensorflow::LISTS,
    #[cfg(feature = "tf-graphs")]
    tensorflow::PASSES,
    #[cfg(feature = "xla-call-module")]
    stablehlo::XLA_CALL_MODULE,
    #[cfg(feature = "to-tfl")]
    tflite::PASSES,
    #[cfg(feature = "to-tfl")]
    decoders::PASSES,
];

#[cfg(feature = "to-stablehlo")]
mod stablehlo {
    use tensorkiln_ir::transforms::{INLINE, SYMBOL_DCE};
    use tensorkiln_ir::{OpDef, passes};
    use tensorkiln_stablehlo::passes::{RAISE_CALLS, REFINE_SHAPES};
    use tensorkiln_stablehlo::{DIALECT, chlo};

    use crate::frontends::{Backend::*, FrontendPasses, Phase::*};
    #[cfg(feature = "stablehlo-to-tfl")]
    use crate::stablehlo_to_tfl::{KEEP_COMPOSITES, LEGALIZE};

    pub(super) const PASSES: FrontendPasses = FrontendPasses {
        owns: |op| op.is_in(&DIALECT) || op.is_in(&chlo::DIALECT) || holds_program(op),
        passes: |phase, backend| match (phase, backend) {
            #[cfg(feature = "stablehlo-to-tfl")]
            (Normalize, Tflite(settings)) => passes![RAISE_CALLS, KEEP_COMPOSITES]
                .with_setting(tensorkiln_tfl::target::Targets::new(&settings.targets)),
            // A comparator that calls a function has no definition.
            (Normalize, Interpreter) => passes![RAISE_CALLS, INLINE],
            (Normalize, _) => passes![RAISE_CALLS],
            (_, Interpreter) => passes![],
            // Refining can bring out calls.
            (Resolve, _) => passes![REFINE_SHAPES, INLINE, SYMBOL_DCE],
            #[cfg(feature = "stablehlo-to-tfl")]
            (Legalize, Tflite(_)) => passes![LEGALIZE],
            _ => passes![],
        },
    };

    #[cfg(feature = "xla-call-module")]
    pub(super) const XLA_CALL_MODULE: FrontendPasses = FrontendPasses {
        owns: holds_program,
        passes: |phase, _| passes![crate::xla_call_module::INLINE].only_if(phase == Normalize),
    };

    /// It goes by name, since the `tf` dialect may not be enabled.
    fn holds_program(op: &OpDef) -> bool {
        op.name() == "tf.XlaCallModule"
    }
}

#[cfg(feature = "tf-graphs")]
mod tensorflow {
    use tensorkiln_ir::{passes, transforms};
    use tensorkiln_tf_dialect::passes::{LOWER_TENSOR_LISTS, WIDEN_FLOATS};
    use tensorkiln_tf_dialect::{DIALECT, saved_model};

    use crate::frontends::{Backend::*, FrontendPasses, Phase::*};
    use crate::tf_graphs::{CHECK_VARIABLES, freezing};
    #[cfg(feature = "tf-to-tfl")]
    use crate::tf_to_tfl::*;

    pub(super) const PASSES: FrontendPasses = FrontendPasses {
        owns: |op| {
            let dialects = [&DIALECT, &saved_model::DIALECT, &tensorkiln_tf_executor::DIALECT];
            dialects.iter().any(|dialect| op.is_in(dialect))
        },
        passes: |phase, backend| match (phase, backend) {
            #[cfg(feature = "tf-to-tfl")]
            (Normalize, Tflite(_)) => passes![FUSE_DETECTION].then(freezing()),
            (Normalize, _) => freezing(),
            #[cfg(feature = "tf-to-tfl")]
            (Resolve, Interpreter) => passes![CALL_INITIALIZER],
            #[cfg(feature = "tf-to-tfl")]
            (Resolve, Tflite(_)) => passes![CHECK_VARIABLES]
                .then_with(&WIDEN_FLOATS, "keep-rounding")
                .expect("the pass has this option")
                .then(passes![transforms::CANONICALIZE, CALL_INITIALIZER, ADD_SPARE_ROWS]),
            #[cfg(feature = "tf-to-tfl")]
            (Legalize, Native) => passes![CALL_INITIALIZER],
            (Resolve, Native) => passes![CHECK_VARIABLES, WIDEN_FLOATS],
            (Resolve, Stablehlo) => passes![CHECK_VARIABLES],
            #[cfg(feature = "tf-to-tfl")]
            (Legalize, Tflite(settings)) => passes![SUM_BROADCAST_AXES, LEGALIZE]
                .then(passes![TO_CUSTOM_OPS].only_if(settings.allow_custom_ops)),
            _ => passes![],
        },
    };

    pub(super) const LISTS: FrontendPasses = FrontendPasses {
        // Many of these ops have no struct.
        owns: |op| {
            ["tf.TensorList", "tf.TensorArray"].iter().any(|start| op.name().starts_with(start))
        },
        passes: |phase, backend| match (phase, backend) {
            (Resolve, Interpreter) => {
                passes![
                    transforms::RESOLVE,
                    LOWER_TENSOR_LISTS,
                    transforms::RESOLVE,
                    CHECK_VARIABLES
                ]
            }
            (Resolve, _) => passes![LOWER_TENSOR_LISTS, transforms::RESOLVE],
            _ => passes![],
        },
    };
}

#[cfg(feature = "to-tfl")]
mod tflite {
    use tensorkiln_ir::passes;
    use tensorkiln_tfl::passes::{INLINE_COMPOSITES, UNPIN};

    use crate::frontends::{Backend::*, FrontendPasses, Phase::*};

    pub(super) const PASSES: FrontendPasses = FrontendPasses {
        owns: |op| op.is_in(&tensorkiln_tfl::DIALECT),
        passes: |phase, backend| match (phase, backend) {
            (Normalize, Stablehlo | Native) => passes![INLINE_COMPOSITES],
            (Legalize, Tflite(_)) => passes![UNPIN],
            _ => passes![],
        },
    };
}

#[cfg(feature = "to-tfl")]
mod decoders {
    use tensorkiln_ir::{Op, passes};
    use tensorkiln_nn::{CacheAttention, Rotary};
    use tensorkiln_tfl::target::Target;

    use crate::frontends::{Backend::*, FrontendPasses, Phase::*};
    use crate::to_tfl::OUTLINE_COMPOSITES;

    /// LiteRT-LM's accelerator has the kernels of these composites. Other models get none unless they state them.
    pub(super) const PASSES: FrontendPasses = FrontendPasses {
        owns: |op| [CacheAttention::def(), Rotary::def()].contains(&op),
        passes: |phase, backend| match (phase, backend) {
            (Legalize, Tflite(settings)) => {
                passes![OUTLINE_COMPOSITES].only_if(settings.targets.contains(&Target::Gpu))
            }
            _ => passes![],
        },
    };
}
