//! Functions that kernels look up in a table. For 16 bits they interpolate between its entries, so
//! where a function is steep they are far from it.

use std::sync::LazyLock;

use tensorkiln_ir::dialects::quant::Mapping;
use tensorkiln_ir::tensor::DType::{F64, I16, I32, U16};
use tensorkiln_ir::tensor::{Result, Tensor, Term};

use super::encoding::{Encoding, Quantized};
use super::formula::Formula;
use super::multiplier::{power_of_two, truncate};
use crate::kernels::TABLE_SEGMENTS;

/// `function` of each element of `x`, from a table that is filled in `f32`.
pub(super) fn tabulated(
    x: &Quantized,
    result: Encoding,
    function: impl Fn(f32) -> f32,
) -> Result<Term> {
    if result.dtype != I16 {
        let entry = |steps: i32| {
            let exact = function(x.encoding.number(steps)) * result.scale.recip();
            ((exact.round() + result.zero as f32) as i32).max(result.least).min(result.greatest)
        };
        let entries = |steps: &Term| {
            let entries = steps.tensor()?.to_vec().into_iter().map(entry);
            Ok(Tensor::vector(result.dtype, entries.collect()).into())
        };
        return x.map(|every| every.steps().then(entries)).0;
    }
    let mappings = [x.encoding, result]
        .map(|side| Mapping { scale: side.scale.into(), zero_point: side.zero.into() });
    let table = Segments::new(mappings, |x| f64::from(x as f32), |x| function(x as f32).into());
    x.map(|x| table.at(&Formula::from(&x.stored))).0
}

/// The entries of `table` on either side of each of `positions`, which have `bits` below an index.
fn neighbours(table: &Tensor, positions: &Formula, bits: i32) -> [Formula; 2] {
    let index = (positions >> bits).clamp(0, table.len() as i32 - 2).computed();
    let table = Formula::from(table.clone());
    [table.at(&index), table.at(&(index + 1))]
}

/// A function on 16 bits, as straight segments of one width.
pub(super) struct Segments(Tensor);

impl Segments {
    const WIDTH_BITS: i32 = 16 - TABLE_SEGMENTS.ilog2() as i32;

    /// `narrow` rounds to the precision in which the kernel fills its table.
    pub(super) fn new(
        [input, output]: [Mapping; 2],
        narrow: fn(f64) -> f64,
        function: impl Fn(f64) -> f64,
    ) -> Self {
        let ends = |side: Mapping| {
            [i16::MIN, i16::MAX]
                .map(|end| narrow(side.scale * (i64::from(end) - side.zero_point) as f64))
        };
        let [first, last] = ends(input);
        let [least, greatest] = ends(output);
        let width = narrow(last - first) / f64::from(TABLE_SEGMENTS);
        let steps_per_unit = narrow(65536.0 / narrow(greatest - least));
        let start = |segment: u16| narrow(first + narrow(f64::from(segment) * width));
        let steps = |x: f64| narrow(function(x) * steps_per_unit);
        // Each entry makes up for half of the error in the middle of its segment.
        let entry = |segment: u16| {
            let value = steps(start(segment)).round();
            let chord = (narrow(value + steps(start(segment + 1))) / 2.0).round();
            let middle = steps(narrow(start(segment) + width / 2.0)).round();
            value - (narrow(chord - middle) / 2.0).round()
        };
        let entries = (0..TABLE_SEGMENTS).map(entry).chain([steps(last).round()]);
        Self(Tensor::vector(I16, entries.collect()))
    }

    /// The values at `x`. Both have `i16`.
    pub(super) fn at(&self, x: &Formula) -> Formula {
        let positions = (x.to(I32) + (1 << 15)).computed();
        let [low, high] = neighbours(&self.0, &positions, Self::WIDTH_BITS);
        let offset = positions & ((1 << Self::WIDTH_BITS) - 1);
        let slope = (high - &low).to(I32);
        let rise = (slope * offset + (1 << (Self::WIDTH_BITS - 1))) >> Self::WIDTH_BITS;
        low + rise.to(I16)
    }
}

/// The logistic function in 16 unsigned bits at each 24th from 0, corrected as [`Segments`] are.
static LOGISTIC: LazyLock<Tensor> = LazyLock::new(|| {
    let exact = |position: f64| 65536.0 / (1.0 + libm::exp(-position / 24.0));
    let entry = |start: f64| {
        let chord = f64::midpoint(exact(start), exact(start + 1.0));
        (exact(start) + (exact(start + 0.5) - chord) / 2.0).round() as i32
    };
    Tensor::vector(U16, (0..255).map(f64::from).map(entry).chain([u16::MAX.into()]).collect())
});

/// The logistic function of the magnitudes of `positions`, which have `bits` below an index into the
/// table. The result has as many below the table's. It is `beyond` past the table's end.
fn interpolate(positions: &Formula, bits: i32, beyond: i32) -> Formula {
    let end = (LOGISTIC.len() as i32 - 1) << bits;
    let magnitudes = positions.max(-end).abs().computed();
    let [low, high] = neighbours(&LOGISTIC, &magnitudes, bits).map(|entry| entry.to(I32));
    let value = (&low << bits) + (&magnitudes & ((1 << bits) - 1)) * (high - low);
    value.unless(&magnitudes.is_above(end - 1), beyond).computed()
}

/// `x` in 12,288ths. That is exact for a scale that is a power of two from 2⁻¹² to
/// `2^greatest_exact`, and has a multiplier of 15 bits otherwise.
fn positions(x: &Quantized, greatest_exact: i32) -> Formula {
    let scale = x.encoding.scale;
    let real = |shift: i32| f64::from(scale) * 12288.0 * 2_f64.powi(shift);
    let (multiplier, shift) = match power_of_two(scale) {
        Some(exponent @ -12..) if exponent <= greatest_exact => ((3 << (exponent + 12)).into(), 0),
        _ => {
            let shift = (0..31).find(|&shift| real(shift) > 32767.0 / 2.0).unwrap_or(31);
            (truncate(&Tensor::scalar(F64, real(shift)).into()), shift)
        }
    };
    ((x.steps() * multiplier + ((1_u32 << shift) / 2) as i32) >> shift).computed()
}

/// The logistic function in 16 bits.
pub(super) fn logistic(x: &Quantized) -> Result<Term> {
    let formula = |x: &Quantized| {
        let positions = positions(x, -12);
        let upper = interpolate(&positions, 9, 0x7FFF << 10);
        let value = upper.unless(&positions.is_below(0), upper.like((1 << 25) - 1) - &upper);
        ((value + (1 << 9)) >> 10).to(I16)
    };
    x.map(formula).0
}

/// `tanh` in 16 bits, as `2 logistic(2x) - 1`.
pub(super) fn tanh(x: &Quantized) -> Result<Term> {
    let formula = |x: &Quantized| {
        let positions = positions(x, -11);
        let magnitude = interpolate(&positions, 8, 0xFFFF << 8) - (1 << 23);
        let value = magnitude ^ (positions >> 31);
        ((value + (1 << 7)) >> 8).to(I16)
    };
    x.map(formula).0
}
