//! The target machine: its triple, its processor, and the features that the code may use.

mod families;
mod feature;

use std::fmt;

use inkwell::OptimizationLevel;
use inkwell::targets::{
    CodeModel, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple,
};
use tensorkiln_ir::tensor::DType;

use crate::{Error, Result};
pub(crate) use families::Architecture;
use families::{FAMILIES, Family};
pub(crate) use feature::Feature;

/// A processor and an operating system. It displays as what a processor needs to run the code.
#[derive(Debug)]
pub struct Machine {
    pub(crate) inner: TargetMachine,
    family: &'static Family,
    /// The processor that the code is tuned for.
    pub(crate) cpu: String,
    /// The code uses no others, so that it can check for all that it needs.
    pub(crate) features: Vec<Feature>,
    is_host: bool,
}

impl Machine {
    /// The processor `cpu` under `triple`. Without a triple it is this system, and without either, this processor.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self> {
        let own = TargetMachine::get_default_triple().as_str().to_string_lossy().into_owned();
        let name = triple.unwrap_or(&own);
        let unknown = || Error::Triple(name.to_owned());
        let (prefix, system) = name.split_once('-').unwrap_or((name, "unknown"));
        let family = FAMILIES.iter().find(|family| family.prefixes.contains(&prefix));
        let family = family
            .filter(|family| {
                triple.is_none() || system.split('-').all(|word| family.takes_system(word))
            })
            .ok_or_else(unknown)?;

        let (cpu, features) = match (triple, cpu) {
            (None, None | Some("native")) => (
                TargetMachine::get_host_cpu_name().to_string(),
                family.features_among(&TargetMachine::get_host_cpu_features().to_string()),
            ),
            _ => {
                let cpu = cpu.unwrap_or(family.classes[0].0[0]);
                let class = family.classes.iter().find(|class| class.0.contains(&cpu));
                let class = class.ok_or_else(|| Error::Cpu {
                    triple: name.to_owned(),
                    cpu: cpu.to_owned(),
                    known: Vec::from_iter(family.cpus()).join(", "),
                })?;
                (cpu.to_owned(), class.1)
            }
        };
        let is_usable = |feature: &Feature| *feature != Feature::Fpu || system.ends_with("hf");
        let features = Vec::from_iter(features.iter().copied().filter(is_usable));
        let inner =
            target_machine(family, [prefix, system], &cpu, &features).ok_or_else(unknown)?;
        let words = |triple: &str| {
            let telling = triple.split('-').filter(|word| !["unknown", "pc"].contains(word));
            Vec::from_iter(telling.map(str::to_owned))
        };
        Ok(Self { inner, family, cpu, features, is_host: words(name) == words(&own) })
    }

    /// Whether this system's own linker takes its objects.
    pub fn is_host(&self) -> bool {
        self.is_host
    }

    /// Whether its code is made for the least RAM and flash, and not for caches and threads.
    pub fn is_microcontroller(&self) -> bool {
        matches!(self.architecture(), Architecture::CortexM | Architecture::RiscV32)
    }

    pub(crate) fn architecture(&self) -> Architecture {
        self.family.architecture
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Whether the triple has a word that starts so.
    pub(crate) fn runs_on(&self, system: &str) -> bool {
        let triple = self.inner.get_triple();
        triple.as_str().to_string_lossy().split('-').any(|word| word.starts_with(system))
    }

    /// The signed integer that is as wide as a pointer.
    pub(crate) fn word(&self) -> DType {
        match self.inner.get_target_data().get_pointer_byte_size(None) {
            8 => DType::I64,
            _ => DType::I32,
        }
    }

    /// The bytes of the cache that a core has to itself, as far as the features tell.
    pub(crate) fn cache_bytes(&self) -> usize {
        if self.has(Feature::Avx512) { 1 << 20 } else { 1 << 19 }
    }

    /// Whether it gains by being told what to fetch.
    pub(crate) fn prefetches(&self) -> bool {
        matches!(self.architecture(), Architecture::X86 | Architecture::Aarch64)
    }

    /// The alignment of each buffer in the workspace, the state and the weights.
    pub(crate) fn alignment(&self) -> usize {
        if self.is_microcontroller() { 8 } else { crate::ALIGNMENT }
    }
}

fn target_machine(
    family: &Family,
    [prefix, system]: [&str; 2],
    cpu: &str,
    features: &[Feature],
) -> Option<TargetMachine> {
    use Architecture::*;
    let initialize = match family.architecture {
        X86 => Target::initialize_x86,
        Aarch64 => Target::initialize_aarch64,
        Armv7 | CortexM => Target::initialize_arm,
        RiscV32 | RiscV64 => Target::initialize_riscv,
        Wasm => Target::initialize_webassembly,
    };
    initialize(&InitializationConfig::default());
    // A processor's name would bring features that the code does not check for.
    let (prefix, cpu) = match family.architecture {
        X86 => (prefix, "x86-64"),
        Aarch64 => (prefix, "generic"),
        RiscV32 | RiscV64 => (family.prefixes[0].get(..7)?, cpu),
        _ => (prefix, cpu),
    };
    let added = features.iter().flat_map(|feature| feature.llvm_names());
    let mut listed = Vec::from_iter(added.map(|name| format!("+{name}")));
    listed.extend(family.llvm_features.split_terminator(',').map(str::to_owned));
    if family.architecture == CortexM && !features.contains(&Feature::Fpu) {
        // Helium's integer instructions use the registers of the FPU.
        let unit = if features.contains(&Feature::Helium) { "-vfp2sp" } else { "-fpregs" };
        listed.push(unit.to_owned());
    }
    // Systems without a loader place code once and for all.
    let placing = match family.architecture {
        CortexM | RiscV32 | Wasm => RelocMode::Static,
        _ => RelocMode::PIC,
    };
    let triple =
        TargetMachine::normalize_triple(&TargetTriple::create(&format!("{prefix}-{system}")));
    Target::from_triple(&triple).ok()?.create_target_machine(
        &triple,
        cpu,
        &listed.join(","),
        OptimizationLevel::Default,
        placing,
        CodeModel::Default,
    )
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.architecture() {
            Architecture::X86 => f.write_str("x86-64")?,
            Architecture::Aarch64 => f.write_str("64-bit Arm")?,
            Architecture::Armv7 | Architecture::CortexM => f.write_str(&self.cpu)?,
            Architecture::Wasm => f.write_str("WebAssembly")?,
            Architecture::RiscV32 | Architecture::RiscV64 => {
                let extensions = self.family.llvm_features.replace(['+', ','], "");
                write!(f, "RV{}I{}", self.word().bits(), extensions.to_uppercase())?;
            }
        }
        for (at, feature) in self.features.iter().enumerate() {
            let joint = match at {
                0 => " with ",
                _ if at + 1 == self.features.len() => " and ",
                _ => ", ",
            };
            write!(f, "{joint}{feature}")?;
        }
        Ok(())
    }
}
