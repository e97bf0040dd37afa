//! `generation_config.json`: where a reply ends, and how its tokens are drawn.

use std::path::Path;

use serde::Deserialize;

use crate::files::{CONFIG, Object};
use crate::{Result, Tokenizer};

/// How `transformers` generates with a model, unless its caller says otherwise.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Generation {
    /// The tokens that end a reply.
    pub stop_tokens: Vec<u32>,
    /// The tokens that are never drawn.
    pub suppressed_tokens: Vec<u32>,
    /// Without it, the likeliest token is taken.
    pub sampling: Option<Sampling>,
}

/// How a token is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// How many of the likeliest take part, or 0 for all.
    pub top_k: u32,
    /// The share of the probability that those which take part must reach.
    pub top_p: f32,
    /// What the logits are divided by.
    pub temperature: f32,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's number, or a list of those")]
enum Ids {
    One(u32),
    Several(Vec<u32>),
}

impl Generation {
    /// Reads the generation config in `folder`, or else the same keys of `config.json`.
    pub fn read(folder: &Path, tokenizer: &Tokenizer) -> Result<Self> {
        let mut config = Object::read(folder, CONFIG)?.unwrap_or_default();
        let mut keys =
            Object::read(folder, "generation_config.json")?.unwrap_or_else(|| config.clone());
        let mut stop_tokens = match keys.take("eos_token_id")?.or(config.take("eos_token_id")?) {
            Some(Ids::One(id)) => vec![id],
            Some(Ids::Several(ids)) => ids,
            None => Vec::new(),
        };
        // Tuning for chat often changes the tokenizer's end of text, and leaves the config as it was.
        let own = tokenizer.special_tokens.get("eos_token").and_then(|text| tokenizer.id(text));
        stop_tokens.extend(own.filter(|id| !stop_tokens.contains(id)));
        let sampling = Sampling {
            top_k: keys.take::<i64>("top_k")?.map_or(50, |count| count.try_into().unwrap_or(0)),
            top_p: keys.take("top_p")?.unwrap_or(1.0),
            temperature: keys.take("temperature")?.unwrap_or(1.0),
        };
        Ok(Self {
            stop_tokens,
            suppressed_tokens: keys.take("suppress_tokens")?.unwrap_or_default(),
            sampling: (keys.take("do_sample")? == Some(true)).then_some(sampling),
        })
    }
}
