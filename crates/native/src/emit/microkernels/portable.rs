//! Integer kernels in plain arithmetic: all of a scalar core's, and what other instruction sets start from.

use tensorkiln_ir::tensor::DType::{self, I32, I64};
use tensorkiln_ir::tensor::primitive::Requantize;

use super::{Microkernels, Multiplier};
use crate::emit::pointer::Pointer;
use crate::emit::value::Value;

/// A core without vectors, which runs an instruction at a time.
pub(super) struct Scalar {
    pub(super) registers: usize,
}

impl Microkernels for Scalar {
    fn vector_bytes(&self) -> usize {
        0
    }

    fn registers(&self, dtype: DType) -> usize {
        if dtype.size() > 4 { self.registers / 2 } else { self.registers }
    }

    fn largest_product(&self) -> [usize; 2] {
        [4, 4]
    }

    fn cycles(&self, sums: usize, loads: usize) -> usize {
        instructions(sums, loads)
    }
}

/// The instructions of one step of a tile, with the loop's own.
pub(super) fn instructions(sums: usize, loads: usize) -> usize {
    sums + loads + 3
}

/// LLVM's own saturating conversion goes a lane at a time on x86-64, and fails on Helium without floats.
pub(super) fn truncate(x: Value<'_>, dtype: DType) -> Value<'_> {
    let (least, greatest) = dtype.integer_range().unwrap_or_default();
    // The float just below the next power of two.
    let high = match x.dtype {
        DType::F32 => ((greatest + 1) as f32).next_down().into(),
        _ => ((greatest + 1) as f64).next_down(),
    };
    let limited = x.equals(x).select(x, 0.0).max(least as f64).min(high);
    let integers = if dtype.bits() < 32 { limited.to(I32).to(dtype) } else { limited.to(dtype) };
    match high as i128 == greatest {
        true => integers,
        false => x.constant(high).is_below(x).select(integers.constant(greatest as i64), integers),
    }
}

pub(super) fn add_product<'c>(sum: Value<'c>, x: Value<'c>, y: Value<'c>) -> Value<'c> {
    sum + x.to(I32) * y.to(I32)
}

pub(super) fn add_dot<'c>(sum: Value<'c>, x: Value<'c>, weights: Value<'c>) -> Value<'c> {
    let column = |at: usize| weights.shuffle(weights, (at..weights.lanes).step_by(x.lanes));
    (0..x.lanes).fold(sum, |sum, at| add_product(sum, x.lane(at).splat(sum.lanes), column(at)))
}

/// Whether each negative number gives the least result, as after a ReLU. How those round is then of no account.
pub(super) fn clamps_negatives(result: Requantize) -> bool {
    result.least >= result.zero
}

pub(super) fn requantize<'c>(
    x: Value<'c>,
    multiplier: Multiplier<'c>,
    result: Requantize,
) -> Value<'c> {
    let Multiplier { fraction, shift, shrinks } = multiplier;
    let high = (x.to(I64) * fraction.to(I64) + (1 << 30)) >> 31;
    if !shrinks {
        return store(shift_right(high.min(i64::from(i32::MAX)).to(I32), shift), result);
    }
    // Ties go up, so those of negative numbers are first moved down.
    let high = if clamps_negatives(result) { high.to(I32) } else { high.to(I32) + (x >> 31) };
    store(((high >> (shift - 1)) + 1) >> 1, result)
}

/// `x / 2^shift`, with ties away from zero.
pub(super) fn shift_right<'c>(x: Value<'c>, shift: Value<'c>) -> Value<'c> {
    let shift = shift & 31;
    let mask = (x.constant(1) << shift) - 1;
    let threshold = (mask >> 1) - (x >> 31);
    (x >> shift) + threshold.is_below(x & mask).to(I32)
}

/// The integers that lie so many `steps` above the zero point.
pub(super) fn store(steps: Value<'_>, result: Requantize) -> Value<'_> {
    clamp(steps + i64::from(result.zero), result).to(result.dtype)
}

/// LLVM drops a bound that is the end of the type.
pub(super) fn clamp(stored: Value<'_>, result: Requantize) -> Value<'_> {
    stored.max(i64::from(result.least)).min(i64::from(result.greatest))
}

/// Looks `indices` up in each `part` of a table of 256 bytes. `select` gives 0 for an index past the part.
pub(super) fn look_up_by_parts<'c>(
    table: Pointer<'c>,
    indices: Value<'c>,
    part: usize,
    select: impl Fn(Pointer<'c>, Value<'c>) -> Value<'c>,
) -> Value<'c> {
    let found =
        (0..256).step_by(part).map(|first| select(table.offset(first), indices - first as i64));
    found.reduce(|all, next| all | next).unwrap_or(indices)
}
