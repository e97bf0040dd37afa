//! The frequencies of rotary embedding, with the scalings that stretch it to longer contexts.

use std::f64::consts::TAU;
use std::iter::zip;

use crate::Result;
use crate::config::MAX_POSITIONS;
use crate::family::{EXPORT, Family, Windows};
use crate::files::Object;

#[derive(Clone, Debug)]
pub(crate) struct Rope {
    /// In radians per position.
    pub(crate) frequencies: Vec<f32>,
    /// What queries and keys are multiplied by.
    pub(crate) gain: f64,
    /// In a longer text `transformers` takes other frequencies for all positions, which a cache cannot follow.
    pub(crate) reach: usize,
}

/// The rotary embeddings of the layers with full attention and of those with a sliding window.
pub(crate) struct Ropes {
    pub(crate) full: Rope,
    pub(crate) sliding: Rope,
}

/// What the top of the config says, which a scaling's own keys build on.
struct Context {
    depth: usize,
    max_positions: usize,
    /// The context that the model had before it was stretched.
    original: Option<usize>,
    /// The share of each head that turns, in the families where that may be less than all.
    share: Option<f64>,
}

impl Ropes {
    /// `transformers` 5 writes `rope_parameters`, and earlier versions `rope_theta` and `rope_scaling`.
    pub(crate) fn read(
        keys: &mut Object,
        family: &Family,
        depth: usize,
        max_positions: usize,
    ) -> Result<Self> {
        let context = Context {
            depth,
            max_positions,
            original: keys.size("original_max_position_embeddings", MAX_POSITIONS)?,
            share: keys.positive("partial_rotary_factor")?,
        };
        let base = keys.positive("rope_theta")?;
        let scaling = keys.object("rope_scaling")?.filter(|scaling| !scaling.entries.is_empty());
        let mut parameters = keys.object_or_empty("rope_parameters")?;
        if family.windows != Windows::Interleaved {
            let rope = Rope::read(scaling.unwrap_or(parameters), base, &context)?;
            return Ok(Self { full: rope.clone(), sliding: rope });
        }
        let mut full = parameters.object_or_empty("full_attention")?;
        full.entries.extend(scaling.into_iter().flat_map(|scaling| scaling.entries));
        let sliding = parameters.object_or_empty("sliding_attention")?;
        parameters.finish(|_, _| false)?;
        Ok(Self {
            full: Rope::read(full, base, &context)?,
            sliding: Rope::read(sliding, keys.positive("rope_local_base_freq")?, &context)?,
        })
    }
}

impl Rope {
    fn read(mut keys: Object, base: Option<f64>, context: &Context) -> Result<Self> {
        let older: Option<String> = keys.take("type")?;
        let kind = keys.take("rope_type")?.or(older).unwrap_or_else(|| "default".to_owned());
        let base = keys.positive("rope_theta")?.or(base);
        let base = base.ok_or_else(|| keys.invalid("rope_theta", "is null"))?;
        let share = keys.positive("partial_rotary_factor")?.or(context.share).unwrap_or(1.0);
        let channels = (context.depth as f64 * share) as usize;
        let may_be_partial = context.share.is_some();
        if share > 1.0 || share < 1.0 && !may_be_partial || channels < 2 || channels % 2 == 1 {
            let problem =
                format!("is {share}, which would turn {channels} of {} channels", context.depth);
            return Err(keys.unsupported("partial_rotary_factor", problem).help(EXPORT));
        }
        let exponents = (0..channels).step_by(2).map(|channel| channel as f64 / channels as f64);
        let mut frequencies = Vec::from_iter(exponents.map(|exponent| base.powf(-exponent)));
        let own = keys.size("original_max_position_embeddings", MAX_POSITIONS)?;
        let original = context.original.or(own).unwrap_or(context.max_positions);
        let mut scaling = Scaling { keys, original: original as f64, context };

        let (gain, reach) = match kind.as_str() {
            "default" => (1.0, usize::MAX),
            "linear" => (scaling.linear(&mut frequencies)?, usize::MAX),
            "dynamic" => scaling.required("factor").map(|_| (1.0, context.max_positions))?,
            "llama3" => (scaling.llama3(&mut frequencies)?, usize::MAX),
            "yarn" if !may_be_partial => (scaling.yarn(&mut frequencies, base)?, usize::MAX),
            // Phi-3 has had all three names for it.
            "longrope" | "su" | "yarn" => (scaling.longrope(&mut frequencies)?, original),
            _ => {
                let error = scaling
                    .keys
                    .unsupported("rope_type", format!("is {kind:?}, an unknown scaling"));
                return Err(error.help(format!(
                    "the known ones are linear, dynamic, llama3, yarn and longrope. For any other, {EXPORT}"
                )));
            }
        };
        let frequencies = Vec::from_iter(frequencies.into_iter().map(|frequency| frequency as f32));
        if !frequencies.iter().all(|frequency| frequency.is_finite()) || !gain.is_finite() {
            return Err(scaling
                .keys
                .invalid("rope_type", "has parameters that give no finite rotation"));
        }
        scaling.keys.finish(|key, _| key == "finetuned")?;
        Ok(Self { frequencies, gain, reach })
    }
}

/// Each of its methods changes the frequencies, and gives the gain.
struct Scaling<'a> {
    keys: Object,
    original: f64,
    context: &'a Context,
}

impl Scaling<'_> {
    fn required(&mut self, key: &str) -> Result<f64> {
        self.keys.positive(key)?.ok_or_else(|| self.keys.invalid(key, "is missing"))
    }

    /// How many times longer the context has become.
    fn stretch(&mut self) -> Result<f64> {
        Ok(self
            .keys
            .positive("factor")?
            .unwrap_or(self.context.max_positions as f64 / self.original))
    }

    /// Position interpolation (Chen et al., 2023).
    fn linear(&mut self, frequencies: &mut [f64]) -> Result<f64> {
        let factor = self.required("factor")?;
        frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
        Ok(1.0)
    }

    /// Channels that turn few times in the original context are interpolated, and those that turn often are kept.
    fn llama3(&mut self, frequencies: &mut [f64]) -> Result<f64> {
        let factor = self.required("factor")?;
        let few = self.required("low_freq_factor")?;
        let many = self.required("high_freq_factor")?;
        for frequency in frequencies {
            let turns = self.original * *frequency / TAU;
            let kept = ((turns - few) / (many - few)).clamp(0.0, 1.0);
            *frequency *= kept + (1.0 - kept) / factor;
        }
        Ok(1.0)
    }

    /// YaRN (Peng et al., 2023), which blends likewise but by the channel's number.
    fn yarn(&mut self, frequencies: &mut [f64], base: f64) -> Result<f64> {
        let factor = self.stretch()?;
        let count = frequencies.len() as f64;
        let original = self.original;
        let channel_of = |turns: f64| count * (original / (turns * TAU)).ln() / base.ln();
        let mut first = channel_of(self.keys.positive("beta_fast")?.unwrap_or(32.0));
        let mut last = channel_of(self.keys.positive("beta_slow")?.unwrap_or(1.0));
        if self.keys.take("truncate")?.unwrap_or(true) {
            first = first.floor();
            last = last.ceil();
        }
        let first = first.max(0.0);
        let last = last.min(2.0 * count - 1.0);
        let span = if first == last { 1e-3 } else { last - first };
        for (channel, frequency) in frequencies.iter_mut().enumerate() {
            let interpolated = ((channel as f64 - first) / span).clamp(0.0, 1.0);
            *frequency *= 1.0 - interpolated + interpolated / factor;
        }

        let temperature = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        let weights = self.keys.take::<f64>("mscale")?.zip(self.keys.take("mscale_all_dim")?);
        let usual = match weights.filter(|&(own, all)| own != 0.0 && all != 0.0) {
            Some((own, all)) => temperature(own) / temperature(all),
            None => temperature(1.0),
        };
        Ok(self.keys.positive("attention_factor")?.unwrap_or(usual))
    }

    /// LongRoPE (Ding et al., 2024), with its factors for texts that fit the original context.
    fn longrope(&mut self, frequencies: &mut [f64]) -> Result<f64> {
        let factors: Vec<f64> = self.keys.need("short_factor")?;
        self.keys.take::<Vec<f64>>("long_factor")?;
        if factors.len() != frequencies.len() {
            let problem =
                format!("has {} entries for {} frequencies", factors.len(), frequencies.len());
            return Err(self.keys.invalid("short_factor", problem));
        }
        zip(frequencies, factors).for_each(|(frequency, factor)| *frequency /= factor);
        let usual = (1.0 + self.stretch()?.max(1.0).ln() / self.original.ln()).sqrt();
        Ok(self.keys.positive("attention_factor")?.unwrap_or(usual))
    }
}
