//! Chat templates, translated from the Jinja that `transformers` runs to the one that LiteRT-LM does.
//!
//! The runtime differs in these ways, and a template that it gets as published mostly fails or goes wrong:
//!
//! - It gives a message's content as a list of parts, and leaves `bos_token` and `eos_token` empty.
//! - It has none of Python's methods, and its test `none` is true of undefined values alone.
//! - It adds the start token itself.
//! - It prefills what a render adds to the render of the history. So the history must end where the cache does, with
//!   the stop token, and later messages must not change it.

mod printer;
mod trial;

use std::collections::BTreeMap;

use tensorkiln_ir::Diagnostic;

use printer::{Printer, quoted};
use trial::{REPLY, Trial};

/// What comes before the template's own statements.
const PROLOGUE: &str = include_str!("prologue.jinja");
/// `tojson` with an indent, for templates that need it.
const INDENTED_JSON: &str = include_str!("indented_json.jinja");
/// What follows them.
const EPILOGUE: &str = include_str!("epilogue.jinja");

/// The texts of the tokens that a template deals with.
#[derive(Clone, Debug, Default)]
pub struct SpecialTokens {
    /// By the names that templates use, such as `eos_token`.
    pub named: BTreeMap<String, String>,
    /// The one that the runtime puts first, if the metadata has one.
    pub start: Option<String>,
    /// Those at which the runtime ends a reply.
    pub stops: Vec<String>,
}

/// A chat template for LiteRT-LM.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChatTemplate {
    /// Its source.
    pub text: String,
    /// Whether a new message can change how earlier ones are written, at which the runtime stops with an error.
    pub rewrites_history: bool,
}

impl ChatTemplate {
    /// Translates `source`, and checks on a few conversations that both give the same prompt.
    pub fn translate(source: &str, tokens: &SpecialTokens) -> Result<Self, Diagnostic> {
        Self::try_translate(source, tokens).map_err(|cause| {
            Diagnostic::unsupported(format!("the chat template cannot run on LiteRT-LM: {cause}"))
                .help("put a plainer one in chat_template.jinja, or write a .tflite file")
        })
    }

    fn try_translate(source: &str, tokens: &SpecialTokens) -> Result<Self, String> {
        let source = plain_jinja(source);
        let body = Printer::translate(&source)?;
        let trial = Trial::of(&source, tokens)?;
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let named = tokens.named.iter().filter(|(name, _)| is_name(name) && source.contains(*name));
        let settings = [
            ("litertlm_start", tokens.start.as_deref().unwrap_or_default()),
            ("litertlm_stop", closing_token(&trial, tokens).unwrap_or_default()),
        ];
        let mut text: String = named
            .map(|(name, text)| (name.as_str(), text.as_str()))
            .chain(settings)
            .map(|(name, text)| format!("{{%- set {name} = {} -%}}\n", quoted(text)))
            .collect();
        let helpers = if body.indents_json { INDENTED_JSON } else { "" };
        text.extend([helpers, PROLOGUE, &body.text, EPILOGUE]);
        let rewrites_history = trial.check(&text)?;
        Ok(Self { text, rewrites_history })
    }
}

/// `source` with the line ends that Jinja sees, and without the `generation` blocks of `transformers`, which only
/// mark text for training.
fn plain_jinja(source: &str) -> String {
    let blocks = regex_lite::Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})");
    let replaced = |tag: &regex_lite::Captures| {
        format!("{}{}{}", &tag[1], if tag.get(2).is_some() { "endif" } else { "if true" }, &tag[3])
    };
    blocks
        .expect("the pattern is valid")
        .replace_all(&source.replace("\r\n", "\n"), replaced)
        .into_owned()
}

/// The stop token with which the template closes a reply, if it does.
fn closing_token<'a>(trial: &Trial, tokens: &'a SpecialTokens) -> Option<&'a str> {
    let (_, rest) = trial.prompts().find_map(|prompt| prompt.split_once(REPLY))?;
    let mut stops = tokens.stops.iter().map(String::as_str);
    stops.find(|stop| !stop.is_empty() && rest.trim_start().starts_with(stop))
}
