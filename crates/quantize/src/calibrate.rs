//! Calibration: gathers each activation's range, histogram and channel means in one pass over the samples.
//! The statistics do not depend on the order of the samples.

use std::cell::Cell;
use std::iter::zip;
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Value};

use crate::histogram::Counter;
use crate::program::{activations, channel_count, tensor_name};
use crate::statistics::{PerChannel, Record};
use crate::{Quantizer, Range, Result, Sample, Statistics, samples, sensitivity};

/// Of a larger tensor, the histogram counts evenly spaced elements. Its range still covers all.
const MAX_COUNTED: usize = 1 << 14;
/// Sums are fixed-point numbers with this scale, because integer addition is associative.
const SUM_UNITS: f64 = (1_u64 << 40) as f64;
/// A row whose greatest element is lower is masked out as a whole.
const MASKED_ROW: f32 = -512.0;

/// Runs the quantizer's samples, or just a `few`. With `weighs_channels`, each channel's sensitivity is measured too.
pub(crate) fn calibrate(
    ir: &Ir,
    quantizer: &Quantizer,
    few: Option<&[Sample]>,
    weighs_channels: bool,
) -> Result<Statistics> {
    let &Quantizer { backend, progress, .. } = quantizer;
    let samples = few.unwrap_or(quantizer.samples);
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
    let observe = |value, tensor: &mut Tensor, is_fitted: bool| {
        let Some(&(position, depth)) = positions.get(&value).filter(|_| !tensor.is_empty()) else {
            return;
        };
        *tensor = tensor.computed();
        let all = tensor.elements::<f32>();
        let width = tensor.sizes().last().copied().unwrap_or(1);
        let near = depth.map(|depth| near_row_maxima(&all, width, depth));
        let elements = near.as_deref().unwrap_or(&all);
        let seen = ChannelStats::of(elements, width);
        tallies[position]
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .add(&seen, elements, is_fitted);
    };
    let start = || {
        let mut interpreter = Interpreter::new(ir);
        let is_fitted = Rc::new(Cell::new(true));
        let flag = is_fitted.clone();
        let observe = &observe;
        interpreter.observe(Box::new(move |value, tensor| observe(value, tensor, flag.get())));
        (interpreter, is_fitted)
    };
    let is_held_out = quantizer.held_out();
    let step = |done| progress("calibrating", done, samples.len());
    samples::each(ir, samples, &step, start, |(interpreter, is_fitted), at, sample| {
        is_fitted.set(few.is_some() || !is_held_out[at]);
        samples::call(interpreter, at, sample).map(drop)
    })?;

    let record = |tally: Mutex<RunningStats>| {
        tally.into_inner().unwrap_or_else(PoisonError::into_inner).record()
    };
    let mut records = Vec::from_iter(tallies.into_iter().map(record));
    if weighs_channels {
        let range = |(&value, &(position, _)): (&Value, &(usize, _))| {
            Some((value, records[position].as_ref()?.range))
        };
        let mut found =
            sensitivity::of_tensors(ir, quantizer, &positions.iter().filter_map(range).collect())?;
        for (value, effects) in
            activations(ir).into_iter().filter_map(|value| found.remove_entry(&value))
        {
            let Some(record) = &mut records[positions[&value].0] else { continue };
            record.clipping = Some(effects.clipping);
            if let Some(channels) = record
                .channels
                .as_mut()
                .filter(|channels| channels.min.len() == effects.sensitivity.len())
            {
                channels.sensitivity = effects.sensitivity.into_iter().map(narrow).collect();
            }
        }
    }
    let named = |(name, position): (String, usize)| Some((name, records[position].take()?));
    Ok(Statistics::of(by_name.into_iter().filter_map(named)))
}

fn narrow(power: f64) -> f32 {
    power.clamp(0.0, f32::MAX.into()) as f32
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
    squares: Vec<f32>,
}

impl ChannelStats {
    fn of(elements: &[f32], width: usize) -> Self {
        let mut min = vec![f32::MAX; width];
        let mut max = vec![f32::MIN; width];
        let mut sum = vec![0.0; width];
        let mut squares = vec![0.0; width];
        for row in elements.chunks_exact(width) {
            // Written as selects, and as few streams per loop, which the compiler vectorizes.
            for (&x, (min, max)) in zip(row, zip(&mut min, &mut max)) {
                let x = if x.abs() < f32::INFINITY { x } else { f32::NAN };
                *min = if x < *min { x } else { *min };
                *max = if x > *max { x } else { *max };
            }
            for (&x, (sum, squares)) in zip(row, zip(&mut sum, &mut squares)) {
                // A tiny square would be denormal, and slow.
                let x = if (x.abs() < f32::INFINITY) & (x.abs() > 1e-18) { x } else { 0.0 };
                *sum += x;
                *squares += x * x;
            }
        }
        Self { min, max, sum, squares }
    }
}

/// All that one tensor has held. Its channels count only the samples that are not held out.
struct RunningStats {
    range: Option<Range>,
    counter: Counter,
    /// Per channel. The lists are empty unless the number of channels is fixed.
    min: Vec<f32>,
    max: Vec<f32>,
    sums: Vec<[i128; 2]>,
    rows: usize,
}

impl RunningStats {
    fn new(ir: &Ir, value: Value) -> Self {
        let count = channel_count(ir, value).unwrap_or(0);
        Self {
            range: None,
            counter: Counter::new(),
            min: vec![f32::MAX; count],
            max: vec![f32::MIN; count],
            sums: vec![[0; 2]; count],
            rows: 0,
        }
    }

    fn add(&mut self, seen: &ChannelStats, elements: &[f32], is_fitted: bool) {
        let width = seen.sum.len();
        let ends =
            zip(&seen.min, &seen.max).filter(|(min, max)| min <= max).flat_map(|(&a, &b)| [a, b]);
        self.range = Range::hull_of([self.range, Range::of(ends)]);
        if is_fitted && width == self.sums.len() {
            for (at, sums) in self.sums.iter_mut().enumerate() {
                self.min[at] = self.min[at].min(seen.min[at]);
                self.max[at] = self.max[at].max(seen.max[at]);
                for (sum, more) in zip(sums, [seen.sum[at], seen.squares[at]]) {
                    *sum = sum.saturating_add((f64::from(more) * SUM_UNITS) as i128);
                }
            }
            self.rows += elements.len() / width;
        }
        // A stride that shares a factor with the number of channels would skip some of them.
        let is_coprime = |stride: &usize| {
            (2..=*stride).all(|n| !stride.is_multiple_of(n) || !width.is_multiple_of(n))
        };
        let stride = (elements.len().div_ceil(MAX_COUNTED).max(1)..).find(is_coprime).unwrap_or(1);
        self.counter.add(elements.iter().copied().step_by(stride));
    }

    fn record(&self) -> Option<Record> {
        let moments = || {
            self.sums.iter().map(|sums| sums.map(|sum| sum as f64 / SUM_UNITS / self.rows as f64))
        };
        let is_whole = self.rows > 0 && zip(&self.min, &self.max).all(|(min, max)| min <= max);
        let channels = is_whole.then(|| PerChannel {
            min: self.min.clone(),
            max: self.max.clone(),
            mean: moments().map(|[mean, _]| mean as f32).collect(),
            count: Some(self.rows),
            variance: moments().map(|[mean, square]| narrow(square - mean * mean)).collect(),
            sensitivity: Vec::new(),
        });
        Some(Record {
            range: self.range?,
            histogram: self.counter.finish(),
            channels,
            clipping: None,
        })
    }
}
