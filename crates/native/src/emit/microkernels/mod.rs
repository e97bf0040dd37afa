//! What an instruction set contributes: its registers, its dot product, and its way to requantize. Loops, packing
//! and fusion are the same for all, and each method has a portable form.

mod cortex_m;
mod neon;
mod portable;
mod wasm;
mod x86;

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::tensor::primitive::Requantize;

use super::pointer::Pointer;
use super::value::Value;
use crate::Machine;
use crate::machine::{Architecture, Feature};

/// An instruction that adds `depth` products to each of so many `lanes` of 32 bits. One factor has `depth`
/// elements of `input`, which all lanes share. The other has signed bytes, in the order `[lane, depth]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Dot {
    pub(crate) input: DType,
    pub(crate) depth: usize,
    pub(crate) lanes: usize,
    /// The registers that are left for a tile's sums and operands.
    pub(crate) registers: usize,
    /// The most rows and vectors of a tile.
    pub(crate) largest: [usize; 2],
}

/// The number `fraction / 2^(31 + shift)`, with both in 32 bits.
#[derive(Clone, Copy)]
pub(crate) struct Multiplier<'c> {
    pub(super) fraction: Value<'c>,
    pub(super) shift: Value<'c>,
    /// Whether the fraction is not negative and the shift is at least 1, in every lane.
    pub(super) shrinks: bool,
}

pub(crate) trait Microkernels: Sync {
    /// The bytes of a vector, or 0 if there are none.
    fn vector_bytes(&self) -> usize;

    /// How many registers can hold sums of `dtype` and their operands.
    fn registers(&self, dtype: DType) -> usize;

    /// The elements of `dtype` in a register.
    fn lanes(&self, dtype: DType) -> usize {
        (self.vector_bytes() / dtype.size()).max(1)
    }

    /// How many results of `dtype` are best stored at once.
    fn span(&self, dtype: DType) -> usize {
        self.lanes(dtype)
    }

    /// The most rows and vectors in the tile of a product.
    fn largest_product(&self) -> [usize; 2] {
        [14, 8]
    }

    /// The time of one step of a tile, in any unit.
    fn cycles(&self, sums: usize, loads: usize) -> usize {
        // A core starts two loads and two multiply-adds in a cycle, and each result takes four to arrive. Loads
        // and the loop itself cost a little even where they are not the limit.
        8 * sums.max(loads).max(8) + loads + 2
    }

    /// Whether one instruction makes `f32` of `f16`.
    fn widens_halves(&self) -> bool {
        false
    }

    /// Floats as integers. They saturate, and NaN gives 0.
    fn truncate<'c>(&self, x: Value<'c>, dtype: DType) -> Value<'c> {
        portable::truncate(x, dtype)
    }

    /// The dot product for an input whose values fit `input`. It may take those in another type.
    fn dot(&self, _input: DType) -> Option<Dot> {
        None
    }

    /// One step of a [`Dot`].
    fn add_dot<'c>(&self, sum: Value<'c>, x: Value<'c>, weights: Value<'c>) -> Value<'c> {
        portable::add_dot(sum, x, weights)
    }

    /// Adds the product of two integers of at most 16 bits to each lane of 32.
    fn add_product<'c>(&self, sum: Value<'c>, x: Value<'c>, y: Value<'c>) -> Value<'c> {
        portable::add_product(sum, x, y)
    }

    fn requantize<'c>(
        &self,
        x: Value<'c>,
        multiplier: Multiplier<'c>,
        result: Requantize,
    ) -> Value<'c> {
        portable::requantize(x, multiplier, result)
    }

    /// The bytes at `indices` of a table of 256, if that beats a load per lane.
    fn look_up<'c>(&self, _table: Pointer<'c>, _indices: Value<'c>) -> Option<Value<'c>> {
        None
    }

    /// `x * 2^n` in `f32`, if an instruction does that.
    fn times_power_of_two<'c>(&self, _x: Value<'c>, _n: Value<'c>) -> Option<Value<'c>> {
        None
    }
}

pub(crate) fn of(machine: &Machine) -> &'static dyn Microkernels {
    use Feature::*;
    let has = |feature| machine.has(feature);
    match machine.architecture() {
        Architecture::X86 if has(Avx512Vbmi) => &x86::ICE_LAKE,
        Architecture::X86 if has(Avx512Vnni) => &x86::AVX512_VNNI,
        Architecture::X86 if has(Avx512) => &x86::AVX512,
        Architecture::X86 if has(AvxVnni) => &x86::AVX_VNNI,
        Architecture::X86 if has(Avx2) => &x86::AVX2,
        Architecture::X86 => &x86::SSE2,
        Architecture::Aarch64 if has(DotProduct) => &neon::WITH_DOT_PRODUCTS,
        Architecture::Aarch64 => &neon::AARCH64,
        Architecture::Armv7 => &neon::ARMV7,
        Architecture::CortexM if has(Helium) => &cortex_m::Helium,
        Architecture::CortexM if has(Dsp) => &cortex_m::Dsp,
        Architecture::CortexM if machine.runs_on("thumbv6m") => &portable::Scalar { registers: 5 },
        Architecture::CortexM => &portable::Scalar { registers: 9 },
        Architecture::RiscV32 | Architecture::RiscV64 => &portable::Scalar { registers: 21 },
        Architecture::Wasm => &wasm::Simd128,
    }
}
