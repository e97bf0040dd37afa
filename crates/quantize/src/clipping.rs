//! Clipping ranges, chosen on the histogram for the least mean squared error (MSE) of rounding and clipping, and
//! widened where gradients show that the outputs need what that would clip.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{self, DType, Tensor, Term};
use tensorkiln_ir::{Ir, Traits, Value};

use crate::histogram::Histogram;
use crate::statistics::{CLIPPED_TO, Record};
use crate::{Backend, Range};

/// An error from clipping counts this many times as much as one from rounding. It hits the strongest
/// signals, all in one direction, and data that calibration has not seen goes further out.
const CLIPPING_COST: f64 = 4.0;
/// The most ops that are followed to learn which errors matter.
const MAX_FORMULA: usize = 8;

/// The part of the recorded range that `value` gets in `bits` bits.
pub(crate) fn clipped(
    ir: &Ir,
    backend: &dyn Backend,
    value: Value,
    record: &Record,
    bits: u32,
) -> Range {
    let range = by_error(ir, backend, value, record, bits);
    needed_by_outputs(record, bits).map_or(range, |needed| range.hull(needed))
}

/// The least range whose clipping harms the outputs less than rounding does at best. Rare values can matter far more than
/// their squares say, as the massive activations of a transformer do.
fn needed_by_outputs(record: &Record, bits: u32) -> Option<Range> {
    let channels = record.channels.as_ref()?;
    let steps =
        zip(&channels.min, &channels.max).map(|(min, max)| (max - min) / ((1 << bits) - 1) as f32);
    let rounding: f32 =
        zip(steps, &channels.sensitivity).map(|(step, weight)| step * step / 12.0 * weight).sum();
    let [below, above] =
        record.clipping?.map(|harms| match harms.iter().position(|&harm| harm > rounding) {
            None => 0.0,
            Some(0) => 1.0,
            Some(first_harmful) => CLIPPED_TO[first_harmful - 1],
        });
    let full = record.range.with_zero();
    Some(Range { low: full.low * below, high: full.high * above })
}

/// The part of the recorded range that gives `value` the least error in `bits` bits. If all its uses
/// are one formula of each element, the error is that of the formula's result.
fn by_error(ir: &Ir, backend: &dyn Backend, value: Value, record: &Record, bits: u32) -> Range {
    let full = record.range.with_zero();
    let mut points = record.histogram.points();
    // The outermost bins count at the very ends, where a background or a saturated sensor piles up. The ends
    // were seen at least once, even if the histogram passed over them.
    let count_at = |is_at_end: &dyn Fn(f32) -> bool| {
        points.iter().filter(|&&(x, _)| is_at_end(x)).map(|&(_, count)| count).sum::<f64>().max(1.0)
    };
    let is_lowest = |x: f32| x <= full.low || Histogram::share_a_bin(x, full.low);
    let is_highest = |x: f32| x >= full.high || Histogram::share_a_bin(x, full.high);
    let ends = [(full.low, count_at(&is_lowest)), (full.high, count_at(&is_highest))];
    points.retain(|&(x, _)| !is_lowest(x) && !is_highest(x));
    if points.is_empty() {
        return record.range;
    }
    points.insert(0, ends[0]);
    points.push(ends[1]);
    let xs: Vec<f32> = points.iter().map(|&(x, _)| x).collect();
    let nudge = (full.width() / 1024.0) as f32;
    let nudged: Vec<f32> = xs.iter().map(|x| x + nudge).collect();
    let formula = |xs: &[f32]| {
        through_users(ir, backend, value, xs)
            .ok()
            .flatten()
            .filter(|ys| ys.iter().all(|y| y.is_finite()))
    };
    let (ys, after) =
        formula(&xs).zip(formula(&nudged)).unwrap_or_else(|| (xs.clone(), nudged.clone()));
    let slope = |at: usize| f64::from(after[at] - ys[at]) / f64::from(nudge);
    let gain: f64 =
        points.iter().enumerate().map(|(at, &(_, count))| count * slope(at).powi(2)).sum();
    if !gain.is_normal() {
        return record.range;
    }

    let weighted = || ys.iter().zip(&points).map(|(&y, &(_, count))| (f64::from(y), count));
    let below = clipping_errors(weighted());
    let mut above = clipping_errors(weighted().rev());
    above.reverse();
    let error = |low: usize, high: usize| {
        let step = Range { low: xs[low], high: xs[high] }.width() / f64::from((1 << bits) - 1);
        CLIPPING_COST * (below[low] + above[high]) + gain * step * step / 12.0
    };
    let least = |candidates: &mut dyn Iterator<Item = usize>, error: &dyn Fn(usize) -> f64| {
        candidates.min_by(|&a, &b| error(a).total_cmp(&error(b)))
    };
    let mut low = 0;
    let mut high = xs.len() - 1;
    for _ in 0..3 {
        low =
            least(&mut (0..high).filter(|&at| xs[at] <= 0.0), &|at| error(at, high)).unwrap_or(low);
        high =
            least(&mut (low + 1..xs.len()).rev().filter(|&at| xs[at] >= 0.0), &|at| error(low, at))
                .unwrap_or(high);
    }
    Range { low: xs[low], high: xs[high] }
}

/// For each of some values with their counts, the squared error of replacing all earlier ones with it.
fn clipping_errors(values: impl Iterator<Item = (f64, f64)>) -> Vec<f64> {
    let mut count = 0.0;
    let mut sum = 0.0;
    let mut squares = 0.0;
    let error = |(y, times): (f64, f64)| {
        let error: f64 = squares - 2.0 * y * sum + y * y * count;
        count += times;
        sum += times * y;
        squares += times * y * y;
        error.max(0.0)
    };
    values.map(error).collect()
}

/// What becomes of the elements `xs` of `value`, if all its uses come together in one formula.
fn through_users(
    ir: &Ir,
    backend: &dyn Backend,
    value: Value,
    xs: &[f32],
) -> tensor::Result<Option<Vec<f32>>> {
    let mut known =
        FxHashMap::from_iter([(value, Term::from(Tensor::vector(DType::F32, xs.to_vec())))]);
    let mut done = Vec::new();
    let mut last = None;
    let scalar = |operand| {
        ir.constant(operand).filter(|constant| constant.len() == 1).and_then(Tensor::uniform)
    };
    while done.len() < MAX_FORMULA {
        let is_read = |op: &_| !done.contains(op) && backend.reads_elements(ir, *op);
        let pending = |value: Value| ir.users(value).filter(is_read);
        let is_ready = |&op: &_| {
            ir.has(op, Traits::PURE)
                && backend.is_elementwise(ir, op)
                && ir
                    .operands(op)
                    .iter()
                    .all(|operand| known.contains_key(operand) || scalar(*operand).is_some())
        };
        let Some(op) = known.keys().flat_map(|&value| pending(value)).filter(is_ready).min() else {
            break;
        };
        let operand = |value| {
            known
                .get(&value)
                .cloned()
                .or_else(|| scalar(value).map(Term::from))
                .ok_or(tensor::Error::Unknown("an operand"))
        };
        let result = ir.evaluate(op, operand)?.remove(0).computed();
        done.push(op);
        let is_closed = known.keys().all(|&value| {
            ir.users(value).all(|op| done.contains(&op) || !backend.reads_elements(ir, op))
        });
        if is_closed && result.dtype() == DType::F32 {
            last = Some(result.tensor()?.to_vec());
        }
        known.insert(ir.result(op), result);
    }
    Ok(last)
}
