//! Measures each layer's signal-to-quantization-noise ratio (SQNR), by running the float program beside the
//! quantized one.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{Type, Value};

use crate::noise::Energy;
use crate::program::{computing_ops, is_float, tensors_of};
use crate::sensitivity::assess;
use crate::{
    Accuracy, Error, LayerNoise, Quantized, Quantizer, Report, Result, Sample, Scheme, paired,
};

/// Runs the float program and then the quantized one on each sample, and compares each layer's result.
pub(crate) fn measure(
    quantizer: &Quantizer,
    quantized @ Quantized { ir, exact, layers, .. }: &Quantized,
    samples: &[Sample],
) -> Result<Report> {
    if samples.is_empty() {
        return Err(Error::NeedsSamples("a report"));
    }
    let mut last_of_layer = vec![None; layers.all.len()];
    for op in computing_ops(exact).into_iter().filter(|&op| !ir.is_erased(op)) {
        if let (Some(layer), Some(&result)) =
            (layers.position(exact, op), exact.results(op).first())
        {
            last_of_layer[layer] =
                Some(result).filter(|&result| is_float(exact, result)).or(last_of_layer[layer]);
        }
    }
    let watched: FxHashMap<Value, usize> = last_of_layer
        .iter()
        .enumerate()
        .filter_map(|(at, result)| Some(((*result)?, at)))
        .collect();

    // For each layer, the error that has built up, and that of its own rounding alone.
    type Errors = FxHashMap<usize, [Energy; 2]>;
    let visit = |errors: &mut Errors, value, exact: &Tensor, found: &mut Tensor| {
        let rounded = ir.ty(value).quantize(exact.clone().into()).ok();
        for (sum, stored) in
            zip(errors.entry(watched[&value]).or_default(), [Some(found.clone().into()), rounded])
        {
            let found = stored.and_then(|stored| numbers(ir.ty(value), stored));
            *sum =
                found.map(|found| Energy::between(exact, &found)).into_iter().chain([*sum]).sum();
        }
    };
    let twins = watched.keys().map(|&value| (value, value)).collect();
    let measured = paired::run([exact, ir], &quantizer.sweep("measuring", samples), &twins, visit)?;

    let harms = assess(quantizer, quantized, &quantizer.gradient_samples(exact))?.harms();
    let row = |(at, value): (usize, &Option<Value>)| {
        let layer = &layers.all[at];
        let op = ir.defining_op((*value)?)?;
        let [total, own] = [0, 1].map(|which| {
            measured
                .iter()
                .filter_map(|sample| Some(sample.findings.get(&at)?[which]))
                .sum::<Energy>()
                .decibels()
        });
        let is_narrowed = |value: Value| {
            ir.ty(value).dtype() != Some(DType::F32)
                && ir.ty(value).expressed().dtype().is_some_and(DType::is_float)
        };
        let is_widened = |value: Value| {
            ir.defining_op(value).is_some_and(|op| {
                ir.operands(op)
                    .iter()
                    .any(|&operand| ir.constant(operand).is_some() && is_narrowed(operand))
                    && quantizer.backend.is_cast(ir, op)
            })
        };
        let is_touched = tensors_of(ir, op).any(|value| is_narrowed(value) || is_widened(value));
        (is_touched || quantizer.backend.is_candidate(exact, op)).then_some(())?;
        let scheme = if is_touched { layer.scheme } else { Scheme::Float };
        Some(LayerNoise {
            name: layer.name.clone(),
            line: layer.line.clone(),
            kind: layer.kind.to_lowercase(),
            scheme,
            snr: total,
            rounding_snr: own,
            harm: harms[at],
        })
    };
    let calls = zip(samples, &measured)
        .map(|(sample, found)| (sample, found.outputs.each_ref().map(Vec::as_slice)));
    let snr = Accuracy::between(exact, quantizer.backend, calls, false).decibels();
    Ok(Report {
        layers: last_of_layer.iter().enumerate().filter_map(row).collect(),
        snr,
        samples: samples.len(),
    })
}

fn numbers(ty: Type, stored: Term) -> Option<Tensor> {
    ty.dequantize(stored).ok()?.tensor().ok().map(Tensor::computed)
}
