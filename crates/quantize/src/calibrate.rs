//! Calibration: gathers each activation's range, histogram and channel means in one pass over the samples.
//! The statistics do not depend on the order of the samples.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Value};

use crate::histogram::Counter;
use crate::layers::{is_float, tensor_name};
use crate::statistics::{PerChannel, Record};
use crate::{Backend, Progress, Range, Result, Sample, Statistics, samples};

/// Of a larger tensor, the histogram counts evenly spaced elements. Its range still covers all.
const MAX_COUNTED: usize = 1 << 14;
/// Sums are fixed-point numbers with this scale, because integer addition is associative.
const SUM_UNITS: f64 = (1_u64 << 40) as f64;
/// A row whose greatest element is lower is masked out as a whole.
const MASKED_ROW: f32 = -512.0;

/// The float tensors that are computed, or come from outside.
pub(crate) fn activations(ir: &Ir) -> Vec<Value> {
    let values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.defined_by(op));
    values.filter(|&value| is_float(ir, value) && ir.constant(value).is_none()).collect()
}

pub(crate) fn calibrate(
    ir: &Ir,
    backend: &dyn Backend,
    samples: &[Sample],
    progress: Progress,
) -> Result<Statistics> {
    let mut by_name = FxHashMap::default();
    let mut tallies = Vec::new();
    let mut positions = FxHashMap::default();
    for value in activations(ir) {
        let position = *by_name.entry(tensor_name(ir, value)).or_insert(tallies.len());
        if position == tallies.len() {
            tallies.push(Mutex::new(RunningStats::new(ir, value)));
        }
        let sole_user = ir.users(value).next().filter(|_| ir.has_one_use(value));
        positions
            .insert(value, (position, sole_user.and_then(|op| backend.depth_that_matters(ir, op))));
    }
    let observe = |value, tensor: &mut Tensor| {
        let Some(&(position, depth)) = positions.get(&value).filter(|_| !tensor.is_empty()) else {
            return;
        };
        *tensor = tensor.computed();
        let bytes = tensor.to_bytes();
        let width = tensor.sizes().last().copied().unwrap_or(1);
        let mut elements = match bytemuck::try_cast_slice(&bytes) {
            Ok(aligned) => Cow::Borrowed(aligned),
            Err(_) => Cow::Owned(tensor.to_vec::<f32>()),
        };
        if let Some(depth) = depth {
            elements = Cow::Owned(near_row_maxima(&elements, width, depth));
        }
        let seen = ChannelStats::of(&elements, width);
        tallies[position].lock().unwrap_or_else(PoisonError::into_inner).add(&seen, &elements);
    };
    let start = || {
        let mut interpreter = Interpreter::new(ir);
        interpreter.observe(Box::new(&observe));
        interpreter
    };
    let step = |done| progress("calibrating", done, samples.len());
    samples::each(ir, samples, &step, start, |interpreter, at, sample| {
        samples::call(interpreter, at, sample).map(drop)
    })?;

    let record =
        |position: usize| tallies[position].lock().unwrap_or_else(PoisonError::into_inner).record();
    let mut statistics = Statistics::default();
    statistics.named = by_name
        .into_iter()
        .filter_map(|(name, position)| Some((name, record(position)?)))
        .collect();
    Ok(statistics)
}

/// The rows that are not masked out, each raised to no less than `depth` below its greatest element.
fn near_row_maxima(elements: &[f32], width: usize, depth: f32) -> Vec<f32> {
    let greatest = |row: &[f32]| row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let rows =
        elements.chunks(width).map(|row| (row, greatest(row))).filter(|&(_, top)| top > MASKED_ROW);
    rows.flat_map(|(row, top)| row.iter().map(move |x| x.max(top - depth))).collect()
}

/// The finite elements of one tensor, by channel.
struct ChannelStats {
    min: Vec<f32>,
    max: Vec<f32>,
    sum: Vec<f32>,
}

impl ChannelStats {
    fn of(elements: &[f32], width: usize) -> Self {
        let mut min = vec![f32::MAX; width];
        let mut max = vec![f32::MIN; width];
        let mut sum = vec![0.0; width];
        for row in elements.chunks_exact(width) {
            for (((&x, min), max), sum) in row.iter().zip(&mut min).zip(&mut max).zip(&mut sum) {
                // Written as selects, which the compiler vectorizes.
                let is_finite = x.abs() < f32::INFINITY;
                *min = if is_finite & (x < *min) { x } else { *min };
                *max = if is_finite & (x > *max) { x } else { *max };
                *sum += if is_finite { x } else { 0.0 };
            }
        }
        Self { min, max, sum }
    }
}

/// All that one tensor has held.
struct RunningStats {
    /// One channel stands for all, unless their number is `fixed`.
    min: Vec<f32>,
    max: Vec<f32>,
    sum: Vec<i128>,
    is_fixed: bool,
    rows: usize,
    counter: Counter,
}

impl RunningStats {
    fn new(ir: &Ir, value: Value) -> Self {
        let fixed = ir.ty(value).shape().and_then(|shape| shape.dims().ok()?.last()?.get());
        let count = fixed.unwrap_or(1);
        let min = vec![f32::MAX; count];
        let max = vec![f32::MIN; count];
        let sum = vec![0; count];
        Self { min, max, sum, is_fixed: fixed.is_some(), rows: 0, counter: Counter::new() }
    }

    fn add(&mut self, seen: &ChannelStats, elements: &[f32]) {
        let width = seen.sum.len();
        for channel in 0..width {
            let own = channel.min(self.sum.len() - 1);
            self.min[own] = self.min[own].min(seen.min[channel]);
            self.max[own] = self.max[own].max(seen.max[channel]);
            self.sum[own] =
                self.sum[own].saturating_add((f64::from(seen.sum[channel]) * SUM_UNITS) as i128);
        }
        self.rows += elements.len() / width;
        // A stride that shares a factor with the number of channels would skip some of them.
        let is_coprime = |stride: &usize| {
            (2..=*stride).all(|n| !stride.is_multiple_of(n) || !width.is_multiple_of(n))
        };
        let stride = (elements.len().div_ceil(MAX_COUNTED).max(1)..).find(is_coprime).unwrap_or(1);
        self.counter.add(elements.iter().copied().step_by(stride));
    }

    fn record(&self) -> Option<Record> {
        let range = Range::of(
            self.min
                .iter()
                .zip(&self.max)
                .filter(|(min, max)| min <= max)
                .flat_map(|(&a, &b)| [a, b]),
        )?;
        let mean = self
            .sum
            .iter()
            .map(|&sum| (sum as f64 / SUM_UNITS / self.rows as f64) as f32)
            .collect();
        let is_whole = self.is_fixed && self.min.iter().zip(&self.max).all(|(min, max)| min <= max);
        let channels =
            is_whole.then(|| PerChannel { min: self.min.clone(), max: self.max.clone(), mean });
        Some(Record { range, histogram: self.counter.finish(), channels })
    }
}
