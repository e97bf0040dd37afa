//! x86-64, from SSE2 to AVX-512 with VNNI.
//!
//! VNNI multiplies unsigned bytes by signed ones, four to a lane. Without it, pairs of 16 bits are multiplied,
//! since the instruction for bytes saturates.

use tensorkiln_ir::tensor::DType::{self, F32, I8, I16, I32, I64, U8, U16, U32};
use tensorkiln_ir::tensor::primitive::Requantize;

use super::{Dot, Microkernels, Multiplier, portable};
use crate::emit::pointer::Pointer;
use crate::emit::value::Value;

pub(super) struct X86 {
    bytes: usize,
    has_vnni: bool,
    has_vbmi: bool,
}

pub(super) const SSE2: X86 = X86 { bytes: 16, has_vnni: false, has_vbmi: false };
pub(super) const AVX2: X86 = X86 { bytes: 32, ..SSE2 };
pub(super) const AVX_VNNI: X86 = X86 { has_vnni: true, ..AVX2 };
pub(super) const AVX512: X86 = X86 { bytes: 64, ..SSE2 };
pub(super) const AVX512_VNNI: X86 = X86 { has_vnni: true, ..AVX512 };
pub(super) const ICE_LAKE: X86 = X86 { has_vbmi: true, ..AVX512_VNNI };

/// Applies an instruction of SSE2, in the form for the width of its `operands`. The result has `dtype`.
fn instruction<'c>(name: &str, operands: [Value<'c>; 2], dtype: DType) -> Value<'c> {
    let bits = operands[0].lanes * operands[0].dtype.bits();
    let name = match (bits, name) {
        (128, "pmadd.wd") => "sse2.pmadd.wd".to_owned(),
        (128, _) => format!("sse2.{name}.128"),
        (256, _) => format!("avx2.{name}"),
        (_, "pmadd.wd") => "avx512.pmaddw.d.512".to_owned(),
        _ => format!("avx512.{name}.512"),
    };
    operands[0].builder.intrinsic(
        &format!("llvm.x86.{name}"),
        &operands,
        dtype,
        bits / dtype.bits(),
    )
}

impl X86 {
    /// The lanes of 32 bits in the narrowest register that holds so many, or else in the widest.
    fn lanes_for(&self, count: usize) -> usize {
        count.next_power_of_two().clamp(4, self.bytes / 4)
    }

    /// Adds the products of the bytes, or of the halves, in each lane of 32 bits.
    fn add_products<'c>(&self, sum: Value<'c>, x: Value<'c>, y: Value<'c>) -> Value<'c> {
        if !self.has_vnni {
            return sum + instruction("pmadd.wd", [x, y], I32);
        }
        let name = if x.dtype == U8 { "vpdpbusd" } else { "vpdpwssd" };
        sum.intrinsic(&format!("llvm.x86.avx512.{name}.{}", sum.lanes * 32), &[x, y])
    }

    /// The result of a multiplier that shrinks, in steps. Both roundings become one addition to the product.
    fn scaled<'c>(
        x: Value<'c>,
        fraction: Value<'c>,
        shift: Value<'c>,
        rounds_negatives: bool,
    ) -> Value<'c> {
        // The multiplier takes the even lanes.
        let halves = |x: Value<'c>| {
            [x, x.shuffle(x, (0..x.lanes).map(|at| at | 1))].map(|x| x.bits_as(I64) << 32 >> 32)
        };
        let [x_halves, fractions, shifts] = [x, fraction, shift].map(halves);
        let [even, odd] = [0, 1].map(|side| {
            let rounding = (shifts[side].constant(1 << 30) << shifts[side]) + (1 << 30);
            let product = x_halves[side] * fractions[side];
            let sum = product + rounding;
            // The second rounding takes ties away from zero.
            if rounds_negatives { product.is_below(0).select(sum - (1 << 31), sum) } else { sum }
                .bits_as(I32)
        });
        even.shuffle(
            odd,
            (0..x.lanes)
                .map(|at| at | 1)
                .zip([0, x.lanes].into_iter().cycle())
                .map(|(at, side)| at + side),
        ) >> (shift - 1)
    }

    /// Narrows four registers of `steps` to one of bytes. Each instruction saturates, and works on 128 bits apart.
    fn packed<'c>(steps: Value<'c>, lanes: usize, result: Requantize) -> Value<'c> {
        let pair = |first: usize| {
            let words = instruction(
                "packssdw",
                [first, first + lanes].map(|first| steps.part(first, lanes)),
                I16,
            );
            words.intrinsic("llvm.sadd.sat", &[words.constant(i64::from(result.zero))])
        };
        let name = if result.dtype == I8 { "packsswb" } else { "packuswb" };
        let groups = instruction(name, [pair(0), pair(2 * lanes)], result.dtype).bits_as(I32);
        let parts = lanes / 4;
        let ordered = groups.shuffle(groups, (0..lanes).map(|at| at % parts * 4 + at / parts));
        portable::clamp(ordered.bits_as(result.dtype).part(0, steps.lanes), result)
    }
}

impl Microkernels for X86 {
    fn vector_bytes(&self) -> usize {
        self.bytes
    }

    fn registers(&self, _: DType) -> usize {
        if self.bytes == 64 { 32 } else { 16 }
    }

    fn widens_halves(&self) -> bool {
        self.bytes > 16
    }

    fn dot(&self, input: DType) -> Option<Dot> {
        let (input, depth) = match input {
            I8 | U8 if self.has_vnni => (U8, 4),
            I8 | U8 | I16 => (I16, 2),
            _ => return None,
        };
        // Without VNNI, each product passes through a register of its own.
        let registers = self.registers(I32) - usize::from(!self.has_vnni);
        Some(Dot { input, depth, lanes: self.bytes / 4, registers, largest: [12, 4] })
    }

    fn add_dot<'c>(&self, sum: Value<'c>, x: Value<'c>, weights: Value<'c>) -> Value<'c> {
        let repeated = x.bits_as(I32).splat(sum.lanes).bits_as(x.dtype);
        self.add_products(sum, repeated, if x.dtype == U8 { weights } else { weights.to(I16) })
    }

    fn add_product<'c>(&self, sum: Value<'c>, x: Value<'c>, y: Value<'c>) -> Value<'c> {
        if sum.lanes != self.lanes_for(sum.lanes) {
            return portable::add_product(sum, x, y);
        }
        // The upper half of `y` is 0, so that of `x` adds nothing.
        self.add_products(sum, x.to(I32).bits_as(I16), y.to(I16).to(U16).to(U32).bits_as(I16))
    }

    fn requantize<'c>(
        &self,
        x: Value<'c>,
        multiplier: Multiplier<'c>,
        result: Requantize,
    ) -> Value<'c> {
        if !multiplier.shrinks || x.lanes == 1 {
            return portable::requantize(x, multiplier, result);
        }
        let lanes = self.lanes_for(x.lanes);
        let steps = Value::by_pieces(
            [x, multiplier.fraction, multiplier.shift],
            lanes,
            |[x, fraction, shift]| {
                Self::scaled(x, fraction, shift, !portable::clamps_negatives(result))
            },
        );
        let fits_a_register = (lanes + 1..=4 * lanes).contains(&x.lanes);
        match result.dtype {
            I8 | U8 if fits_a_register && result.zero.abs() < 256 => {
                Self::packed(steps, lanes, result)
            }
            _ => portable::store(steps, result),
        }
    }

    fn look_up<'c>(&self, table: Pointer<'c>, indices: Value<'c>) -> Option<Value<'c>> {
        let look_up = |[indices]: [Value<'c>; 1]| {
            if self.has_vbmi {
                let part = |number: usize| table.offset(64 * number).load(U8, 64);
                let half = |first| {
                    part(first)
                        .intrinsic("llvm.x86.avx512.vpermi2var.qi.512", &[indices, part(first + 1)])
                };
                return indices.is_below(128).select(half(0), half(2));
            }
            portable::look_up_by_parts(table, indices, 16, |part, indices| {
                // The instruction gives 0 for an index whose highest bit is set.
                let indices = indices.intrinsic("llvm.uadd.sat", &[indices.constant(0x70)]);
                instruction("pshuf.b", [part.load(U8, 16).part(0, self.bytes), indices], U8)
            })
        };
        (self.bytes > 16 && indices.lanes >= 8)
            .then(|| Value::by_pieces([indices], self.bytes, look_up))
    }

    fn times_power_of_two<'c>(&self, x: Value<'c>, n: Value<'c>) -> Option<Value<'c>> {
        const CURRENT_ROUNDING: i64 = 4;
        let b = x.builder;
        let scale = |[x, n]: [Value<'c>; 2]| {
            let operands = [x, n, x, b.integer(I16, -1), b.integer(I32, CURRENT_ROUNDING)];
            b.intrinsic("llvm.x86.avx512.mask.scalef.ps.512", &operands, F32, 16)
        };
        (self.bytes == 64 && x.lanes >= 8).then(|| Value::by_pieces([x, n], 16, scale))
    }
}
