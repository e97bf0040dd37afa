//! The triples and processors that code can be made for. LLVM ends the process on a name that it does not know,
//! so only these reach it.

use super::Feature::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Architecture {
    X86,
    Aarch64,
    Armv7,
    CortexM,
    RiscV32,
    RiscV64,
    Wasm,
}

/// Processors that have the same features.
pub(super) type Class = (&'static [&'static str], &'static [Feature]);

#[derive(Debug)]
pub(super) struct Family {
    pub(super) architecture: Architecture,
    /// How its triples start.
    pub(super) prefixes: &'static [&'static str],
    /// What else they may say. A version may follow each word.
    pub(super) systems: &'static [&'static str],
    /// The first is the default.
    pub(super) classes: &'static [Class],
    /// What LLVM must be told for all of them.
    pub(super) llvm_features: &'static str,
}

const HOSTED: &[&str] = &[
    "apple", "darwin", "macosx", "ios", "pc", "windows", "msvc", "freebsd", "linux", "gnu", "musl",
    "android", "elf",
];

const fn cortex_m(prefixes: &'static [&'static str], classes: &'static [Class]) -> Family {
    Family {
        architecture: Architecture::CortexM,
        prefixes,
        systems: &["eabi", "eabihf"],
        classes,
        // Double precision is optional on each of these cores.
        llvm_features: "-fp64",
    }
}

const fn risc_v32(prefixes: &'static [&'static str], llvm_features: &'static str) -> Family {
    Family {
        architecture: Architecture::RiscV32,
        prefixes,
        systems: &["elf"],
        classes: &[(&["generic-rv32"], &[])],
        llvm_features,
    }
}

#[rustfmt::skip]
pub(super) const FAMILIES: &[Family] = &[
    Family {
        architecture: Architecture::X86,
        prefixes: &["x86_64"],
        systems: HOSTED,
        classes: &[
            (&["x86-64"], &[]),
            (&["x86-64-v2", "nehalem", "silvermont", "goldmont", "tremont"], &[Sse4]),
            (&["x86-64-v3", "haswell", "broadwell", "skylake", "znver1", "znver2", "znver3"], &[Sse4, Avx2]),
            (&["alderlake"], &[Sse4, Avx2, AvxVnni]),
            (&["x86-64-v4", "skylake-avx512"], &[Sse4, Avx2, Avx512]),
            (&["cascadelake"], &[Sse4, Avx2, Avx512, Avx512Vnni]),
            (&["icelake-server", "sapphirerapids", "znver4", "znver5"], &[Sse4, Avx2, Avx512, Avx512Vnni, Avx512Vbmi]),
        ],
        llvm_features: "",
    },
    Family {
        architecture: Architecture::Aarch64,
        prefixes: &["aarch64", "arm64"],
        systems: HOSTED,
        classes: &[
            (&["generic", "cortex-a53", "cortex-a57", "cortex-a72"], &[Neon]),
            (
                &[
                    "cortex-a55", "cortex-a76", "cortex-a78", "cortex-x1", "neoverse-n1", "neoverse-n2", "neoverse-v1",
                    "neoverse-v2", "apple-m1", "apple-m2", "apple-m3", "apple-m4",
                ],
                &[Neon, DotProduct],
            ),
        ],
        llvm_features: "",
    },
    Family {
        architecture: Architecture::Armv7,
        prefixes: &["armv7", "armv7a"],
        systems: &["linux", "gnueabihf", "musleabihf", "androideabi", "eabi", "eabihf"],
        classes: &[(&["cortex-a7", "cortex-a15"], &[Neon, Vfp4]), (&["cortex-a9"], &[Neon])],
        llvm_features: "",
    },
    cortex_m(&["thumbv6m"], &[(&["cortex-m0plus", "cortex-m0"], &[])]),
    cortex_m(&["thumbv7m"], &[(&["cortex-m3"], &[])]),
    cortex_m(&["thumbv7em"], &[(&["cortex-m4", "cortex-m7"], &[Dsp, Fpu])]),
    cortex_m(&["thumbv8m.main"], &[(&["cortex-m33"], &[Dsp, Fpu])]),
    cortex_m(&["thumbv8.1m.main"], &[(&["cortex-m55", "cortex-m85"], &[Dsp, Fpu, Helium])]),
    risc_v32(&["riscv32", "riscv32imc", "riscv32imac"], "+m,+c"),
    risc_v32(&["riscv32imafc"], "+m,+f,+c"),
    Family {
        architecture: Architecture::RiscV64,
        prefixes: &["riscv64", "riscv64gc"],
        systems: &["linux", "gnu", "musl"],
        classes: &[(&["generic-rv64"], &[])],
        llvm_features: "+m,+a,+f,+d,+c",
    },
    Family {
        architecture: Architecture::Wasm,
        prefixes: &["wasm32"],
        systems: &["wasi", "wasip", "emscripten"],
        classes: &[(&["generic"], &[Simd128])],
        llvm_features: "",
    },
];

impl Family {
    pub(super) fn takes_system(&self, word: &str) -> bool {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        ["unknown", "none"].contains(&word) || self.systems.contains(&word)
    }

    pub(super) fn cpus(&self) -> impl Iterator<Item = &'static str> {
        self.classes.iter().flat_map(|class| class.0).copied()
    }

    /// The features of the last class whose every part is in LLVM's list `present`.
    pub(super) fn features_among(&self, present: &str) -> &'static [Feature] {
        let is_present =
            |name: &&str| present.split(',').any(|own| own.strip_prefix('+') == Some(name));
        let fits = |class: &&Class| {
            class.1.iter().flat_map(|feature| feature.llvm_names()).all(is_present)
        };
        self.classes.iter().rfind(fits).unwrap_or(&self.classes[0]).1
    }
}
