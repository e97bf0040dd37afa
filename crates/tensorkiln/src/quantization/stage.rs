//! The quantize stage of a conversion, and the measurement that follows the last stage.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tensorkiln_ir::pass::PassResult;
use tensorkiln_ir::{Diagnostic, Diagnostics, Ir};
use tensorkiln_passes::quantization::{Quantization as StageSetting, Quantize};
use tensorkiln_quantize::{
    self as quantize, Backend, Feedback, Quantized, Quantizer, Recipe, Report, Sample, Statistics,
};

use super::{Quantization, feedback};
use crate::Error;
use crate::output::Outcome;
use crate::progress::Progress;
use crate::verify::Original;

/// The quantizer of one conversion. The pipeline runs it, and it keeps its result for the steps that follow.
pub(crate) struct QuantizeStage {
    options: Quantization,
    model: PathBuf,
    progress: Arc<Progress>,
    /// A program with the same weights, whose choices for them are taken over.
    pub(crate) precedent: Option<Arc<Quantized>>,
    /// The size of the Hadamard rotation that `dynamic-int8` gets, if any.
    pub(crate) rotation: Option<usize>,
    result: Mutex<Option<Result<QuantizeResult, Error>>>,
}

/// A program that has been quantized.
pub(crate) struct QuantizeResult {
    /// The program before.
    pub(crate) float: Ir,
    setup: Setup,
    pub(crate) quantized: Arc<Quantized>,
    report: Option<Report>,
}

/// What a [`Quantizer`] borrows or is given.
struct Setup {
    backend: &'static dyn Backend,
    recipe: Option<Recipe>,
    samples: Vec<Sample>,
    feedback: Vec<Feedback>,
    statistics: Statistics,
}

impl Quantize for QuantizeStage {
    fn quantize(&self, ir: &mut Ir, backend: &'static dyn Backend) -> PassResult {
        let result = self.run(ir, backend).transpose();
        let failure =
            result.as_ref().and_then(|result| result.as_ref().err()).map(Diagnostic::options);
        *self.result.lock().unwrap_or_else(PoisonError::into_inner) = result;
        Diagnostics::check(Vec::from_iter(failure))
    }
}

impl fmt::Debug for QuantizeStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.fmt(f)
    }
}

impl QuantizeStage {
    pub(crate) fn new(options: &Quantization, model: &Path, progress: &Arc<Progress>) -> Self {
        let options = options.clone();
        Self {
            options,
            model: model.to_owned(),
            progress: progress.clone(),
            precedent: None,
            rotation: None,
            result: Mutex::default(),
        }
    }

    pub(crate) fn setting(self: &Arc<Self>) -> StageSetting {
        StageSetting { quantizer: Some(self.clone()), is_asked: self.options.is_wanted() }
    }

    pub(crate) fn has_samples(&self) -> bool {
        self.options.calibration.is_some()
    }

    /// Takes the result of the stage. Unlike the pipeline's error, this one names the file at fault.
    pub(crate) fn take(&self) -> Result<Option<QuantizeResult>, Error> {
        self.result.lock().unwrap_or_else(PoisonError::into_inner).take().transpose()
    }

    fn with_quantizer<T>(&self, setup: &Setup, work: impl FnOnce(&Quantizer<'_>) -> T) -> T {
        let progress = |stage, done: usize, total: usize| {
            self.progress.advance(stage, done as u64, total as u64);
            if self.progress.is_stopped() { Err(quantize::Error::Stopped) } else { Ok(()) }
        };
        let [inputs, outputs] = setup.recipe.as_ref().map(Recipe::io_types).unwrap_or_default();
        let mut quantizer = Quantizer::new(setup.backend);
        quantizer.recipe = setup.recipe.clone();
        quantizer.samples = &setup.samples;
        quantizer.feedback = &setup.feedback;
        quantizer.statistics = setup.statistics.clone();
        quantizer.io_types = [
            self.options.input_type.unwrap_or(inputs),
            self.options.output_type.unwrap_or(outputs),
        ];
        quantizer.min_snr = self.options.min_snr;
        quantizer.integer_only = self.options.integer_only;
        quantizer.keeps_statistics = self.options.save_statistics.is_some();
        quantizer.precedent = self.precedent.as_deref();
        quantizer.progress = &progress;
        work(&quantizer)
    }

    fn run(
        &self,
        ir: &mut Ir,
        backend: &'static dyn Backend,
    ) -> Result<Option<QuantizeResult>, Error> {
        let Self { options, model, .. } = self;
        let recipe = options.rules(ir, self.rotation)?;
        if recipe.is_none() && !Quantizer::has_declared_scales(ir) {
            let problem = "it is not quantized, and nothing says how to";
            let error = || Error::unsuitable(model, problem, "pass `quantize` or `recipe`");
            return if options.has_refinements() { Err(error()) } else { Ok(None) };
        }
        let feedback = feedback::resolve(ir, &options.feedback)
            .map_err(|cause| Error::refused(model, cause))?;
        let samples = options
            .calibration
            .as_ref()
            .map(|calibration| calibration.streams(ir, model, &feedback));
        let samples = samples.transpose()?.unwrap_or_default();
        let setup = Setup {
            backend,
            recipe,
            samples,
            feedback,
            statistics: options.given_ranges(ir, model)?,
        };
        self.progress.begin("quantizing");
        let in_model = |cause| Error::refused(model, cause);
        let (quantized, report) = self.with_quantizer(&setup, |quantizer| {
            let quantized = quantizer.run(ir).map_err(in_model)?;
            options.check_input_ranges(&quantized.ir, model)?;
            let report = options.is_reported().then(|| quantizer.report(&quantized));
            Ok::<_, Error>((quantized, report.transpose().map_err(in_model)?))
        })?;
        let float = std::mem::replace(ir, quantized.ir.clone());
        Ok(Some(QuantizeResult { float, setup, quantized: quantized.into(), report }))
    }

    /// Measures the `finished` program against the `original` if there are samples, and stages the report, the recipe
    /// and the statistics.
    pub(crate) fn conclude(
        &self,
        done: &QuantizeResult,
        finished: &Ir,
        original: Option<&Original<'_>>,
        output: &Path,
    ) -> Result<Outcome, Error> {
        let QuantizeResult { float, setup, quantized, report } = done;
        let options = &self.options;
        let mut outcome = Outcome {
            notes: quantized.notes.clone(),
            report: report.clone(),
            ..Outcome::default()
        };
        if let Some(original) = original.filter(|_| options.calibration.is_some()) {
            let expected = |samples: &[Sample]| Ok(original.outputs(float, samples)?);
            match self
                .with_quantizer(setup, |quantizer| quantizer.judge(quantized, finished, expected))
            {
                Ok(accuracy) => outcome.accuracy = Some(accuracy),
                Err(quantize::Error::Broken(cause))
                    if options.min_snr == Some(f64::NEG_INFINITY) =>
                {
                    outcome.notes.push(format!("the quantized model fails on a sample: {cause}"));
                }
                Err(cause) => return Err(Error::refused(&self.model, cause)),
            }
        }
        let title = output.file_name().unwrap_or_default().to_string_lossy();
        let texts = [
            options.save_report.as_ref().zip(report.as_ref().map(|report| report.to_html(&title))),
            options.save_recipe.as_ref().map(|path| (path, quantized.recipe.to_json())),
            options.save_statistics.as_ref().map(|path| (path, quantized.statistics.to_json())),
        ];
        for (path, text) in texts.into_iter().flatten() {
            outcome.files.add(path, |file| file.write_all(text.as_bytes()))?;
        }
        Ok(outcome)
    }
}
