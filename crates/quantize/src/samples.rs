//! Running a program on many inputs.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{Attr, Dense, Interpreter, Ir, OpId, Symbol, SymbolTable, Traits};

use crate::{Backend, Error, Result};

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

/// Whether `op` reads or writes a variable.
pub(crate) fn accesses_variable(ir: &Ir, op: OpId) -> bool {
    matches!(
        (ir.def(op).get(), ir.operands(op).len()),
        (Some(Access::Read), _) | (Some(Access::Write), 2)
    )
}

/// Whether a call can depend on earlier ones.
pub(crate) fn has_state(ir: &Ir) -> bool {
    ir.walk(ir.root()).into_iter().any(|op| accesses_variable(ir, op))
}

/// The outputs of each sample.
pub(crate) fn outputs(ir: &Ir, samples: &[Sample]) -> Result<Vec<Vec<Tensor>>> {
    each(ir, samples, &|_| Ok(()), || Interpreter::new(ir), call)
}

/// Calls `visit` with each sample and its position, on all cores. `start` makes what it runs them on.
/// A program that has variables gets them in order and on one of those, so that its state carries over.
pub(crate) fn each<S, T: Send>(
    ir: &Ir,
    samples: &[Sample],
    progress: &(dyn Fn(usize) -> Result<()> + Sync),
    start: impl Fn() -> S + Sync,
    visit: impl Fn(&mut S, usize, &Sample) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let length = if has_state(ir) { samples.len().max(1) } else { 1 };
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
    let stored = inputs.iter().zip(&sample.inputs).map(|(ty, input)| match ty.stored().dtype() {
        Some(dtype) if dtype == input.dtype() => Ok(input.clone()),
        _ => known(ty.quantize(Term::from(input.clone()).convert(DType::F32)?)?),
    });
    interpreter.limit_rounds(interpreter.rounds() + Sample::MAX_ROUNDS);
    let results = interpreter.run(sample.function.as_str(), &stored.collect::<Result<Vec<_>>>()?);
    let results = results.map_err(|cause| Error::Sample { number: position + 1, cause })?;
    outputs.iter().zip(results).map(|(ty, result)| known(ty.dequantize(result.into())?)).collect()
}

/// Does the deferred work of the constants now, which each run would otherwise do again. Weights are laid out
/// with their output channels last, as the interpreter's kernels read them.
pub(crate) fn compute_constants(ir: &mut Ir, backend: &dyn Backend) {
    let constants: Vec<_> =
        ir.walk(ir.root()).into_iter().filter(|&op| ir.has(op, Traits::CONSTANT)).collect();
    let computed = |&op: &OpId| {
        let Attr::Dense(dense) = ir.attrs(op).attr("value")? else { return None };
        let role = ir.uses(ir.result(op)).next().and_then(|used| {
            backend
                .weights(ir, used.user)
                .into_iter()
                .find(|role| role.operand == used.index() && role.input.is_some())
        });
        let laid_out = role.and_then(|role| with_axis_innermost(dense.tensor(), role.axis?).ok());
        Some((
            op,
            Dense::with_element(
                laid_out.unwrap_or_else(|| dense.tensor().computed()),
                dense.ty().element(),
            )?,
        ))
    };
    for (op, dense) in constants.par_iter().filter_map(computed).collect::<Vec<_>>() {
        ir.attrs_mut(op).set("value", Attr::Dense(dense));
    }
}

/// The same tensor, as a view of memory in which `axis` varies fastest.
fn with_axis_innermost(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let term = Term::from(tensor.clone());
    let last = tensor.sizes().len().saturating_sub(1);
    let moved = term.move_axis(term.axis(axis as i64)?, last)?.tensor()?.clone();
    let dense = Tensor::from_bytes(moved.dtype(), moved.sizes(), moved.to_bytes())?;
    Ok(Term::from(dense).move_axis(last, axis)?.tensor()?.clone())
}
