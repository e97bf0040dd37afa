//! The steps that converting and compiling share: check the paths, read the model, and run its pipeline.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::transforms::PROPAGATE_SHAPES;
use tensorkiln_ir::{Diagnostics, Ir, passes};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::to_tfl::{CHANNELS_LAST, Settings};
use tensorkiln_passes::{pipelines, stages};
use tensorkiln_tfl as tfl;

use crate::compiler::Opened;
use crate::output::{Outcome, SideFile, check_paths};
use crate::progress::Progress;
use crate::quantization::{QuantizeResult, QuantizeStage};
use crate::verify::Original;
use crate::{Compiler, Error, Options, Rnn};

/// One conversion or compilation.
pub(crate) struct Job<'a> {
    pub(crate) compiler: &'a Compiler,
    /// What messages call the model.
    pub(crate) path: &'a Path,
    pub(crate) options: &'a Options,
    pub(crate) progress: Arc<Progress>,
}

/// Where a program came from, as far as that decides its passes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Provenance {
    /// Whether it has the ops of a `.tflite` file already.
    pub(crate) is_tflite: bool,
    /// Whether its inputs were given shapes, which must then be propagated.
    pub(crate) has_new_shapes: bool,
}

/// A program that the pipeline has run on.
pub(crate) struct Lowered<'a> {
    pub(crate) ir: Ir,
    pub(crate) quantized: Option<QuantizeResult>,
    pub(crate) outcome: Outcome,
    /// The program before, if it is needed for a comparison.
    pub(crate) original: Option<Original<'a>>,
    pub(crate) pipeline: Pipeline,
}

impl<'a> Job<'a> {
    pub(crate) fn new(compiler: &'a Compiler, path: &'a Path, options: &'a Options) -> Self {
        let progress = Arc::new(Progress::new(options.shows_progress, options.stop.clone()));
        Self { compiler, path, options, progress }
    }

    /// Fails if one of the `outputs`, or a file beside them, would replace what it must not.
    pub(crate) fn check_files(&self, model: &Opened, outputs: &[&Path]) -> Result<(), Error> {
        let options = self.options;
        let beside = Vec::from_iter(options.quantization.saved().chain(options.deployment.saved()));
        let written =
            Vec::from_iter(outputs.iter().copied().chain(beside.iter().map(|side| side.path)));
        written.iter().try_for_each(|path| model.check_is_not_overwritten_by(path))?;
        let mut read = options.quantization.read_files()?;
        read.extend(options.metadata.read_files());
        check_paths(&read, &written)?;
        options.verify.iter().try_for_each(|inputs| inputs.check_paths(&written))?;
        beside.iter().try_for_each(SideFile::check_replaces_only_its_own)
    }

    /// Imports the selected part of `model`. Also returns the notes of its front end.
    pub(crate) fn read(&self, model: Opened) -> Result<(Ir, Provenance, Vec<String>), Error> {
        let selection = &self.options.selection;
        let is_tflite_file = model.is_tflite();
        let is_linked = model.is_linked();
        let (ir, notes) =
            self.timed("read", || model.load_with_notes(self.compiler.registry(), selection))?;
        // MLIR text may be the printed form of a quantized file.
        let has_quantized_weights =
            || ir.walk(ir.root()).into_iter().any(|op| ir.is::<tfl::PseudoQconst>(op));
        let provenance = Provenance {
            is_tflite: is_tflite_file || !is_linked && has_quantized_weights(),
            has_new_shapes: !selection.input_shapes.is_empty(),
        };
        Ok((ir, provenance, notes))
    }

    /// Runs the pipeline on `ir`, and measures what quantizing has done to it. A report is named after `title`.
    pub(crate) fn lower(
        &self,
        mut ir: Ir,
        provenance: Provenance,
        quantize_stage: QuantizeStage,
        title: &Path,
    ) -> Result<Lowered<'_>, Error> {
        self.progress.begin("converting");
        let quantize_stage = Arc::new(quantize_stage);
        let frontends = self.compiler.frontends_of(&ir);
        let pipeline = match self.options.format.is_for_litert() {
            #[cfg(feature = "stablehlo")]
            false => self.pipeline_to_stablehlo(&ir, &frontends, provenance, &quantize_stage)?,
            _ => self.pipeline_to_tflite(&frontends, provenance, &quantize_stage),
        };
        let is_compared = self.options.verify.is_some() || quantize_stage.has_samples();
        let original = is_compared.then(|| Original {
            ir: ir.clone(),
            preparation: match provenance.is_tflite {
                true => passes![PROPAGATE_SHAPES].only_if(provenance.has_new_shapes),
                false => pipelines::to_runnable(&frontends),
            },
            channels_last: &self.options.channels_last,
        });
        let passed = self.apply(&pipeline, &mut ir);
        let quantized = quantize_stage.take()?;
        passed?;

        let conclude = |done| quantize_stage.conclude(done, &ir, original.as_ref(), title);
        let outcome = match &quantized {
            Some(done) => self.timed("measure", || conclude(done))?,
            None => Outcome::default(),
        };
        Ok(Lowered { ir, quantized, outcome, original, pipeline })
    }

    fn pipeline_to_tflite(
        &self,
        frontends: &Frontends,
        provenance: Provenance,
        quantize_stage: &Arc<QuantizeStage>,
    ) -> Pipeline {
        let options = self.options;
        let mut settings = Settings::default();
        settings.rnn = options.rnn;
        settings.allow_custom_ops = options.allow_custom_ops;
        settings.channels_last = options.channels_last.clone();
        settings.passes = options.passes.clone();
        settings.targets = options.deployment.targets.clone();
        settings.quantization = quantize_stage.setting();
        // A file's ops stay as they are. Its types may be stale, and its kernels take more than ours emit.
        let keeps_ops = options.rnn == Rnn::Loop && options.channels_last.is_empty();
        match provenance.is_tflite && keeps_ops {
            true => pipelines::rewriting(&settings, provenance.has_new_shapes),
            false => pipelines::to_tflite(frontends, &settings),
        }
    }

    /// Runs `pipeline` and shows each pass to the observer.
    pub(crate) fn apply(&self, pipeline: &Pipeline, ir: &mut Ir) -> Result<(), Error> {
        let observer = self.options.observer.as_deref();
        if let Some(observer) = observer {
            observer.before_passes(pipeline).map_err(Error::Options)?;
        }
        let mut finished = 0;
        let passed = pipeline.run_observed(ir, |ir, pass| {
            finished += 1;
            observer.inspect(|observer| observer.after_pass(ir, pass));
            if self.progress.is_stopped() {
                return Err(ir.error(ir.root(), "was stopped").into());
            }
            // The caller's own passes end this stage, and later ones would run what they have broken.
            let ends_optimize = pass.ends_stage
                && pass.stage.is_some_and(|stage| stage.name == stages::OPTIMIZE.name);
            if ends_optimize { ir.verify() } else { Ok(()) }
        });
        passed.map_err(|errors| self.pass_error(pipeline, finished, errors))
    }

    /// The kind of error depends on the pass that failed, which is at `position` in `pipeline`.
    fn pass_error(&self, pipeline: &Pipeline, position: usize, errors: Diagnostics) -> Error {
        let path = self.path.to_owned();
        let targets = self.options.deployment.targets.clone();
        let (stage, pass) = pipeline.passes().nth(position).unzip();
        let is_for_targets = stage
            .flatten()
            .is_some_and(|stage| [stages::FIT.name, stages::FINALIZE.name].contains(&stage.name));
        if pass.is_some_and(|pass| pass.name == CHANNELS_LAST.name) {
            Error::Refused { path, errors }
        } else if is_for_targets && !targets.is_empty() {
            Error::Unfit { path, targets, errors }
        } else {
            Error::Conversion { path, errors }
        }
    }

    /// Runs `step`, and tells the observer how long it took.
    pub(crate) fn timed<T>(&self, name: &'static str, step: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = step();
        if let Some(observer) = &self.options.observer {
            observer.after_step(name, start.elapsed());
        }
        result
    }
}
