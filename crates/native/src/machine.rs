//! The processor that code is for.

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

/// A kind of processor. LLVM ends the process on one that it does not know, so we list those that it does.
struct Family {
    /// How its triples start.
    architectures: &'static [&'static str],
    /// Each with the bytes and the number of its vector registers. The first is the default.
    cpus: &'static [(&'static [&'static str], usize, usize)],
    features: &'static str,
}

const FAMILIES: [Family; 8] = [
    Family {
        architectures: &["x86_64"],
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
        cpus: &[(&["cortex-a7", "cortex-a9", "cortex-a15"], 16, 16)],
        features: "",
    },
    Family {
        architectures: &["thumbv6m"],
        cpus: &[(&["cortex-m0plus", "cortex-m0"], 4, 6)],
        features: "",
    },
    Family { architectures: &["thumbv7m"], cpus: &[(&["cortex-m3"], 4, 8)], features: "" },
    Family {
        architectures: &["thumbv7em"],
        cpus: &[(&["cortex-m4", "cortex-m7"], 4, 16)],
        features: "",
    },
    Family {
        architectures: &["thumbv8m.main", "thumbv8.1m.main"],
        cpus: &[(&["cortex-m33"], 4, 16), (&["cortex-m55", "cortex-m85"], 16, 8)],
        features: "",
    },
    Family { architectures: &["wasm32"], cpus: &[(&["generic"], 16, 16)], features: "+simd128" },
];
/// What a triple may say after its architecture. A version may follow each.
const TRIPLE_WORDS: [&str; 20] = [
    "unknown",
    "pc",
    "apple",
    "none",
    "linux",
    "darwin",
    "macosx",
    "ios",
    "freebsd",
    "windows",
    "msvc",
    "gnu",
    "musl",
    "android",
    "androideabi",
    "eabi",
    "eabihf",
    "gnueabihf",
    "wasi",
    "emscripten",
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
        .for_each(|it| it(&config));
        let own = TargetMachine::get_default_triple().as_str().to_string_lossy().into_owned();
        let (name, unknown) =
            (triple.unwrap_or(&own), || Error::Triple(triple.unwrap_or(&own).to_owned()));
        let (architecture, rest) = name.split_once('-').unwrap_or((name, "unknown"));
        let family = FAMILIES
            .iter()
            .find(|it| it.architectures.contains(&architecture))
            .ok_or_else(unknown)?;
        let is_known = |word: &str| {
            TRIPLE_WORDS.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        if triple.is_some() && !rest.split('-').all(is_known) {
            return Err(unknown());
        }

        let (cpu, features, vectors) = match (triple, cpu) {
            (None, None | Some("native")) => {
                let features = TargetMachine::get_host_cpu_features().to_string();
                let level = ["+avx2", "+avx512f"]
                    .iter()
                    .filter(|it| features.split(',').any(|own| own == **it))
                    .count();
                (TargetMachine::get_host_cpu_name().to_string(), features, family.cpus[level])
            }
            _ => {
                let cpu = cpu.unwrap_or(family.cpus[0].0[0]);
                let known = || {
                    family.cpus.iter().flat_map(|it| it.0).copied().collect::<Vec<_>>().join(", ")
                };
                let class = family.cpus.iter().find(|it| it.0.contains(&cpu));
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
        let create = |it: Target| {
            it.create_target_machine(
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
            .filter(|it| it.get_target_data().get_byte_ordering() == ByteOrdering::LittleEndian)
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
