//! Weight quantization: per-tensor, per-channel or blockwise scales, chosen for the least squared error or
//! recovered from quantization-aware training.

use rayon::prelude::*;
use tensorkiln_ir::dialects::quant::{Blocks, Mapping, Mappings, Storage, Uniform};
use tensorkiln_ir::tensor::{self, Binary, DType, Dim, Tensor, Term};

use crate::{Granularity, Range, WeightFormat};

/// In a longer run of 8 bits, errors even out whatever the scale.
const MAX_SEARCHED: usize = 256;
/// How far, in steps, rounding in `f32` may have moved a weight off its grid.
const GRID_TOLERANCE: f32 = 1e-3;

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

/// Kernels add pairs of products in twice the width, which the most negative integer would overflow.
pub(crate) fn symmetric(bits: u32) -> Storage {
    let full = Storage::full(bits, true);
    Storage { range: (-full.range.1, full.range.1), ..full }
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

    /// The same, and `measure` also gets the position of the run's first weight.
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

    /// The type that stores the weights with the least error, if they are all finite. `powers` has the mean square of
    /// what each position along their last axis multiplies, or is empty.
    pub(crate) fn choose(&self, format: WeightFormat, powers: &[f32]) -> Option<Uniform> {
        let full = Storage::full(format.bits, true);
        let is_full = !format.is_symmetric || format.bits == 2 || self.blocks.is_some();
        let storage = if is_full { full } else { symmetric(format.bits) };
        let on_grids = |storage| Some(self.with_zeros(storage, self.on_own_grids(storage)?));
        if let Some(exact) =
            on_grids(storage).or_else(|| on_grids(Some(full).filter(|_| format.bits == 4)?))
        {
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

    /// The mappings of weights that were quantized before and widened again, as after quantization-aware training.
    fn on_own_grids(&self, storage: Storage) -> Option<Vec<Grid>> {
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
        self.each(mapping)?.into_iter().collect()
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

    /// The type of 4 bits in which each run is exact, if there is one.
    pub(crate) fn recover_nibbles(&self) -> Option<Uniform> {
        let on_grids = |storage| Some(self.with_zeros(storage, self.on_own_grids(storage)?));
        let narrow = self.blocks.is_none().then(|| on_grids(symmetric(4)));
        narrow.flatten().or_else(|| on_grids(Storage::full(4, true)))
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

/// Files hold the scale of a block in `f16`, and XNNPACK computes with it in `bf16`.
fn as_block_scale(scale: f64) -> f64 {
    // Where `f16` has all its digits it holds any `bf16`, and the search asks for billions of these.
    if (1.0 / 16384.0..65_000.0).contains(&scale) {
        return half::bf16::from_f32(scale as f32).to_f32().into();
    }
    let rounded = |dtype: DType, x: f64| dtype.float_from_bits(dtype.float_to_bits(x));
    rounded(DType::F16, rounded(DType::BF16, scale.clamp(6e-8, 65_000.0)))
}

/// Rounds a small number without a call into the C library.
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

/// Of as many weights as there are `importances`.
fn squared_error(run: &[f32], importances: &[f32], mapping: Mapping, storage: Storage) -> f32 {
    let [low, high] =
        [storage.range.0, storage.range.1].map(|end| (end - mapping.zero_point) as f32);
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

/// What `weights` add to each output channel, along `axis`, for input channels that hold `means`.
pub(crate) fn response(weights: &Term, axis: usize, means: &[f32]) -> Option<Term> {
    let sizes = weights.shape().sizes()?;
    let others = Vec::from_iter((0..sizes.len()).filter(|&other| other != axis));
    let products = weights.mul(&by_input_channel(means, &sizes, axis)?).ok()?;
    products.reduce(Binary::Add, &others, false).ok()
}

/// For each element of weights of `sizes`, the entry of `per_channel` for the input channel that it
/// multiplies. The result broadcasts against the weights, whose output channels run along `axis`.
pub(crate) fn by_input_channel(per_channel: &[f32], sizes: &[usize], axis: usize) -> Option<Term> {
    let channels = per_channel.len();
    let outputs = *sizes.get(axis)?;
    let last = sizes.len() - 1;
    let mut dims = vec![Dim::ONE; sizes.len()];
    let depth = sizes[last];
    dims[last] = Dim::new(depth);
    let spread: Vec<f32> = if axis == last {
        // Each channel has its own outputs.
        outputs
            .is_multiple_of(channels)
            .then(|| (0..outputs).map(|at| per_channel[at * channels / outputs]).collect())?
    } else if depth.is_multiple_of(channels) {
        // Several pixels are flattened into each row.
        per_channel.iter().copied().cycle().take(depth).collect()
    } else {
        let groups = channels
            .checked_div(depth)
            .filter(|&groups| groups * depth == channels && outputs.is_multiple_of(groups))?;
        dims[axis] = Dim::new(outputs);
        (0..outputs)
            .flat_map(|output| &per_channel[output * groups / outputs * depth..][..depth])
            .copied()
            .collect()
    };
    Term::from(Tensor::vector(DType::F32, spread)).reshape(&dims).ok()
}
