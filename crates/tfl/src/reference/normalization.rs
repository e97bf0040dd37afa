//! Softmax, its logarithm, and the L2 normalization, along the last axis.

use std::sync::LazyLock;

use tensorkiln_ir::dialects::quant::Mapping;
use tensorkiln_ir::tensor::DType::{I16, I32, U8};
use tensorkiln_ir::tensor::primitive::Requantize;
use tensorkiln_ir::tensor::{Binary, Result, Term, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::fixed_point::{Fixed32, leading_zeros, shift_right, shift_right_ties_up};
use super::formula::Formula;
use super::multiplier::{Multiplier, Multipliers, store};
use super::tables::Segments;
use crate::builtin::Opcode;

/// The integer bits of an exponent, and of a sum of exponentials.
const EXPONENT_BITS: i32 = 5;
const SUM_BITS: i32 = 12;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Term>> {
    let x = call.quantized(0)?;
    let result = call.result()?;
    Some(match (call.code, x.encoding.dtype.bits(), result.dtype.bits()) {
        (Opcode::Softmax, 8, 8 | 16) => softmax(&x, call.attr("beta")?, result),
        (Opcode::Softmax, 16, 16) => wide_softmax(&x, call.attr("beta")?).0,
        (Opcode::LogSoftmax, 8, 8) => log_softmax(&x, result),
        (Opcode::L2Normalization, 8, 8) => l2_normalization(&x, result).0,
        _ => return None,
    })
}

/// The exponentials of integers of 8 bits, relative to the greatest of their row.
struct Exponentials {
    to_exponent: Multiplier,
    /// The greatest gap for which the exponent has room. The exponentials of others count as 0.
    reach: i32,
    /// How far each integer lies below the greatest, as `u8`.
    gaps: Formula,
    values: Formula,
}

impl Exponentials {
    fn new(x: &Quantized, beta: f32) -> Result<Self> {
        let unit = 2_f64.powi(31 - EXPONENT_BITS);
        let real = f64::from(beta) * f64::from(x.encoding.scale) * unit;
        ensure!(real > 1.0, "LiteRT aborts, since the input's scale times beta is not above 2^-26");
        let to_exponent = Multiplier::new(real.min(i32::MAX.into()));
        let reach = ((31 * unit as i64) >> to_exponent.exponent).min(u8::MAX.into()) as i32;
        let every = Formula::every(U8).to(I32);
        let exponents = Fixed32::new(to_exponent.times(&-&every, Requantize::PLAIN));
        let table = exponents.exp(EXPONENT_BITS).raw().unless(&every.is_above(reach), 0);
        let stored = Formula::from(&x.stored);
        let gaps = (stored.along_rows(Binary::Max) - stored).unsigned().computed();
        Ok(Self { to_exponent, reach, values: table.at(&gaps), gaps })
    }

    fn sums(&self) -> Formula {
        shift_right_ties_up(&self.values, SUM_BITS).along_rows(Binary::Add)
    }
}

/// A traced row on which LiteRT aborts gives zeros, which is what its probabilities round to.
fn softmax(x: &Quantized, beta: f32, result: Encoding) -> Result<Term> {
    let exponentials = Exponentials::new(x, beta)?;
    let Multipliers { fraction, exponent, .. } =
        Multipliers::reciprocal(&exponentials.sums(), SUM_BITS)
            .shifted(result.dtype.bits() as i32 - 31);
    let limited = exponent.clamp(-31, 0);
    let aborts = !&limited.equals(exponent);
    ensure!(
        !aborts.is_ever_true(),
        "LiteRT's reference kernel aborts on a row whose probabilities are all at most 1/512"
    );
    let to_steps =
        Multipliers { fraction: fraction.unless(&aborts, 0), exponent: limited, bounds: [-31, 0] };
    to_steps.shrink(&exponentials.values, Encoding { zero: result.least, ..result }).0
}

fn log_softmax(x: &Quantized, result: Encoding) -> Result<Term> {
    const RESULT_FRACTION_BITS: i32 = 4;
    let exponentials = Exponentials::new(x, 1.0)?;
    let Multiplier { fraction, exponent } = exponentials.to_exponent;
    let from_exponent = Multiplier::new(2_f64.powi(31 - exponent) / f64::from(fraction));
    let logarithm = Fixed32::new(exponentials.sums()).ln(SUM_BITS).raw();
    // From here down, the difference of the exponent and the logarithm would overflow.
    let floor = from_exponent.times(&(&logarithm + i32::MIN), Requantize::PLAIN);
    let differences = (-&exponentials.gaps.to(I32)).computed();
    let exact = exponentials.to_exponent.times(&differences, Requantize::PLAIN) - logarithm;
    let steps = shift_right(&exact, 31 - EXPONENT_BITS - RESULT_FRACTION_BITS);
    let is_out_of_range = !&differences.is_above(floor.max(-exponentials.reach - 1));
    let stored = store(&steps, Encoding { zero: result.greatest, ..result });
    stored.unless(&is_out_of_range, result.least).0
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

fn wide_softmax(x: &Quantized, beta: f32) -> Formula {
    let to_table =
        Multiplier::new(f64::from(x.encoding.scale * beta) / (-LEAST_EXPONENT / 65535.0));
    let least = i16::MIN.into();
    let greatest = i16::MAX.into();
    let differences = x.integers() - Formula::from(&x.stored).along_rows(Binary::Max).to(I32);
    let positions =
        to_table.times(&differences, Requantize { dtype: I16, zero: greatest, least, greatest });
    let values = EXP.at(&positions).computed().to(I32);
    let sums = values.along_rows(Binary::Add);
    let zeros = leading_zeros(&sums);
    // The sum from 1 up to 2, with 16 bits after the point.
    let normal = shift_right_ties_up(&(sums << (&zeros - 1)), 14);
    let reciprocal = RECIPROCAL.at(&(normal - (3 << 15)).clamp(least, greatest).to(I16));
    let shift = (-&zeros + 31).max(0);
    let half = shift.like(1) << (&shift - 1);
    ((values * reciprocal.to(I32) + half) >> shift).clamp(0, greatest).to(I16)
}

fn l2_normalization(x: &Quantized, result: Encoding) -> Formula {
    let result = Encoding { zero: result.least + 128, ..result };
    let steps = x.steps().computed();
    let reciprocal = Multipliers::reciprocal_root(&(&steps * &steps).along_rows(Binary::Add));
    match result.dtype.is_signed() {
        true => reciprocal.shifted(7).times(&steps, result),
        false => reciprocal.shrink(&(steps << 7), result),
    }
}
