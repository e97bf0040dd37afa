//! Weight quantization. A tensor is cut into runs that each share a scale: the whole of it, its channels, or blocks.

mod channels;
mod recover;
mod search;

use rayon::prelude::*;
use tensorkiln_ir::dialects::quant::{Blocks, Mapping, Mappings, Storage, Uniform};
use tensorkiln_ir::tensor::{self, DType, Dim, Tensor, Term};

use crate::{Granularity, Range};

pub(crate) use channels::{by_input_channel, output_means};

const LANES: usize = 8;

/// The least magnitude that a [`spanning_type`] covers.
const LEAST_SPANNED: f64 = 5e-7;

/// The symmetric type of 8 bits that just covers `weights`, with a scale per position along `axis` if there is
/// one. TensorFlow's passes use it in place of a search. `None` if there are no weights, or some are not finite.
pub fn spanning_type(weights: &Tensor, axis: Option<usize>) -> Option<Uniform> {
    let runs = Runs::of(weights, axis, Granularity::Channel).ok()?;
    let storage = symmetric(8);
    let mapping = |run: &[f32]| {
        let magnitude = Range::of(run.iter().copied())?.magnitude().max(LEAST_SPANNED);
        Some(Mapping::symmetric(magnitude / storage.range.1 as f64))
    };
    let mappings = runs.each(mapping)?.into_iter().collect::<Option<_>>()?;
    Some(Uniform { axis, ..runs.uniform(storage, mappings) })
}

/// The narrow range of `bits` bits, without the most negative integer. Kernels add pairs of products in twice the
/// width, which that would overflow.
pub(crate) fn symmetric(bits: u32) -> Storage {
    let full = Storage::full(bits, true);
    Storage { range: (-full.range.1, full.range.1), ..full }
}

/// The least and the greatest integer of `storage`, counted from the zero point.
#[inline]
pub(crate) fn step_limits(storage: Storage, mapping: Mapping) -> [i64; 2] {
    [storage.range.0, storage.range.1].map(|end| end - mapping.zero_point)
}

/// Weights as runs of equal length, each of which gets one mapping.
pub(crate) struct Runs {
    /// A row for each run.
    rows: Tensor,
    length: usize,
    axis: Option<usize>,
    blocks: Option<Blocks>,
}

/// The mapping of a run in half the room, since a large table has millions. Its scale is 0 if all weights are.
#[derive(Clone, Copy, Default)]
struct Grid {
    scale: f32,
    zero_point: i16,
}

impl From<Mapping> for Grid {
    fn from(Mapping { scale, zero_point }: Mapping) -> Self {
        Self { scale: scale as f32, zero_point: zero_point as i16 }
    }
}

impl Runs {
    pub(crate) fn of(
        weights: &Tensor,
        axis: Option<usize>,
        granularity: Granularity,
    ) -> tensor::Result<Self> {
        let axis = axis.filter(|&axis| {
            granularity != Granularity::Tensor && weights.sizes().get(axis) > Some(&1)
        });
        let blocks = match (granularity, weights.sizes()) {
            (Granularity::Block(length), &[_, columns]) => {
                Some(Blocks { length, per_row: columns / length })
            }
            _ => None,
        };
        let rows = axis.map_or(Ok(weights.clone().into()), |axis| {
            Term::from(weights.clone()).move_axis(axis, 0)
        })?;
        let length = blocks
            .map_or(weights.len() / axis.map_or(1, |axis| weights.sizes()[axis]), |blocks| {
                blocks.length
            });
        let count = weights.len().checked_div(length).unwrap_or(0);
        let rows = rows.reshape(&[count, length].map(Dim::new))?.tensor()?.clone();
        Ok(Self { rows, length, axis: blocks.map_or(axis, |_| Some(0)), blocks })
    }

    /// What `measure` gives for each run. `None` if there are no weights, or some are not finite.
    fn each<T: Send>(&self, measure: impl Fn(&[f32]) -> T + Sync) -> Option<Vec<T>> {
        self.each_at(|_, run| measure(run))
    }

    /// Like [`each`](Self::each), and `measure` also gets the position of the run's first weight.
    fn each_at<T: Send>(&self, measure: impl Fn(usize, &[f32]) -> T + Sync) -> Option<Vec<T>> {
        let of_rows = |start: usize, rows: Tensor| {
            let elements: Vec<f32> = rows.to_vec();
            let is_finite =
                elements.iter().fold(!elements.is_empty(), |all, x| all & x.is_finite());
            let runs = || elements.chunks(self.length).enumerate();
            is_finite.then(|| {
                Vec::from_iter(runs().map(|(at, run)| measure(start + at * self.length, run)))
            })
        };
        if self.rows.sizes()[0] <= 1 {
            return of_rows(0, self.rows.clone());
        }
        let slabs = self.rows.slabs();
        let parts = (0..slabs.count())
            .into_par_iter()
            .map(|index| of_rows(slabs.start(index), slabs.get(index)));
        let mut all = Vec::with_capacity(self.rows.sizes()[0]);
        all.extend(parts.collect::<Option<Vec<_>>>()?.into_iter().flatten());
        Some(all)
    }

    fn uniform(&self, storage: Storage, mappings: Mappings) -> Uniform {
        Uniform {
            storage,
            expressed: DType::F32.into(),
            axis: self.axis,
            blocks: self.blocks,
            mappings,
        }
    }

    /// Runs of zeros take the finest scale of the others, so that a bias beside them stays precise.
    fn with_zeros(&self, storage: Storage, chosen: Vec<Grid>) -> Uniform {
        let scales = chosen.iter().map(|grid| grid.scale).filter(|&scale| scale > 0.0);
        let finest = scales.reduce(f32::min).unwrap_or(1.0 / 16384.0);
        let mapping = |grid: Grid| Mapping {
            scale: grid.scale.max(finest).into(),
            zero_point: grid.zero_point.into(),
        };
        self.uniform(storage, chosen.into_iter().map(mapping).collect())
    }
}

/// Files hold the scale of a block in `f16`, and XNNPACK computes with it in `bf16`.
#[inline]
fn as_block_scale(scale: f64) -> f64 {
    // Where `f16` has all its digits it holds any `bf16`, and the search asks for billions of these.
    if (1.0 / 16384.0..65_000.0).contains(&scale) {
        return half::bf16::from_f32(scale as f32).to_f32().into();
    }
    rounded_to(DType::F16, rounded_to(DType::BF16, scale.clamp(6e-8, 65_000.0)))
}

/// The number of the float type `dtype` that is nearest to `x`.
pub(crate) fn rounded_to(dtype: DType, x: f64) -> f64 {
    dtype.float_from_bits(dtype.float_to_bits(x))
}

/// Rounds a small number without a call into the C library.
#[inline]
pub(crate) fn nearest(x: f32) -> f32 {
    const NO_FRACTION: f32 = 1.5 * (1 << 23) as f32;
    x + NO_FRACTION - NO_FRACTION
}

/// The least and the greatest of `run` and zero.
pub(crate) fn extremes(run: &[f32]) -> [f32; 2] {
    let mut lows = [0.0; LANES];
    let mut highs = [0.0; LANES];
    for_lanes(run, |lane, x| {
        lows[lane] = if x < lows[lane] { x } else { lows[lane] };
        highs[lane] = if x > highs[lane] { x } else { highs[lane] };
    });
    [lows.into_iter().fold(0.0, f32::min), highs.into_iter().fold(0.0, f32::max)]
}

/// Visits `run` in lanes, so that the compiler vectorizes the loop.
#[inline(always)]
fn for_lanes(run: &[f32], mut visit: impl FnMut(usize, f32)) {
    let (whole, rest) = run.as_chunks::<LANES>();
    for lanes in whole {
        (0..LANES).for_each(|lane| visit(lane, lanes[lane]));
    }
    rest.iter().enumerate().for_each(|(lane, &x)| visit(lane, x));
}
