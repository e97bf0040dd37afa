//! Functions that kernels look up in a table. For 16 bits they interpolate between its entries, so
//! where a function is steep they are far from it.

use std::sync::LazyLock;

use tensorkiln_ir::dialects::quant::Mapping;
use tensorkiln_ir::tensor::{DType, Result, Tensor};

use super::encoding::{Encoding, Quantized};
use super::multiplier::{power_of_two, truncate};
use crate::kernels::TABLE_SEGMENTS;

/// `function` of each element of `x`, from a table that is filled in `f32`.
pub(super) fn tabulated(
    x: &Quantized,
    result: Encoding,
    function: impl Fn(f32) -> f32,
) -> Result<Tensor> {
    if result.dtype != DType::I16 {
        return x.map(result.dtype, |steps| {
            let exact = function(x.encoding.number(steps)) * result.scale.recip();
            result.saturate((exact.round() + result.zero as f32) as i32)
        });
    }
    let mappings = [x.encoding, result]
        .map(|side| Mapping { scale: side.scale.into(), zero_point: side.zero.into() });
    let table = Segments::new(mappings, |x| f64::from(x as f32), |x| function(x as f32).into());
    x.map(result.dtype, |steps| table.at(steps + x.encoding.zero))
}

/// A function on 16 bits, as straight segments of one width.
pub(super) struct Segments(Vec<i16>);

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
        Self(entries.map(|entry| entry as i16).collect())
    }

    /// The value at the integer of 16 bits that is nearest to `x`.
    #[inline]
    pub(super) fn at(&self, x: i32) -> i32 {
        let position = x.saturating_add(1 << 15).clamp(0, u16::MAX.into());
        let segment = (position >> Self::WIDTH_BITS) as usize;
        let offset = position % (1 << Self::WIDTH_BITS);
        let slope = i32::from(self.0[segment + 1].wrapping_sub(self.0[segment]));
        let rise = (slope * offset + (1 << (Self::WIDTH_BITS - 1))) >> Self::WIDTH_BITS;
        self.0[segment].wrapping_add(rise as i16).into()
    }
}

/// The logistic function in 16 unsigned bits at each 24th from 0, corrected as [`Segments`] are.
static LOGISTIC: LazyLock<[i32; 256]> = LazyLock::new(|| {
    let exact = |position: f64| 65536.0 / (1.0 + libm::exp(-position / 24.0));
    let entry = |start: f64| {
        let chord = f64::midpoint(exact(start), exact(start + 1.0));
        (exact(start) + (exact(start + 0.5) - chord) / 2.0).round() as i32
    };
    std::array::from_fn(|at| if at == 255 { u16::MAX.into() } else { entry(at as f64) })
});

/// The logistic function of `position`, which has `bits` below an index into the table. The result
/// has as many below the table's. It is `None` past the table's end.
fn interpolate(position: u32, bits: u32) -> Option<i32> {
    let &[low, high] = LOGISTIC.get((position >> bits) as usize..)?.first_chunk()?;
    Some((low << bits) + (position % (1 << bits)) as i32 * (high - low))
}

/// Turns steps of `scale` into 12,288ths. That is exact for a power of two from 2⁻¹² to
/// `2^greatest_exact`, and has a multiplier of 15 bits otherwise.
fn positions(scale: f32, greatest_exact: i32) -> impl Fn(i32) -> i32 {
    let real = |shift: i32| f64::from(scale) * 12288.0 * 2_f64.powi(shift);
    let (multiplier, shift) = match power_of_two(scale) {
        Some(exponent @ -12..) if exponent <= greatest_exact => (3 << (exponent + 12), 0),
        _ => {
            let shift = (0..31).find(|&shift| real(shift) > 32767.0 / 2.0).unwrap_or(31);
            (truncate(real(shift)), shift)
        }
    };
    move |steps| steps.wrapping_mul(multiplier).wrapping_add(((1_u32 << shift) / 2) as i32) >> shift
}

/// The logistic function in 16 bits.
pub(super) fn logistic(x: &Quantized) -> Result<Tensor> {
    let position = positions(x.encoding.scale, -12);
    x.map(DType::I16, |steps| {
        let position = position(steps);
        let upper = interpolate(position.unsigned_abs(), 9).unwrap_or(0x7FFF << 10);
        let value = if position < 0 { (1 << 25) - upper - 1 } else { upper };
        (value + (1 << 9)) >> 10
    })
}

/// `tanh` in 16 bits, as `2 logistic(2x) - 1`.
pub(super) fn tanh(x: &Quantized) -> Result<Tensor> {
    let position = positions(x.encoding.scale, -11);
    x.map(DType::I16, |steps| {
        let position = position(steps);
        let magnitude = interpolate(position.unsigned_abs(), 8).unwrap_or(0xFFFF << 8) - (1 << 23);
        let value = if position < 0 { !magnitude } else { magnitude };
        (value + (1 << 7)) >> 8
    })
}
