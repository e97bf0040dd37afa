//! WebAssembly's SIMD of 128 bits.

use tensorkiln_ir::tensor::DType::{self, I8, I16, I32, U8};

use super::{Dot, Microkernels, portable};
use crate::emit::pointer::Pointer;
use crate::emit::value::Value;

pub(super) struct Simd128;

impl Microkernels for Simd128 {
    fn vector_bytes(&self) -> usize {
        16
    }

    /// As many as the processor with the fewest registers leaves to WebAssembly.
    fn registers(&self, _: DType) -> usize {
        14
    }

    fn dot(&self, input: DType) -> Option<Dot> {
        matches!(input, I8 | U8 | I16).then_some(Dot {
            input: I16,
            depth: 2,
            lanes: 4,
            registers: 13,
            largest: [6, 4],
        })
    }

    fn add_dot<'c>(&self, sum: Value<'c>, x: Value<'c>, weights: Value<'c>) -> Value<'c> {
        let repeated = x.bits_as(I32).splat(4).bits_as(I16);
        sum + sum.builder.intrinsic("llvm.wasm.dot", &[repeated, weights.to(I16)], I32, 4)
    }

    fn look_up<'c>(&self, table: Pointer<'c>, indices: Value<'c>) -> Option<Value<'c>> {
        let select = |part: Pointer<'c>, indices| {
            part.load(U8, 16).intrinsic("llvm.wasm.swizzle", &[indices])
        };
        let look_up =
            |[indices]: [Value<'c>; 1]| portable::look_up_by_parts(table, indices, 16, select);
        (indices.lanes >= 8).then(|| Value::by_pieces([indices], 16, look_up))
    }
}
