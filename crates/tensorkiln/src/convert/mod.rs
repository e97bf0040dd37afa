//! From a model to a written file: read, run the pipeline, measure, verify, write.

#[cfg(feature = "stablehlo")]
mod stablehlo;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::transforms::PROPAGATE_SHAPES;
use tensorkiln_ir::{Ir, passes};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::to_tfl::{CHANNELS_LAST, Settings};
use tensorkiln_passes::{pipelines, stages};
use tensorkiln_tfl as tfl;

use crate::compiler::Opened;
use crate::output::{Files, Outcome, Output, SideFile, check_paths};
use crate::progress::Progress;
use crate::quantization::Quantizing;
use crate::verify::{Conversion, Original};
use crate::{Compiler, Error, Format, Input, Options, Rnn, Summary, Verified};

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

    fn convert_to(
        &self,
        model: Input,
        output: Output<'_>,
        options: &Options,
    ) -> Result<Summary, Error> {
        options.check().map_err(Error::Options)?;
        let model = self.open(model)?;
        check_files(&model, output.path(), options)?;
        let path = model.path.clone();
        let progress = Arc::new(Progress::new(options.shows_progress, options.stop.clone()));
        let job = Job { compiler: self, path: &path, options, progress: progress.clone() };
        // Each step that is stopped fails in its own way.
        job.run(model, output)
            .map_err(|error| if progress.is_stopped() { Error::Stopped } else { error })
    }
}

/// Fails before any work is done if an output would replace what it must not.
fn check_files(model: &Opened, output: Option<&Path>, options: &Options) -> Result<(), Error> {
    let beside = Vec::from_iter(options.quantization.saved().chain(options.deployment.saved()));
    let written = Vec::from_iter(output.into_iter().chain(beside.iter().map(|side| side.path)));
    written.iter().try_for_each(|path| model.check_is_not_overwritten_by(path))?;
    check_paths(&options.quantization.read_files()?, &written)?;
    options.verify.iter().try_for_each(|inputs| inputs.check_paths(&written))?;
    beside.iter().try_for_each(SideFile::check_replaces_only_its_own)
}

struct Job<'a> {
    compiler: &'a Compiler,
    path: &'a Path,
    options: &'a Options,
    progress: Arc<Progress>,
}

/// What is known of a model once it is read.
struct Origin<'a> {
    ir: &'a Ir,
    frontends: Frontends,
    /// Whether it has the ops of a `.tflite` file already.
    is_tflite: bool,
    /// Whether its inputs were given shapes, which must then be propagated.
    refines: bool,
}

impl Job<'_> {
    fn run(&self, model: Opened, output: Output<'_>) -> Result<Summary, Error> {
        let Self { compiler, path, options, .. } = *self;
        self.progress.begin("reading");
        let is_file = model.is_tflite();
        let is_linked = model.is_linked();
        let read = || model.load_with_notes(compiler.registry(), &options.selection);
        let (mut ir, mut notes) = self.timed("read", read)?;
        let batch_notes = options.deployment.fix_batch(&mut ir);
        let origin = Origin {
            ir: &ir,
            frontends: compiler.frontends_of(&ir),
            is_tflite: is_file
                || !is_linked
                    && ir.walk(ir.root()).into_iter().any(|op| ir.is::<tfl::PseudoQconst>(op)),
            refines: !options.selection.input_shapes.is_empty() || !batch_notes.is_empty(),
        };
        notes.splice(..0, batch_notes);

        self.progress.begin("converting");
        let quantizing = Quantizing::new(&options.quantization, path, &self.progress);
        let pipeline = self.pipeline(&origin, &quantizing)?;
        let is_compared = options.verify.is_some() || options.quantization.calibration.is_some();
        let original = is_compared.then(|| Original {
            ir: origin.ir.clone(),
            preparation: match origin.is_tflite {
                true => passes![PROPAGATE_SHAPES].only_if(origin.refines),
                false => pipelines::to_runnable(&origin.frontends),
            },
            channels_last: &options.channels_last,
        });
        let passed = self.apply(&pipeline, &mut ir);
        let quantized = quantizing.take()?;
        passed?;

        let title = output.path().unwrap_or(path);
        let conclude = |done| quantizing.conclude(done, &ir, original.as_ref(), title);
        let mut outcome = match &quantized {
            Some(done) => self.timed("measure", || conclude(done))?,
            None => Outcome::default(),
        };
        outcome.notes.extend(notes);
        let float = quantized.map(|done| done.float);
        let check = original
            .and_then(|source| Conversion::new(compiler, path, options, source, pipeline, float));
        let summary = self.encode(&ir, output, check, &mut outcome)?;
        outcome.conclude(summary)
    }

    fn pipeline(
        &self,
        origin: &Origin<'_>,
        quantizing: &Arc<Quantizing>,
    ) -> Result<Pipeline, Error> {
        let Self { path, options, .. } = *self;
        if !options.channels_last.is_empty() && options.format != Format::Tflite {
            return Err(Error::unsuitable(
                path,
                "`channels_last` applies only when a .tflite file is written",
                "leave it out",
            ));
        } else if !options.channels_last.is_empty() && origin.is_tflite {
            let problem =
                "`channels_last` cannot change a .tflite model, whose ops stay as they are";
            return Err(Error::unsuitable(
                path,
                problem,
                "convert the model that it was made from",
            ));
        }
        #[cfg(feature = "stablehlo")]
        if options.format != Format::Tflite {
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
        Ok(match origin.is_tflite && options.rnn == Rnn::Loop {
            true => pipelines::rewriting(&settings, origin.refines),
            false => pipelines::to_tflite(&origin.frontends, &settings),
        })
    }

    /// Runs `pipeline`, and says of an error which kind of step it stopped.
    fn apply(&self, pipeline: &Pipeline, ir: &mut Ir) -> Result<(), Error> {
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

    /// Writes `ir` in the format that was asked for, and gives the summary of that.
    fn encode(
        &self,
        ir: &Ir,
        output: Output<'_>,
        check: Option<Conversion<'_>>,
        outcome: &mut Outcome,
    ) -> Result<Summary, Error> {
        let Self { path, options, .. } = *self;
        #[cfg(feature = "stablehlo")]
        if options.format != Format::Tflite {
            return self.encode_stablehlo(ir, output, check, &mut outcome.files);
        }
        let layout = options.deployment.lay_out(ir, path, outcome)?;
        let verified =
            self.write(output, &mut outcome.files, check, layout.size(), |mut out| {
                layout.write(&mut out)
            })?;
        Ok(Summary { verified, ..Summary::of_tflite(ir, &layout, options.rnn) })
    }

    /// Writes the `size` bytes that `fill` gives, provided that they pass the `check`.
    fn write(
        &self,
        output: Output<'_>,
        files: &mut Files,
        check: Option<Conversion<'_>>,
        size: u64,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<Option<Verified>, Error> {
        let watched = |out: &mut (dyn Write + Send)| fill(&mut self.progress.writing(out, size));
        let Some(check) = check else {
            return self.timed("write", || output.write(files, size, watched)).map(|()| None);
        };
        let mut memory = Vec::new();
        self.timed("write", || Output::Memory(&mut memory).write(files, size, watched))?;
        let bytes = Bytes::from(memory);
        self.progress.begin("verifying");
        let verified = self.timed("verify", || check.verify(&bytes))?;
        output.write(files, size, |out| self.progress.writing(out, size).write_all(&bytes))?;
        Ok(Some(verified))
    }

    fn timed<T>(&self, name: &'static str, step: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = step();
        self.options
            .observer
            .iter()
            .for_each(|observer| observer.after_step(name, start.elapsed()));
        result
    }
}
