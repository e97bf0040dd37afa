//! Where a model is to run. A target is a contract: [`Target::fit`] rewrites what it can, and
//! [`Target::misfits`] lists what is left.

mod decompose;
pub(crate) mod gpu;
pub(crate) mod in_force;
pub mod micro;
mod release;
mod static_shapes;
mod unpack;

use std::fmt;
use std::str::FromStr;

use tensorkiln_ir::pass::{PassResult, Pipeline};
use tensorkiln_ir::{Diagnostic, Ir, OpId};

use crate::builtin::{Builtin, Release};
use crate::passes::{UNPIN, avoid_runtime_faults};

#[doc(hidden)]
pub use in_force::{allow_dense_scales_per_channel, allow_hybrid_kernel, integer_kernel};
#[doc(hidden)]
pub use release::{oldest_release, oldest_release_of};

/// A runtime that takes only some of LiteRT's ops. Several are fitted in the order of this type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// LiteRT's GPU delegate.
    Gpu,
    /// This release of TensorFlow Lite, and all later ones.
    LiteRt(Release),
    /// TensorFlow Lite for Microcontrollers.
    Micro,
}

impl Target {
    /// Whether every size must be known. `convert` then sets an unknown batch to 1 before all else.
    pub fn needs_static_shapes(self) -> bool {
        matches!(self, Self::Gpu | Self::Micro)
    }

    /// Rewrites the ops that the target lacks into ones that it has, before quantizing. What cannot
    /// be rewritten stays, for [`misfits`](Self::misfits) to report. From here until
    /// [`finish`](Self::finish), later targets and the quantizer keep to this one's kernels too.
    pub fn fit(self, ir: &mut Ir) -> PassResult {
        unpack::run(ir, self);
        if self != Self::Gpu {
            in_force::add(ir, self);
        }
        match self {
            Self::Gpu => gpu::fit(ir),
            Self::LiteRt(_) => decompose::run(ir, true),
            Self::Micro => {
                Pipeline::of(&[&UNPIN]).run(ir)?;
                decompose::run(ir, true)
            }
        }
    }

    /// What follows quantizing. Once every target has been fitted, call it for each.
    pub fn finish(self, ir: &mut Ir) -> PassResult {
        if self == Self::Gpu {
            gpu::refit(ir)?;
        }
        decompose::run(ir, false)?;
        avoid_runtime_faults(ir, ir.root());
        in_force::clear(ir);
        match self {
            Self::Gpu => {}
            Self::LiteRt(release) => release::drop_later_claim(ir, release),
            Self::Micro => micro::for_least_memory(ir),
        }
        Ok(())
    }

    /// All that keeps the model from running on the target.
    pub fn misfits(self, ir: &Ir) -> Vec<Diagnostic> {
        let ops = ir.walk(ir.root()).into_iter();
        let lacking = ops.filter_map(|op| Some(ir.fault(op, self.check(ir, op).err()?)));
        match self {
            Self::Gpu => gpu::misfits(ir),
            Self::LiteRt(_) => lacking.collect(),
            Self::Micro => micro::unreachable_signatures(ir)
                .chain(static_shapes::misfits(ir))
                .chain(lacking)
                .collect(),
        }
    }

    /// Says why the target's runtime cannot run `op`, if it cannot. The GPU delegate has its own rules.
    fn check(self, ir: &Ir, op: OpId) -> Result<(), String> {
        match (self, Builtin::of(ir, op)) {
            (Self::LiteRt(release), Some(builtin)) => release::check(ir, op, builtin, release),
            (Self::Micro, Some(builtin)) => micro::check(ir, op, builtin),
            _ => Ok(()),
        }
    }
}

/// Some kernels for comparisons abort on a scale of 1 or more.
fn compares_coarse_integers(ir: &Ir, op: OpId) -> bool {
    let relations = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"];
    let mut mappings = ir
        .operands(op)
        .iter()
        .flat_map(|&it| ir.ty(it).quantization())
        .flat_map(|it| &it.mappings[..]);
    relations.contains(&ir.def(op).short_name()) && mappings.any(|it| it.scale as f32 >= 1.0)
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu => f.write_str("gpu"),
            Self::LiteRt(release) => write!(f, "litert@{release}"),
            Self::Micro => f.write_str("micro"),
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "gpu" => Ok(Self::Gpu),
            "micro" => Ok(Self::Micro),
            other => match other.strip_prefix("litert@") {
                Some(version) => release::parse(version).map(Self::LiteRt),
                None => {
                    Err("the targets are gpu, micro and litert@VERSION, such as litert@2.14".into())
                }
            },
        }
    }
}
