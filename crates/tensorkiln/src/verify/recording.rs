//! Compares the imported source with what its own framework computes.

use std::fmt::Display;
use std::iter::zip;
use std::time::Duration;

use tensorkiln_ir::tensor::{Tensor, Term};

use super::ConversionCheck;
use super::program::{Call, Program, Signature};
use super::reference::Reference;
use super::report::Finding;
use super::runtime::{Runtime, RuntimeError, Trial, agreement, invocation};
use crate::{Error, RuntimeCheck, TensorSummary};

/// A framework may approximate a sigmoid to this absolute error, which is all of a probability that is near zero.
const APPROXIMATION: f64 = 3e-7;

/// Calls that were made in the model's own framework, in order, starting from the model's saved state.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The framework's name in messages.
    pub framework: String,
    /// The calls.
    pub calls: Vec<RecordedCall>,
}

/// One call of a [`Recording`]. Floats of any width may be given in `f32`.
#[derive(Clone, Debug)]
pub struct RecordedCall {
    /// The key of the signature.
    pub signature: String,
    /// The inputs, in order.
    pub inputs: Vec<Tensor>,
    /// The outputs, in order.
    pub outputs: Vec<Tensor>,
}

/// `tensors`, with their floats in the widths of `ports`.
fn as_declared(tensors: &[Tensor], ports: &[TensorSummary]) -> Vec<Tensor> {
    let converted = |(at, tensor): (usize, &Tensor)| {
        let dtype = ports
            .get(at)?
            .ty
            .dtype()
            .filter(|dtype| dtype.is_float() && tensor.dtype().is_float())?;
        Some(Term::from(tensor.clone()).convert(dtype).ok()?.tensor().ok()?.computed())
    };
    tensors
        .iter()
        .enumerate()
        .map(|entry| converted(entry).unwrap_or_else(|| entry.1.clone()))
        .collect()
}

impl ConversionCheck<'_> {
    /// Fails if `source` gives other results than its framework did. Gives the calls that were compared.
    pub(super) fn check_recording(
        &self,
        recording: &Recording,
        source: &Program,
        tolerance: f64,
    ) -> Result<(Vec<Call>, RuntimeCheck), Error> {
        let framework = &recording.framework;
        let check = |finding| RuntimeCheck { runtime: framework.clone(), finding };
        let cause =
            "the export, which did not capture all that the model does, or the reading of it";
        let differs = |symptom: &dyn Display| self.differs(framework, symptom, cause);
        let mut calls = Vec::new();
        let mut results = Vec::new();
        for call in &recording.calls {
            let is_called =
                |own: &Signature| own.interface.signature.as_ref() == Some(&call.signature);
            // A signature may have been left out.
            let Some(signature) = source.signatures.iter().position(is_called) else { continue };
            let interface = &source.signatures[signature].interface;
            let fits = |(port, input): (&TensorSummary, &Tensor)| {
                port.ty.shape().is_some_and(|shape| shape.unify(&input.shape()).is_ok())
            };
            if interface.inputs.len() != call.inputs.len()
                || !zip(&interface.inputs, &call.inputs).all(fits)
            {
                return Ok((
                    Vec::new(),
                    check(Finding::Skipped(
                        "the examples have other shapes than the inputs".into(),
                    )),
                ));
            } else if interface.outputs.len() != call.outputs.len() {
                return Err(differs(&format!(
                    "{} outputs, not {}",
                    call.outputs.len(),
                    interface.outputs.len()
                )));
            }
            calls.push(Call { signature, inputs: as_declared(&call.inputs, &interface.inputs) });
            results.push(as_declared(&call.outputs, &interface.outputs));
        }
        if calls.is_empty() {
            return Ok((calls, check(Finding::Skipped("there are no example inputs".into()))));
        }
        let mut reference = Reference::new(source, calls, u64::MAX).map_err(|error| {
            self.unrunnable(&source.ir, &error)
                .unwrap_or_else(|| differs(&format!("it runs, but the source fails: {error}")))
        })?;
        reference.tolerance = reference.tolerance.max(tolerance);
        let finding = agreement(&mut reference, &results).map_err(|symptom| differs(&symptom))?;
        Ok((reference.calls, check(finding)))
    }

    /// Fails if `framework` gives other results for the calls of `reference`.
    pub(super) fn check_framework(
        &self,
        framework: &dyn Runtime,
        reference: &mut Reference,
        interpreted_in: Duration,
    ) -> Result<RuntimeCheck, Error> {
        let name = framework.name();
        let calls = reference
            .calls
            .iter()
            .map(|call| invocation(reference.source, call))
            .collect::<Result<_, _>>();
        let trial = calls.map(|calls| Trial {
            file: &[],
            calls,
            interpreted_in,
            stop: self.options.stop.as_deref(),
        });
        let finding = match trial.and_then(|trial| framework.run(&trial)) {
            Ok(results) => {
                reference.floor = APPROXIMATION;
                let found = agreement(reference, &results);
                reference.floor = 0.0;
                found.map_err(|symptom| {
                    self.differs(name, &symptom, "the reading of the model, or that runtime")
                })?
            }
            Err(RuntimeError::Failed(why) | RuntimeError::Unavailable(why)) => {
                Finding::Skipped(why)
            }
        };
        Ok(RuntimeCheck { runtime: name.to_owned(), finding })
    }

    fn differs(&self, framework: &str, symptom: &dyn Display, cause: &'static str) -> Error {
        self.mismatch(&format!("{framework} gives other results: {symptom}"), None, cause)
    }
}
