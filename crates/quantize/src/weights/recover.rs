//! Recovers the scales of weights that were quantized before and now are floats, as after quantization-aware
//! training. Such weights still lie on a grid, also once a batch norm is folded in.

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};

use super::{Grid, Runs, as_block_scale, extremes, nearest, symmetric};
use crate::Range;

/// How far, in steps, rounding in `f32` may have moved a weight off its grid.
const GRID_TOLERANCE: f32 = 1e-3;

impl Runs {
    /// The type of `storage` that holds the weights exactly, if each run lies on a symmetric grid.
    pub(super) fn exact_type(&self, storage: Storage) -> Option<Uniform> {
        let mapping = |run: &[f32]| {
            if run.iter().all(|&weight| weight == 0.0) {
                return Some(Grid::default());
            }
            let scale = f64::from(grid_of(run, storage)?);
            let scale = if self.blocks.is_some() { as_block_scale(scale) } else { scale };
            Some(Mapping::symmetric(scale).into())
        };
        // Most weights lie on no grid, and the first few say so.
        let first: Vec<f32> = self.rows.slabs().iter().next()?.to_vec();
        first.chunks(self.length.max(1)).try_for_each(|run| mapping(run).map(drop))?;
        let grids = self.each(mapping)?.into_iter().collect::<Option<_>>()?;
        Some(self.with_zeros(storage, grids))
    }

    /// The type of 4 bits in which each run is exact, if there is one.
    pub(crate) fn recover_nibbles(&self) -> Option<Uniform> {
        let narrow = self.blocks.is_none().then(|| self.exact_type(symmetric(4)));
        narrow.flatten().or_else(|| self.exact_type(Storage::full(4, true)))
    }

    /// The type in which each run is exact, if there is one. A scale that the model `declared` comes first.
    pub(crate) fn recover(&self, declared: &[f32]) -> Option<Uniform> {
        self.recover_in(Storage::full(8, true), declared)
    }

    /// `chosen`, with its `declared` scale for each run that is exact in that. Of weights that had a zero point, most
    /// channels are.
    pub(crate) fn recover_some(&self, declared: &[f32], chosen: Uniform) -> Uniform {
        let own =
            self.each(|run| declared_scale(run, declared, chosen.storage)).unwrap_or_default();
        let best = |(at, mapping)| {
            own.get(at)
                .copied()
                .flatten()
                .map_or(mapping, |scale: f32| Mapping::symmetric(scale.into()))
        };
        Uniform { mappings: chosen.mappings.iter().enumerate().map(best).collect(), ..chosen }
    }

    /// Whether the runs had 8 bits around any zero point, which makes 9 around zero.
    pub(crate) fn had_zero_points(&self, declared: &[f32]) -> bool {
        self.recover_in(Storage::full(9, true), declared).is_some()
    }

    fn recover_in(&self, storage: Storage, declared: &[f32]) -> Option<Uniform> {
        let own = |run: &[f32]| declared_scale(run, declared, storage);
        let elements: Vec<f32> = self.rows.to_vec();
        let scales = match own(&elements) {
            Some(scale) => vec![scale; self.rows.sizes()[0]],
            // A batch norm that was folded in has stretched each channel's grid.
            None => self
                .each(|run| own(run).or_else(|| grid_of(run, storage)))?
                .into_iter()
                .collect::<Option<_>>()?,
        };
        let mappings = scales.into_iter().map(|scale| Mapping::symmetric(scale.into())).collect();
        Some(self.uniform(storage, mappings))
    }
}

/// The finest of the `declared` scales that `run` [`fits`], since most runs use all their integers.
fn declared_scale(run: &[f32], declared: &[f32], storage: Storage) -> Option<f32> {
    let magnitude = Range::of(run.iter().copied())?.magnitude() as f32;
    if magnitude == 0.0 {
        return declared.last().copied();
    }
    let reach = 0.5 - storage.range.0 as f32;
    let plausible = &declared[declared.partition_point(|scale| scale * reach < magnitude)..];
    let mut plausible = plausible.iter().copied().take_while(|&scale| scale <= magnitude * 1.001);
    plausible.find(|&scale| fits(run, scale, storage))
}

/// Whether each weight of `run` is `scale` times an integer of `storage`.
fn fits(run: &[f32], scale: f32, storage: Storage) -> bool {
    // Models of 4 bits are published in `bf16`, which moves a weight further off its grid.
    let tolerance = if storage.bits < 8 { 0.04 } else { GRID_TOLERANCE };
    let range = storage.range.0 as f32 - 0.5..storage.range.1 as f32 + 0.5;
    let mut steps = run.iter().map(|weight| weight / scale);
    steps.all(|steps| range.contains(&steps) && (steps - nearest(steps)).abs() < tolerance)
}

/// The finest scale that `run` [`fits`].
fn grid_of(run: &[f32], storage: Storage) -> Option<f32> {
    let [low, high] = extremes(run);
    let scales = (1..=-storage.range.0).rev().map(|steps| high.max(-low) / steps as f32);
    scales.filter(|scale| scale.is_normal()).find(|&scale| fits(run, scale, storage))
}
