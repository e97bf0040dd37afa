//! From a model to a written file: read, run the pipeline, measure, verify, write.

pub(crate) mod sparsity;
#[cfg(feature = "stablehlo")]
mod stablehlo;
mod write;

use std::path::Path;

use crate::compiler::Opened;
use crate::job::{Job, Lowered};
use crate::metadata::Sources;
use crate::output::Output;
use crate::quantization::QuantizeStage;
use crate::verify::{Check, ConversionCheck};
use crate::{Compiler, Decoding, Error, Input, Options, Summary};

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

        let model = self.open(model)?;
        let path = model.path.clone();
        let job = Job::new(self, &path, options);
        job.check_files(&model, output.path().as_slice())?;
        if let Some(path) = output.path() {
            options.format.check_extension(path).map_err(Error::Options)?;
        }
        // Each step that is stopped fails in its own way.
        job.convert(model, output)
            .map_err(|error| if job.progress.is_stopped() { Error::Stopped } else { error })
    }
}

impl Job<'_> {
    fn convert(&self, model: Opened, output: Output<'_>) -> Result<Summary, Error> {
        let Self { compiler, path, options, .. } = *self;
        self.progress.begin("reading");
        #[cfg(feature = "language")]
        if model.is_decoder() {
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
        let (mut ir, mut provenance, notes) = self.read(model)?;
        let batch_notes = options.deployment.fix_batch(&mut ir);
        provenance.has_new_shapes |= !batch_notes.is_empty();
        let metadata = Sources::read(options, &ir)?;

        let quantize_stage = QuantizeStage::new(&options.quantization, path, &self.progress);
        let Lowered { mut ir, quantized, mut outcome, original, pipeline } =
            self.lower(ir, provenance, quantize_stage, output.path().unwrap_or(path))?;
        outcome.notes.extend(batch_notes.into_iter().chain(notes));
        if options.sparse {
            outcome.notes.extend(sparsity::apply(&mut ir, options));
        }
        let without_pixels = match options.format.is_for_litert() {
            true => metadata.apply(&mut ir, path, &mut outcome.notes)?,
            false => None,
        };
        let float = quantized.map(|result| result.float);
        let check = original.and_then(|source| {
            ConversionCheck::new(compiler, path, options, source, pipeline, float)
        });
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
}
