//! Splits the samples into a calibration set and a held-out set. A quarter is kept out of all that is fitted per
//! channel or per weight, so that a check on it shows how the model does on new data.

use indexmap::IndexMap;
use tensorkiln_ir::{Ir, Value};

use crate::program::{has_state, likely_elements, outputs};
use crate::samples::Sweep;
use crate::{Layers, Quantizer, Sample, Scheme, drift};

/// One in so many samples of a signature is held out.
const HELD_OUT_PERIOD: usize = 4;
/// A signature with fewer samples has none held out.
const LEAST_TO_HOLD_OUT: usize = 16;
/// Each signature is checked on at least this many of its samples.
const MIN_CHECKED: usize = 32;
/// More samples are checked until they compute this many elements in all.
const ELEMENT_BUDGET: usize = 1 << 29;
/// Fewer samples are checked if their outputs would have more elements than this, as a language model's do.
const OUTPUT_BUDGET: usize = 1 << 25;
/// A backward pass takes about this many times as long as a check, and gets that much fewer samples.
const BACKWARD_COST: usize = 4;
const MIN_FOR_GRADIENTS: usize = 4;
const MAX_FOR_GRADIENTS: usize = 64;

/// The positions of each signature's samples.
fn by_signature(samples: &[Sample]) -> impl Iterator<Item = Vec<usize>> {
    let mut positions = IndexMap::<_, Vec<usize>>::new();
    for (at, sample) in samples.iter().enumerate() {
        positions.entry(sample.function).or_default().push(at);
    }
    positions.into_values()
}

/// Up to `count` of `positions`, evenly spaced.
fn spread(positions: &[usize], count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(positions.len());
    (0..count).map(move |at| positions[(2 * at + 1) * positions.len() / (2 * count)])
}

fn elements(ir: &Ir, values: impl Iterator<Item = Value>) -> usize {
    values.filter_map(|value| likely_elements(ir, value)).fold(1, usize::saturating_add)
}

/// The number of samples that there is time for.
pub(crate) fn affordable(ir: &Ir) -> usize {
    let values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.defined_by(op));
    MIN_CHECKED.max(ELEMENT_BUDGET / elements(ir, values))
}

/// The number of samples for whose outputs there is room.
fn storable(ir: &Ir) -> usize {
    MIN_FOR_GRADIENTS.max(OUTPUT_BUDGET / elements(ir, outputs(ir)))
}

impl Quantizer<'_> {
    /// For each sample, whether it is held out.
    pub(crate) fn held_out(&self) -> Vec<bool> {
        let mut is_held_out = vec![false; self.samples.len()];
        for own in by_signature(self.samples).filter(|own| own.len() >= LEAST_TO_HOLD_OUT) {
            spread(&own, own.len() / HELD_OUT_PERIOD).for_each(|at| is_held_out[at] = true);
        }
        is_held_out
    }

    /// The samples on which `ir` is measured, with whether each is held out. Held-out samples are preferred. A model
    /// with state gets all samples, in their order.
    pub(crate) fn check_samples(&self, ir: &Ir) -> (Vec<Sample>, Vec<bool>) {
        let is_held_out = self.held_out();
        let count = if self.is_stream(ir) { usize::MAX } else { affordable(ir).min(storable(ir)) };
        let mut picked = Vec::new();
        for own in by_signature(self.samples) {
            let (held, fitted): (Vec<_>, Vec<_>) = own.into_iter().partition(|&at| is_held_out[at]);
            picked.extend(
                spread(&held, count).chain(spread(&fitted, count.saturating_sub(held.len()))),
            );
        }
        picked.sort_unstable();
        picked.into_iter().map(|at| (self.samples[at].clone(), is_held_out[at])).unzip()
    }

    /// The few samples on which gradients are taken.
    pub(crate) fn gradient_samples(&self, ir: &Ir) -> Vec<Sample> {
        self.not_held_out(
            ir,
            (affordable(ir).min(storable(ir)) / BACKWARD_COST)
                .clamp(MIN_FOR_GRADIENTS, MAX_FOR_GRADIENTS),
        )
    }

    /// The samples against which weights are rounded.
    pub(crate) fn fitting_samples(&self, ir: &Ir) -> Vec<Sample> {
        self.not_held_out(ir, affordable(ir))
    }

    /// Up to `count` for each signature, of those that are not held out. With state they are the first.
    fn not_held_out(&self, ir: &Ir, count: usize) -> Vec<Sample> {
        let is_held_out = self.held_out();
        let mut picked = Vec::new();
        for mut own in by_signature(self.samples) {
            match has_state(ir) {
                true => own.truncate(count),
                false => own.retain(|&at| !is_held_out[at]),
            }
            picked.extend(spread(&own, count));
        }
        picked.sort_unstable();
        picked.into_iter().map(|at| self.samples[at].clone()).collect()
    }

    pub(crate) fn sweep<'a>(&'a self, stage: &'static str, samples: &'a [Sample]) -> Sweep<'a> {
        Sweep { backend: self.backend, samples, progress: self.progress, stage }
    }
}

/// A remark on the methods that `layers` call for, and that too few samples turn off.
pub(crate) fn too_few_samples(quantizer: &Quantizer, layers: &Layers) -> Option<String> {
    let schemes = || layers.all.iter().map(|layer| layer.asked);
    let Some(count) = by_signature(quantizer.samples)
        .map(|own| own.len())
        .filter(|_| quantizer.recipe.is_some())
        .max()
    else {
        let mut formats = schemes().filter_map(Scheme::format);
        let remark = "without samples, GPTQ and OSCAR round to the nearest; pass `calibration`";
        return formats.any(|format| format.method.needs_samples()).then(|| remark.to_owned());
    };
    let methods = [
        ("a check on samples that are held out", LEAST_TO_HOLD_OUT),
        ("bias correction on the quantized model", drift::LEAST_SAMPLES),
    ];
    let off = Vec::from_iter(
        methods
            .into_iter()
            .filter(|&(_, least)| count < least)
            .map(|(method, least)| format!("{method} (it needs {least})")),
    );
    let is_narrow = schemes().any(|scheme| scheme.activation_bits() == Some(8));
    (is_narrow && !off.is_empty())
        .then(|| format!("with only {count} samples, these are off: {}", off.join(", ")))
}
