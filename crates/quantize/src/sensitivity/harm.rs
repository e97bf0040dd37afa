//! The harm of each layer: the noise that it alone causes in the outputs, as a share of their power.
//!
//! Each op of the quantized program is run on the float program's operands. Its error, times the gradient at its
//! result, is to the first order what it adds to the outputs. So the weights' rounding, clipping and a kernel's own
//! approximations all count, and one pass serves all layers.

use indexmap::IndexMap;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Datum, Interpreter, Ir, OpId, Value};

use super::backpropagate;
use super::sums::Estimate;
use super::tape::{SavedTensor, Step};
use crate::noise::errors;
use crate::program::{is_exit, is_float};
use crate::ties::only_selects;
use crate::{Backend, Quantized, Quantizer, Result, Sample, Work, samples};

/// The most casts and constants between an op and what it takes from the float program.
const MAX_CASTS: usize = 4;

/// What quantizing costs a program in accuracy, and what running it costs in time, for an average sample.
pub(crate) struct Assessment {
    pub(crate) layers: Vec<Tradeoff>,
    /// The tensors that pass between layers.
    pub(crate) links: IndexMap<Value, Link>,
}

/// What one layer adds to the noise in the outputs, and to the time of a run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tradeoff {
    /// The noise from its weights, its kernels and the rounding of its results.
    pub(crate) harm: f64,
    pub(crate) cost: f64,
}

/// A tensor that passes between layers, and needs a cast if they differ in width.
#[derive(Clone, Default)]
pub(crate) struct Link {
    /// The layer that gives the tensor, unless it is an input.
    pub(crate) source: Option<usize>,
    /// Whether the source rounds it. Otherwise its readers do.
    pub(crate) is_rounded: bool,
    /// Each layer that reads it, with the harm of rounding it for that layer alone.
    pub(crate) readers: IndexMap<usize, f64>,
    pub(crate) is_read_as_floats: bool,
    /// The cost of converting it between widths.
    pub(crate) cost: f64,
}

impl Assessment {
    /// The harm of each layer, with that of the operands which it rounds itself.
    pub(crate) fn harms(&self) -> Vec<f64> {
        let mut harms = Vec::from_iter(self.layers.iter().map(|tradeoff| tradeoff.harm));
        for link in self.links.values().filter(|link| !link.is_rounded) {
            link.readers.iter().for_each(|(&layer, harm)| harms[layer] += harm);
        }
        harms
    }
}

/// What one sample shows.
#[derive(Default)]
struct Findings {
    layers: IndexMap<usize, (Estimate, f64)>,
    reads: IndexMap<(Value, usize), Estimate>,
    elements: IndexMap<Value, usize>,
}

struct Assessor<'a> {
    backend: &'a dyn Backend,
    quantized: &'a Quantized,
    /// The quantized program, with its constants computed.
    ir: &'a Ir,
}

pub(crate) fn assess(
    quantizer: &Quantizer,
    quantized: &Quantized,
    samples: &[Sample],
) -> Result<Assessment> {
    let backend = quantizer.backend;
    let ir = samples::materialized(&quantized.ir, backend);
    let assessor = Assessor { backend, quantized, ir: &ir };
    let sweep = quantizer.sweep("weighing layers", samples);
    let found =
        backpropagate(&quantized.exact, &sweep, |findings, step| assessor.step(findings, step))?;

    let count = found.len();
    let tradeoff = |layer: usize| {
        let own = || found.iter().filter_map(|findings| findings.layers.get(&layer));
        let harm = Estimate::harm(own().map(|&(estimate, _)| estimate), count);
        Tradeoff { harm, cost: own().map(|(_, cost)| cost).sum::<f64>() / count as f64 }
    };
    let mut links = IndexMap::<Value, Link>::new();
    for (&value, &elements) in found.iter().flat_map(|findings| &findings.elements) {
        let link = links.entry(value).or_insert_with(|| assessor.link(value));
        link.cost += backend.cast_cost(&ir, elements) / count as f64;
    }
    for read @ &(value, layer) in found.iter().flat_map(|findings| findings.reads.keys()) {
        let estimates = found.iter().filter_map(|findings| findings.reads.get(read).copied());
        if let Some(link) = links.get_mut(&value) {
            link.readers.entry(layer).or_insert_with(|| Estimate::harm(estimates, count));
        }
    }
    Ok(Assessment { layers: (0..quantized.layers.all.len()).map(tradeoff).collect(), links })
}

impl Assessor<'_> {
    fn link(&self, value: Value) -> Link {
        let Quantized { exact, layers, .. } = self.quantized;
        Link {
            source: layers.owner(exact, value),
            is_rounded: self.ir.ty(value).quantization().is_some(),
            is_read_as_floats: exact.users(value).any(|user| is_exit(exact, user)),
            ..Link::default()
        }
    }

    fn step(&self, findings: &mut Findings, step: &Step) {
        let Quantized { exact, layers, .. } = self.quantized;
        for result in step.results.iter().filter(|result| is_float(exact, result.value)) {
            *findings.elements.entry(result.value).or_default() += result.tensor.len();
        }
        let Some(layer) = layers.position(exact, step.op).filter(|_| !self.ir.is_erased(step.op))
        else {
            return;
        };
        let (own, cost) = findings.layers.entry(layer).or_default();
        if step.is_computed {
            *cost += self.cost(step);
        }
        let mut interpreter = Interpreter::new(self.ir);
        let matters = step.results.iter().any(|result| result.gradient.is_some());
        let results = (matters && step.is_computed)
            .then(|| self.run(&mut interpreter, step, step.op, MAX_CASTS))
            .flatten();
        for result in &step.results {
            let Some(gradient) = &result.gradient else { continue };
            let ty = self.ir.ty(result.value);
            let estimate = |stored: &Tensor| {
                Some(Estimate::of(gradient, &errors(ty, stored, &result.tensor)?))
            };
            let rounding = ty
                .quantization()
                .and_then(|_| estimate(&samples::stored(ty, &result.tensor).ok()?));
            let at = exact.results(step.op).iter().position(|&value| value == result.value);
            let found = results
                .as_ref()
                .zip(at)
                .and_then(|(results, at)| estimate(results[at].tensor().ok()?));
            own.projection += found.or(rounding).unwrap_or_default().projection;
            // An op that keeps the scale of its operand rounds nothing.
            let is_fresh = !only_selects(&self.quantized.kernels, step.op);
            own.squares += rounding.filter(|_| is_fresh).unwrap_or_default().squares;
        }
        for operand in step.operands.iter().filter(|operand| is_float(exact, operand.value)) {
            let estimate =
                self.rounding_of_operand(&mut interpreter, step, operand).unwrap_or_default();
            // That part of the results' error is not the layer's own.
            if results.is_some() {
                own.projection -= estimate.projection;
            }
            if self.backend.reads_elements(exact, step.op) {
                findings.reads.entry((operand.value, layer)).or_default().add(estimate);
            }
        }
    }

    fn cost(&self, step: &Step) -> f64 {
        let exact = &self.quantized.exact;
        let sizes = |&value: &Value| {
            let flow = step.operands.iter().find(|operand| operand.value == value);
            flow.map(|flow| &flow.tensor).or(exact.constant(value)).map_or(&[][..], Tensor::sizes)
        };
        let operands = Vec::from_iter(exact.operands(step.op).iter().map(sizes));
        self.backend.cost(
            self.ir,
            step.op,
            Work { operands: &operands, result: step.results[0].tensor.sizes() },
        )
    }

    fn rounding_of_operand(
        &self,
        interpreter: &mut Interpreter,
        step: &Step,
        operand: &SavedTensor,
    ) -> Option<Estimate> {
        let gradient = operand.gradient.as_ref()?;
        let at =
            self.quantized.exact.operands(step.op).iter().position(|&value| value == operand.value);
        let taken = match at.filter(|_| step.is_computed) {
            Some(at) => self.ir.operands(step.op)[at],
            None => step.results[0].value,
        };
        self.ir.ty(taken).quantization().or(self.ir.ty(operand.value).quantization())?;
        let stored = match step.is_computed {
            true => self.datum(interpreter, step, taken, MAX_CASTS)?.tensor().ok()?.clone(),
            false => samples::stored(self.ir.ty(taken), &operand.tensor).ok()?,
        };
        Some(Estimate::of(gradient, &errors(self.ir.ty(taken), &stored, &operand.tensor)?))
    }

    /// What `op` of the quantized program gives for the operands of `step`.
    fn run(
        &self,
        interpreter: &mut Interpreter,
        step: &Step,
        op: OpId,
        reach: usize,
    ) -> Option<Vec<Datum>> {
        let datum = |value| Some((value, self.datum(interpreter, step, value, reach)?));
        let values: Vec<_> = self.ir.needed_by(op).map(datum).collect::<Option<_>>()?;
        interpreter.run_alone(op, values).ok()
    }

    fn datum(
        &self,
        interpreter: &mut Interpreter,
        step: &Step,
        value: Value,
        reach: usize,
    ) -> Option<Datum> {
        match step.operands.iter().find(|operand| operand.value == value) {
            Some(operand) if is_float(&self.quantized.exact, value) => {
                samples::stored(self.ir.ty(value), &operand.tensor).ok().map(Datum::Tensor)
            }
            Some(operand) => Some(Datum::Tensor(operand.tensor.clone())),
            None => self
                .run(interpreter, step, self.ir.defining_op(value)?, reach.checked_sub(1)?)?
                .pop(),
        }
    }
}
