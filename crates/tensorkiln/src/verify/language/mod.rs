//! Checks a language model: prefill and decode must predict what the plain forward pass does, which has no cache.

mod session;

use std::iter::zip;
use std::path::Path;

use tensorkiln_hf_import::{Decoder, Serving};
use tensorkiln_ir::tensor::{self, Bytes, DType, Span, Tensor, Term};
use tensorkiln_ir::{Diagnostic, Interpreter, Ir};
use tensorkiln_quantize::RUINED_BELOW;

use super::report::{Finding, Perplexity, RuntimeCheck, Verified};
use super::runtime::check_each;
use super::{Check, RuntimeError, Trial, mismatch};
use crate::progress::Progress;
use crate::{Error, Options};
use session::{Session, Step};

/// How far logits in floats may be off, as a share of their spread.
const TOLERANCE: f64 = 1e-3;
/// Kernels round their inputs in their own ways. So a quantized file may have this many times the error that the
/// quantized forward pass has.
const ROUNDING: f64 = 2.0;
/// A model whose perplexity grows by this factor counts as ruined.
const RUINOUS: f64 = 2.0;
/// The tokens that are decoded after each prefill.
const STEPS: usize = 2;
const DECODER: &str = "the conversion of the decoder";

/// A converted decoder that is to be checked.
pub(crate) struct DecoderCheck<'a> {
    pub(crate) path: &'a Path,
    pub(crate) options: &'a Options,
    pub(crate) progress: &'a Progress,
    pub(crate) serving: &'a Serving,
    pub(crate) window: Option<usize>,
    /// Runs of tokens that are as long as `forward` takes.
    pub(crate) passages: Vec<Vec<i64>>,
    pub(crate) forward: &'a Ir,
    /// The converted signatures before they were quantized, if they were.
    pub(crate) float: Option<&'a Ir>,
    /// The forward pass with the file's quantized weights.
    pub(crate) quantized_forward: Option<&'a Ir>,
}

/// What the signatures made of the first passage.
#[derive(Default)]
struct Generated {
    /// The logits that followed the token at each of some positions.
    predictions: Vec<(usize, Vec<f32>)>,
    /// The last prefill and the last decode, if there are runtimes to repeat them.
    last: [Option<Step>; 2],
    calls: usize,
}

impl Check for DecoderCheck<'_> {
    fn verify(&self, file: &Bytes) -> Result<Verified, Error> {
        let unreadable =
            |why| self.mismatch(format!("it cannot be read: {why}"), "writing the file");
        let written = tensorkiln_tflite_file::read(file).map_err(unreadable)?;
        let scored = if self.float.is_some() { &self.passages[..] } else { &self.passages[..1] };
        let (expected, float) = self.score(self.forward, scored)?;
        if float.is_nan() {
            return Err(self
                .unverifiable(Diagnostic::invalid("the source gives logits that are not finite")));
        }
        let mut generated = self.generate(self.float.unwrap_or(&written))?;
        let error = self.compare(&generated, &expected, TOLERANCE, DECODER)?;

        let mut perplexity = None;
        if let Some(forward) = self.quantized_forward {
            let (rounded, quantized) = self.score(forward, scored)?;
            let tokens = scored.iter().map(|passage| passage.len() - 1).sum();
            perplexity = Some(self.accept(Perplexity { float, quantized, tokens })?);
            let rows = generated
                .predictions
                .iter()
                .map(|&(at, _)| [row(&expected, at), row(&rounded, at)]);
            let allowed = TOLERANCE + ROUNDING * relative_error(rows);
            drop(generated);
            generated = self.generate(&written)?;
            self.compare(
                &generated,
                &expected,
                allowed,
                "quantizing the prefill and decode signatures",
            )?;
        }
        let reached = generated.predictions.iter().map(|&(at, _)| at + 1).max().unwrap_or(0);
        let window =
            self.window.filter(|window| (reached..self.serving.context_length).contains(window));
        let gap = |size| format!("the sliding window of {size} tokens, since {reached} were run");
        let inputs = "a text, by prefill and decode against the forward pass";
        Ok(Verified {
            calls: generated.calls,
            error,
            quantized: Vec::new(),
            perplexity,
            gaps: Vec::from_iter(window.map(gap)),
            runtimes: Some(self.check_on_runtimes(file, generated)?),
            framework: None,
            inputs,
            noise_inputs: inputs,
        })
    }
}

impl DecoderCheck<'_> {
    /// The logits of the first of `passages`, and the perplexity on all.
    fn score(&self, forward: &Ir, passages: &[Vec<i64>]) -> Result<(Tensor, f64), Error> {
        let run = |passage: &Vec<i64>| {
            let tokens = Tensor::from_values(DType::I32, &[1, passage.len()], passage.clone())?;
            Ok(Interpreter::new(forward).run(Decoder::FORWARD, &[tokens])?[0].computed())
        };
        let mut losses = Vec::new();
        let mut first = None;
        for passage in passages {
            self.check_goes_on()?;
            let logits = run(passage).map_err(|error| self.unverifiable(error))?;
            for (at, &next) in passage[1..].iter().enumerate() {
                let loss = loss(row(&logits, at), next as usize);
                losses.push(loss.map_err(|error| self.unverifiable(error.into()))?);
            }
            first.get_or_insert(logits);
        }
        let mean = losses.iter().sum::<f64>() / losses.len() as f64;
        Ok((first.expect("a text has a passage"), mean.exp()))
    }

    fn accept(&self, perplexity: Perplexity) -> Result<Perplexity, Error> {
        let is_sound = perplexity.quantized <= RUINOUS * perplexity.float;
        if is_sound || self.options.quantization.min_snr == Some(f64::NEG_INFINITY) {
            return Ok(perplexity);
        }
        let cause = "quantization. Choose a wider mode, or pass a text as `calibration`; \
            `min_snr` off writes the model anyway";
        Err(self.mismatch(format!("its perplexity is {perplexity}"), cause))
    }

    fn generate(&self, program: &Ir) -> Result<Generated, Error> {
        let mut generated = Generated::default();
        for &length in &self.serving.prefill_lengths {
            let mut session = Session::new(program);
            for (key, count) in self.plan(length) {
                self.check_goes_on()?;
                let position = session.position;
                let step = session.feed(&key, &self.passages[0][position..][..count]);
                let step =
                    step.map_err(|error| self.mismatch(format!("{key} fails: {error}"), DECODER))?;
                let logits = session.output("logits").map(|logits| (position, logits.to_vec()));
                generated.last[usize::from(logits.is_some())] =
                    (!self.options.runtimes.is_empty()).then_some(step);
                generated.predictions.extend(logits);
                generated.calls += 1;
            }
        }
        Ok(generated)
    }

    /// Signatures, each with the number of its tokens. As in a chat, the prefill of `length` starts past position 0 and
    /// is padded, where there is room for that.
    fn plan(&self, length: usize) -> impl Iterator<Item = (String, usize)> {
        let context = self.serving.context_length;
        let room = context.min(self.passages[0].len());
        let before = usize::from(length < context && room > 2);
        let count = (length - 1).min(room.saturating_sub(before + STEPS)).max(1);
        let decodes = |steps| std::iter::repeat_n((Serving::DECODE_KEY.to_owned(), 1), steps);
        let after = STEPS.min(room - before - count);
        decodes(before).chain([(Serving::prefill_key(length), count)]).chain(decodes(after))
    }

    /// How far the predictions are from the rows of `logits`, unless that is more than is `allowed`.
    fn compare(
        &self,
        generated: &Generated,
        logits: &Tensor,
        allowed: f64,
        cause: &'static str,
    ) -> Result<f64, Error> {
        let pairs =
            generated.predictions.iter().map(|(at, found)| [row(logits, *at), found.clone()]);
        let error = relative_error(pairs);
        if error <= allowed {
            return Ok(error);
        }
        let symptom = format!(
            "prefill and decode are off the forward pass by {error:.1e} of the logits' spread, and may be by {allowed:.1e}"
        );
        Err(self.mismatch(symptom, cause))
    }

    /// Fails if a runtime's outputs are not the interpreter's. Quantized ones must only not be ruined.
    fn check_on_runtimes(
        &self,
        file: &Bytes,
        generated: Generated,
    ) -> Result<Vec<RuntimeCheck>, Error> {
        let allowed =
            if self.float.is_some() { 10_f64.powf(-RUINED_BELOW / 20.0) } else { TOLERANCE };
        let interpreted_in = generated.last.iter().flatten().map(|step| step.time).sum();
        let steps = generated.last.into_iter().flatten();
        let (calls, expected): (_, Vec<_>) =
            steps.map(|step| (step.invocation, step.results)).unzip();
        let trial = Trial { file, calls, interpreted_in, stop: self.options.stop.as_deref() };
        check_each(self.path, self.options, |runtime| {
            let found = trial.run_on(runtime)?;
            let pairs = zip(expected.iter().flatten(), found.iter().flatten());
            let errors = pairs
                .map(|(expected, found)| relative_error([[expected.to_vec(), found.to_vec()]]));
            match errors.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0) {
                error if error <= allowed => Ok(Finding::Matches(error)),
                error => Err(RuntimeError::Failed(format!(
                    "an output is off by {error:.1e} of its spread"
                ))),
            }
        })
    }

    fn check_goes_on(&self) -> Result<(), Error> {
        if self.progress.is_stopped() { Err(Error::Stopped) } else { Ok(()) }
    }

    fn unverifiable(&self, error: Diagnostic) -> Error {
        Error::Unverifiable { path: self.path.to_owned(), errors: error.into() }
    }

    fn mismatch(&self, symptom: String, stage: &'static str) -> Error {
        mismatch(self.path, symptom, None, stage)
    }
}

/// The logits that follow the token at position `at`.
fn row(logits: &Tensor, at: usize) -> Vec<f32> {
    let row = Term::from(logits.clone()).slice_axis(1, Span::at(at, 1));
    row.and_then(|row| Ok(row.tensor()?.to_vec()))
        .expect("the forward pass has a row for each token")
}

/// The negative logarithm of the probability that `logits` give `token`.
fn loss(logits: Vec<f32>, token: usize) -> tensor::Result<f64> {
    let logits = Term::from(Tensor::vector(DType::F32, logits)).convert(DType::F64)?;
    Ok(-logits.log_softmax(0)?.tensor()?.to_vec::<f64>()[token])
}

/// The spread of the errors over that of the expected numbers, in pairs of expected and found rows. Each row counts
/// about its own mean, since an offset of all logits changes no probability.
fn relative_error(rows: impl IntoIterator<Item = [Vec<f32>; 2]>) -> f64 {
    let energy = |row: Vec<f64>| {
        let mean = row.iter().sum::<f64>() / row.len() as f64;
        row.iter().map(|x| (x - mean).powi(2)).sum::<f64>()
    };
    let mut signal = f64::MIN_POSITIVE;
    let mut noise = 0.0;
    for [expected, found] in rows {
        if expected.len() != found.len() {
            return f64::INFINITY;
        }
        noise +=
            energy(zip(&expected, found).map(|(&right, own)| f64::from(own - right)).collect());
        signal += energy(expected.into_iter().map(f64::from).collect());
    }
    (noise / signal).sqrt()
}
