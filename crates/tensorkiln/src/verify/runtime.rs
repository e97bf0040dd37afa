//! Runs the written file on real runtimes, whose kernels may not do what the interpreter's do.

use std::collections::HashSet;
use std::fmt::Debug;
use std::iter::zip;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{Bytes, Tensor};
use tensorkiln_quantize::RUINED_BELOW;
use tensorkiln_tfl as tfl;

use super::compare::Agreement;
use super::program::{Call, Program, Results};
use super::reference::{Reference, Symptom};
use super::report::{Finding, OutputNoise, RuntimeCheck};
use super::{ConversionCheck, mismatch, noise};
use crate::quantization::has_quantized_tensors;
use crate::{Arrays, Error, Options, TensorSummary};

/// How many decibels other rounding may cost an output that is poor on the interpreter too.
const MARGIN: f64 = 6.0;
/// What a runtime's wrong result is due to.
const CAUSE: &str = "that runtime's kernels, since the file is right on the interpreter. \
    Try a newer runtime or other options; without `verify` the file is written anyway";

/// A runtime that executes `.tflite` files for verification, such as LiteRT.
pub trait Runtime: Debug + Send + Sync {
    /// The runtime's name in the summary and in messages.
    fn name(&self) -> &str;

    /// Loads the file once and makes the calls in order. Returns the outputs of each call, in the file's element
    /// types.
    fn run(&self, trial: &Trial<'_>) -> Result<Vec<Vec<Tensor>>, RuntimeError>;
}

/// The file and the calls that a [`Runtime`] is to run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Trial<'a> {
    /// The `.tflite` file.
    pub file: &'a [u8],
    /// The calls.
    pub calls: Vec<Invocation>,
    /// How long the interpreter took for these calls, from which to derive a timeout.
    pub interpreted_in: Duration,
    /// A cancellation flag. Once it is set, the results are no longer needed.
    pub stop: Option<&'a AtomicBool>,
}

impl Trial<'_> {
    /// What `runtime` gives for each call, provided that it has a tensor for each output.
    pub(super) fn run_on(&self, runtime: &dyn Runtime) -> Result<Vec<Vec<Tensor>>, RuntimeError> {
        let outputs = runtime.run(self)?;
        if !outputs.iter().map(Vec::len).eq(self.calls.iter().map(|call| call.outputs.len())) {
            return Err(RuntimeError::Failed("it gives another number of outputs".into()));
        }
        Ok(outputs)
    }
}

/// One call of a `.tflite` file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Invocation {
    /// The key of the signature. Without one, the first subgraph is called by position.
    pub signature: Option<String>,
    /// The inputs, in the file's order and element types.
    pub inputs: Arrays,
    /// The outputs, in the file's order.
    pub outputs: Vec<TensorSummary>,
}

/// Why a [`Runtime`] gave no outputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RuntimeError {
    /// It refused the file, crashed or hung. The conversion fails.
    Failed(String),
    /// The runtime could not be tried, so nothing is known about the file. The summary gives the reason.
    Unavailable(String),
}

/// Calls of the written file with the interpreter's results, for a runtime to repeat.
pub(super) struct InterpretedCalls {
    pub(super) program: Program,
    pub(super) calls: Vec<Call>,
    pub(super) time: Duration,
    /// If the file is quantized, the results before and after that.
    pub(super) quantized: Option<[Results; 2]>,
}

impl InterpretedCalls {
    /// A fused recurrent op keeps its state on a runtime, so only a signature's first call is comparable.
    fn comparable_calls(&self) -> &[Call] {
        let ir = &self.program.ir;
        let has_state = ir.walk(ir.root()).into_iter().any(|op| ir.is::<tfl::State>(op));
        let mut called = HashSet::new();
        let repeated = self.calls.iter().position(|call| !called.insert(call.signature));
        &self.calls[..repeated.filter(|_| has_state).unwrap_or(self.calls.len())]
    }

    /// The results of the comparable calls, in the source's order and layout.
    fn run_on(
        &self,
        runtime: &dyn Runtime,
        file: &[u8],
        stop: Option<&AtomicBool>,
    ) -> Result<Results, RuntimeError> {
        let calls = self.comparable_calls().iter().map(|call| invocation(&self.program, call));
        let calls = calls.collect::<Result<_, _>>()?;
        let outputs = Trial { file, calls, interpreted_in: self.time, stop }.run_on(runtime)?;
        let results = zip(&self.calls, outputs).map(|(call, outputs)| {
            let mut results = self.program.signatures[call.signature].results(&outputs);
            if let (Ok(results), Some(listed)) =
                (&mut results, self.program.detections(call.signature))
            {
                listed.clear_unused_rows(results);
            }
            results
        });
        results.collect::<Result<_, _>>().map_err(|why| RuntimeError::Failed(why.to_string()))
    }

    /// A float file is held to the source. A quantized one must not be ruined by the runtime.
    fn judge(&self, results: &Results, reference: &mut Reference) -> Result<Finding, Symptom> {
        let Some([exact, interpreted]) = &self.quantized else {
            return agreement(reference, results);
        };
        let calls = &self.calls[..results.len()];
        let expected = noise::of_outputs(&self.program, calls, [exact, interpreted]);
        let found = noise::of_outputs(&self.program, calls, [exact, results]);
        match zip(&expected, &found).find(|(expected, found)| is_ruined(expected, found)) {
            Some((expected, found)) => Err(Symptom::Ruined {
                label: found.label(self.program.signatures.len() > 1),
                noise: Box::new([found.clone(), expected.clone()]),
            }),
            None => Ok(Finding::Noise(found)),
        }
    }
}

pub(super) fn invocation(program: &Program, call: &Call) -> Result<Invocation, RuntimeError> {
    let signature = &program.signatures[call.signature];
    let interface = &signature.interface;
    let is_first = Func::all_public(&program.ir).first() == Some(&signature.function);
    if interface.signature.is_none() && !is_first {
        let label = program.label(call.signature);
        return Err(RuntimeError::Unavailable(format!("{label} is no signature")));
    }
    let stored = signature.stored(&call.inputs);
    let stored = stored.map_err(|why| RuntimeError::Unavailable(why.to_string()))?;
    Ok(Invocation {
        signature: interface.signature.clone(),
        inputs: zip(interface.inputs.iter().map(|port| port.name.clone()), stored).collect(),
        outputs: interface.outputs.clone(),
    })
}

/// How closely `results` match the source.
pub(super) fn agreement(reference: &mut Reference, results: &Results) -> Result<Finding, Symptom> {
    reference.allow_for_rounding(results);
    Ok(Finding::Matches(Agreement::worst_error(&reference.compare(results)?)))
}

/// Kernels round in their own ways, so near ties of an integer output, such as an argmax, may flip.
fn is_ruined(interpreted: &OutputNoise, found: &OutputNoise) -> bool {
    if let Some((interpreted, found)) = interpreted.snr.zip(found.snr) {
        return found < RUINED_BELOW.min(interpreted - MARGIN);
    }
    let count = found.count as f64;
    let changed = |noise: &OutputNoise| ((1.0 - noise.equal) * count).round();
    changed(found) > 2.0 * changed(interpreted) + count / 4.0 + 2.0
}

impl ConversionCheck<'_> {
    /// Interprets a file that this conversion did not quantize.
    pub(super) fn interpret(
        &self,
        reference: &Reference,
        program: Program,
    ) -> Result<InterpretedCalls, Error> {
        let start = Instant::now();
        let results = reference.run(&program).map_err(|symptom| self.unverifiable(symptom))?;
        let time = start.elapsed();
        // A file that came quantized is its own standard, which kernels meet only up to rounding.
        let quantized = has_quantized_tensors(&program.ir).then(|| [results.clone(), results]);
        Ok(InterpretedCalls { calls: reference.calls.clone(), time, quantized, program })
    }

    /// Fails if one of the runtimes cannot run `file`, or gets other results.
    pub(super) fn check_on_runtimes(
        &self,
        file: &Bytes,
        interpreted: &InterpretedCalls,
        reference: &mut Reference,
    ) -> Result<Vec<RuntimeCheck>, Error> {
        check_each(self.path, self.options, |runtime| {
            let results = interpreted.run_on(runtime, file, self.options.stop.as_deref())?;
            let finding = interpreted.judge(&results, reference);
            finding.map_err(|symptom| RuntimeError::Failed(symptom.to_string()))
        })
    }
}

/// What `check` finds on each runtime of the `options`. One that is unavailable is skipped.
pub(super) fn check_each(
    model: &Path,
    options: &Options,
    mut check: impl FnMut(&dyn Runtime) -> Result<Finding, RuntimeError>,
) -> Result<Vec<RuntimeCheck>, Error> {
    let mut checks = Vec::new();
    for runtime in &options.runtimes {
        let name = runtime.name();
        let finding = match check(&**runtime) {
            Ok(finding) => finding,
            Err(RuntimeError::Failed(why)) => {
                return Err(mismatch(model, format!("on {name}: {why}"), None, CAUSE));
            }
            Err(RuntimeError::Unavailable(why)) => Finding::Skipped(why),
        };
        checks.push(RuntimeCheck { runtime: name.to_owned(), finding });
    }
    Ok(checks)
}
