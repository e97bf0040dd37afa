//! The check of one conversion: the written file against its source, on the interpreter and then on real runtimes.

use std::fmt::Display;
use std::path::Path;
use std::time::Instant;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Diagnostic, Ir, OpId, Traits};
use tensorkiln_passes::stages;
use tensorkiln_quantize::Quantizer;

use super::compare::Agreement;
use super::program::Program;
use super::reference::{QUANTIZED_TOLERANCE, Reference, Symptom};
use super::{Check, Culprit, Original, Verification, Verified, bisect, mismatch, random};
use crate::frontend::Source;
use crate::{Compiler, Error, Options};

pub(super) const ADVICE: &str = "pass inputs that suit it as `verify` FILE.npz";
pub(super) const GIVEN: &str = "the given inputs";
pub(super) const RANDOM: &str = "random inputs";
const DRAWS: &str = "draws random numbers";
const WITHOUT_IT: &str = "select a part without it, or convert without `verify`";

/// A conversion that is to be checked.
pub(crate) struct ConversionCheck<'a> {
    compiler: &'a Compiler,
    pub(super) path: &'a Path,
    pub(super) options: &'a Options,
    pub(super) inputs: &'a Verification,
    pub(super) source: Original<'a>,
    /// The passes that convert the source, up to the quantize stage.
    pub(super) pipeline: Pipeline,
    /// Their result, if it was then quantized.
    pub(super) float: Option<Ir>,
}

impl<'a> ConversionCheck<'a> {
    /// `None` unless `options` ask for a check.
    pub(crate) fn new(
        compiler: &'a Compiler,
        path: &'a Path,
        options: &'a Options,
        source: Original<'a>,
        pipeline: Pipeline,
        float: Option<Ir>,
    ) -> Option<Self> {
        let inputs = options.verify.as_ref()?;
        let pipeline =
            if float.is_some() { pipeline.before_stage(&stages::QUANTIZE) } else { pipeline };
        Some(Self { compiler, path, options, inputs, source, pipeline, float })
    }
}

impl Check for ConversionCheck<'_> {
    fn verify(&self, file: &Bytes) -> Result<Verified, Error> {
        let written = self.read_back(file).map_err(|why| {
            self.mismatch(&format!("it cannot be read: {why}"), None, "writing the file")
        })?;
        let source = self
            .source
            .prepared(self.source.ir.clone())
            .map_err(|errors| self.unverifiable(errors))?;
        let source = Program::new(source);
        // QuantizeStage changes the results, so the program before it is the one that must match.
        let strict = self.float.as_ref().unwrap_or(&written);
        let strict = Program::like(&source, strict.clone(), &self.options.channels_last).map_err(
            |error| self.mismatch(&Symptom::Failure(error), None, "a change of the interface"),
        )?;

        let given = self.given_inputs(&source)?;
        let (kind, max_rounds) = match given.iter().flatten().count() {
            0 => (RANDOM, random::MAX_ROUNDS),
            count if count == given.len() => (GIVEN, u64::MAX),
            _ => ("given and random inputs", u64::MAX),
        };
        let has_scales = Quantizer::has_declared_scales(&strict.ir);
        let tolerance = if has_scales { QUANTIZED_TOLERANCE } else { 0.0 };
        let recorded = self
            .options
            .recording
            .as_ref()
            .map(|calls| self.check_recording(calls, &source, tolerance));
        let (examples, framework) = recorded.transpose()?.unzip();
        let examples = examples.unwrap_or_default();
        let calls = match self.calls(&source, &strict, given) {
            // The examples may be all that a model takes.
            Err(Error::Unverifiable { .. })
                if kind == RANDOM && examples.len() >= source.signatures.len() =>
            {
                examples
            }
            calls => [calls?, examples].concat(),
        };
        // These run, but without a seed no runtime draws the same numbers.
        let draws = |&op: &OpId| {
            source.ir.has(op, Traits::RANDOM) && source.ir.def(op).is_in(&tensorkiln_tfl::DIALECT)
        };
        if let Some(op) = source.ir.walk(source.ir.root()).into_iter().find(draws) {
            return Err(self.unverifiable_but(source.ir.error(op, DRAWS), WITHOUT_IT));
        }
        let start = Instant::now();
        let mut reference = Reference::new(&source, calls, max_rounds).map_err(|error| {
            let failed =
                || self.unverifiable(format!("the source does not run on {kind}: {error}"));
            self.unrunnable(&source.ir, &error).unwrap_or_else(failed)
        })?;
        reference.tolerance = reference.tolerance.max(tolerance);
        reference.rounds_dynamically = Quantizer::rounds_dynamically(&strict.ir);
        let framework = match &self.options.framework {
            Some(own) => Some(self.check_framework(&**own, &mut reference, start.elapsed())?),
            None => framework,
        };

        let agreements = self.agreements(&mut reference, &strict)?;
        let mut verified = Verified {
            calls: reference.calls.len(),
            error: Agreement::worst_error(&agreements),
            quantized: Vec::new(),
            perplexity: None,
            gaps: self.gaps(&reference, &agreements)?,
            runtimes: None,
            framework,
            inputs: kind,
            noise_inputs: kind,
        };
        let measured = match self.float {
            Some(_) => Some(self.measure_noise(&reference, &strict, &written, &mut verified)?),
            None => None,
        };
        if self.options.format.is_for_litert() {
            let interpret = || measured.map_or_else(|| self.interpret(&reference, strict), Ok);
            verified.runtimes = Some(match self.options.runtimes.is_empty() {
                true => Vec::new(),
                false => self.check_on_runtimes(file, &interpret()?, &mut reference)?,
            });
        }
        Ok(verified)
    }
}

impl ConversionCheck<'_> {
    fn read_back(&self, file: &Bytes) -> Result<Ir, Box<dyn std::error::Error>> {
        if self.options.format.is_for_litert() {
            return Ok(tensorkiln_tflite_file::read(file)?);
        }
        let source = Source::in_memory(Path::new("the output"), file.clone());
        Ok(self.compiler.load(source, &Default::default())?)
    }

    /// Explains an `error` of the interpreter that is due to a kind of op, and not to the inputs or the conversion.
    pub(super) fn unrunnable(&self, ir: &Ir, error: &Diagnostic) -> Option<Error> {
        let is_meant = |&op: &OpId| {
            *ir.location(op) == error.location
                && error.message.starts_with(&ir.error(op, "").message)
        };
        let op = ir.walk(ir.root()).into_iter().find(is_meant)?;
        let why = if ir.has(op, Traits::RANDOM) {
            DRAWS
        } else if error.message.contains(&format!("computing '{}'", ir.name(op))) {
            "has no kernel in the interpreter"
        } else {
            return None;
        };
        Some(self.unverifiable_but(ir.error(op, why), WITHOUT_IT))
    }

    fn agreements(
        &self,
        reference: &mut Reference,
        strict: &Program,
    ) -> Result<Vec<Vec<Agreement>>, Error> {
        let outcome = match reference.run(strict) {
            Ok(results) if reference.compare(&results).is_err() && reference.is_random() => {
                return Err(self.unverifiable_but(
                    "the source gives other outputs each time it runs",
                    "convert without `verify`",
                ));
            }
            Ok(results) => {
                reference.allow_for_rounding(&results);
                reference.compare(&results)
            }
            Err(Symptom::Failure(error))
                if let Some(error) = self.unrunnable(&strict.ir, &error) =>
            {
                return Err(error);
            }
            Err(symptom) => Err(symptom),
        };
        outcome.map_err(|symptom| {
            let culprit = bisect::find(self, reference, &symptom);
            self.mismatch(&symptom, culprit, "a step after the last pass, such as writing the file")
        })
    }

    /// What was not compared. It is an error if that is all of a signature's outputs.
    fn gaps(
        &self,
        reference: &Reference,
        agreements: &[Vec<Agreement>],
    ) -> Result<Vec<String>, Error> {
        let mut gaps = Vec::new();
        for (signature, outputs) in agreements.iter().enumerate() {
            let before = gaps.len();
            for (at, &Agreement { compared, unstable, not_finite, .. }) in
                outputs.iter().enumerate()
            {
                let label = reference.label(signature, at);
                let all = compared + unstable + not_finite;
                for (count, why) in
                    [(unstable, "hinge on rounding"), (not_finite, "are not finite")]
                {
                    gaps.extend(
                        (count > 0).then(|| format!("{label}: {count} of {all} values {why}")),
                    );
                }
                gaps.extend((all == 0).then(|| format!("{label}: it is empty")));
            }
            if !outputs.is_empty() && !outputs.iter().any(|output| output.is_telling()) {
                let label = reference.source.label(signature);
                let why = gaps[before..].join("; ");
                return Err(self.unverifiable_but(
                    format!("{label} gives nothing to compare ({why})"),
                    ADVICE,
                ));
            }
        }
        match agreements.iter().all(Vec::is_empty) {
            true => {
                Err(self.unverifiable_but("the model has no outputs", "convert without `verify`"))
            }
            false => Ok(gaps),
        }
    }

    pub(super) fn unverifiable(&self, problem: impl Display) -> Error {
        Error::Unverifiable {
            path: self.path.to_owned(),
            errors: Diagnostic::unsupported(problem).into(),
        }
    }

    fn unverifiable_but(&self, problem: impl Display, help: &str) -> Error {
        let errors = Diagnostic::unsupported(problem).help(help).into();
        Error::Unverifiable { path: self.path.to_owned(), errors }
    }

    pub(super) fn mismatch(
        &self,
        symptom: &dyn Display,
        culprit: Option<Culprit>,
        stage: &'static str,
    ) -> Error {
        mismatch(self.path, symptom.to_string(), culprit, stage)
    }
}
