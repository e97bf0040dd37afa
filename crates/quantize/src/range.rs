//! Ranges of floats, and the scale and zero point that cover one.

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};

/// No scale is smaller, so that products of scales stay normal.
const LEAST_SCALE: f64 = 1e-12;

/// The numbers from `low` to `high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// The least.
    pub low: f32,
    /// The greatest.
    pub high: f32,
}

impl Range {
    /// The least range that holds those of `values` that are finite, if any are.
    pub(crate) fn of(values: impl IntoIterator<Item = f32>) -> Option<Self> {
        values
            .into_iter()
            .filter(|x| x.is_finite())
            .map(|x| Self { low: x, high: x })
            .reduce(Self::hull)
    }

    /// This range, unless it is backwards or not finite.
    pub(crate) fn checked(self) -> crate::Result<Self> {
        let is_sound = self.low <= self.high && (self.high - self.low).is_finite();
        if is_sound { Ok(self) } else { Err(crate::Error::Range(self)) }
    }

    /// What the integers of `uniform` stand for, by its first mapping.
    pub fn covered_by(uniform: &Uniform) -> Self {
        let real = |stored: i64| {
            ((stored - uniform.mapping().zero_point) as f64 * uniform.mapping().scale) as f32
        };
        Self { low: real(uniform.storage.range.0), high: real(uniform.storage.range.1) }
    }

    pub(crate) fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The hull of those of `ranges` that are known, if any are.
    pub(crate) fn hull_of(ranges: [Option<Self>; 2]) -> Option<Self> {
        ranges.into_iter().flatten().reduce(Self::hull)
    }

    /// The range with 0 in it, which padding and sums need to be exact.
    pub(crate) fn with_zero(self) -> Self {
        self.hull(Self { low: 0.0, high: 0.0 })
    }

    /// The length of the range once 0 is in it.
    pub fn width(self) -> f64 {
        f64::from(self.high.max(0.0)) - f64::from(self.low.min(0.0))
    }

    pub(crate) fn magnitude(self) -> f64 {
        self.high.max(-self.low).into()
    }

    /// How `storage` covers this range with a scale of at least `least`. Zeros alone get the range 0 to 1.
    pub(crate) fn mapping(self, storage: Storage, is_symmetric: bool, least: f64) -> Mapping {
        let range =
            if self.width() == 0.0 { Self { low: 0.0, high: 1.0 } } else { self.with_zero() };
        let first = storage.range.0 as f64;
        let last = storage.range.1 as f64;
        let exact =
            if is_symmetric { range.magnitude() / last } else { range.width() / (last - first) };
        let scale = f64::from(exact.max(least).max(LEAST_SCALE) as f32);
        let zero_point = if is_symmetric {
            0.0
        } else {
            (first - f64::from(range.low) / scale).round().clamp(first, last)
        };
        Mapping { scale, zero_point: zero_point as i64 }
    }
}
