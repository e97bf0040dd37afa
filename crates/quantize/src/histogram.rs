//! A logarithmic histogram, binned by sign, exponent and leading mantissa bits. It needs no range ahead, so one
//! pass fills it.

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

    pub(crate) fn share_a_bin(a: f32, b: f32) -> bool {
        a.to_bits() >> DROPPED_BITS == b.to_bits() >> DROPPED_BITS
    }

    /// Whether an infinity or NaN was counted.
    pub(crate) fn has_non_finite(&self) -> bool {
        self.0.iter().any(|&(bin, _)| !middle(bin).is_finite())
    }

    /// The magnitude that half of the [`points`](Self::points) reach.
    pub(crate) fn median_magnitude(&self) -> Option<f32> {
        let mut points = self.points();
        points.sort_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
        let mut left = points.iter().map(|&(_, count)| count).sum::<f64>() / 2.0;
        let median = points.into_iter().find(|&(_, count)| {
            left -= count;
            left <= 0.0
        });
        median.map(|(x, _)| x.abs())
    }

    /// The middle of each bin with its count, in ascending order. Zeros, which any scale keeps exact,
    /// are left out, and so is what is not finite.
    pub(crate) fn points(&self) -> Vec<(f32, f64)> {
        let points = self.0.iter().map(|&(bin, count)| (middle(bin), count as f64));
        let mut points: Vec<_> = points.filter(|(x, _)| x.is_normal()).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }
}

fn middle(bin: u16) -> f32 {
    f32::from_bits(u32::from(bin).wrapping_shl(DROPPED_BITS) | 1 << (DROPPED_BITS - 1))
}
