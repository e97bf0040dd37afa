//! The target machine: triple, processor and vector registers.

use inkwell::OptimizationLevel;
use inkwell::module::Module;
use inkwell::targets::{
    ByteOrdering, CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine,
    TargetTriple,
};

use crate::{Error, Result};

/// The vector registers that tiles are made to fit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vectors {
    pub(crate) bytes: usize,
    pub(crate) count: usize,
}

/// Processors, with the bytes and the number of their vector registers.
type Class = (&'static [&'static str], usize, usize);

/// A kind of processor. LLVM ends the process on one that it does not know, so we list those that it does.
struct Family {
    /// How its triples start.
    architectures: &'static [&'static str],
    /// What else they may say. A version may follow each word.
    systems: &'static [&'static str],
    /// The first is the default.
    cpus: &'static [Class],
    features: &'static str,
}

const HOSTED: &[&str] = &[
    "apple", "darwin", "macosx", "ios", "pc", "windows", "msvc", "freebsd", "linux", "gnu", "musl",
    "android", "elf",
];
const BARE: &[&str] = &["eabi", "eabihf"];

const fn cortex_m(architectures: &'static [&'static str], cpus: &'static [Class]) -> Family {
    Family { architectures, systems: BARE, cpus, features: "" }
}

const FAMILIES: [Family; 9] = [
    Family {
        architectures: &["x86_64"],
        systems: HOSTED,
        cpus: &[
            (&["x86-64", "x86-64-v2", "nehalem", "silvermont", "goldmont", "tremont"], 16, 16),
            (
                &[
                    "x86-64-v3",
                    "haswell",
                    "broadwell",
                    "skylake",
                    "alderlake",
                    "znver1",
                    "znver2",
                    "znver3",
                ],
                32,
                16,
            ),
            (
                &[
                    "x86-64-v4",
                    "skylake-avx512",
                    "cascadelake",
                    "icelake-server",
                    "sapphirerapids",
                    "znver4",
                    "znver5",
                ],
                64,
                32,
            ),
        ],
        features: "",
    },
    Family {
        architectures: &["aarch64", "arm64"],
        systems: HOSTED,
        cpus: &[
            (
                &[
                    "generic",
                    "cortex-a53",
                    "cortex-a55",
                    "cortex-a57",
                    "cortex-a72",
                    "cortex-a76",
                    "cortex-a78",
                    "cortex-x1",
                ],
                16,
                32,
            ),
            (
                &[
                    "neoverse-n1",
                    "neoverse-n2",
                    "neoverse-v1",
                    "neoverse-v2",
                    "apple-m1",
                    "apple-m2",
                    "apple-m3",
                    "apple-m4",
                ],
                16,
                32,
            ),
        ],
        features: "",
    },
    Family {
        architectures: &["armv7", "armv7a"],
        systems: &["linux", "gnueabihf", "musleabihf", "androideabi", "eabi", "eabihf"],
        cpus: &[(&["cortex-a7", "cortex-a9", "cortex-a15"], 16, 16)],
        features: "",
    },
    cortex_m(&["thumbv6m"], &[(&["cortex-m0plus", "cortex-m0"], 4, 6)]),
    cortex_m(&["thumbv7m"], &[(&["cortex-m3"], 4, 8)]),
    cortex_m(&["thumbv7em"], &[(&["cortex-m4", "cortex-m7"], 4, 16)]),
    cortex_m(&["thumbv8m.main"], &[(&["cortex-m33"], 4, 16)]),
    cortex_m(&["thumbv8.1m.main"], &[(&["cortex-m55", "cortex-m85"], 16, 8)]),
    Family {
        architectures: &["wasm32"],
        systems: &["wasi", "wasip", "emscripten"],
        cpus: &[(&["generic"], 16, 16)],
        features: "+simd128",
    },
];

/// A processor and an operating system.
#[derive(Debug)]
pub struct Machine {
    pub(crate) inner: TargetMachine,
    vectors: Vectors,
    is_host: bool,
}

impl Machine {
    /// The processor `cpu` under `triple`. Without a triple it is this system, and without either, this processor.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self> {
        let config = InitializationConfig::default();
        [
            Target::initialize_x86,
            Target::initialize_aarch64,
            Target::initialize_arm,
            Target::initialize_webassembly,
        ]
        .iter()
        .for_each(|initialize| initialize(&config));
        let own = TargetMachine::get_default_triple().as_str().to_string_lossy().into_owned();
        let name = triple.unwrap_or(&own);
        let unknown = || Error::Triple(triple.unwrap_or(&own).to_owned());
        let (architecture, rest) = name.split_once('-').unwrap_or((name, "unknown"));
        let family = FAMILIES
            .iter()
            .find(|family| family.architectures.contains(&architecture))
            .ok_or_else(unknown)?;
        let is_known = |word: &str| {
            let word = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            ["unknown", "none"].contains(&word) || family.systems.contains(&word)
        };
        if triple.is_some() && !rest.split('-').all(is_known) {
            return Err(unknown());
        }

        let (cpu, features, vectors) = match (triple, cpu) {
            (None, None | Some("native")) => {
                let features = TargetMachine::get_host_cpu_features().to_string();
                let level = ["+avx2", "+avx512f"]
                    .iter()
                    .filter(|feature| features.split(',').any(|own| own == **feature))
                    .count();
                (TargetMachine::get_host_cpu_name().to_string(), features, family.cpus[level])
            }
            _ => {
                let cpu = cpu.unwrap_or(family.cpus[0].0[0]);
                let known = || {
                    family
                        .cpus
                        .iter()
                        .flat_map(|class| class.0)
                        .copied()
                        .collect::<Vec<_>>()
                        .join(", ")
                };
                let class = family.cpus.iter().find(|class| class.0.contains(&cpu));
                let class = class.ok_or_else(|| Error::Cpu {
                    triple: name.to_owned(),
                    cpu: cpu.to_owned(),
                    known: known(),
                })?;
                (cpu.to_owned(), family.features.to_owned(), *class)
            }
        };
        let normal = TargetMachine::normalize_triple(&TargetTriple::create(name));
        // Systems without a loader place code once and for all.
        let is_bare = architecture.starts_with("thumb") || architecture == "wasm32";
        let placing = if is_bare { RelocMode::Static } else { RelocMode::PIC };
        let create = |target: Target| {
            target.create_target_machine(
                &normal,
                &cpu,
                &features,
                OptimizationLevel::Default,
                placing,
                CodeModel::Default,
            )
        };
        let inner = Target::from_triple(&normal).ok().and_then(create);
        let inner = inner
            .filter(|machine| {
                machine.get_target_data().get_byte_ordering() == ByteOrdering::LittleEndian
            })
            .ok_or_else(unknown)?;
        let system = |triple: &str| {
            triple
                .split('-')
                .filter(|word| !["unknown", "pc"].contains(word))
                .collect::<Vec<_>>()
                .join("-")
        };
        Ok(Self {
            inner,
            vectors: Vectors { bytes: vectors.1, count: vectors.2 },
            is_host: system(name) == system(&own),
        })
    }

    /// Whether this system's own linker takes its objects.
    pub fn is_host(&self) -> bool {
        self.is_host
    }

    pub(crate) fn vectors(&self) -> Vectors {
        self.vectors
    }

    pub(crate) fn object(&self, module: &Module) -> Result<Vec<u8>> {
        let buffer = self
            .inner
            .write_to_memory_buffer(module, FileType::Object)
            .map_err(Error::during("writing machine code"))?;
        Ok(buffer.as_slice().to_vec())
    }
}
