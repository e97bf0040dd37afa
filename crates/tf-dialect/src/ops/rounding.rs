//! `QuantizeAndDequantize`: the fake quantization of quantization-aware training. Zero stays exact.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{Binary, Comparison, Unary};

use super::prelude::*;

string_enum! {
    /// Where a number goes that lies midway between two levels.
    pub enum RoundMode { HalfToEven = "HALF_TO_EVEN", HalfUp = "HALF_UP" }
}

/// The least and the greatest level.
fn levels(bits: i64, is_signed: bool, is_narrow: bool) -> Result<[f64; 2]> {
    ensure!((1..=32).contains(&bits), "the number of bits must be from 1 to 32");
    let count = 2f64.powi(bits as i32);
    Ok(match is_signed {
        true => [f64::from(u8::from(is_narrow)) - count / 2.0, count / 2.0 - 1.0],
        false => [0.0, count - 1.0],
    })
}

/// Rounds `x` to a grid through 0. Of the two ends of `range`, the one that needs the coarser grid
/// sets the step.
fn round_to_grid(
    x: &Term,
    range: [Term; 2],
    levels: [f64; 2],
    mode: RoundMode,
    clamps: bool,
) -> Result<Term> {
    let scale_of = |end: &Term, level: f64| {
        end.scale(level)?
            .is_above(0.0)?
            .select(&end.literal(level).div(end)?, &end.literal(f32::MAX.into()))
    };
    let scales = [scale_of(&range[0], levels[0])?, scale_of(&range[1], levels[1])?];
    let by_least = scales[0].compare(Comparison::Less, &scales[1])?;
    let step_of = |at: usize| range[at].div(&x.literal(levels[at]));
    let scaled = x.mul(&by_least.select(&scales[0], &scales[1])?)?;
    let scaled = if clamps { scaled.clamp(levels[0], levels[1])? } else { scaled };
    let rounded = match mode {
        RoundMode::HalfUp => scaled.offset(0.5)?.unary(Unary::Floor)?,
        RoundMode::HalfToEven => scaled.unary(Unary::Round)?,
    };
    rounded.mul(&by_least.select(&step_of(0)?, &step_of(1)?)?)
}

macro_rules! versions {
    ($($name:ident)*) => {
        formulas! { OPS, "tf.", m; $(
            /// Rounds within the given range, or else that of the input. `axis` has a range per position.
            $name(input, input_min, input_max) {
                #[op(default = true)] signed_input: bool,
                #[op(default = 8)] num_bits: i64,
                #[op(default)] range_given: bool,
                #[op(default = RoundMode::HalfToEven)] round_mode: RoundMode,
                #[op(default)] narrow_range: bool,
                #[op(default = -1)] axis: i64,
            } = {
                let rank = input.rank()?;
                let (own, others): (Vec<_>, Vec<_>) = (0..rank).partition(|&other| other as i64 == axis);
                let end = |given: &Term, extreme| match range_given {
                    true => given.spread(&own, rank),
                    false => input.reduce(extreme, &others, true),
                };
                let range = [end(input_min, Binary::Min)?, end(input_max, Binary::Max)?];
                // TensorFlow clamps only to a given range, which shows on negative inputs of unsigned levels.
                let clamps = range_given || signed_input;
                round_to_grid(input, range, levels(num_bits, signed_input, narrow_range)?, round_mode, clamps)
            };
        )* }
    };
}

versions!(QuantizeAndDequantizeV2 QuantizeAndDequantizeV4);
