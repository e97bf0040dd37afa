//! Chooses the scales of weights by a grid search for the least weighted squared error.

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};

use super::{Grid, LANES, Runs, as_block_scale, extremes, nearest, step_limits, symmetric};
use crate::{Range, WeightFormat};

/// In a longer run of 8 bits, errors even out whatever the scale.
const MAX_SEARCHED: usize = 256;

impl Runs {
    /// The type that stores the weights with the least error, if they are all finite. `powers` has the mean square of
    /// what each position along their last axis multiplies, or is empty.
    pub(crate) fn choose(&self, format: WeightFormat, powers: &[f32]) -> Option<Uniform> {
        let full = Storage::full(format.bits, true);
        let is_full = !format.is_symmetric || format.bits == 2 || self.blocks.is_some();
        let storage = if is_full { full } else { symmetric(format.bits) };
        let in_full_nibbles = || self.exact_type(Some(full).filter(|_| format.bits == 4)?);
        if let Some(exact) = self.exact_type(storage).or_else(in_full_nibbles) {
            return Some(exact);
        }
        let repeated =
            Vec::from_iter(powers.iter().copied().cycle().take(powers.len() + self.length));
        let fitted = |start: usize, run: &[f32]| {
            let powers =
                start.checked_rem(powers.len()).map(|column| &repeated[column..][..run.len()]);
            self.mapping(run, powers, storage, format.is_symmetric)
                .map(Grid::from)
                .unwrap_or_default()
        };
        Some(self.with_zeros(storage, self.each_at(fitted)?))
    }

    fn mapping(
        &self,
        run: &[f32],
        powers: Option<&[f32]>,
        storage: Storage,
        is_symmetric: bool,
    ) -> Option<Mapping> {
        let [low, high] = extremes(run);
        // Few bits gain by clipping. A short run gains by a grid that happens to lie near its weights.
        let (first, spacing, count) = match (storage.bits, run.len()) {
            (2, _) => (1.0, -0.05, 16),
            (4, _) if self.blocks.is_some() => (1.06, -0.02, 16),
            (4, _) => (1.0, -0.05, 12),
            (_, ..=MAX_SEARCHED) => (1.0, 0.004, 24),
            _ => (1.0, 0.0, 1),
        };
        // A symmetric range is set by its positive end, and the integers may reach further below 0.
        let reach =
            if is_symmetric { storage.range.1 as f32 / -storage.range.0 as f32 } else { 1.0 };
        let candidate = |number: u8| {
            let factor = first + spacing * f32::from(number);
            let mapping = Range { low: low * factor * reach, high: high * factor }.mapping(
                storage,
                is_symmetric,
                0.0,
            );
            if self.blocks.is_some() {
                Mapping { scale: as_block_scale(mapping.scale), ..mapping }
            } else {
                mapping
            }
        };
        // Clipping always shrinks, and hits the large weights that matter most, so their errors count more.
        let power = match storage.bits {
            8 => f32::INFINITY,
            _ => run.iter().map(|weight| weight * weight).sum::<f32>() / run.len() as f32,
        };
        let importance = |(at, weight): (usize, &f32)| {
            powers.map_or(1.0, |powers| powers[at]) * (1.0 + weight * weight / power)
        };
        let importances =
            Vec::from_iter(run.iter().enumerate().filter(|_| count > 1).map(importance));
        let error = |mapping: Mapping| squared_error(run, &importances, mapping, storage);
        let candidates = (0..count)
            .filter(|_| low < high)
            .map(candidate)
            .map(|mapping| (error(mapping), mapping));
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, best)| best)
    }
}

/// Of as many weights as there are `importances`.
fn squared_error(run: &[f32], importances: &[f32], mapping: Mapping, storage: Storage) -> f32 {
    let [low, high] = step_limits(storage, mapping).map(|end| end as f32);
    let scale = mapping.scale as f32;
    let inverse = mapping.scale.recip() as f32;
    let error = |x: f32| (x - nearest(x * inverse).clamp(low, high) * scale).powi(2);
    let mut sums = [0.0; LANES];
    let (whole, rest) = importances.as_chunks::<LANES>();
    for (importances, run) in whole.iter().zip(run.as_chunks::<LANES>().0) {
        (0..LANES).for_each(|lane| sums[lane] += importances[lane] * error(run[lane]));
    }
    let last =
        rest.iter().zip(&run[whole.len() * LANES..]).map(|(importance, &x)| importance * error(x));
    sums.into_iter().chain(last).sum()
}
