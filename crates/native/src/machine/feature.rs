//! The extensions of an instruction set that code may depend on.

use std::fmt;

/// A group of instructions that processors have or lack together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Sse4,
    Avx2,
    AvxVnni,
    Avx512,
    Avx512Vnni,
    Avx512Vbmi,
    Neon,
    DotProduct,
    /// Fused multiply-add and integer division on 32-bit Arm.
    Vfp4,
    Dsp,
    Fpu,
    Helium,
    Simd128,
}

impl Feature {
    /// What LLVM calls its parts. Those of a 32-bit Arm core follow from the core's name.
    pub(crate) fn llvm_names(self) -> &'static [&'static str] {
        match self {
            Self::Sse4 => &["sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"],
            Self::Avx2 => &["avx", "avx2", "fma", "f16c", "bmi", "bmi2"],
            Self::AvxVnni => &["avxvnni"],
            Self::Avx512 => &["avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl"],
            Self::Avx512Vnni => &["avx512vnni"],
            Self::Avx512Vbmi => &["avx512vbmi"],
            Self::Neon => &["neon"],
            Self::DotProduct => &["dotprod"],
            Self::Simd128 => &["simd128"],
            Self::Vfp4 | Self::Dsp | Self::Fpu | Self::Helium => &[],
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sse4 => "SSE4.2",
            Self::Avx2 => "AVX2",
            Self::AvxVnni => "AVX-VNNI",
            Self::Avx512 => "AVX-512",
            Self::Avx512Vnni => "AVX-512 VNNI",
            Self::Avx512Vbmi => "AVX-512 VBMI",
            Self::Neon => "NEON",
            Self::DotProduct => "dot products",
            Self::Vfp4 => "VFPv4",
            Self::Dsp => "the DSP extension",
            Self::Fpu => "an FPU",
            Self::Helium => "Helium",
            Self::Simd128 => "SIMD",
        })
    }
}
