//! Bias correction on the quantized model (Finkelstein et al., 2019). Rounding moves the means of channels, most of all
//! of those whose values crowd into a few steps. Such drift adds up over a whole image, where noise would cancel.
//!
//! A layer's bias takes off the drift that has arisen since the layers before it, which are reset to their exact
//! results for the measurement. Cancelling all that has built up measures worse: much of that is noise which
//! activations have rectified, and taking it off shrinks the signal.

use std::collections::BTreeMap;
use std::iter::zip;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Use, Value};

use crate::noise::errors;
use crate::program::{
    channel_count, computing_ops, constant_operand, operand, replace_constant, tensor_name,
};
use crate::weights::output_means;
use crate::{Backend, Quantizer, Result, Weights, paired, samples};

/// A mean of fewer samples is mostly chance.
pub(crate) const LEAST_SAMPLES: usize = 6;

/// The mean error of each channel of a layer's input.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Drift {
    /// The scale of that input. Under another, it would have drifted in another way.
    scale: f32,
    means: Vec<f32>,
}

/// By the name of the layer's result.
pub(crate) type Drifts = BTreeMap<String, Drift>;

/// An op on integers whose bias can cancel a drift.
struct BiasedLayer {
    op: OpId,
    roles: Weights,
    /// In the float program, and in the quantized one.
    inputs: [Value; 2],
    scale: f32,
}

fn layers([exact, ir]: [&Ir; 2], backend: &dyn Backend) -> Vec<BiasedLayer> {
    let layer = |op: OpId| {
        let &[roles] = &backend.weights(exact, op)[..] else { return None };
        let has = |at: usize| exact.is_constant(exact.operands(op)[at]);
        (!ir.is_erased(op) && roles.is_dense && has(roles.operand) && has(roles.bias?))
            .then_some(())?;
        let at = roles.input?;
        let inputs = [exact, ir].map(|ir| ir.operands(op)[at]);
        let uniform =
            ir.ty(inputs[1]).quantization().filter(|uniform| uniform.storage.bits == 8)?;
        Some(BiasedLayer { op, roles, inputs, scale: uniform.mapping().scale as f32 })
    };
    computing_ops(exact).into_iter().filter_map(layer).collect()
}

/// For each input, the sum of each channel's errors, and their number.
type Sums = FxHashMap<Value, (Vec<f64>, usize)>;

pub(crate) fn measure(programs @ [exact, ir]: [&Ir; 2], quantizer: &Quantizer) -> Result<Drifts> {
    let layers = layers(programs, quantizer.backend);
    let samples = quantizer.gradient_samples(exact);
    if layers.is_empty() || samples.len() < LEAST_SAMPLES {
        return Ok(Drifts::new());
    }
    let inputs =
        FxHashMap::from_iter(layers.iter().map(|layer| (layer.inputs[1], layer.inputs[0])));
    let results = FxHashSet::from_iter(layers.iter().map(|layer| ir.result(layer.op)));
    let mut twins = inputs.clone();
    twins.extend(results.iter().map(|&result| (result, result)));
    let visit = |sums: &mut Sums, value, right: &Tensor, found: &mut Tensor| {
        if found.sizes() != right.sizes() {
            return;
        }
        if let Some(count) =
            channel_count(ir, value).filter(|&count| count > 0 && inputs.contains_key(&value))
        {
            let (sums, rows) = sums.entry(value).or_insert_with(|| (vec![0.0; count], 0));
            let errors = errors(ir.ty(value), found, right).map(|errors| errors.to_vec::<f32>());
            for row in errors.unwrap_or_default().chunks(count) {
                zip(&mut *sums, row).for_each(|(sum, &error)| *sum += f64::from(error));
                *rows += 1;
            }
        }
        if results.contains(&value)
            && let Ok(reset) = samples::stored(ir.ty(value), right)
        {
            *found = reset;
        }
    };
    let found =
        match paired::run(programs, &quantizer.sweep("correcting biases", &samples), &twins, visit)
        {
            // The accuracy check says what is broken.
            Err(crate::Error::Sample { .. }) => return Ok(Drifts::new()),
            found => found?,
        };
    let drift = |layer: &BiasedLayer| {
        let own = found.iter().filter_map(|sample| sample.findings.get(&layer.inputs[1]));
        let own = Vec::from_iter(own.filter(|(_, rows)| *rows > 0));
        let channels = 0..own.get(LEAST_SAMPLES - 1)?.0.len();
        let means = channels
            .map(|at| shrunk_mean(own.iter().map(|(sums, rows)| sums[at] / *rows as f64)))
            .collect();
        Some((tensor_name(exact, exact.result(layer.op)), Drift { scale: layer.scale, means }))
    };
    Ok(layers.iter().filter_map(drift).collect())
}

/// As in the James-Stein estimator, the mean counts the less, the more the `values` scatter around it.
fn shrunk_mean(values: impl ExactSizeIterator<Item = f64> + Clone) -> f32 {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
    let trust = 1.0 - squares / (count * (count - 1.0)) / (mean * mean);
    if trust > 0.0 { (mean * trust) as f32 } else { 0.0 }
}

/// Takes from each layer's bias what the drift of its input adds to its sums.
pub(crate) fn cancel(exact: &Ir, ir: &mut Ir, backend: &dyn Backend, drifts: &Drifts) {
    for layer in layers([exact, ir], backend) {
        let drift = drifts.get(&tensor_name(exact, exact.result(layer.op)));
        let used = Use::new(layer.op, layer.roles.bias.unwrap_or_default());
        let bias = operand(ir, used);
        let fitting = drift.filter(|drift| drift.scale == layer.scale);
        if let Some(corrected) =
            fitting.and_then(|drift| corrected_bias([exact, ir], &layer, bias, drift))
        {
            replace_constant(ir, backend, used, corrected);
        }
    }
}

fn corrected_bias(
    [exact, ir]: [&Ir; 2],
    layer: &BiasedLayer,
    bias: Value,
    drift: &Drift,
) -> Option<Tensor> {
    let weights = constant_operand(exact, layer.op, layer.roles.operand)?;
    (channel_count(exact, layer.inputs[0]) == Some(drift.means.len())).then_some(())?;
    let shifts = output_means(&weights.clone().into(), layer.roles.axis?, &drift.means)?;
    let stored = ir.constant(bias)?;
    let scales = ir.ty(bias).quantization()?.mappings.iter().cycle();
    let steps = zip(shifts.tensor().ok()?.to_vec::<f64>(), scales)
        .map(|(shift, mapping)| (shift / mapping.scale).round());
    let corrected = zip(stored.to_vec::<f64>(), steps).map(|(bias, steps)| bias - steps).collect();
    Tensor::from_values(stored.dtype(), stored.sizes(), corrected).ok()
}
