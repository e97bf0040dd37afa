//! Converts a language model, from a Hugging Face folder or from a bundle.
//!
//! The quantizer sees a folder's plain forward pass, which takes a whole text in one call and gives the logits of
//! every token. The prefill and decode signatures then follow what it chose for each weight.

mod bundle;
mod text;

use std::path::Path;

use tensorkiln_hf_import::{Decoder, Serving, Tokenizer};
use tensorkiln_ir::Ir;
use tensorkiln_litertlm_file::{Backend, Bundle};

use crate::frontend::Source;
use crate::frontend::language::read_bundle;
use crate::job::{Job, Lowered};
use crate::output::Output;
use crate::quantization::QuantizeStage;
use crate::verify::{Check, DecoderCheck};
use crate::{
    Calibration, Decoding, Error, Format, Options, Quantization, Selection, Summary, Target,
};
pub(crate) use bundle::{describe, wrap};

/// The cache of a model with billions of weights then takes a few hundred megabytes.
const DEFAULT_CONTEXT: usize = 2048;
/// A few channels of a decoder's activations dwarf the others, which 8 bits then round coarsely. A Hadamard rotation
/// spreads each over this many. On SmolLM2 that leaves a quarter of the divergence, for a tenth of the prefill speed.
const ROTATION: usize = 32;

/// All that takes the tokenizer, as far as it is asked for.
#[derive(Default)]
struct Texts {
    bundle: Option<Bundle>,
    samples: Option<Calibration>,
    /// The tokens on which to verify.
    passages: Option<Vec<Vec<i64>>>,
}

/// The decoder of a Hugging Face folder in LiteRT's ops, with what it takes to verify and bundle it.
pub(crate) struct LoweredDecoder<'a> {
    /// The prefill and decode signatures.
    pub(crate) signatures: Lowered<'a>,
    forward: Ir,
    quantized_forward: Option<Ir>,
    serving: Serving,
    window: Option<usize>,
    texts: Texts,
}

impl Decoding {
    /// The signatures of `decoder`, with a cache of fixed sizes.
    pub(crate) fn serving(&self, decoder: &Decoder) -> Serving {
        let usual = DEFAULT_CONTEXT.min(decoder.max_positions()).min(decoder.reach());
        let mut serving = Serving::new(self.context_length.unwrap_or(usual));
        if !self.prefill_lengths.is_empty() {
            serving.prefill_lengths.clone_from(&self.prefill_lengths);
        }
        serving
    }
}

impl Job<'_> {
    /// Converts the Hugging Face folder of this job.
    pub(crate) fn convert_decoder(&self, output: Output<'_>) -> Result<Summary, Error> {
        let Self { path, options, .. } = *self;
        if options.sparse || options.metadata.is_wanted() {
            let problem =
                "`sparse`, `task` and other metadata do not apply to a Hugging Face folder";
            return Err(Error::unsuitable(path, problem, "leave them out"));
        }
        // Only the newest LiteRT on a CPU is known to take sizes that change from call to call.
        let slices_cache = options.deployment.targets.is_empty() && options.format.is_for_litert();
        let LoweredDecoder { mut signatures, forward, quantized_forward, serving, window, texts } =
            self.lower_decoder(slices_cache, output.path().unwrap_or(path))?;
        let check = texts.passages.map(|passages| DecoderCheck {
            path,
            options,
            progress: &self.progress,
            serving: &serving,
            window,
            passages,
            forward: &forward,
            float: signatures.quantized.as_ref().map(|result| &result.float),
            quantized_forward: quantized_forward.as_ref(),
        });
        let check = check.as_ref().map(|check| check as &dyn Check);
        let bundle = texts.bundle.as_ref();
        let summary =
            self.encode(&signatures.ir, output, bundle, check, &mut signatures.outcome)?;
        signatures.outcome.conclude(summary)
    }

    /// Builds the decoder of this job's folder, and lowers it to LiteRT's ops. A report is named after `title`.
    pub(crate) fn lower_decoder(
        &self,
        slices_cache: bool,
        title: &Path,
    ) -> Result<LoweredDecoder<'_>, Error> {
        let Self { path, options, .. } = *self;
        let in_model = |error| Error::refused(path, error);
        check_options(options, path)?;
        let decoder = self.timed("read", || Decoder::open(path)).map_err(in_model)?;
        let mut serving = options.decoding.serving(&decoder);
        serving.slices_cache = slices_cache;
        let mut program = decoder.serving(&serving).map_err(in_model)?;
        options.selection.apply(&mut program).map_err(in_model)?;
        let mut notes = notes(&decoder, &serving);
        let mut texts = self.read_texts(&decoder, &serving, &mut notes)?;

        let forward = decoder.forward(text::PASSAGE).map_err(in_model)?;
        let quantize = || self.quantize_forward(&forward, texts.samples.take(), title);
        let precedent = options.quantization.is_wanted().then(quantize).transpose()?;
        let mut signatures = self.lower_signatures(program, precedent.as_ref(), title)?;

        // The forward pass is what was measured, so its notes and files are the ones to keep.
        let (quantized_forward, outcome) =
            precedent.map(|precedent| (precedent.ir, precedent.outcome)).unzip();
        signatures.outcome = outcome.unwrap_or_default();
        signatures.outcome.notes.extend(notes);
        let window = decoder.sliding_window();
        Ok(LoweredDecoder { signatures, forward, quantized_forward, serving, window, texts })
    }

    /// A bare model that is neither calibrated nor verified needs no tokenizer.
    fn read_texts(
        &self,
        decoder: &Decoder,
        serving: &Serving,
        notes: &mut Vec<String>,
    ) -> Result<Texts, Error> {
        let Self { path, options, .. } = *self;
        let Options { verify, quantization: Quantization { calibration, .. }, .. } = options;
        let is_bundled = options.format == Format::Litertlm;
        if !is_bundled && verify.is_none() && calibration.is_none() {
            return Ok(Texts::default());
        }
        let in_model = |error| Error::refused(path, error);
        let tokenizer = &Tokenizer::open(path).map_err(in_model)?;
        let is_for_gpu = options.deployment.targets.contains(&Target::Gpu);
        let backend = if is_for_gpu { Backend::Any } else { Backend::Cpu };
        let bundle = || bundle::of_folder(path, decoder, tokenizer, serving, backend, notes);
        let reader = text::Reader { tokenizer, vocabulary: decoder.vocabulary() };
        Ok(Texts {
            bundle: is_bundled.then(bundle).transpose().map_err(in_model)?,
            samples: calibration
                .as_ref()
                .map(|given| reader.to_calibrate(given, path))
                .transpose()?,
            passages: verify.as_ref().map(|given| reader.to_verify(given, path)).transpose()?,
        })
    }

    /// The bundle to write around the model of `source`, if one is to be written.
    pub(crate) fn bundle_for(&self, source: Option<&Source>) -> Result<Option<Bundle>, Error> {
        let Self { path, options, .. } = *self;
        let source = source.filter(|source| tensorkiln_litertlm_file::is_bundle(source.bytes()));
        let is_text = |samples: &Calibration| matches!(samples, Calibration::Files(file) if text::is_text(file));
        if source.is_some() && options.quantization.calibration.as_ref().is_some_and(is_text) {
            let problem =
                "calibrating on a text needs the model's forward pass, which a bundle lacks";
            return Err(Error::unsuitable(
                path,
                problem,
                "convert the Hugging Face folder, or leave out `calibration`",
            ));
        } else if options.format != Format::Litertlm {
            return Ok(None);
        }
        let problem =
            "a .litertlm bundle is made from a Hugging Face folder or from another bundle";
        let source =
            source.ok_or_else(|| Error::unsuitable(path, problem, "end the output in .tflite"))?;
        check_options(options, path)?;
        read_bundle(source).map(Some)
    }

    fn quantize_stage(&self, options: &Quantization) -> QuantizeStage {
        let mut quantize_stage = QuantizeStage::new(options, self.path, &self.progress);
        quantize_stage.rotation = Some(ROTATION);
        quantize_stage
    }

    fn quantize_forward(
        &self,
        forward: &Ir,
        calibration: Option<Calibration>,
        title: &Path,
    ) -> Result<Lowered<'_>, Error> {
        let quantization = Quantization { calibration, ..self.options.quantization.clone() };
        let quantize_stage = self.quantize_stage(&quantization);
        self.lower(forward.clone(), Default::default(), quantize_stage, title)
    }

    /// Converts the signatures of `program`, whose weights become what they are in the `precedent`.
    fn lower_signatures(
        &self,
        program: Ir,
        precedent: Option<&Lowered>,
        title: &Path,
    ) -> Result<Lowered<'_>, Error> {
        let Quantization { mode, per_tensor, recipe, .. } = self.options.quantization.clone();
        let rules = Quantization { mode, per_tensor, recipe, ..Quantization::default() };
        let mut quantize_stage = self.quantize_stage(&rules);
        quantize_stage.precedent =
            precedent.and_then(|own| Some(own.quantized.as_ref()?.quantized.clone()));
        self.lower(program, Default::default(), quantize_stage, title)
    }
}

fn check_options(options: &Options, model: &Path) -> Result<(), Error> {
    let is_whole = options.format == Format::Litertlm || options.verify.is_some();
    let (problem, help) = if !options.channels_last.is_empty() {
        ("a language model has no channels for `channels_last` to move", "leave it out")
    } else if is_whole && options.selection != Selection::default() {
        (
            "a bundle and `verify` need all signatures as they are",
            "set their sizes with `context_length` and `prefill_lengths`",
        )
    } else if options.verify.is_some() && !options.format.is_for_litert() {
        ("`verify` checks a language model only as a .tflite file or a bundle", "leave it out")
    } else if options.quantization.has_integer_activations()? {
        (
            "the cache and the activations of a language model stay in floats",
            "use `quantize` dynamic-int8, weight-int4, weight-int8 or float16",
        )
    } else {
        return Ok(());
    };
    Err(Error::unsuitable(model, problem, help))
}

fn notes(decoder: &Decoder, serving: &Serving) -> Vec<String> {
    let most = decoder.max_positions();
    let notes = [
        decoder
            .is_multimodal()
            .then(|| "the vision tower is left out, so the model takes only text".to_owned()),
        (serving.context_length > most).then(|| {
            format!("the model was made for {most} positions, and may write nonsense beyond them")
        }),
    ];
    notes.into_iter().flatten().collect()
}
