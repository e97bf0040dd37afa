//! NEON, on 32-bit and 64-bit Arm, with and without the dot-product extension.

use tensorkiln_ir::tensor::DType::{self, I8, I16, I32, U8};
use tensorkiln_ir::tensor::primitive::Requantize;

use super::{Dot, Microkernels, Multiplier, portable};
use crate::emit::pointer::Pointer;
use crate::emit::value::Value;

pub(super) struct Neon {
    is_64_bit: bool,
    has_dot_products: bool,
}

pub(super) const ARMV7: Neon = Neon { is_64_bit: false, has_dot_products: false };
pub(super) const AARCH64: Neon = Neon { is_64_bit: true, ..ARMV7 };
pub(super) const WITH_DOT_PRODUCTS: Neon = Neon { has_dot_products: true, ..AARCH64 };

impl Neon {
    /// LLVM's name of an instruction, from those on 64 and on 32 bits.
    fn name(&self, [wide, narrow]: [&str; 2]) -> String {
        if self.is_64_bit {
            format!("llvm.aarch64.neon.{wide}")
        } else {
            format!("llvm.arm.neon.{narrow}")
        }
    }
}

impl Microkernels for Neon {
    fn vector_bytes(&self) -> usize {
        16
    }

    fn registers(&self, _: DType) -> usize {
        if self.is_64_bit { 32 } else { 16 }
    }

    fn largest_product(&self) -> [usize; 2] {
        [8, 8]
    }

    fn widens_halves(&self) -> bool {
        self.is_64_bit
    }

    fn truncate<'c>(&self, x: Value<'c>, dtype: DType) -> Value<'c> {
        let name = if dtype.is_signed() { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
        if self.is_64_bit {
            x.builder.intrinsic(name, &[x], dtype, x.lanes)
        } else {
            portable::truncate(x, dtype)
        }
    }

    fn dot(&self, input: DType) -> Option<Dot> {
        let depth = if self.has_dot_products { 4 } else { 2 };
        let registers = self.registers(I32) - 2;
        matches!(input, I8 | U8).then_some(Dot {
            input: I8,
            depth,
            lanes: 4,
            registers,
            largest: [8, 4],
        })
    }

    fn add_dot<'c>(&self, sum: Value<'c>, x: Value<'c>, weights: Value<'c>) -> Value<'c> {
        if self.has_dot_products {
            return sum.intrinsic(
                "llvm.aarch64.neon.sdot",
                &[weights, x.bits_as(I32).splat(4).bits_as(I8)],
            );
        }
        // A product of two bytes fits 16 bits, and neighbours are then added into the sums.
        let products = x.bits_as(I16).splat(4).bits_as(I8).to(I16) * weights.to(I16);
        sum + sum.builder.intrinsic(&self.name(["saddlp", "vpaddls"]), &[products], I32, 4)
    }

    fn add_product<'c>(&self, sum: Value<'c>, x: Value<'c>, y: Value<'c>) -> Value<'c> {
        portable::add_product(sum, x.to(I16), y.to(I16))
    }

    fn requantize<'c>(
        &self,
        x: Value<'c>,
        multiplier: Multiplier<'c>,
        result: Requantize,
    ) -> Value<'c> {
        let names = [["sqrdmulh", "vqrdmulh"], ["srshl", "vrshifts"]].map(|names| self.name(names));
        let steps = rounded_twice(
            x,
            multiplier,
            result,
            |high, fraction| high.intrinsic(&names[0], &[fraction]),
            |high, left| high.intrinsic(&names[1], &[left]),
        );
        if result.dtype.bits() > 8 || !multiplier.shrinks || result.zero.abs() > 255 {
            return portable::store(steps, result);
        }
        // Each step narrows with saturation, and so works on half as many registers.
        let saturated = |x: Value<'c>, dtype: DType| {
            let (least, greatest) = dtype.integer_range().unwrap_or_default();
            x.max(least as i64).min(greatest as i64).to(dtype)
        };
        let words = saturated(steps, I16);
        let words = words.intrinsic("llvm.sadd.sat", &[words.constant(i64::from(result.zero))]);
        portable::clamp(saturated(words, result.dtype), result)
    }

    fn look_up<'c>(&self, table: Pointer<'c>, indices: Value<'c>) -> Option<Value<'c>> {
        let select = |part: Pointer<'c>, indices: Value<'c>| {
            let registers = [0, 16, 32, 48].map(|first| part.offset(first).load(U8, 16));
            indices.builder.intrinsic(
                "llvm.aarch64.neon.tbl4",
                &[&registers[..], &[indices]].concat(),
                U8,
                16,
            )
        };
        let look_up =
            |[indices]: [Value<'c>; 1]| portable::look_up_by_parts(table, indices, 64, select);
        (self.is_64_bit && indices.lanes >= 8).then(|| Value::by_pieces([indices], 16, look_up))
    }
}

/// The steps of a requantization, with Arm's two instructions for it: a saturating, rounding, doubling `multiply`,
/// and a `shift` to the left by a negative distance, which rounds ties up.
pub(super) fn rounded_twice<'c>(
    x: Value<'c>,
    multiplier: Multiplier<'c>,
    result: Requantize,
    multiply: impl Fn(Value<'c>, Value<'c>) -> Value<'c>,
    shift: impl Fn(Value<'c>, Value<'c>) -> Value<'c>,
) -> Value<'c> {
    Value::by_pieces([x, multiplier.fraction, multiplier.shift], 4, |[x, fraction, right]| {
        let high = multiply(x, fraction);
        match multiplier.shrinks {
            true if portable::clamps_negatives(result) => shift(high, -right),
            true => shift(high + (high >> 31), -right),
            false => portable::shift_right(high, right),
        }
    })
}
