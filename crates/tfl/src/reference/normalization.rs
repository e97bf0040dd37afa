//! Softmax, its logarithm, and the L2 normalization, along the last axis.

use std::sync::LazyLock;

use tensorkiln_ir::dialects::quant::Mapping;
use tensorkiln_ir::tensor::DType::I16;
use tensorkiln_ir::tensor::{Result, Tensor, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::fixed_point::{Fixed32, shift_right};
use super::multiplier::Multiplier;
use super::tables::Segments;
use crate::builtin::Opcode;

/// The integer bits of an exponent, and of a sum of exponentials.
const EXPONENT_BITS: i32 = 5;
const SUM_BITS: i32 = 12;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Tensor>> {
    let x = call.quantized(0)?;
    let result = call.result()?;
    Some(match (call.code, x.encoding.dtype.bits(), result.dtype.bits()) {
        (Opcode::Softmax, 8, 8 | 16) => softmax(&x, call.attr("beta")?, result),
        (Opcode::Softmax, 16, 16) => wide_softmax(&x, call.attr("beta")?),
        (Opcode::LogSoftmax, 8, 8) => log_softmax(&x, result),
        (Opcode::L2Normalization, 8, 8) => l2_normalization(&x, result),
        _ => return None,
    })
}

fn subtract_greatest(row: &mut [i32]) {
    let greatest = row.iter().copied().max().unwrap_or(0);
    row.iter_mut().for_each(|steps| *steps -= greatest);
}

/// The exponentials of the differences between integers of 8 bits.
struct Exponentials {
    to_exponent: Multiplier,
    /// By the difference's magnitude, as far as the exponent has room. The rest count as 0.
    table: Vec<Fixed32>,
}

impl Exponentials {
    fn new(scale: f32, beta: f32) -> Result<Self> {
        let unit = 2_f64.powi(31 - EXPONENT_BITS);
        let real = f64::from(beta) * f64::from(scale) * unit;
        ensure!(real > 1.0, "LiteRT aborts, since the input's scale times beta is not above 2^-26");
        let to_exponent = Multiplier::new(real.min(i32::MAX.into()));
        let reach = ((31 * unit as i64) >> to_exponent.exponent).min(u8::MAX.into()) as i32;
        let entry = |steps: i32| Fixed32::new(to_exponent.times(-steps)).exp(EXPONENT_BITS);
        Ok(Self { to_exponent, table: (0..=reach).map(entry).collect() })
    }

    fn of(&self, difference: i32) -> Option<Fixed32> {
        self.table.get(difference.unsigned_abs() as usize).copied()
    }

    fn sum(&self, differences: &[i32]) -> Fixed32 {
        let terms = differences.iter().filter_map(|&difference| self.of(difference));
        terms.fold(Fixed32::new(0), |sum, term| sum + term.shifted(-SUM_BITS))
    }
}

fn softmax(x: &Quantized, beta: f32, result: Encoding) -> Result<Tensor> {
    let exponentials = Exponentials::new(x.encoding.scale, beta)?;
    x.map_rows(result.dtype, |row| {
        subtract_greatest(row);
        let reciprocal = Multiplier::reciprocal(exponentials.sum(row).raw(), SUM_BITS);
        let to_steps = reciprocal.shifted(result.dtype.bits() as i32 - 31);
        ensure!(
            (-31..=0).contains(&to_steps.exponent),
            "LiteRT's reference kernel aborts on a row whose probabilities are all at most 1/512"
        );
        for value in row {
            let steps = exponentials.of(*value).map_or(0, |term| to_steps.shrink(term.raw()));
            *value = result.saturate(steps.wrapping_add(result.least));
        }
        Ok(())
    })
}

fn log_softmax(x: &Quantized, result: Encoding) -> Result<Tensor> {
    const RESULT_FRACTION_BITS: i32 = 4;
    let exponentials = Exponentials::new(x.encoding.scale, 1.0)?;
    let Multiplier { fraction, exponent } = exponentials.to_exponent;
    let from_exponent = Multiplier::new(2_f64.powi(31 - exponent) / f64::from(fraction));
    x.map_rows(result.dtype, |row| {
        subtract_greatest(row);
        let logarithm = exponentials.sum(row).ln(SUM_BITS).raw();
        // From here down, the difference of the exponent and the logarithm would overflow.
        let floor = from_exponent.times(logarithm.wrapping_add(i32::MIN));
        for value in row {
            let exact = exponentials.to_exponent.times(*value).wrapping_sub(logarithm);
            let steps = shift_right(exact, 31 - EXPONENT_BITS - RESULT_FRACTION_BITS);
            let is_in_range = *value > floor && exponentials.of(*value).is_some();
            *value =
                if is_in_range { result.saturate(steps + result.greatest) } else { result.least };
        }
        Ok(())
    })
}

/// In 16 bits the exponential is tabulated from here to 0. Lower exponents count as this one, which
/// gives one step and not none.
const LEAST_EXPONENT: f64 = -10.0;

fn unit_table(span: f64, zero: i16, function: fn(f64) -> f64) -> Segments {
    let input = Mapping { scale: span / 65535.0, zero_point: zero.into() };
    let output = Mapping::symmetric(2.0 / 65535.0);
    Segments::new([input, output], |x| x, function)
}

static EXP: LazyLock<Segments> = LazyLock::new(|| unit_table(-LEAST_EXPONENT, i16::MAX, libm::exp));
static RECIPROCAL: LazyLock<Segments> =
    LazyLock::new(|| unit_table(1.0, i16::MIN, |x| 1.0 / (1.0 + x)));

fn wide_softmax(x: &Quantized, beta: f32) -> Result<Tensor> {
    let to_table =
        Multiplier::new(f64::from(x.encoding.scale * beta) / (-LEAST_EXPONENT / 65535.0));
    x.map_rows(I16, |row| {
        subtract_greatest(row);
        let mut sum = 0_i32;
        for value in row.iter_mut() {
            *value = EXP.at(to_table.times(*value).wrapping_add(i16::MAX.into()));
            sum = sum.wrapping_add(*value);
        }
        let zeros = sum.leading_zeros();
        // The sum from 1 up to 2, with 16 bits after the point.
        let normal = (i64::from(sum).wrapping_shl(zeros.wrapping_sub(1)) + (1 << 13)) >> 14;
        let reciprocal = i64::from(RECIPROCAL.at(normal as i32 - (3 << 15)));
        let shift = 31_u32.saturating_sub(zeros);
        for value in row {
            let steps = (i64::from(*value) * reciprocal + (1 << shift) / 2) >> shift;
            *value = steps.clamp(0, i16::MAX.into()) as i32;
        }
        Ok(())
    })
}

fn l2_normalization(x: &Quantized, result: Encoding) -> Result<Tensor> {
    let middle = result.least + 128;
    x.map_rows(result.dtype, |row| {
        let squares = row.iter().fold(0_i32, |sum, steps| sum.wrapping_add(steps * steps));
        let reciprocal = Multiplier::reciprocal_root(squares);
        for value in row {
            let steps = match result.dtype.is_signed() {
                true => reciprocal.shifted(7).times(*value),
                false => reciprocal.shrink(*value << 7),
            };
            *value = result.saturate(middle + steps);
        }
        Ok(())
    })
}
