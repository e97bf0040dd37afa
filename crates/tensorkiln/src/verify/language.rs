//! Checks a language model: prefill and decode must predict what the plain forward pass does, which has no cache.

use std::fmt::Display;
use std::iter::zip;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tensorkiln_hf_import::Serving;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{self, Bytes, DType, Dim, Span, Tensor, Term};
use tensorkiln_ir::{Diagnostic, Interpreter, Ir};

use super::report::{Finding, Mismatch, Perplexity, RuntimeCheck, Verified};
use super::{Check, Invocation, RuntimeError, Trial};
use crate::{Error, GraphSummary, Options};

/// How far logits in floats may be off, as a share of their spread.
const TOLERANCE: f64 = 1e-3;
/// Kernels round their inputs in their own ways. So a quantized file may have this many times the error that the
/// quantized forward pass has.
const ROUNDING: f64 = 2.0;
/// A model whose perplexity grows by this factor counts as ruined.
const RUINOUS: f64 = 2.0;
/// The tokens that are decoded after each prefill.
const STEPS: usize = 2;
/// What LiteRT-LM's mask adds to the scores that do not count.
const MASKED: f32 = -0.7 * f32::MAX;

/// A converted decoder that is to be checked.
pub(crate) struct Decoded<'a> {
    pub(crate) path: &'a Path,
    pub(crate) options: &'a Options,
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
    /// The last prefill and the last decode, each with its outputs.
    last: [Option<(Invocation, Vec<Tensor>)>; 2],
    calls: usize,
    time: Duration,
}

impl Check for Decoded<'_> {
    fn verify(&self, file: &Bytes) -> Result<Verified, Error> {
        let written = tensorkiln_tflite_file::read(file).map_err(|why| {
            self.mismatch(format!("it cannot be read: {why}"), "writing the file")
        })?;
        let (expected, float_loss) =
            self.score(self.forward, if self.float.is_some() { usize::MAX } else { 1 })?;
        if !float_loss.is_finite() {
            return Err(self
                .unverifiable(Diagnostic::invalid("the source gives logits that are not finite")));
        }
        let mut generated = self.generate(self.float.unwrap_or(&written))?;
        let error = generated.error(&expected);
        if error.is_nan() || error > TOLERANCE {
            let symptom = format!(
                "prefill and decode differ from the forward pass by {error:.1e} of the logits' spread"
            );
            return Err(self.mismatch(symptom, "the conversion of the decoder"));
        }

        let mut allowed = TOLERANCE;
        let mut perplexity = None;
        if let Some(forward) = self.quantized_forward {
            let (rounded, loss) = self.score(forward, usize::MAX)?;
            let tokens = self.passages.iter().map(|passage| passage.len() - 1).sum();
            perplexity = Some(self.accept(Perplexity {
                float: float_loss.exp(),
                quantized: loss.exp(),
                tokens,
            })?);
            generated = self.generate(&written)?;
            let rows = generated
                .predictions
                .iter()
                .map(|&(at, _)| [row(&expected, at), row(&rounded, at)]);
            allowed += ROUNDING * relative_error(rows);
            let error = generated.error(&expected);
            if error.is_nan() || error > allowed {
                let symptom = format!(
                    "its logits are off by {error:.1e} of their spread, and its weights explain {allowed:.1e}"
                );
                return Err(self.mismatch(symptom, "quantizing the prefill and decode signatures"));
            }
        }
        let reached = generated.predictions.iter().map(|&(at, _)| at + 1).max().unwrap_or(0);
        let window =
            self.window.filter(|window| (reached..self.serving.context_length).contains(window));
        let inputs = "a text, by prefill and decode against the forward pass";
        Ok(Verified {
            calls: generated.calls,
            error,
            quantized: Vec::new(),
            perplexity,
            gaps: Vec::from_iter(window.map(|size| {
                format!("the sliding window of {size} tokens, since {reached} were run")
            })),
            runtimes: Some(self.check_on_runtimes(file, generated, allowed)?),
            framework: None,
            inputs,
            noise_inputs: inputs,
        })
    }
}

impl Decoded<'_> {
    /// The logits of the first passage, and the mean negative log-likelihood of the tokens of the first `count`.
    fn score(&self, forward: &Ir, count: usize) -> Result<(Tensor, f64), Error> {
        let mut losses = Vec::new();
        let mut first = None;
        for passage in self.passages.iter().take(count) {
            self.check_goes_on()?;
            let run = || {
                let tokens = Tensor::from_values(DType::I32, &[1, passage.len()], passage.clone())?;
                Ok::<_, Diagnostic>(
                    Interpreter::new(forward).run("forward", &[tokens])?[0].computed(),
                )
            };
            let logits = run().map_err(|error| self.unverifiable(error))?;
            losses.extend(
                passage[1..]
                    .iter()
                    .enumerate()
                    .map(|(at, &next)| loss(&row(&logits, at), next as usize)),
            );
            first.get_or_insert(logits);
        }
        Ok((first.expect("a text has a passage"), losses.iter().sum::<f64>() / losses.len() as f64))
    }

    fn accept(&self, perplexity: Perplexity) -> Result<Perplexity, Error> {
        let is_sound = perplexity.quantized < RUINOUS * perplexity.float;
        if is_sound || self.options.quantization.min_snr == Some(f64::NEG_INFINITY) {
            return Ok(perplexity);
        }
        let cause = "quantization. Choose a wider mode, or pass a text as `calibration`; `min_snr` off writes the model anyway";
        Err(self.mismatch(format!("its perplexity is {perplexity}"), cause))
    }

    /// Each prefill signature takes a prompt that starts past position 0 and does not fill it, as in a chat.
    fn generate(&self, program: &Ir) -> Result<Generated, Error> {
        let tokens = &self.passages[0];
        let context = self.serving.context_length;
        let mut generated = Generated::default();
        for &length in &self.serving.prefill_lengths {
            let first = usize::from(length < context);
            let end = (first + length - usize::from(length > 1))
                .min(tokens.len().min(context).saturating_sub(STEPS))
                .max(first);
            let decode = |at: usize| (Serving::DECODE_KEY.to_owned(), at..at + 1);
            let calls = (0..first).map(decode).chain([(Serving::prefill_key(length), first..end)]);
            let mut caches = Vec::new();
            for (key, span) in calls.chain((end..context.min(end + STEPS)).map(decode)) {
                self.check_goes_on()?;
                let called = generated.call(program, &key, span.start, &tokens[span], &mut caches);
                called.map_err(|error| {
                    self.mismatch(format!("{key} fails: {error}"), "the conversion of the decoder")
                })?;
            }
        }
        Ok(generated)
    }

    /// Fails if a runtime's outputs are further from the interpreter's than the `allowed` error explains.
    fn check_on_runtimes(
        &self,
        file: &Bytes,
        generated: Generated,
        allowed: f64,
    ) -> Result<Vec<RuntimeCheck>, Error> {
        let (calls, expected): (_, Vec<_>) = generated.last.into_iter().flatten().unzip();
        let trial = Trial {
            file,
            calls,
            interpreted_in: generated.time,
            stop: self.options.stop.as_deref(),
        };
        let mut checks = Vec::new();
        for runtime in &self.options.runtimes {
            let name = runtime.name();
            let wrong = |symptom: &dyn Display| {
                self.mismatch(format!("on {name}: {symptom}"), super::runtime::CAUSE)
            };
            let finding = match runtime.run(&trial) {
                Ok(found) if !found.iter().map(Vec::len).eq(expected.iter().map(Vec::len)) => {
                    return Err(wrong(&"it gives another number of outputs"));
                }
                Ok(found) => {
                    let pairs = zip(expected.iter().flatten(), found.iter().flatten());
                    let errors = pairs.map(|(expected, found)| {
                        relative_error([[expected.to_vec(), found.to_vec()]])
                    });
                    match errors.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0) {
                        error if error <= allowed => Finding::Matches(error),
                        error => {
                            return Err(wrong(&format!(
                                "an output is off by {error:.1e} of its spread"
                            )));
                        }
                    }
                }
                Err(RuntimeError::Failed(why)) => return Err(wrong(&why)),
                Err(RuntimeError::Unavailable(why)) => Finding::Skipped(why),
            };
            checks.push(RuntimeCheck { runtime: name.to_owned(), finding });
        }
        Ok(checks)
    }

    fn check_goes_on(&self) -> Result<(), Error> {
        let is_stopped =
            self.options.stop.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
        if is_stopped { Err(Error::Stopped) } else { Ok(()) }
    }

    fn unverifiable(&self, error: Diagnostic) -> Error {
        Error::Unverifiable { path: self.path.to_owned(), errors: error.into() }
    }

    fn mismatch(&self, symptom: String, stage: &'static str) -> Error {
        Error::Mismatch {
            path: self.path.to_owned(),
            mismatch: Box::new(Mismatch { symptom, culprit: None, stage }),
        }
    }
}

impl Generated {
    /// Calls the signature `key` as LiteRT-LM does, on `tokens` from position `start` on.
    fn call(
        &mut self,
        program: &Ir,
        key: &str,
        start: usize,
        tokens: &[i64],
        caches: &mut Vec<(String, Tensor)>,
    ) -> Result<(), Diagnostic> {
        let interface = |function| (function, GraphSummary::of(program, function));
        let mut signatures = Func::all_public(program).into_iter().map(interface);
        let (function, GraphSummary { signature, inputs, outputs }) = signatures
            .find(|(_, own)| own.signature.as_deref() == Some(key))
            .ok_or_else(|| Diagnostic::invalid("there is no such signature"))?;
        let mut arguments = Vec::new();
        for port in inputs {
            let sizes = port.ty.term()?.shape().sizes().unwrap_or_default();
            let count = sizes.iter().product();
            let padded = |numbers: Vec<i64>| {
                Tensor::from_values(
                    DType::I32,
                    &sizes,
                    numbers.into_iter().chain([0].repeat(count)).take(count).collect(),
                )
            };
            let tensor = match (port.name.as_str(), &sizes[..]) {
                ("tokens", _) => padded(tokens.to_vec()),
                ("input_pos", _) => {
                    padded(Vec::from_iter((start as i64..).take(tokens.len().max(1))))
                }
                ("mask", &[.., width]) => {
                    let counts =
                        |at: usize| at / width < tokens.len() && at % width <= start + at / width;
                    let mask = (0..count).map(|at| if counts(at) { 0.0 } else { MASKED });
                    Tensor::from_values(DType::F32, &sizes, mask.collect())
                }
                (name, _) => match caches.iter().find(|(own, _)| own == name) {
                    Some((_, cache)) => Ok(cache.clone()),
                    None => Tensor::scalar(DType::F32, 0.0_f32).splat(&sizes),
                },
            };
            arguments.push((port.name, tensor?));
        }

        let began = Instant::now();
        let name = program.symbol(function).map_or("", |symbol| symbol.as_str());
        let tensors = Vec::from_iter(arguments.iter().map(|(_, tensor)| tensor.clone()));
        let results = Vec::from_iter(
            Interpreter::new(program).run(name, &tensors)?.iter().map(Tensor::computed),
        );
        self.time += began.elapsed();
        self.calls += 1;
        *caches = zip(&outputs, &results)
            .map(|(port, tensor)| (port.name.clone(), tensor.clone()))
            .collect();
        let logits = caches.iter().find(|(name, _)| name == "logits");
        self.predictions.extend(logits.map(|(_, logits)| (start, logits.to_vec())));
        self.last[usize::from(logits.is_some())] =
            Some((Invocation { signature, inputs: arguments, outputs }, results));
        Ok(())
    }

    /// How far the predictions are from the rows of `logits`.
    fn error(&self, logits: &Tensor) -> f64 {
        relative_error(self.predictions.iter().map(|(at, found)| [row(logits, *at), found.clone()]))
    }
}

/// The logits that follow the token at position `at`.
fn row(logits: &Tensor, at: usize) -> Vec<f32> {
    let read = || {
        let row =
            Term::from(logits.clone()).slice_axis(1, Span::at(at, 1))?.reshape(&[Dim::UNKNOWN])?;
        Ok::<_, tensor::Error>(row.tensor()?.to_vec())
    };
    read().expect("the forward pass has a row for each token")
}

/// The negative logarithm of the probability that `logits` give `token`.
fn loss(logits: &[f32], token: usize) -> f64 {
    let greatest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - greatest).exp())).sum();
    total.ln() - f64::from(logits[token] - greatest)
}

/// The spread of the errors over that of the expected numbers, in pairs of expected and found rows. Each row counts
/// about its own mean, since an offset of all logits changes no probability.
fn relative_error(rows: impl IntoIterator<Item = [Vec<f32>; 2]>) -> f64 {
    let energy = |row: Vec<f64>| {
        let mean = row.iter().sum::<f64>() / row.len() as f64;
        row.iter().map(|x| (x - mean).powi(2)).sum::<f64>()
    };
    let [mut signal, mut noise] = [f64::MIN_POSITIVE, 0.0];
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
