//! From a model to a written file: read, run the pipeline, measure, verify, write.

pub(crate) mod sparsity;
#[cfg(feature = "stablehlo")]
mod stablehlo;
mod write;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::transforms::PROPAGATE_SHAPES;
use tensorkiln_ir::{Ir, passes};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::to_tfl::{CHANNELS_LAST, Settings};
use tensorkiln_passes::{pipelines, stages};
use tensorkiln_tfl as tfl;

use crate::compiler::Opened;
use crate::metadata::Sources;
use crate::output::{Outcome, Output, SideFile, check_paths};
use crate::progress::Progress;
use crate::quantization::{Done, Quantizing};
use crate::verify::{Check, Conversion, Original};
use crate::{Compiler, Decoding, Error, Input, Options, Rnn, Summary};

/// Converts the model at `input` to a file at `output`, with the default [`Compiler`]. On an error, whatever was
/// at `output` stays as it was.
pub fn convert(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<Summary, Error> {
    Compiler::new().convert(input.as_ref(), output, options)
}

/// Like [`convert`], but gives the bytes of the file, which must then fit in memory.
pub fn convert_to_bytes(
    input: impl AsRef<Path>,
    options: &Options,
) -> Result<(Vec<u8>, Summary), Error> {
    Compiler::new().convert_to_bytes(input.as_ref(), options)
}

impl Compiler {
    /// Converts `model` to a file at `output`. On an error, whatever was there stays as it was.
    pub fn convert(
        &self,
        model: impl Into<Input>,
        output: impl AsRef<Path>,
        options: &Options,
    ) -> Result<Summary, Error> {
        self.convert_to(model.into(), Output::File(output.as_ref()), options)
    }

    /// Like [`convert`](Self::convert), but gives the bytes of the file, which must then fit in memory.
    pub fn convert_to_bytes(
        &self,
        model: impl Into<Input>,
        options: &Options,
    ) -> Result<(Vec<u8>, Summary), Error> {
        let mut bytes = Vec::new();
        let summary = self.convert_to(model.into(), Output::Memory(&mut bytes), options)?;
        Ok((bytes, summary))
    }

    pub(crate) fn convert_to(
        &self,
        model: Input,
        output: Output<'_>,
        options: &Options,
    ) -> Result<Summary, Error> {
        options.check().map_err(Error::Options)?;
        if let Some(path) = output.path() {
            options.format.check_extension(path).map_err(Error::Options)?;
        }
        let model = self.open(model)?;
        check_files(&model, output.path().as_slice(), options)?;
        let path = model.path.clone();
        let progress = Arc::new(Progress::new(options.shows_progress, options.stop.clone()));
        let job = Job { compiler: self, path: &path, options, progress: progress.clone() };
        // Each step that is stopped fails in its own way.
        job.run(model, output)
            .map_err(|error| if progress.is_stopped() { Error::Stopped } else { error })
    }
}

/// Fails before any work is done if an output would replace what it must not.
pub(crate) fn check_files(
    model: &Opened,
    outputs: &[&Path],
    options: &Options,
) -> Result<(), Error> {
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

pub(crate) struct Job<'a> {
    pub(crate) compiler: &'a Compiler,
    pub(crate) path: &'a Path,
    pub(crate) options: &'a Options,
    pub(crate) progress: Arc<Progress>,
}

/// How a program came to be, as far as that decides its passes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    /// Whether it has the ops of a `.tflite` file already.
    pub(crate) is_tflite: bool,
    /// Whether its inputs were given shapes, which must then be propagated.
    refines: bool,
}

impl Reading {
    /// For a program that was a `.tflite` file, or was linked from several models, or neither.
    pub(crate) fn of(ir: &Ir, [is_file, is_linked]: [bool; 2], refines: bool) -> Self {
        let has_quantized_weights =
            || ir.walk(ir.root()).into_iter().any(|op| ir.is::<tfl::PseudoQconst>(op));
        Self { is_tflite: is_file || !is_linked && has_quantized_weights(), refines }
    }
}

/// What is known of a model once it is read.
struct Origin<'a> {
    ir: &'a Ir,
    frontends: Frontends,
    reading: Reading,
}

/// A program that the pipeline has run on.
pub(crate) struct Lowered<'a> {
    pub(crate) ir: Ir,
    pub(crate) quantized: Option<Done>,
    pub(crate) outcome: Outcome,
    /// The program before, if it is needed for a comparison.
    original: Option<Original<'a>>,
    pipeline: Pipeline,
}

impl Job<'_> {
    fn run(&self, model: Opened, output: Output<'_>) -> Result<Summary, Error> {
        let Self { compiler, path, options, .. } = *self;
        self.progress.begin("reading");
        #[cfg(feature = "language")]
        if model.is_decoder() {
            if options.sparse || options.metadata.is_wanted() {
                let problem =
                    "`sparse`, `task` and other metadata do not apply to a Hugging Face folder";
                return Err(Error::unsuitable(path, problem, "leave them out"));
            }
            return self.convert_decoder(output);
        }
        if options.decoding != Decoding::default() {
            let problem =
                "`context_length` and `prefill_lengths` apply only to a Hugging Face folder";
            return Err(Error::unsuitable(path, problem, "leave them out"));
        }
        #[cfg(feature = "language")]
        let bundle = self.bundle_for(model.file().map(|(_, source)| source))?;
        #[cfg(not(feature = "language"))]
        let bundle = None;
        let is_file = model.is_tflite();
        let is_linked = model.is_linked();
        let read = || model.load_with_notes(compiler.registry(), &options.selection);
        let (mut ir, notes) = self.timed("read", read)?;
        let batch_notes = options.deployment.fix_batch(&mut ir);
        let refines = !options.selection.input_shapes.is_empty() || !batch_notes.is_empty();
        let reading = Reading::of(&ir, [is_file, is_linked], refines);
        sparsity::prepare(&mut ir, &options.deployment.targets);
        let metadata = Sources::read(options, &ir)?;

        let quantizing = Quantizing::new(&options.quantization, path, &self.progress);
        let Lowered { mut ir, quantized, mut outcome, original, pipeline } =
            self.lower(ir, reading, quantizing, output.path().unwrap_or(path))?;
        outcome.notes.extend(batch_notes.into_iter().chain(notes));
        if options.sparse {
            outcome.notes.extend(sparsity::apply(&mut ir, options));
        }
        let without_pixels = match options.format.is_for_litert() {
            true => metadata.apply(&mut ir, path, &mut outcome.notes)?,
            false => None,
        };
        let float = quantized.map(|done| done.float);
        let check = original
            .and_then(|source| Conversion::new(compiler, path, options, source, pipeline, float));
        let check = check.as_ref().map(|check| check as &dyn Check);
        // The source does not normalize its pixels, so it is compared with the ops that follow those which do.
        let verified = without_pixels
            .zip(check)
            .map(|(ir, check)| self.verify_unwritten(&ir, check))
            .transpose()?;
        let check = check.filter(|_| verified.is_none());
        let mut summary = self.encode(&ir, output, bundle.as_ref(), check, &mut outcome)?;
        summary.verified = summary.verified.or(verified);
        outcome.conclude(summary)
    }

    /// Runs the pipeline on `ir`, and measures what quantizing has done to it. A report is named after `title`.
    pub(crate) fn lower(
        &self,
        mut ir: Ir,
        reading: Reading,
        quantizing: Quantizing,
        title: &Path,
    ) -> Result<Lowered<'_>, Error> {
        self.progress.begin("converting");
        let quantizing = Arc::new(quantizing);
        let origin = Origin { ir: &ir, frontends: self.compiler.frontends_of(&ir), reading };
        let pipeline = self.pipeline(&origin, &quantizing)?;
        let is_compared = self.options.verify.is_some() || quantizing.has_samples();
        let original = is_compared.then(|| Original {
            ir: origin.ir.clone(),
            preparation: match reading.is_tflite {
                true => passes![PROPAGATE_SHAPES].only_if(reading.refines),
                false => pipelines::to_runnable(&origin.frontends),
            },
            channels_last: &self.options.channels_last,
        });
        let passed = self.apply(&pipeline, &mut ir);
        let quantized = quantizing.take()?;
        passed?;

        let conclude = |done| quantizing.conclude(done, &ir, original.as_ref(), title);
        let outcome = match &quantized {
            Some(done) => self.timed("measure", || conclude(done))?,
            None => Outcome::default(),
        };
        Ok(Lowered { ir, quantized, outcome, original, pipeline })
    }

    fn pipeline(
        &self,
        origin: &Origin<'_>,
        quantizing: &Arc<Quantizing>,
    ) -> Result<Pipeline, Error> {
        let Self { path, options, .. } = *self;
        if !options.channels_last.is_empty() && !options.format.is_for_litert() {
            return Err(Error::unsuitable(
                path,
                "`channels_last` applies only when a .tflite file is written",
                "leave it out",
            ));
        }
        #[cfg(feature = "stablehlo")]
        if !options.format.is_for_litert() {
            return self.pipeline_to_stablehlo(origin, quantizing);
        }
        let mut settings = Settings::default();
        settings.rnn = options.rnn;
        settings.allow_custom_ops = options.allow_custom_ops;
        settings.channels_last = options.channels_last.clone();
        settings.passes = options.passes.clone();
        settings.targets = options.deployment.targets.clone();
        settings.quantization = quantizing.setting();
        // A file's ops stay as they are. Its types may be stale, and its kernels take more than ours emit.
        let keeps_ops = options.rnn == Rnn::Loop && options.channels_last.is_empty();
        Ok(match origin.reading.is_tflite && keeps_ops {
            true => pipelines::rewriting(&settings, origin.reading.refines),
            false => pipelines::to_tflite(&origin.frontends, &settings),
        })
    }

    /// Runs `pipeline`, and says of an error which kind of step it stopped.
    pub(crate) fn apply(&self, pipeline: &Pipeline, ir: &mut Ir) -> Result<(), Error> {
        let observer = self.options.observer.as_deref();
        observer
            .map_or(Ok(()), |observer| observer.before_passes(pipeline))
            .map_err(Error::Options)?;
        let mut finished = 0;
        let passed = pipeline.run_observed(ir, |ir, pass| {
            finished += 1;
            observer.inspect(|observer| observer.after_pass(ir, pass));
            match self.progress.is_stopped() {
                true => Err(ir.error(ir.root(), "was stopped").into()),
                // What follows would run or rewrite a program that a pass of the caller's has broken.
                false
                    if pass.ends_stage
                        && pass.stage.is_some_and(|stage| stage.name == stages::OPTIMIZE.name) =>
                {
                    ir.verify()
                }
                false => Ok(()),
            }
        });
        passed.map_err(|errors| {
            let path = self.path.to_owned();
            let targets = self.options.deployment.targets.clone();
            let (stage, pass) = pipeline.passes().nth(finished).unzip();
            let is_for_targets = [&stages::FIT, &stages::FINALIZE]
                .map(|own| Some(own.name))
                .contains(&stage.flatten().map(|own| own.name));
            if pass.is_some_and(|pass| pass.name == CHANNELS_LAST.name) {
                Error::Refused { path, errors }
            } else if is_for_targets && !targets.is_empty() {
                Error::Unfit { path, targets, errors }
            } else {
                Error::Conversion { path, errors }
            }
        })
    }

    pub(crate) fn timed<T>(&self, name: &'static str, step: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = step();
        self.options
            .observer
            .iter()
            .for_each(|observer| observer.after_step(name, start.elapsed()));
        result
    }
}
