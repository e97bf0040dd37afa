//! Counts of floats by sign, exponent and first digits. No range has to be known ahead, so one pass does.

use serde::{Deserialize, Serialize};

/// The bits of an `f32` that do not pick its bin. That leaves 16 bins between neighbouring powers of two.
const DROPPED_BITS: u32 = 19;
const BINS: usize = 1 << (32 - DROPPED_BITS);

/// Stored as pairs of a bin's number and its count, without the empty bins.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Histogram(Vec<(u16, u64)>);

/// A [`Histogram`] that is being filled.
pub(crate) struct Counter(Vec<u64>);

impl Counter {
    pub(crate) fn new() -> Self {
        Self(vec![0; BINS])
    }

    pub(crate) fn add(&mut self, values: impl Iterator<Item = f32>) {
        values.for_each(|value| self.0[(value.to_bits() >> DROPPED_BITS) as usize] += 1);
    }

    pub(crate) fn finish(&self) -> Histogram {
        Histogram((0..).zip(self.0.iter().copied()).filter(|&(_, count)| count > 0).collect())
    }
}

impl Histogram {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The middle of each bin with its count, in ascending order. Zeros, which any scale keeps exact,
    /// are left out, and so is what is not finite.
    pub(crate) fn points(&self) -> Vec<(f32, f64)> {
        let middle = |bin: u16| f32::from_bits(u32::from(bin).wrapping_shl(DROPPED_BITS) | 1 << (DROPPED_BITS - 1));
        let points = self.0.iter().map(|&(bin, count)| (middle(bin), count as f64));
        let mut points: Vec<_> = points.filter(|(x, _)| x.is_normal()).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }
}
