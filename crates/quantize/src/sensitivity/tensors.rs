//! What rounding and clipping each tensor would do to the outputs, as a share of their power.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_ir::{Ir, Value};

use super::backpropagate;
use super::sums::Estimate;
use super::tape::Step;
use crate::program::channel_count;
use crate::statistics::{CLIPPED_TO, Clipping};
use crate::{Quantizer, Range, Result};

pub(crate) struct Effects {
    /// For each channel, if their number is fixed: the harm of noise of variance 1 in each of its elements. It is the
    /// diagonal of the Fisher information, summed over positions.
    pub(crate) sensitivity: Vec<f64>,
    pub(crate) clipping: Clipping,
}

/// What one sample shows of one tensor.
struct Sums {
    squares: Vec<f64>,
    clipping: [[Estimate; CLIPPED_TO.len()]; 2],
}

impl Sums {
    fn add(&mut self, range: Range, elements: &[f32], gradient: &[f32]) {
        for slopes in gradient.chunks(self.squares.len().max(1)) {
            zip(&mut self.squares, slopes)
                .for_each(|(sum, &slope)| *sum += f64::from(slope).powi(2));
        }
        let [.., least] = CLIPPED_TO;
        let is_far = |&(&x, _): &(&f32, _)| {
            (x < least * range.low || x > least * range.high) && x.is_finite()
        };
        for (&x, &slope) in zip(elements, gradient).filter(is_far) {
            let end = if x > 0.0 { range.high } else { -range.low };
            for (estimate, part) in zip(&mut self.clipping[usize::from(x > 0.0)], CLIPPED_TO) {
                estimate.add(Estimate::of_term(slope * (x.abs() - part * end).max(0.0)));
            }
        }
    }
}

/// For those of the tensors with known `ranges` that the outputs depend on.
pub(crate) fn of_tensors(
    ir: &Ir,
    quantizer: &Quantizer,
    ranges: &FxHashMap<Value, Range>,
) -> Result<FxHashMap<Value, Effects>> {
    let samples = quantizer.gradient_samples(ir);
    let count = |value| channel_count(ir, value).unwrap_or(0);
    let visit = |found: &mut FxHashMap<Value, Sums>, step: &Step| {
        for result in &step.results {
            if let Some((range, gradient)) = ranges.get(&result.value).zip(result.gradient.as_ref())
            {
                let empty = || Sums {
                    squares: vec![0.0; count(result.value)],
                    clipping: Default::default(),
                };
                found.entry(result.value).or_insert_with(empty).add(
                    range.with_zero(),
                    &result.tensor.elements(),
                    &gradient.elements(),
                );
            }
        }
    };
    let found = backpropagate(ir, &quantizer.sweep("weighing channels", &samples), visit)?;
    let effects = |&value: &Value| {
        let own = Vec::from_iter(found.iter().filter_map(|sample| sample.get(&value)));
        let sensitivity =
            |at: usize| own.iter().map(|sums| sums.squares[at]).sum::<f64>() / samples.len() as f64;
        let harm = |side: usize, at: usize| {
            Estimate::harm(own.iter().map(|sums| sums.clipping[side][at]), samples.len())
                .min(f32::MAX.into()) as f32
        };
        let clipping = [0, 1].map(|side| std::array::from_fn(|at| harm(side, at)));
        (!own.is_empty()).then(|| {
            (value, Effects { sensitivity: (0..count(value)).map(sensitivity).collect(), clipping })
        })
    };
    Ok(ranges.keys().filter_map(effects).collect())
}
