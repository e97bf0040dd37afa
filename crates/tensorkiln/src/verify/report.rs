//! The report of a verification.

use std::fmt;

use tensorkiln_ir::Location;

/// The result of a successful verification.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    /// How many calls were compared, of all signatures.
    pub calls: usize,
    /// The largest error of a float output, relative to its tensor's magnitude. For a quantized model, it is that of
    /// the graph before quantization.
    pub error: f64,
    /// For a quantized model, the quantization noise of each output.
    pub quantized: Vec<OutputNoise>,
    /// For a quantized language model, how well it and the float one predict a text.
    pub perplexity: Option<Perplexity>,
    /// What could not be compared.
    pub gaps: Vec<String>,
    /// The result on each of [`Options::runtimes`](crate::Options::runtimes). It is `None` for StableHLO.
    pub runtimes: Option<Vec<RuntimeCheck>>,
    /// How the source agrees with [`Options::recording`](crate::Options::recording) or
    /// [`Options::framework`](crate::Options::framework).
    pub framework: Option<RuntimeCheck>,
    pub(super) inputs: &'static str,
    /// What the noise was measured on.
    pub(super) noise_inputs: &'static str,
}

/// The perplexity of a language model on a text, before and after quantization. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Perplexity {
    /// The perplexity of the float model.
    pub float: f64,
    /// The perplexity of the quantized model.
    pub quantized: f64,
    /// How many tokens were predicted.
    pub tokens: usize,
}

impl fmt::Display for Perplexity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { float, quantized, tokens } = self;
        let change = 100.0 * (quantized / float - 1.0);
        write!(f, "{quantized:.2} on {tokens} tokens, against {float:.2} in floats ({change:+.1}%)")
    }
}

/// The quantization noise of one output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutputNoise {
    /// The key of its signature, if it has one.
    pub signature: Option<String>,
    /// Its name.
    pub name: String,
    /// The signal-to-noise ratio in decibels, if it has finite floats.
    pub snr: Option<f64>,
    /// The share of its values that are unchanged.
    pub equal: f64,
    /// How many values that is a share of.
    pub(super) count: usize,
}

/// The check of a file on a real runtime.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuntimeCheck {
    /// The runtime's name.
    pub runtime: String,
    /// The outcome.
    pub finding: Finding,
}

/// The outcome of a check on a runtime that did not fail.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Finding {
    /// The outputs match the source, with this largest error relative to a tensor's magnitude.
    Matches(f64),
    /// The file is quantized, and its outputs have this noise.
    Noise(Vec<OutputNoise>),
    /// The check was skipped, for this reason.
    Skipped(String),
}

/// How a written file differs from its source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mismatch {
    /// The first output that differs and by how much, or why the file does not run.
    pub symptom: String,
    /// The step that went wrong, if it is one of a pass.
    pub culprit: Option<Culprit>,
    /// What went wrong otherwise.
    pub(super) stage: &'static str,
}

/// The first step of a conversion after which the outputs are wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Culprit {
    /// The name of the pass.
    pub pass: &'static str,
    /// The name of the rule, if the pass went wrong in one.
    pub rule: Option<&'static str>,
    /// The kind and origin of the op that gives the first wrong tensor.
    pub op: Option<(&'static str, Location)>,
    /// How that tensor differs.
    pub difference: Option<String>,
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, error, inputs, noise_inputs, .. } = self;
        let is_float = self.quantized.is_empty() && self.perplexity.is_none();
        let subject = if is_float { "the file" } else { "the float graph" };
        let plural = if *calls == 1 { "" } else { "s" };
        write!(f, "verified  {subject} matches the source in {calls} call{plural} on {inputs}, ")?;
        write_error(f, *error)?;
        let has_several =
            self.quantized.windows(2).any(|pair| pair[0].signature != pair[1].signature);
        for noise in &self.quantized {
            write!(f, "\nsnr       {}: {noise} on {noise_inputs}", noise.label(has_several))?;
        }
        self.perplexity.iter().try_for_each(|own| write!(f, "\nperplexity {own}"))?;
        self.framework.iter().try_for_each(|check| write!(f, "\n{check}"))?;
        write!(f, "\nchecked   on the interpreter")?;
        match self.runtimes.as_deref() {
            None => write!(f, " only")?,
            Some([]) => write!(
                f,
                " only; the Python package also uses the real runtime, if ai-edge-litert is installed"
            )?,
            Some(checks) => checks.iter().try_for_each(|check| write!(f, "\n{check}"))?,
        }
        self.gaps.iter().try_for_each(|gap| write!(f, "\nunchecked {gap}"))
    }
}

fn write_error(f: &mut fmt::Formatter<'_>, error: f64) -> fmt::Result {
    match error == 0.0 {
        true => write!(f, "exactly"),
        false => write!(f, "within {error:.1e} of the scale"),
    }
}

impl OutputNoise {
    /// Its name, after the key of its signature if there are several.
    pub(super) fn label(&self, has_several: bool) -> String {
        let key = self.signature.as_ref().filter(|_| has_several).map(|key| format!("{key}/"));
        format!("{}{}", key.unwrap_or_default().escape_debug(), self.name.escape_debug())
    }
}

impl fmt::Display for OutputNoise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.snr.filter(|_| self.equal < 1.0) {
            Some(snr) => write!(f, "{snr:.1} dB"),
            None => write!(f, "{:.1}% of the values are equal", 100.0 * self.equal),
        }
    }
}

impl fmt::Display for RuntimeCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runtime = &self.runtime;
        match &self.finding {
            Finding::Skipped(why) => write!(f, "unchecked on {runtime}: {why}"),
            Finding::Matches(error) => {
                write!(f, "checked   on {runtime}: it matches ")?;
                write_error(f, *error)
            }
            Finding::Noise(outputs) => {
                let measured = outputs.iter().filter(|noise| noise.count > 0);
                let floats = measured.clone().filter_map(|noise| Some((noise.snr?, noise)));
                let others = measured.filter(|noise| noise.snr.is_none());
                let worst = [
                    floats.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, noise)| noise),
                    others.min_by(|a, b| a.equal.total_cmp(&b.equal)),
                ];
                let worst = Vec::from_iter(worst.into_iter().flatten().map(ToString::to_string));
                write!(f, "checked   on {runtime}: at worst {}", worst.join(", and "))
            }
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {}", self.symptom)?;
        let Some(Culprit { pass, rule, op, difference }) = &self.culprit else {
            return write!(f, "  cause: {}", self.stage);
        };
        match rule {
            Some(rule) => write!(f, "  cause: the rule '{rule}' of the pass '{pass}'")?,
            None => write!(f, "  cause: the pass '{pass}'")?,
        }
        if let Some((kind, location)) = op {
            write!(f, "\n  first wrong tensor: the result of '{kind}'")?;
            if location.kind().is_some() {
                write!(f, " at {location}")?;
            }
        }
        difference.iter().try_for_each(|difference| write!(f, ": {difference}"))
    }
}
