//! The final accuracy check: compares a quantized program with its source, and names the layers that add the most
//! noise if it fails.

use std::fmt;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Value};

use crate::layers::computing_ops;
use crate::{
    Accuracy, Error, LayerNoise, OutputAccuracy, Quantized, Quantizer, Result, Sample,
    least_accepted, noise, samples,
};

/// Each signature is measured on at least this many of its samples,
const MIN_SAMPLES: usize = 32;
/// and on as many more as compute this many elements in all.
const ELEMENT_BUDGET: usize = 1 << 27;
const BLAMING_SAMPLES: usize = 8;
const MAX_BLAMED: usize = 5;
/// A layer that adds less than this share of the noise that the worst one adds is not blamed.
const BLAMED_SHARE: f64 = 0.1;

/// Why a quantized program is of no use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ruin {
    /// The outputs that are under the least ratio.
    pub outputs: Vec<OutputAccuracy>,
    /// The number of samples that were measured.
    pub samples: usize,
    /// The layers that add the most noise, the worst first.
    pub layers: Vec<LayerNoise>,
}

impl Quantizer<'_> {
    /// Measures `written`, the final form of `quantized`, on samples from all over the set. `source` gives the
    /// right outputs for each. It is an error if one is under the [`least_accepted`].
    pub fn judge(
        &self,
        quantized: &Quantized,
        written: &Ir,
        source: impl FnOnce(&[Sample]) -> Result<Vec<Vec<Tensor>>>,
    ) -> Result<Accuracy> {
        let exact = &quantized.exact;
        let samples =
            spread(exact, self.samples, MIN_SAMPLES.max(ELEMENT_BUDGET / elements(exact)));
        (self.progress)("measuring", 0, 2)?;
        let expected = source(&samples)?;
        (self.progress)("measuring", 1, 2)?;
        let mut written = written.clone();
        samples::compute_constants(&mut written, self.backend);
        let found = samples::outputs(&written, &samples).map_err(|error| match error {
            Error::Sample { cause, .. } => Error::Broken(cause),
            other => other,
        })?;
        let accuracy = Accuracy::between(exact, self.backend, &samples, [&expected, &found]);

        let least = least_accepted(self.min_snr);
        let mut outputs = accuracy.outputs.clone();
        outputs.retain(|output| output.score.decibels() < least);
        if outputs.is_empty() {
            return Ok(accuracy);
        }
        let report = noise::report(self, quantized, &spread(exact, &samples, BLAMING_SAMPLES))?;
        let layers = blame(quantized, &report.layers);
        Err(Error::Ruined(Box::new(Ruin { outputs, samples: samples.len(), layers })))
    }
}

/// A rough measure of the work of one call.
fn elements(ir: &Ir) -> usize {
    let values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.defined_by(op));
    // An unknown size is mostly a batch of 1, but may be a length.
    let count = |value: Value| {
        let dims = ir.ty(value).shape()?.dims().ok()?.iter().enumerate();
        let sizes = dims.map(|(axis, dim)| dim.get().unwrap_or(if axis == 0 { 1 } else { 256 }));
        Some(sizes.fold(1, usize::saturating_mul))
    };
    values.filter_map(count).fold(1, usize::saturating_add)
}

/// Up to `count` samples of each signature, evenly spaced. State needs them all, in their order.
pub(crate) fn spread(ir: &Ir, samples: &[Sample], count: usize) -> Vec<Sample> {
    if samples::has_state(ir) {
        return samples.to_vec();
    }
    let mut by_function = IndexMap::<_, Vec<&Sample>>::new();
    for sample in samples {
        by_function.entry(sample.function).or_default().push(sample);
    }
    let mut picked = Vec::new();
    for own in by_function.into_values() {
        let count = count.min(own.len());
        picked.extend((0..count).map(|at| own[(2 * at + 1) * own.len() / (2 * count)].clone()));
    }
    picked
}

/// The layers whose results have much more noise than their operands.
fn blame(Quantized { exact: ir, layers, .. }: &Quantized, rows: &[LayerNoise]) -> Vec<LayerNoise> {
    let by_name: FxHashMap<&str, &LayerNoise> = rows.iter().map(|row| (&*row.name, row)).collect();
    let row = |op: OpId| by_name.get(&*layers.all[layers.position(ir, op)?].name).copied();
    let share = |op: OpId| Some(10_f64.powf(-row(op)?.snr.max(0.0) / 10.0));
    let mut lasting = FxHashMap::<OpId, f64>::default();
    let mut added = IndexMap::<&str, (f64, &LayerNoise)>::new();
    for op in computing_ops(ir) {
        let producers = ir.operands(op).iter().filter_map(|&operand| ir.defining_op(operand));
        let inherited = producers.filter_map(|op| lasting.get(&op).copied()).fold(0.0, f64::max);
        // Clipping what the next op would drop looks like noise, but does not last.
        let users = ir.results(op).iter().flat_map(|&result| ir.users(result));
        let after = users.map(|user| share(user).unwrap_or(1.0)).fold(0.0, f64::max);
        let own = share(op).map_or(inherited, |own| own.min(after));
        lasting.insert(op, own);
        if let Some(row) = row(op) {
            added.entry(&row.name).or_insert((0.0, row)).0 += own - inherited;
        }
    }
    added.sort_by(|_, a, _, b| b.0.total_cmp(&a.0));
    let least = added.first().map_or(0.0, |(_, (most, _))| most * BLAMED_SHARE);
    let blamed = added.into_values().filter(|&(noise, _)| noise > least.max(0.0));
    blamed.take(MAX_BLAMED).map(|(_, row)| row.clone()).collect()
}

impl fmt::Display for Ruin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for OutputAccuracy { name, score } in &self.outputs {
            writeln!(f, "  output {name:?}: {score} on {} samples", self.samples)?;
        }
        for LayerNoise { name, kind, scheme, snr, .. } in &self.layers {
            writeln!(
                f,
                "  to blame: {name:?}, a {kind} in {scheme}, whose result has {snr:.1} dB"
            )?;
        }
        Ok(())
    }
}
