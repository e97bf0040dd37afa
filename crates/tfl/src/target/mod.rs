//! Where a model is to run. A target is a contract: [`Target::fit`] rewrites what it can, and
//! [`Target::unsupported_ops`] lists what is left.

mod decompose;
pub mod gpu;
pub(crate) mod in_force;
pub mod micro;
mod release;
mod static_shapes;
mod unpack;

use std::fmt;
use std::str::FromStr;

use tensorkiln_ir::pass::{PassResult, Pipeline};
use tensorkiln_ir::{Diagnostic, Ir, OpId};

use decompose::Stage;

use crate::Custom;
use crate::kernels::{Month, Release, Usage};
use crate::passes::{UNPIN, avoid_runtime_faults};

pub use in_force::{integer_kernel, runs_rightly};

/// A runtime that takes only some of LiteRT's ops. Several are fitted in the order of this type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// LiteRT's GPU delegate.
    Gpu,
    /// This release of TensorFlow Lite, and all later ones.
    LiteRt(Release),
    /// TensorFlow Lite for Microcontrollers, as old as May 2024.
    Micro,
    /// Its source of this month, and all later ones.
    MicroSince(Month),
}

impl Target {
    /// Whether every size must be known. `convert` then sets an unknown batch to 1 before all else.
    pub fn needs_static_shapes(self) -> bool {
        !matches!(self, Self::LiteRt(_))
    }

    /// The oldest source of TFLite Micro that this stands for, if it stands for any.
    pub fn micro_date(self) -> Option<Month> {
        match self {
            Self::Micro => Some(micro::DEFAULT),
            Self::MicroSince(date) => Some(date),
            Self::Gpu | Self::LiteRt(_) => None,
        }
    }

    /// Rewrites the ops that the target lacks into ones that it has, before quantizing. What cannot
    /// be rewritten stays, for [`unsupported_ops`](Self::unsupported_ops) to report. From here until
    /// [`finish`](Self::finish), later targets and the quantizer keep to this one's kernels too.
    pub fn fit(self, ir: &mut Ir) -> PassResult {
        unpack::run(ir, self);
        if self != Self::Gpu {
            in_force::add(ir, self);
        }
        match self {
            Self::Gpu => gpu::fit(ir),
            Self::LiteRt(_) => decompose::run(ir, Stage::BeforeQuantizing),
            Self::Micro | Self::MicroSince(_) => {
                Pipeline::of(&[&UNPIN]).run(ir)?;
                decompose::run(ir, Stage::BeforeQuantizing)
            }
        }
    }

    /// What follows quantizing. Once every target has been fitted, call it for each.
    pub fn finish(self, ir: &mut Ir) -> PassResult {
        if self == Self::Gpu {
            gpu::refit(ir)?;
        }
        decompose::run(ir, Stage::AfterQuantizing)?;
        avoid_runtime_faults(ir, ir.root());
        in_force::clear(ir);
        match self {
            Self::Gpu => {}
            Self::LiteRt(release) => release::drop_later_claim(ir, release),
            Self::Micro | Self::MicroSince(_) => micro::for_least_memory(ir),
        }
        Ok(())
    }

    /// All that keeps the model from running on the target.
    pub fn unsupported_ops(self, ir: &Ir) -> Vec<Diagnostic> {
        let ops = ir.walk(ir.root()).into_iter();
        let lacking = ops.filter_map(|op| Some(ir.error(op, self.check(ir, op).err()?)));
        match self {
            Self::Gpu => gpu::unsupported_ops(ir),
            Self::LiteRt(_) => lacking.collect(),
            Self::Micro | Self::MicroSince(_) => micro::unreachable_signatures(ir)
                .chain(static_shapes::unsupported_ops(ir))
                .chain(lacking)
                .collect(),
        }
    }

    /// Says why the target's runtime cannot run `op`, if it cannot. Custom ops are left to the application.
    fn check(self, ir: &Ir, op: OpId) -> Result<(), String> {
        let Some(usage) = Usage::of(ir, op).filter(|_| !ir.is::<Custom>(op)) else { return Ok(()) };
        self.check_usage(&usage)?;
        match self {
            Self::LiteRt(release) => release::check_stored_version(ir, op, release),
            _ => Ok(()),
        }
    }

    /// The GPU delegate has its own rules.
    fn check_usage(self, usage: &Usage<'_>) -> Result<(), String> {
        match (self, self.micro_date()) {
            (Self::LiteRt(release), _) if usage.oldest_release() > release => {
                Err(format!("needs runtime {} or later", usage.oldest_release()))
            }
            (_, Some(date)) => usage.check_micro(date),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu => f.write_str("gpu"),
            Self::LiteRt(release) => write!(f, "litert@{release}"),
            Self::Micro => f.write_str("micro"),
            Self::MicroSince(date) => write!(f, "micro@{date}"),
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        match text.split_once('@') {
            None if text == "gpu" => Ok(Self::Gpu),
            None if text == "micro" => Ok(Self::Micro),
            Some(("micro", date)) => micro::parse(date).map(Self::MicroSince),
            Some(("litert", version)) => release::parse(version).map(Self::LiteRt),
            _ => Err(
                "the targets are gpu, micro, micro@YYYY-MM and litert@VERSION, such as litert@2.14"
                    .into(),
            ),
        }
    }
}
