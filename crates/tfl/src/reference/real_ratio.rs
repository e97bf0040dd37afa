//! Scaling sums by a ratio in `f64`, and the same bits from integers for processors without floats.
//!
//! Both ways treat the signs alike, and rise with the magnitude. So they agree on all sums if they
//! reach each of the result's integers at the same magnitude.

use tensorkiln_ir::tensor::DType::{F64, I32, I64};
use tensorkiln_ir::tensor::Unary;

use super::encoding::Encoding;
use super::formula::Formula;
use super::multiplier::{store, truncate};

/// Stores the nearest integer to each sum times its channel's ratio. No sum exceeds `bound` in
/// magnitude.
pub(super) fn times(sums: &Formula, bound: f64, ratios: &[f64], result: Encoding) -> Formula {
    let is_traced = sums.known().is_none();
    let steps = match is_traced.then(|| LongRatios::find(bound, ratios, result.reach())).flatten() {
        Some(ratios) => ratios.times(sums),
        None => {
            let exact = sums.to(F64) * Formula::per_channel(F64, ratios.iter().copied());
            truncate(&exact.unary(Unary::RoundAway))
        }
    };
    store(&steps, result)
}

/// Ratios whose mantissas have several limbs, each of which times a magnitude fits in 64 bits.
struct LongRatios {
    /// The magnitude from which on nothing changes.
    limit: u64,
    /// Whether a sum may exceed that.
    clamps: bool,
    limb_bits: i32,
    limbs: i32,
    /// Per channel, the mantissa and the exponent of the ratio `mantissa / 2^(limbs * limb_bits) * 2^exponent`.
    channels: Vec<(u128, i32)>,
}

impl LongRatios {
    /// Those with the fewest limbs that give what floats give, up to `reach` steps.
    fn find(bound: f64, ratios: &[f64], reach: u32) -> Option<Self> {
        // Beyond this the kernel's conversion to 32 bits, or its sum with the zero point, overflows.
        let most_steps = f64::from(i32::MAX - (1 << 17));
        if !ratios.iter().all(|&ratio| ratio > 0.0 && bound * ratio < most_steps) {
            return None;
        }
        let saturating = ratios.iter().map(|ratio| (f64::from(reach + 1) / ratio).ceil());
        let limit = match bound > i32::MAX.into() {
            true => saturating.fold(1.0, f64::max).min(bound),
            false => bound,
        };
        let clamps = limit < bound;
        let limit = Some(limit as u64).filter(|limit| (1..1 << 48).contains(limit))?;
        let limb_bits = (61 - limit.ilog2() as i32).min(31);
        (1..=f64::MANTISSA_DIGITS.div_ceil(limb_bits as u32) as i32).find_map(|limbs| {
            let mut long = Self { limit, clamps, limb_bits, limbs, channels: Vec::new() };
            let channels = ratios.iter().map(|&ratio| long.channel(ratio, reach));
            long.channels = channels.collect::<Option<_>>()?;
            Some(long)
        })
    }

    /// The mantissa is rounded down, or else up, which also makes up for a product in floats that
    /// is rounded up to a tie.
    fn channel(&self, ratio: f64, reach: u32) -> Option<(u128, i32)> {
        if self.limit as f64 * ratio < 0.5 {
            return Some((0, 0));
        }
        let bits = self.limbs * self.limb_bits;
        let (fraction, exponent) = libm::frexp(ratio);
        let scaled = |fraction: f64| libm::ldexp(fraction, bits);
        let fits = |&mantissa: &u128| {
            exponent < self.limb_bits
                && mantissa < 1 << bits
                && self.agrees(ratio, mantissa, bits - exponent, reach)
        };
        let candidates = [scaled(fraction).floor(), scaled(fraction.next_up()).ceil()];
        Some((candidates.into_iter().map(|mantissa| mantissa as u128).find(fits)?, exponent))
    }

    /// Whether `mantissa / 2^shift` reaches each tie at the same magnitude as `ratio` does in floats.
    fn agrees(&self, ratio: f64, mantissa: u128, shift: i32, reach: u32) -> bool {
        let divided = |dividend: u128| ((dividend / mantissa) as i64, dividend % mantissa);
        let (stride, stride_rest) = divided(1 << shift);
        // The greatest magnitude that stays below the tie.
        let (mut below, mut rest) = divided((1 << (shift - 1)) - 1);
        let limit = self.limit as i64;
        for step in 0..reach {
            let reaches = |magnitude: i64| magnitude as f64 * ratio >= f64::from(step) + 0.5;
            if below >= limit {
                return !reaches(limit);
            }
            if reaches(below) || !reaches(below + 1) {
                return false;
            }
            rest += stride_rest;
            let carries = rest >= mantissa;
            rest -= if carries { mantissa } else { 0 };
            below += stride + i64::from(carries);
        }
        true
    }

    /// The nearest `i32` to each product, with ties away from zero.
    fn times(&self, sums: &Formula) -> Formula {
        let limit = self.limit as f64;
        let sums = if self.clamps { sums.max(-limit).min(limit) } else { sums.clone() };
        // Two factors of 32 bits take one instruction.
        let sums = sums.to(if limit <= i32::MAX.into() { I32 } else { I64 });
        let magnitudes = sums.abs().to(I64);
        let constant = |part: &dyn Fn(u128, i32) -> i64| {
            let parts = self.channels.iter().map(|&(mantissa, exponent)| part(mantissa, exponent));
            Formula::per_channel(I64, parts)
        };
        let by_limb = |limb: i32| {
            let mask = (1 << self.limb_bits) - 1;
            &magnitudes
                * constant(&|mantissa, _| (mantissa >> (limb * self.limb_bits)) as i64 & mask)
        };
        let product =
            (1..self.limbs).fold(by_limb(0), |low, limb| by_limb(limb) + (low >> self.limb_bits));
        let shift = constant(&|_, exponent| (self.limb_bits - 1 - exponent).min(63).into());
        let nearest = (((product >> shift) + 1) >> 1).to(I32);
        nearest.unless(&sums.is_below(0), -&nearest)
    }
}
