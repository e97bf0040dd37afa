//! From a model's path to a written file.

use std::io::{self, Write};
use std::path::Path;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{Diagnostics, Ir};
use tensorkiln_passes::pipelines::{self, Rnn, TflOptions};
use tensorkiln_passes::quantize_stablehlo::Stablehlo;
use tensorkiln_passes::quantize_tfl::LiteRt;
use tensorkiln_passes::to_stablehlo;
use tensorkiln_quantize::Quantizer;
use tensorkiln_stablehlo::vhlo;

use crate::output::{Files, Outcome, Output, SideFile, check_paths};
use crate::progress::Progress;
use crate::quantization::has_quantized_tensors;
use crate::verify::{Conversion, Original};
use crate::{Error, Format, Options, Source, Summary, Verified, channels_last, registry};

/// Converts the model at `input` to a file at `output`. On an error, whatever was at `output` stays
/// as it was.
pub fn convert(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<Summary, Error> {
    Job::run(input.as_ref(), Output::File(output.as_ref()), options)
}

/// Like [`convert`], but gives the bytes of the file, which must then fit in memory.
pub fn convert_to_bytes(
    input: impl AsRef<Path>,
    options: &Options,
) -> Result<(Vec<u8>, Summary), Error> {
    let mut bytes = Vec::new();
    let summary = Job::run(input.as_ref(), Output::Memory(&mut bytes), options)?;
    Ok((bytes, summary))
}

struct Job<'a> {
    input: &'a Path,
    /// What reports call the model.
    title: &'a Path,
    options: &'a Options,
    progress: &'a Progress,
    /// Whether the source has the ops of a `.tflite` file already.
    is_tflite: bool,
}

impl Job<'_> {
    fn run(input: &Path, output: Output<'_>, options: &Options) -> Result<Summary, Error> {
        let file = if let Output::File(path) = output { Some(path) } else { None };
        let title = file.unwrap_or(input);
        if let Some(problem) = options.deployment.contradiction(options.format) {
            return Err(Error::Unsuitable { path: title.to_owned(), problem });
        }
        let source = Source::open(input)?;
        let beside = Vec::from_iter(options.quantization.saved().chain(options.deployment.saved()));
        let written = Vec::from_iter(file.into_iter().chain(beside.iter().map(|side| side.path)));
        written.iter().try_for_each(|path| source.check_is_not_overwritten_by(path))?;
        check_paths(&options.quantization.read_files()?, &written)?;
        options.verify.iter().try_for_each(|it| it.check_paths(&written))?;
        beside.iter().try_for_each(SideFile::check_replaces_only_its_own)?;

        let progress = &Progress::new(options.shows_progress, options.stop.clone());
        progress.begin("reading");
        let mut ir = source.load(&registry(), &options.selection)?;
        let version =
            source.path().parent().filter(|&it| it == input).and(source.path().file_name());
        let version = version
            .map(|it| format!("of the folder's versions, this is the latest: {}", it.display()));
        let is_tflite = matches!(source, Source::Tflite(_)) || is_quantized_tfl(&ir);
        drop(source);
        if !options.channels_last.is_empty() {
            channels_last::check_formats(input, is_tflite, options.format)?;
        }

        progress.begin("converting");
        let job = Job { input, title, options, progress, is_tflite };
        let summary = match options.format {
            Format::Tflite => job.write_tflite(&mut ir, output),
            _ => job.write_stablehlo(&mut ir, output),
        };
        // Each step that is stopped fails in its own way.
        let mut summary =
            summary.map_err(|error| if progress.is_stopped() { Error::Stopped } else { error })?;
        summary.notes.extend(version);
        Ok(summary)
    }

    fn write_tflite(&self, ir: &mut Ir, output: Output<'_>) -> Result<Summary, Error> {
        let Self { input, options, .. } = *self;
        let quantizes = options.quantization.is_wanted();
        let mut choices = TflOptions::default();
        choices.rnn = options.rnn;
        choices.allow_custom_ops = options.allow_custom_ops;
        choices.is_for_quantizer = quantizes;
        let batch_notes = options.deployment.fix_batch(ir);
        let refines = !options.selection.input_shapes.is_empty() || !batch_notes.is_empty();
        // A file's ops stay as they are. Its types may be stale, and its kernels take more than ours emit.
        let mut pipeline = match self.is_tflite && options.rnn == Rnn::Loop {
            true => pipelines::rewriting(refines, quantizes),
            false => pipelines::to_tfl(choices),
        };
        if !options.passes.is_empty() {
            pipeline = pipeline
                .then(Pipeline::of(&options.passes))
                .then(tensorkiln_tfl::passes::finishing());
        }
        let adapt = |ir: &mut Ir| {
            channels_last::apply(ir, &options.channels_last, input)?;
            options.deployment.fit(ir, input)
        };
        let mut check =
            Conversion::start(input, ir, self.preparation(refines), &pipeline, &adapt, options);
        let original = self.original(ir, refines);
        self.apply(&pipeline, ir)?;
        adapt(ir)?;
        if let Some(check) = &mut check
            && (quantizes || Quantizer::has_declared_scales(ir))
        {
            check.float = Some(ir.clone());
        }
        let finish = |ir: &mut Ir| options.deployment.finish(ir, input);
        let names = [input, self.title];
        let mut outcome =
            options.quantization.run(ir, &LiteRt, original, &finish, names, self.progress)?;
        outcome.notes.extend(batch_notes);
        let layout = options.deployment.lay_out(ir, input, &mut outcome)?;
        let verified =
            self.write(output, &mut outcome.files, check, layout.size(), |mut out| {
                layout.write(&mut out)
            })?;
        outcome.conclude(Summary { verified, ..Summary::of_tflite(ir, &layout, options.rnn) })
    }

    fn write_stablehlo(&self, ir: &mut Ir, output: Output<'_>) -> Result<Summary, Error> {
        let Self { input, options, .. } = *self;
        let quantizes = options.quantization.is_wanted();
        let refines = !options.selection.input_shapes.is_empty();
        if quantizes && has_quantized_tensors(ir) {
            let problem = "it is quantized already; start from the model in floats";
            return Err(Error::Unsuitable { path: input.to_owned(), problem });
        }
        let pipeline =
            match ir.walk(ir.root()).into_iter().any(|op| to_stablehlo::is_foreign(ir, op)) {
                true => pipelines::to_stablehlo(),
                false => pipelines::to_plain_stablehlo(quantizes || refines),
            };
        let pipeline = pipeline.then(Pipeline::of(&options.passes));
        let mut check = Conversion::start(
            input,
            ir,
            self.preparation(refines),
            &pipeline,
            &|_| Ok(()),
            options,
        );
        let original = self.original(ir, refines);
        self.apply(&pipeline, ir)?;
        let mut outcome = Outcome::default();
        if quantizes {
            check.iter_mut().for_each(|check| check.float = Some(ir.clone()));
            self.apply(&pipelines::to_layers(), ir)?;
            let finish = |ir: &mut Ir| self.apply(&pipelines::from_layers(), ir);
            let names = [input, self.title];
            outcome = options.quantization.run(
                ir,
                &Stablehlo,
                original,
                &finish,
                names,
                self.progress,
            )?;
        }
        if let Format::StablehloArtifact(version) = options.format {
            let artifact =
                vhlo::encode(ir, version).map_err(|errors| self.unconvertible(errors))?;
            let verified =
                self.write(output, &mut outcome.files, check, artifact.size(), |mut out| {
                    artifact.write(&mut out)
                })?;
            let summary = Summary::of_stablehlo(ir, artifact.size(), Some(version.to_string()));
            return outcome.conclude(Summary { verified, ..summary });
        }
        let mut located = PrintOptions::default();
        located.locations = true;
        let text = text::print(ir, ir.root(), &located);
        let size = text.len() as u64;
        let verified = self
            .write(output, &mut outcome.files, check, size, |out| out.write_all(text.as_bytes()))?;
        outcome.conclude(Summary { verified, ..Summary::of_stablehlo(ir, size, None) })
    }

    fn apply(&self, pipeline: &Pipeline, ir: &mut Ir) -> Result<(), Error> {
        let passed = pipeline.run_observed(ir, |ir, _| match self.progress.is_stopped() {
            true => Err(ir.error(ir.root(), "was stopped").into()),
            false => Ok(()),
        });
        passed.and_then(|()| ir.verify()).map_err(|errors| self.unconvertible(errors))
    }

    fn unconvertible(&self, errors: Diagnostics) -> Error {
        Error::Conversion { path: self.input.to_owned(), errors }
    }

    /// What makes the model, or a later stage of its conversion, fit for the interpreter.
    fn preparation(&self, refines: bool) -> Pipeline {
        if self.is_tflite { pipelines::rewriting(refines, false) } else { pipelines::to_runnable() }
    }

    /// Keeps the model as it was read, if there are samples on which to compare the quantized one with it.
    fn original(&self, ir: &Ir, refines: bool) -> Option<Original<'_>> {
        self.options.quantization.calibration.as_ref().map(|_| Original {
            ir: ir.clone(),
            preparation: self.preparation(refines),
            channels_last: &self.options.channels_last,
        })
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
        let Some(check) = check else { return output.write(files, size, watched).map(|()| None) };
        let mut memory = Vec::new();
        Output::Memory(&mut memory).write(files, size, watched)?;
        let bytes = Bytes::from(memory);
        self.progress.begin("verifying");
        let verified = check.verify(&bytes)?;
        output.write(files, size, |out| self.progress.writing(out, size).write_all(&bytes))?;
        Ok(Some(verified))
    }
}

/// Whether this is the text of a quantized `.tflite` file.
fn is_quantized_tfl(ir: &Ir) -> bool {
    ir.walk(ir.root()).into_iter().any(|op| ir.is::<tensorkiln_tfl::PseudoQconst>(op))
}
