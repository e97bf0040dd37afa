//! Measures how far a quantized program is from the float one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::iter::Sum;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{Interpreter, Ir, Type, Value};

use crate::layers::{computing_ops, is_float};
use crate::{Error, LayerNoise, Quantized, Quantizer, Report, Result, Sample, Scheme, samples};

/// The sums of the squares of a signal and of its error.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Energy {
    signal: f64,
    pub(crate) noise: f64,
}

impl Energy {
    /// Only floats count. A result of another shape, or one that is not finite, counts as all lost.
    fn between(exact: &Tensor, found: &Tensor) -> Self {
        if exact.dtype() != DType::F32 {
            return Self::default();
        }
        let found = if exact.sizes() == found.sizes() {
            found.to_vec::<f32>()
        } else {
            vec![0.0; exact.len()]
        };
        let pairs =
            exact.to_vec::<f32>().into_iter().zip(found).filter(|(exact, _)| exact.is_finite());
        let energy = |(exact, found): (f32, f32)| Self {
            signal: f64::from(exact).powi(2),
            noise: (f64::from(exact) - if found.is_finite() { found.into() } else { 0.0 }).powi(2),
        };
        pairs.map(energy).sum()
    }

    pub(crate) fn decibels(self) -> f64 {
        if self.noise == 0.0 { f64::INFINITY } else { 10.0 * (self.signal / self.noise).log10() }
    }
}

impl Sum for Energy {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            signal: a.signal + b.signal,
            noise: a.noise + b.noise,
        })
    }
}

/// The outputs of each sample.
pub(crate) fn outputs(ir: &Ir, samples: &[Sample]) -> Result<Vec<Vec<Tensor>>> {
    samples::each(ir, samples, &|_| Ok(()), || Interpreter::new(ir), samples::call)
}

/// The error of `ir` on `samples`, whose `exact` outputs are known.
pub(crate) fn of_outputs(ir: &Ir, samples: &[Sample], exact: &[Vec<Tensor>]) -> Result<Energy> {
    let found = outputs(ir, samples)?;
    Ok(exact
        .iter()
        .flatten()
        .zip(found.iter().flatten())
        .map(|(exact, found)| Energy::between(exact, found))
        .sum())
}

fn numbers(ty: Type, stored: Term) -> Option<Tensor> {
    ty.dequantize(stored).ok()?.tensor().ok().map(Tensor::computed)
}

/// Runs the float program and then the quantized one on each sample, and compares each layer's result.
pub(crate) fn report(
    quantizer: &Quantizer,
    Quantized { ir, exact, layers, .. }: &Quantized,
) -> Result<Report> {
    let (samples, mut ir, mut exact) = (quantizer.samples, ir.clone(), exact.clone());
    if samples.is_empty() {
        return Err(Error::NeedsSamples("a report"));
    }
    samples::compute_constants(&mut ir, quantizer.target);
    samples::compute_constants(&mut exact, quantizer.target);
    let exact = &exact;
    let mut last_of_layer = vec![None; layers.all.len()];
    for op in computing_ops(exact).into_iter().filter(|&op| !ir.is_erased(op)) {
        if let (Some(layer), Some(&result)) =
            (layers.position(exact, op), exact.results(op).first())
        {
            last_of_layer[layer] =
                Some(result).filter(|&it| is_float(exact, it)).or(last_of_layer[layer]);
        }
    }
    let watched: FxHashMap<Value, usize> =
        last_of_layer.iter().enumerate().filter_map(|(at, it)| Some(((*it)?, at))).collect();

    // For each layer, the error that has built up, and that of its own rounding alone.
    type Errors = Vec<[Energy; 2]>;
    let (ir, watched) = (&ir, &watched);
    let start = || {
        let waiting = Rc::new(RefCell::new(FxHashMap::<Value, VecDeque<Tensor>>::default()));
        let errors = Rc::new(RefCell::new(Errors::new()));
        let (mut first, mut second, seen, sums) =
            (Interpreter::new(exact), Interpreter::new(ir), waiting.clone(), errors.clone());
        first.observe(Box::new(move |value, tensor| {
            if watched.contains_key(&value) {
                *tensor = tensor.computed();
                seen.borrow_mut().entry(value).or_default().push_back(tensor.clone());
            }
        }));
        let pending = waiting.clone();
        second.observe(Box::new(move |value, tensor| {
            let Some(exact) = pending.borrow_mut().get_mut(&value).and_then(VecDeque::pop_front)
            else {
                return;
            };
            *tensor = tensor.computed();
            let rounded = ir.ty(value).quantize(exact.clone().into()).ok();
            for (sum, stored) in sums.borrow_mut()[watched[&value]]
                .iter_mut()
                .zip([Some(tensor.clone().into()), rounded])
            {
                let found = stored.and_then(|it| numbers(ir.ty(value), it));
                *sum = found.map(|it| Energy::between(&exact, &it)).into_iter().chain([*sum]).sum();
            }
        }));
        (first, second, waiting, errors)
    };
    let step = |done| (quantizer.progress)("measuring", done, samples.len());
    let measured = samples::each(
        ir,
        samples,
        &step,
        start,
        |(first, second, waiting, errors), at, sample| {
            waiting.borrow_mut().clear();
            errors.replace(vec![Default::default(); layers.all.len()]);
            let (exact, found) =
                (samples::call(first, at, sample)?, samples::call(second, at, sample)?);
            Ok((
                exact.iter().zip(&found).map(|(a, b)| Energy::between(a, b)).sum::<Energy>(),
                errors.take(),
            ))
        },
    )?;

    let row = |(at, value): (usize, &Option<Value>)| {
        let (layer, op) = (&layers.all[at], ir.defining_op((*value)?)?);
        let [total, own] = [0, 1].map(|which| {
            measured.iter().map(|(_, errors)| errors[at][which]).sum::<Energy>().decibels()
        });
        let is_narrowed = |&it: &Value| {
            ir.ty(it).dtype() != Some(DType::F32)
                && ir.ty(it).expressed().dtype().is_some_and(DType::is_float)
        };
        let is_widened = |&it: &Value| {
            ir.defining_op(it).is_some_and(|op| {
                ir.operands(op).iter().any(|&it| ir.constant(it).is_some() && is_narrowed(&it))
                    && quantizer.target.is_cast(ir, op)
            })
        };
        let is_touched = ir
            .operands(op)
            .iter()
            .chain(ir.results(op))
            .any(|it| is_narrowed(it) || is_widened(it));
        (is_touched || quantizer.target.is_candidate(exact, op)).then_some(())?;
        let scheme = if is_touched { layer.scheme } else { Scheme::Float };
        Some(LayerNoise {
            name: layer.name.clone(),
            kind: layer.kind.to_lowercase(),
            scheme,
            snr: total,
            rounding_snr: own,
        })
    };
    let snr = measured.iter().map(|(outputs, _)| *outputs).sum::<Energy>().decibels();
    Ok(Report {
        layers: last_of_layer.iter().enumerate().filter_map(row).collect(),
        snr,
        samples: samples.len(),
    })
}
