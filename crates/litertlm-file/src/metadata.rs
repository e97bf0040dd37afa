//! The protobuf `LlmMetadata`, as far as it concerns text.

use std::fmt;

/// How the runtime is to prompt a model, and where to stop.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Metadata {
    /// What the runtime puts before the first prompt of each session, with a chat template or without.
    #[prost(message, optional, tag = "1")]
    pub start_token: Option<Token>,
    /// What ends a reply.
    #[prost(message, repeated, tag = "2")]
    pub stop_tokens: Vec<Token>,
    /// How tokens are drawn, unless the application says otherwise.
    #[prost(message, optional, tag = "4")]
    pub sampler: Option<Sampler>,
    /// The positions that the cache has room for, or 0 if that is not stated.
    #[prost(uint32, tag = "5")]
    pub context_length: u32,
    /// How the runtime reads tool calls out of a reply.
    #[prost(message, optional, tag = "6")]
    pub model_type: Option<ModelType>,
    /// The Jinja template that makes a prompt of messages.
    #[prost(string, optional, tag = "7")]
    pub chat_template: Option<String>,
    /// The parts of a reply that the runtime gives apart from its text.
    #[prost(message, repeated, tag = "8")]
    pub channels: Vec<Channel>,
    /// The tokens that are never drawn.
    #[prost(message, optional, tag = "9")]
    pub suppressed_tokens: Option<TokenIds>,
}

/// One token or several, by their numbers or by their text.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Token {
    #[prost(message, optional, tag = "1")]
    ids: Option<TokenIds>,
    #[prost(string, optional, tag = "2")]
    text: Option<String>,
}

/// The numbers of some tokens.
#[derive(Clone, PartialEq, prost::Message)]
pub struct TokenIds {
    /// Those numbers.
    #[prost(uint32, repeated, tag = "1")]
    pub ids: Vec<u32>,
}

/// How a token is drawn.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Sampler {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint32, tag = "2")]
    top_k: u32,
    #[prost(float, tag = "3")]
    top_p: f32,
    #[prost(float, tag = "4")]
    temperature: f32,
}

/// The family of a model, of which at most one is set.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ModelType {
    #[prost(message, optional, tag = "1")]
    generic: Option<()>,
    #[prost(message, optional, tag = "5")]
    qwen3: Option<()>,
    #[prost(message, optional, tag = "7")]
    qwen2: Option<()>,
}

/// A part of a reply between two marks, such as a model's reasoning.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Channel {
    /// What the application finds it by.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The text that opens it.
    #[prost(string, tag = "2")]
    pub start: String,
    /// The text that closes it.
    #[prost(string, tag = "3")]
    pub end: String,
}

impl From<u32> for Token {
    fn from(id: u32) -> Self {
        Self { ids: Some(TokenIds { ids: vec![id] }), text: None }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ids.as_ref().map(|list| &list.ids[..]) {
            Some([id]) => write!(f, "{id}"),
            Some(ids) => write!(f, "{ids:?}"),
            None => write!(f, "{:?}", self.text.as_deref().unwrap_or_default()),
        }
    }
}

impl Sampler {
    /// Nucleus sampling among the `top_k` likeliest tokens, which is the one kind that every backend has.
    pub fn nucleus(top_k: u32, top_p: f32, temperature: f32) -> Self {
        Self { kind: 2, top_k, top_p, temperature }
    }
}

impl ModelType {
    /// That for the `model_type` of a `config.json`. Were none stated, the runtime would guess one from the tokenizer.
    pub fn of(model_type: &str) -> Self {
        match model_type {
            "qwen2" => Self { qwen2: Some(()), ..Self::default() },
            "qwen3" => Self { qwen3: Some(()), ..Self::default() },
            _ => Self { generic: Some(()), ..Self::default() },
        }
    }
}
