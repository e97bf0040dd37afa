//! Where a model is to run. A target is a contract: the passes here rewrite what they can, and
//! [`Target::unsupported_ops`] lists what is left.

pub mod composites;
mod decompose;
pub mod ethos_u;
pub mod gpu;
pub(crate) mod in_force;
pub mod micro;
mod passes;
mod release;
mod static_shapes;
mod unpack;
mod unroll;
pub mod views;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use tensorkiln_ir::{Diagnostic, Ir, OpId};

use crate::Custom;
use crate::kernels::{Month, Release, Usage};

pub use in_force::{integer_kernel, is_supported, runs_rightly};
pub use passes::{DECOMPOSE, EXPAND_FOR_ETHOS_U, FINISH, FIT_ETHOS_U, FIT_GPU, UNPACK, VERIFY};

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
    /// Arm's Ethos-U NPUs by way of their compiler Vela, with TFLite Micro for the ops that they lack.
    EthosU,
}

/// The [setting](Ir::setting) of the passes that fit a model to targets, and of the quantizer between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Targets(Vec<Target>);

impl Targets {
    /// Each of `targets` once, in the order in which they are fitted.
    pub fn new(targets: &[Target]) -> Self {
        Self(BTreeSet::from_iter(targets).into_iter().copied().collect())
    }

    /// Those of the running pass.
    pub fn of(ir: &Ir) -> &[Target] {
        ir.setting::<Self>().map_or(&[], |targets| &targets.0)
    }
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
            Self::Gpu | Self::LiteRt(_) | Self::EthosU => None,
        }
    }

    /// Whether ops that run on the CPU do so on TFLite Micro.
    pub fn is_microcontroller(self) -> bool {
        self == Self::EthosU || self.micro_date().is_some()
    }

    /// All that keeps the model from running on the target.
    pub fn unsupported_ops(self, ir: &Ir) -> Vec<Diagnostic> {
        let ops = ir.walk(ir.root()).into_iter();
        let lacking = ops.filter_map(|op| Some(self.check(ir, op).err()?.of(ir, op)));
        match self {
            Self::Gpu => gpu::unsupported_ops(ir),
            Self::LiteRt(_) => lacking.collect(),
            Self::EthosU if let Some(error) = ethos_u::lack_of_work(ir) => vec![error],
            Self::Micro | Self::MicroSince(_) | Self::EthosU => micro::unreachable_signatures(ir)
                .chain(static_shapes::unsupported_ops(ir))
                .chain(ethos_u::truth_values(ir).filter(|_| self == Self::EthosU))
                .chain(lacking)
                .collect(),
        }
    }

    /// Says why the target's runtime cannot run `op`, if it cannot. Custom ops are left to the application.
    fn check(self, ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
        let Some(usage) = Usage::of(ir, op).filter(|_| !ir.is::<Custom>(op)) else { return Ok(()) };
        self.check_usage(&usage)?;
        match self {
            Self::LiteRt(release) => release::check_stored_version(ir, op, release),
            _ => Ok(()),
        }
    }

    /// The GPU delegate has its own rules.
    fn check_usage(self, usage: &Usage<'_>) -> Result<(), Diagnostic> {
        match (self, self.micro_date()) {
            (Self::LiteRt(release), _) if usage.oldest_release() > release => {
                Err(Diagnostic::unsupported(format!(
                    "needs runtime {} or later",
                    usage.oldest_release()
                )))
            }
            (Self::EthosU, _) if let Some(fault) = usage.vela_fault() => {
                Err(Diagnostic::unsupported(fault))
            }
            (Self::EthosU, _) => usage.check_ethos_u().or_else(|why| {
                let on_cpu = usage.check_micro(micro::DEFAULT);
                on_cpu.map_err(|error| error.context(format!("stays on the CPU, since {why}")))
            }),
            (_, Some(date)) => usage.check_micro(date),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EthosU => f.write_str("ethos-u"),
            Self::Gpu => f.write_str("gpu"),
            Self::LiteRt(release) => write!(f, "litert@{release}"),
            Self::Micro => f.write_str("micro"),
            Self::MicroSince(date) => write!(f, "micro@{date}"),
        }
    }
}

impl FromStr for Target {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let text = text.trim().to_ascii_lowercase();
        match text.split_once('@') {
            None if text == "ethos-u" => Ok(Self::EthosU),
            None if text == "gpu" => Ok(Self::Gpu),
            None if text == "micro" => Ok(Self::Micro),
            Some(("micro", date)) => micro::parse(date).map(Self::MicroSince),
            Some(("litert", version)) => release::parse(version).map(Self::LiteRt),
            _ => Err(Diagnostic::options(
                "the targets are ethos-u, gpu, micro, micro@YYYY-MM and litert@VERSION, such as litert@2.14",
            )),
        }
    }
}
