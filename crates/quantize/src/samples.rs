//! Runs a program on many samples in parallel, within a bound on memory.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{
    Attr, Dense, Diagnostic, Interpreter, Ir, OpId, Symbol, SymbolTable, Traits, Type, Value,
};

use crate::program::{computing_ops, has_state, likely_elements};
use crate::{Backend, Error, Result};

const MAX_READY_BYTES: usize = 192 << 20;
/// The samples that run side by side may need this much together.
const MAX_RUNNING_BYTES: usize = 768 << 20;
/// Running one sample needs room for about this many of the largest activation.
const COPIES: usize = 8;

/// The inputs of one call.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The function that is called.
    pub function: Symbol,
    /// Its arguments.
    pub inputs: Vec<Tensor>,
}

impl Sample {
    /// The most rounds that the loops of one call may run, so that one which never ends is an error.
    pub const MAX_ROUNDS: u64 = 250_000;
}

/// Hears what is being done, how many of its steps are done, and how many there are. An error ends the work.
pub type Progress<'a> = &'a (dyn Fn(&'static str, usize, usize) -> Result<(), Error> + Sync);

/// One run over some samples, with the name under which its progress is shown.
pub(crate) struct Sweep<'a> {
    pub(crate) backend: &'a dyn Backend,
    pub(crate) samples: &'a [Sample],
    pub(crate) progress: Progress<'a>,
    pub(crate) stage: &'static str,
}

impl Sweep<'_> {
    pub(crate) fn advance(&self, done: usize) -> Result<()> {
        (self.progress)(self.stage, done, self.samples.len())
    }
}

/// Fails unless each sample has an input for every argument of its function.
pub(crate) fn check_complete(ir: &Ir, samples: &[Sample]) -> Result<()> {
    let symbols = SymbolTable::of(ir, ir.root());
    for (sample, number) in samples.iter().zip(1..) {
        let body = symbols.lookup(sample.function).and_then(|function| ir.body(function));
        let wanted = body.map_or(0, |body| ir.arguments(body).len());
        if sample.inputs.len() < wanted {
            let name = sample.function.as_str();
            let problem =
                format!("it has {} of the {wanted} inputs of {name:?}", sample.inputs.len());
            return Err(Error::Sample { number, cause: Diagnostic::options(problem) });
        }
    }
    Ok(())
}

/// About how many bytes it takes to run one sample.
fn working_set(ir: &Ir) -> usize {
    let is_computed = |&op: &OpId| ir.needed_by(op).any(|value| !ir.is_constant(value));
    let results = computing_ops(ir).into_iter().filter(is_computed).flat_map(|op| ir.results(op));
    let largest = results.filter_map(|&value| likely_elements(ir, value)).max().unwrap_or(0);
    largest.max(1).saturating_mul(COPIES * size_of::<f32>())
}

/// Calls `visit` with each sample and its position, on as many cores as there is memory for. `start` makes the state of
/// each worker, such as an interpreter. A program with variables gets one worker, so that they carry over.
pub(crate) fn each<S, T: Send>(
    ir: &Ir,
    samples: &[Sample],
    progress: &(dyn Fn(usize) -> Result<()> + Sync),
    start: impl Fn() -> S + Sync,
    visit: impl Fn(&mut S, usize, &Sample) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let at_once = if has_state(ir) { 1 } else { (MAX_RUNNING_BYTES / working_set(ir)).max(1) };
    let length = samples.len().div_ceil(at_once).max(1);
    let begun = AtomicUsize::new(0);
    let run = |(index, run): (usize, &[Sample])| {
        let mut state = start();
        let step = |(offset, sample)| {
            progress(begun.fetch_add(1, Ordering::Relaxed))?;
            visit(&mut state, index * length + offset, sample)
        };
        run.iter().enumerate().map(step).collect::<Result<Vec<_>>>()
    };
    // Gathered before the first error is picked, so that it is always the same one.
    let runs: Vec<_> = samples.par_chunks(length).enumerate().map(run).collect();
    Ok(runs.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// `input` as an argument of type `ty` holds it.
pub(crate) fn stored(ty: Type, input: &Tensor) -> Result<Tensor> {
    if ty.stored().dtype() == Some(input.dtype()) {
        return Ok(input.clone());
    }
    Ok(ty.quantize(Term::from(input.clone()).convert(DType::F32)?)?.tensor()?.computed())
}

/// The numbers that the program gives for the sample at `position`, however it stores those.
pub(crate) fn call(
    interpreter: &mut Interpreter,
    position: usize,
    sample: &Sample,
) -> Result<Vec<Tensor>> {
    let ir = interpreter.ir();
    let function = SymbolTable::of(ir, ir.root()).lookup(sample.function);
    let (inputs, outputs) =
        function.map_or((&[][..], &[][..]), |function| Func::signature(ir, function));
    let known = |term: Term| Ok(term.tensor()?.computed());
    let stored = inputs.iter().zip(&sample.inputs).map(|(&ty, input)| stored(ty, input));
    interpreter.limit_rounds(interpreter.rounds() + Sample::MAX_ROUNDS);
    let results = interpreter.run(sample.function.as_str(), &stored.collect::<Result<Vec<_>>>()?);
    let results = results.map_err(|cause| Error::Sample { number: position + 1, cause })?;
    outputs.iter().zip(results).map(|(ty, result)| known(ty.dequantize(result.into())?)).collect()
}

/// `ir` with the deferred work of its constants done, which each run would otherwise do again. That ends at
/// [`MAX_READY_BYTES`], so a large model's weights stay in its file.
pub(crate) fn materialized(ir: &Ir, backend: &dyn Backend) -> Ir {
    let mut room = MAX_READY_BYTES.saturating_sub(working_set(ir));
    let dense =
        |op: OpId| match ir.attrs(op).attr("value").filter(|_| ir.has(op, Traits::CONSTANT))? {
            Attr::Dense(dense) => Some((op, dense)),
            _ => None,
        };
    let mut constants = Vec::from_iter(ir.walk(ir.root()).into_iter().filter_map(dense));
    constants.retain(|&(op, dense)| {
        let is_copied =
            !dense.tensor().is_stored() || multiplied_axis(ir, backend, ir.result(op)).is_some();
        let left = room.checked_sub(dense.tensor().byte_len()).filter(|_| is_copied);
        left.map(|left| room = left).is_some()
    });
    let computed = |(op, dense): (OpId, &Dense)| {
        let tensor = laid_out(ir, backend, ir.result(op), dense.tensor());
        Some((op, Dense::with_element(tensor, dense.ty().element())?))
    };
    let mut materialized = ir.clone();
    for (op, dense) in constants.into_par_iter().filter_map(computed).collect::<Vec<_>>() {
        materialized.attrs_mut(op).set("value", Attr::Dense(dense));
    }
    materialized
}

/// The axis of the output channels, if `value` holds weights that multiply something.
fn multiplied_axis(ir: &Ir, backend: &dyn Backend, value: Value) -> Option<usize> {
    let used = ir.uses(value).next()?;
    let mut roles = backend.weights(ir, used.user).into_iter();
    roles.find(|role| role.operand == used.index() && role.input.is_some())?.axis
}

/// The `tensor` of `value`, computed. Weights get their output channels last, as the interpreter's kernels read them.
pub(crate) fn laid_out(ir: &Ir, backend: &dyn Backend, value: Value, tensor: &Tensor) -> Tensor {
    let laid_out =
        multiplied_axis(ir, backend, value).and_then(|axis| with_axis_innermost(tensor, axis).ok());
    laid_out.unwrap_or_else(|| tensor.computed())
}

/// The same tensor, as a view of memory in which `axis` varies fastest.
fn with_axis_innermost(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let term = Term::from(tensor.clone());
    let last = tensor.sizes().len().saturating_sub(1);
    let moved = term.move_axis(term.axis(axis as i64)?, last)?.tensor()?.clone();
    let dense = Tensor::from_bytes(moved.dtype(), moved.sizes(), moved.to_bytes())?;
    Ok(Term::from(dense).move_axis(last, axis)?.tensor()?.clone())
}
