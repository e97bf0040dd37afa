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
    /// Translates `source`, and tries the result on a few conversations.
    pub fn translate(source: &str, tokens: &SpecialTokens) -> Result<Self, Diagnostic> {
        Self::try_translate(source, tokens).map_err(|cause| {
            Diagnostic::unsupported(format!("the chat template cannot run on LiteRT-LM: {cause}"))
                .help("put a plainer one in chat_template.jinja, or write a .tflite file")
        })
    }

    fn try_translate(source: &str, tokens: &SpecialTokens) -> Result<Self, String> {
        let source = plain_jinja(source);
        let body = Printer::translate(&source)?;
        let helpers = if body.indents_json { INDENTED_JSON } else { "" };
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let closed_by = |stop: &str| {
            let named = tokens.named.iter().map(|(name, text)| (name.as_str(), text.as_str()));
            let start = tokens.start.as_deref().unwrap_or_default();
            let settings: String = named
                .filter(|(name, _)| is_name(name) && source.contains(name))
                .chain([("litertlm_start", start), ("litertlm_stop", stop)])
                .map(|(name, text)| format!("{{%- set {name} = {} -%}}\n", quoted(text)))
                .collect();
            [&settings, helpers, PROLOGUE, &body.text, EPILOGUE].concat()
        };
        let rest = trial::after_reply(&closed_by(""))?;
        let stop = tokens.stops.iter().find(|&stop| rest.matches(stop).count() == 1);
        let text = closed_by(stop.map_or("", String::as_str));
        Ok(Self { rewrites_history: trial::rewrites_history(&text), text })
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
