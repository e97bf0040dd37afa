//! Chooses the calls that are compared, from given arrays or random ones.

use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::dialects::func::EntryPoint;
use tensorkiln_ir::tensor::Tensor;

use super::conversion::ADVICE;
use super::program::{Call, Program, numbers};
use super::{ConversionCheck, Verification, random};
use crate::{Error, model, read_npz};

impl ConversionCheck<'_> {
    /// For each signature, the arrays that it takes, if it finds them all.
    pub(super) fn given_inputs(&self, source: &Program) -> Result<Vec<Option<Vec<Tensor>>>, Error> {
        let Verification::Inputs(path) = self.inputs else {
            return Ok(vec![None; source.signatures.len()]);
        };
        let arrays = read_npz(path)?;
        let mut problems = Vec::new();
        let mut given = Vec::new();
        let mut unused = arrays.clone();
        for signature in &source.signatures {
            let ports = EntryPoint::of(&source.ir, signature.function).inputs;
            let is_taken =
                |(name, _): &(String, Tensor)| ports.iter().any(|port| port.is_called(name));
            let named: Vec<_> = arrays.iter().filter(|array| is_taken(array)).cloned().collect();
            let offered = if named.len() == ports.len() { &named } else { &arrays };
            let arguments = model::arguments(&source.ir, signature.function, offered);
            let arguments = arguments.map_err(|problem| problems.push(problem)).ok();
            unused.retain(|(name, _)| {
                arguments.is_none() || offered.iter().all(|array| array.0 != *name)
            });
            let types = signature.interface.inputs.iter().map(|port| port.ty);
            given.push(
                arguments.map(|all| {
                    types.zip(&all).map(|(ty, argument)| numbers(ty, argument)).collect()
                }),
            );
        }
        let stray = unused
            .first()
            .map(|(name, _)| Diagnostic::invalid(format!("no signature takes the array {name:?}")));
        let is_served = given.iter().any(Option::is_some) && stray.is_none();
        match problems.into_iter().next().or(stray).filter(|_| !is_served) {
            Some(problem) => Err(Error::refused(path, problem)),
            None => Ok(given),
        }
    }

    /// Calls that go round the signatures, so that each sees the state that the others leave.
    pub(super) fn calls(
        &self,
        source: &Program,
        converted: &Program,
        given: Vec<Option<Vec<Tensor>>>,
    ) -> Result<Vec<Call>, Error> {
        let mut each = Vec::new();
        let is_stateful = random::has_variables(&source.ir);
        for (signature, inputs) in given.into_iter().enumerate() {
            each.push(match inputs {
                Some(inputs) => {
                    let fits = |(at, input): (usize, &Tensor)| {
                        converted.signatures[signature].input_shape(at).unify(&input.shape()).is_ok()
                    };
                    if let Some(at) = inputs.iter().enumerate().position(|input| !fits(input)) {
                        let name = &source.signatures[signature].interface.inputs[at].name;
                        let shape = converted.signatures[signature].input_shape(at);
                        return Err(self.unverifiable(format!(
                            "the conversion fixes the shape of {name:?} at {shape}; pass an array of that shape"
                        )));
                    }
                    vec![Call { signature, inputs }]
                }
                None => random::calls(source, converted, signature).map(Vec::from).map_err(|error| {
                    let label = source.label(signature);
                    let problem = format!("{label} runs on none of the random inputs: {error}; {ADVICE}");
                    self.unrunnable(&source.ir, &error).unwrap_or_else(|| self.unverifiable(problem))
                })?,
            });
        }
        let round = |round: usize| {
            each.iter()
                .filter(move |own| is_stateful || round < own.len())
                .map(move |own| own[round % own.len()].clone())
        };
        Ok((0..3).flat_map(round).collect())
    }
}
