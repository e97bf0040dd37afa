//! The passes that fit a program to the [`Targets`] that they have as their setting.

use tensorkiln_ir::Diagnostics;
use tensorkiln_ir::pass::{Anchor, Pass};

use super::decompose::{self, Stage};
use super::{Target, Targets, ethos_u, gpu, micro, release, unpack};
use crate::passes::avoid_runtime_faults;

/// Expands composites, sparse weights and custom ops. It comes first, since the other passes do not look into those.
pub static UNPACK: Pass = Pass::new(
    "tfl-unpack-for-targets",
    Anchor::Module,
    "Spell out the composites and sparse weights that a target lacks",
    |ir, _, _| {
        Targets::of(ir).to_vec().into_iter().for_each(|target| unpack::run(ir, target));
        Ok(())
    },
);

/// Fits ops to the GPU delegate. Shapes must be static, and `tfl-optimize` would undo some of it.
pub static FIT_GPU: Pass = Pass::new(
    "tfl-fit-gpu",
    Anchor::Module,
    "Rewrite what the GPU delegate does not take",
    |ir, _, _| gpu::fit(ir),
);

/// Fits ops to an Ethos-U. Shapes must be static, and `tfl-optimize` would undo some of it.
pub static FIT_ETHOS_U: Pass = Pass::new(
    "tfl-fit-ethos-u",
    Anchor::Module,
    "Rewrite what Vela would leave to the CPU",
    |ir, _, _| ethos_u::fit(ir),
);

/// Decomposes linear ops for an Ethos-U. The tensors that it adds need calibration, so the quantizer must follow.
pub static EXPAND_FOR_ETHOS_U: Pass = Pass::new(
    "tfl-expand-for-ethos-u",
    Anchor::Module,
    "Replace the linear ops that Vela would leave to the CPU by their definitions",
    |ir, _, _| ethos_u::expand(ir),
);

/// Decomposes the ops that a target lacks. What cannot be rewritten stays, for [`VERIFY`] to report.
pub static DECOMPOSE: Pass = Pass::new(
    "tfl-decompose-for-targets",
    Anchor::Module,
    "Replace the ops that an older LiteRT or TFLite Micro lacks",
    |ir, _, _| decompose::run(ir, Stage::BeforeQuantizing),
);

/// The last rewrites for every target. It does no constant folding, which would widen quantized weights again.
pub static FINISH: Pass = Pass::new(
    "tfl-finish-for-targets",
    Anchor::Module,
    "Fit what quantization has added, avoid the runtimes' faults, and order ops for the least memory",
    |ir, module, _| {
        let targets = Targets::of(ir).to_vec();
        if targets.contains(&Target::Gpu) {
            gpu::refit(ir)?;
        }
        if targets.iter().any(|target| target.is_microcontroller()) {
            micro::scale_byte_inputs(ir);
        }
        if targets.contains(&Target::EthosU) {
            ethos_u::refit(ir)?;
        }
        decompose::run(ir, Stage::AfterQuantizing)?;
        avoid_runtime_faults(ir, module);
        for target in targets {
            match target {
                Target::Gpu | Target::EthosU => {}
                Target::LiteRt(release) => release::drop_later_claim(ir, release),
                Target::Micro | Target::MicroSince(_) => micro::for_least_memory(ir),
            }
        }
        Ok(())
    },
);

/// Fails with the [`unsupported_ops`](Target::unsupported_ops) of every target.
pub static VERIFY: Pass = Pass::new(
    "tfl-verify-targets",
    Anchor::Module,
    "Report every op that a target cannot run",
    |ir, _, _| {
        let targets = Targets::of(ir).iter();
        Diagnostics::check(targets.flat_map(|target| target.unsupported_ops(ir)).collect())
    },
);
