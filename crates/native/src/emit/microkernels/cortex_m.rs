//! Cortex-M: the DSP extension, which multiplies pairs of 16 bits in plain registers, and Helium, whose dot
//! product sums a whole vector into one.

use tensorkiln_ir::tensor::DType::{self, I8, I32, U8, U32};
use tensorkiln_ir::tensor::primitive::Requantize;

use super::{Dot, Microkernels, Multiplier, neon, portable};
use crate::emit::value::Value;

pub(super) struct Dsp;

impl Microkernels for Dsp {
    fn vector_bytes(&self) -> usize {
        0
    }

    fn registers(&self, dtype: DType) -> usize {
        match dtype {
            DType::F32 => 24,
            _ if dtype.size() > 4 => 5,
            _ => 9,
        }
    }

    fn largest_product(&self) -> [usize; 2] {
        [4, 4]
    }

    fn cycles(&self, sums: usize, loads: usize) -> usize {
        portable::instructions(sums, loads)
    }

    fn dot(&self, input: DType) -> Option<Dot> {
        // Each operand takes two registers.
        matches!(input, I8 | U8).then_some(Dot {
            input: I8,
            depth: 4,
            lanes: 1,
            registers: 7,
            largest: [2, 4],
        })
    }

    fn add_dot<'c>(&self, sum: Value<'c>, x: Value<'c>, weights: Value<'c>) -> Value<'c> {
        let even_and_odd = |bytes: Value<'c>| {
            let word = bytes.bits_as(U32);
            [word, word >> 8 | word << 24].map(|word| word.intrinsic("llvm.arm.sxtb16", &[]))
        };
        let pairs = even_and_odd(x).into_iter().zip(even_and_odd(weights));
        pairs.fold(sum, |sum, (x, weights)| x.intrinsic("llvm.arm.smlad", &[weights, sum]).to(I32))
    }
}

pub(super) struct Helium;

impl Microkernels for Helium {
    fn vector_bytes(&self) -> usize {
        16
    }

    fn registers(&self, _: DType) -> usize {
        7
    }

    /// Its loads widen and its stores narrow, so four lanes suit any type.
    fn span(&self, dtype: DType) -> usize {
        self.lanes(dtype).min(4)
    }

    fn largest_product(&self) -> [usize; 2] {
        [3, 4]
    }

    fn cycles(&self, sums: usize, loads: usize) -> usize {
        portable::instructions(sums, loads)
    }

    fn dot(&self, input: DType) -> Option<Dot> {
        // Only the even registers take sums.
        matches!(input, I8 | U8).then_some(Dot {
            input: I8,
            depth: 16,
            lanes: 1,
            registers: 5,
            largest: [1, 4],
        })
    }

    fn add_dot<'c>(&self, sum: Value<'c>, x: Value<'c>, weights: Value<'c>) -> Value<'c> {
        // The three flags are: unsigned, subtract, and exchange pairs.
        let no = sum.constant(0);
        no.intrinsic("llvm.arm.mve.vmldava", &[no, no, sum, x, weights])
    }

    fn requantize<'c>(
        &self,
        x: Value<'c>,
        multiplier: Multiplier<'c>,
        result: Requantize,
    ) -> Value<'c> {
        if x.lanes == 1 {
            return portable::requantize(x, multiplier, result);
        }
        let [saturates, rounds, is_unsigned] = [0, 1, 0].map(|flag| x.builder.integer(I32, flag));
        let multiply = |x: Value<'c>, fraction| x.intrinsic("llvm.arm.mve.vqrdmulh", &[fraction]);
        let shift = |x: Value<'c>, left| {
            x.intrinsic("llvm.arm.mve.vshl.vector", &[left, saturates, rounds, is_unsigned])
        };
        portable::store(neon::rounded_twice(x, multiplier, result, multiply, shift), result)
    }
}
