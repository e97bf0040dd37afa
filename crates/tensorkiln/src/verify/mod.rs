//! Differential testing of a conversion: runs the source and the written file on the same inputs.

mod blame;
mod calls;
mod child;
mod compare;
#[cfg(feature = "language")]
mod language;
mod noise;
mod program;
mod random;
mod recording;
mod reference;
mod report;
mod runtime;
mod source;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Diagnostic, Ir, OpId, Traits};
use tensorkiln_passes::stages;
use tensorkiln_quantize::{Quantizer, least_accepted};

use crate::frontend::Source;
use crate::quantization::has_quantized_tensors;
use crate::{Compiler, Error, Options};
pub use child::ChildRuntime;
use compare::Agreement;
#[cfg(feature = "language")]
pub(crate) use language::Decoded;
use program::{Call, Program};
pub use recording::{RecordedCall, Recording};
use reference::{QUANTIZED_TOLERANCE, Reference, Symptom};
pub use report::{Culprit, Finding, Mismatch, OutputNoise, Perplexity, RuntimeCheck, Verified};
use runtime::Rehearsal;
pub use runtime::{Invocation, Runtime, RuntimeError, Trial};
pub(crate) use source::Original;

/// The most calibration samples of a signature on which the noise is measured.
const MAX_SAMPLES: usize = 8;
const ADVICE: &str = "pass inputs that suit it as `verify` FILE.npz";
const GIVEN: &str = "the given inputs";
const DRAWS: &str = "draws random numbers";
const WITHOUT_IT: &str = "select a part without it, or convert without `verify`";
const RANDOM: &str = "random inputs";

/// The inputs on which a conversion is checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verification {
    /// Seeded random inputs, or a built-in text for a language model.
    #[default]
    Random,
    /// An `.npz` file with an array per input of the source. A signature that it does not serve gets random inputs.
    /// The language model of a Hugging Face folder takes a text file.
    Inputs(PathBuf),
}

impl Verification {
    /// Fails before any work is done if the inputs are missing, or would be overwritten.
    pub(crate) fn check_paths(&self, written: &[&Path]) -> Result<(), Error> {
        let Self::Inputs(path) = self else { return Ok(()) };
        let own = path.canonicalize().map_err(|cause| Error::Read { path: path.clone(), cause })?;
        if written.iter().any(|path| path.canonicalize().is_ok_and(|full| full == own)) {
            return Err(Error::unsuitable(
                path,
                "these are the inputs of `verify`",
                "choose another output",
            ));
        }
        Ok(())
    }
}

/// Decides whether a converted file may be written.
pub(crate) trait Check {
    /// Checks the bytes of the converted `file`.
    fn verify(&self, file: &Bytes) -> Result<Verified, Error>;
}

/// A conversion that is to be checked.
pub(crate) struct Conversion<'a> {
    compiler: &'a Compiler,
    path: &'a Path,
    options: &'a Options,
    inputs: &'a Verification,
    source: Original<'a>,
    /// The passes that convert the source, up to where it is quantized.
    pipeline: Pipeline,
    /// What they gave, if it was then quantized.
    float: Option<Ir>,
}

impl<'a> Conversion<'a> {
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

impl Check for Conversion<'_> {
    fn verify(&self, file: &Bytes) -> Result<Verified, Error> {
        let written = self.read_back(file).map_err(|why| {
            self.mismatch(&format!("it cannot be read: {why}"), None, "writing the file")
        })?;
        let source = self
            .source
            .prepared(self.source.ir.clone())
            .map_err(|errors| self.unverifiable(errors))?;
        let source = Program::new(source);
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
        let rounds = Quantizer::has_declared_scales(&strict.ir);
        let tolerance = if rounds { QUANTIZED_TOLERANCE } else { 0.0 };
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
            error: agreements.iter().flatten().map(|agreement| agreement.error).fold(0.0, f64::max),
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
            let rehearse = || measured.map_or_else(|| self.rehearse(&reference, strict), Ok);
            verified.runtimes = Some(match self.options.runtimes.is_empty() {
                true => Vec::new(),
                false => self.check_on_runtimes(file, &rehearse()?, &mut reference)?,
            });
        }
        Ok(verified)
    }
}

impl Conversion<'_> {
    fn read_back(&self, file: &Bytes) -> Result<Ir, Box<dyn std::error::Error>> {
        if self.options.format.is_for_litert() {
            return Ok(tensorkiln_tflite_file::read(file)?);
        }
        let source = Source::in_memory(Path::new("the output"), file.clone());
        Ok(self.compiler.load(source, &Default::default())?)
    }

    /// The error for a `error` that is due to a kind of op, and not to inputs or a wrong conversion.
    fn unrunnable(&self, ir: &Ir, error: &Diagnostic) -> Option<Error> {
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
            let culprit = blame::find(self, reference, &symptom);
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

    /// The calls of a file that this conversion did not quantize.
    fn rehearse(&self, reference: &Reference, program: Program) -> Result<Rehearsal, Error> {
        let start = Instant::now();
        let results = reference.run(&program).map_err(|symptom| self.unverifiable(symptom))?;
        let time = start.elapsed();
        // A file that came quantized is its own standard, which kernels meet only up to rounding.
        let quantized = has_quantized_tensors(&program.ir).then(|| [results.clone(), results]);
        Ok(Rehearsal { calls: reference.calls.clone(), time, quantized, program })
    }

    /// Notes in `verified` what quantizing does to each output, and gives the calls that show it.
    fn measure_noise(
        &self,
        reference: &Reference,
        strict: &Program,
        written: &Ir,
        verified: &mut Verified,
    ) -> Result<Rehearsal, Error> {
        let float = Program::new(strict.ir.clone());
        let position =
            |function| float.signatures.iter().position(|signature| signature.function == function);
        // Scales suit the inputs that they were calibrated on, and random ones may lie far outside.
        let calibration =
            self.options.quantization.calibration.as_ref().filter(|_| verified.inputs == RANDOM);
        let samples = calibration
            .map(|calibration| calibration.samples(&float.ir, self.path))
            .transpose()?
            .unwrap_or_default();
        if !samples.is_empty() {
            verified.noise_inputs = "calibration samples";
        }
        let mut each = Vec::new();
        // The first round of calls has each signature once, with floats of a usual size.
        for (own, first) in strict.signatures.iter().zip(&reference.calls) {
            let signature = position(own.function).expect("both are the same program");
            let samples =
                samples.iter().filter(|sample| sample.function.as_str() == strict.symbol(own));
            let mut inputs: Vec<_> =
                samples.take(MAX_SAMPLES).map(|sample| sample.inputs.clone()).collect();
            if inputs.is_empty() {
                inputs.push(own.arguments(&first.inputs).map_err(|why| self.unverifiable(why))?);
            }
            each.extend(inputs.into_iter().map(|inputs| Call { signature, inputs }).enumerate());
        }
        each.sort_by_key(|&(round, _)| round);
        let calls = Vec::from_iter(each.into_iter().map(|(_, call)| call));
        let run = |program: &Program| program.run(&mut reference.interpreter(program), &calls);
        let exact = run(&float).map_err(|error| self.unverifiable(error))?;
        let failed = |error: Diagnostic| {
            let unrunnable = self.unrunnable(written, &error);
            unrunnable
                .unwrap_or_else(|| self.mismatch(&Symptom::Failure(error), None, "quantization"))
        };
        let program = Program::like(&float, written.clone(), &[]).map_err(failed)?;
        let start = Instant::now();
        let found = run(&program).map_err(failed)?;
        let time = start.elapsed();
        verified.quantized = noise::of_outputs(&float, &calls, [&exact, &found]);
        // Random inputs prove nothing about a model that was quantized for others.
        let least = least_accepted(self.options.quantization.min_snr);
        let is_ruined = |noise: &&OutputNoise| noise.snr.is_some_and(|snr| snr < least);
        if let Some(noise) =
            verified.quantized.iter().find(is_ruined).filter(|_| verified.inputs == GIVEN)
        {
            let symptom =
                format!("output {}: {noise} on {GIVEN}", noise.label(float.signatures.len() > 1));
            let cause = "quantization. Choose a wider mode, or calibrate on inputs like these; \
                `min_snr` off writes the model anyway";
            return Err(self.mismatch(&symptom, None, cause));
        }
        Ok(Rehearsal { program, calls, time, quantized: Some([exact, found]) })
    }

    fn unverifiable(&self, problem: impl Display) -> Error {
        Error::Unverifiable {
            path: self.path.to_owned(),
            errors: Diagnostic::unsupported(problem).into(),
        }
    }

    fn unverifiable_but(&self, problem: impl Display, help: &str) -> Error {
        let errors = Diagnostic::unsupported(problem).help(help).into();
        Error::Unverifiable { path: self.path.to_owned(), errors }
    }

    fn mismatch(
        &self,
        symptom: &dyn Display,
        culprit: Option<Culprit>,
        stage: &'static str,
    ) -> Error {
        mismatch(self.path, symptom.to_string(), culprit, stage)
    }
}

fn mismatch(model: &Path, symptom: String, culprit: Option<Culprit>, stage: &'static str) -> Error {
    Error::Mismatch {
        path: model.to_owned(),
        mismatch: Box::new(Mismatch { symptom, culprit, stage }),
    }
}
