//! The accuracy check: compares a quantized program with its source, and names the layers that do the most harm
//! if it fails.

use std::fmt;

use tensorkiln_ir::Ir;
use tensorkiln_ir::tensor::Tensor;

use crate::stream::spill_large;
use crate::{
    Accuracy, Error, LayerNoise, OutputAccuracy, Quantized, Quantizer, RUINED_BELOW, Result,
    Sample, Score, least_accepted, report, samples,
};

const MAX_BLAMED: usize = 5;
/// A layer that does less than this share of the harm of the worst one is not blamed.
const BLAMED_SHARE: f64 = 0.1;
/// A check looks at this many samples first, and may then give up.
const GLANCE: usize = 6;
/// A result that is this many decibels under the goal is not worth measuring in full.
const HOPELESS: f64 = 12.0;
/// Labels meet the default goal if no more than this share is wrong.
const DEFAULT_MISSES: f64 = 0.05;

/// Why a quantized program is of no use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ruin {
    /// The outputs that are under the least ratio.
    pub outputs: Vec<OutputAccuracy>,
    /// The number of samples that were measured.
    pub samples: usize,
    /// The layers that do the most harm, the worst first.
    pub layers: Vec<LayerNoise>,
}

/// How far the best choice of schemes is from a goal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shortfall {
    /// The signal-to-noise ratio that was asked for, in decibels.
    pub wanted: f64,
    /// The ratio of the worst output under the best choice.
    pub best: f64,
    /// The layers that then do the most harm, the worst first.
    pub layers: Vec<LayerNoise>,
}

/// The samples on which a search measures, with what the float program gives for them.
pub(crate) struct Check<'a> {
    quantizer: &'a Quantizer<'a>,
    source: &'a Ir,
    samples: Vec<Sample>,
    is_held_out: Vec<bool>,
    expected: Vec<Vec<Tensor>>,
}

pub(crate) fn is_hopeless(decibels: f64, goal: f64) -> bool {
    decibels < RUINED_BELOW.min(goal - HOPELESS)
}

impl<'a> Check<'a> {
    pub(crate) fn new(quantizer: &'a Quantizer<'a>, source: &'a Ir) -> Result<Self> {
        let (samples, is_held_out) = quantizer.check_samples(source);
        let expected =
            quantizer.outputs(&samples::materialized(source, quantizer.backend), &samples)?;
        Ok(Self { quantizer, source, samples, is_held_out, expected })
    }

    /// The ratio of the worst output of `ir`, on all these samples or on those that were held out, whichever is lower.
    /// With `may_give_up`, one that is far from the `goal` is only estimated from the first few.
    pub(crate) fn decibels(&self, ir: &Ir, goal: f64, may_give_up: bool) -> Result<f64> {
        let ir = &samples::materialized(ir, self.quantizer.backend);
        // A stream cannot go on where it stopped.
        let glance = if may_give_up && !self.quantizer.is_stream(ir) { GLANCE } else { usize::MAX };
        let (first, rest) = self.samples.split_at(glance.min(self.samples.len()));
        let mut found = Vec::new();
        for part in [first, rest].into_iter().filter(|part| !part.is_empty()) {
            if let Some(estimate) = self.hopeless_estimate(&found, goal) {
                return Ok(estimate);
            }
            match self.quantizer.outputs(ir, part) {
                // A loop may no longer end.
                Err(Error::Sample { .. }) => return Ok(f64::NEG_INFINITY),
                more => found.extend(more?),
            }
        }
        Ok(self.worst(&found, goal))
    }

    /// The likely ratio, if the noise `found` on the first samples alone misses the `goal`, and the rest would make it
    /// hopeless. It is set against the signal of all samples, since the first may be faint, as silence is.
    fn hopeless_estimate(&self, found: &[Vec<Tensor>], goal: f64) -> Option<f64> {
        let share = found.len() as f64 / self.samples.len() as f64;
        let at_most = (share > 0.0).then(|| self.worst(found, goal))?;
        let likely = at_most + 10.0 * share.log10();
        (at_most < goal && is_hopeless(likely, goal)).then_some(likely)
    }

    /// Samples past those for which outputs are `found` count as free of noise.
    fn worst(&self, found: &[Vec<Tensor>], goal: f64) -> f64 {
        let decibels = |output: OutputAccuracy| match output.score {
            // Misses grow as the noise's amplitude does.
            score @ Score::Agreement { .. } if self.quantizer.goal().is_none() => {
                goal - 20.0 * (score.noise() / DEFAULT_MISSES).log10()
            }
            score @ Score::Divergence(_) if self.quantizer.goal().is_none() => {
                -10.0 * score.noise().log10()
            }
            score => score.decibels(),
        };
        let worst = |only_held_out: bool| {
            let counted =
                (0..self.samples.len()).filter(|&at| self.is_held_out[at] || !only_held_out);
            let calls = counted.map(|at| {
                let expected = &self.expected[at];
                (&self.samples[at], [&expected[..], found.get(at).unwrap_or(expected)])
            });
            let accuracy = Accuracy::between(self.source, self.quantizer.backend, calls, false);
            accuracy.outputs.into_iter().map(decibels).fold(f64::INFINITY, f64::min)
        };
        worst(false).min(worst(true))
    }
}

impl Quantizer<'_> {
    /// Measures `written`, the final form of `quantized`, on samples from all over the set. `source` gives the
    /// right outputs for each. It is an error if one is under the [`least_accepted`].
    pub fn judge(
        &self,
        quantized: &Quantized,
        written: &Ir,
        source: impl FnOnce(&[Sample]) -> Result<Vec<Vec<Tensor>>>,
    ) -> Result<Accuracy> {
        let exact = &quantized.exact;
        let (samples, _) = self.check_samples(exact);
        (self.progress)("measuring", 0, samples.len())?;
        let expected = Vec::from_iter(source(&samples)?.into_iter().map(spill_large));
        let found = self.outputs(&samples::materialized(written, self.backend), &samples).map_err(
            |error| match error {
                Error::Sample { cause, .. } => Error::Broken(cause),
                other => other,
            },
        )?;
        let calls = (0..samples.len()).map(|at| (&samples[at], [&expected[at][..], &found[at]]));
        let accuracy = Accuracy::between(exact, self.backend, calls, true);

        let least = least_accepted(self.min_snr);
        let mut outputs = accuracy.outputs.clone();
        outputs.retain(|output| output.score.decibels() < least);
        if outputs.is_empty() {
            return Ok(accuracy);
        }
        let layers = self.blame(quantized)?;
        Err(Error::Ruined(Box::new(Ruin { outputs, samples: samples.len(), layers })))
    }

    /// The few layers that do the most harm.
    pub(crate) fn blame(&self, quantized: &Quantized) -> Result<Vec<LayerNoise>> {
        let report = report::measure(self, quantized, &self.gradient_samples(&quantized.exact))?;
        let ranked = report.by_harm();
        let least = ranked.first().map_or(0.0, |worst| worst.harm * BLAMED_SHARE);
        let blamed = ranked.into_iter().take_while(|layer| layer.harm > least);
        Ok(blamed.take(MAX_BLAMED).cloned().collect())
    }
}

fn write_layers(f: &mut fmt::Formatter<'_>, role: &str, layers: &[LayerNoise]) -> fmt::Result {
    layers.iter().try_for_each(|layer @ LayerNoise { name, kind, scheme, .. }| {
        let alone = layer.output_snr();
        writeln!(
            f,
            "  {role}: {name:?}, a {kind} in {scheme}, which alone leaves about {alone:.1} dB"
        )
    })
}

impl fmt::Display for Ruin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for OutputAccuracy { name, score, .. } in &self.outputs {
            writeln!(f, "  output {name:?}: {score} on {} samples", self.samples)?;
        }
        write_layers(f, "to blame", &self.layers)
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { wanted, best, layers } = self;
        writeln!(
            f,
            "{wanted} dB is out of reach, so nothing was written:\n  at best the worst output has {best:.1} dB"
        )?;
        write_layers(f, "in the way", layers)
    }
}
