//! `tokenizer.json`, with the special tokens and the chat template that go with it.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use tensorkiln_ir::Diagnostic;
use tokenizers::EncodeOptions;

use crate::Result;
use crate::files::{self, Object};

const FILE: &str = "tokenizer.json";

/// Turns text into tokens as `transformers` does.
pub struct Tokenizer {
    encoder: tokenizers::Tokenizer,
    /// What `tokenizer.json` holds, without the truncation and padding that training may have left in it.
    pub definition: String,
    /// The token that it puts before every text, if there is one.
    pub start_token: Option<u32>,
    /// The text of each token that has a role, by names such as `eos_token`.
    pub special_tokens: BTreeMap<String, String>,
    /// The Jinja template that makes a prompt of messages.
    pub chat_template: Option<String>,
}

impl Tokenizer {
    /// Reads the tokenizer of the model in `folder`.
    pub fn open(folder: &Path) -> Result<Self> {
        let mut file = Object::read(folder, FILE)?.ok_or_else(|| {
            Diagnostic::invalid(format!("this folder has no {FILE}"))
                .help("write it with transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)")
        })?;
        file.entries.extend(["truncation", "padding"].map(|key| (key.to_owned(), Value::Null)));
        let definition = Value::Object(file.entries).to_string();
        let encoder = tokenizers::from_str(&definition).map_err(unusable)?;

        let mut config = Object::read(folder, "tokenizer_config.json")?.unwrap_or_default();
        let older = Object::read(folder, "special_tokens_map.json")?.unwrap_or_default();
        let special = |(role, token): (&String, &Value)| {
            let text = token.get("content").unwrap_or(token).as_str()?;
            role.ends_with("_token").then(|| (role.clone(), text.to_owned()))
        };
        let special_tokens =
            older.entries.iter().chain(&config.entries).filter_map(special).collect();
        let chat_template = chat_template(folder, &mut config)?;
        let mut tokenizer =
            Self { encoder, definition, start_token: None, special_tokens, chat_template };
        let plain = tokenizer.tokens("a", false)?;
        let framed = tokenizer.tokens("a", true)?;
        tokenizer.start_token =
            framed.first().copied().filter(|first| Some(first) != plain.first());
        Ok(tokenizer)
    }

    /// The tokens of `text`, without a [`start_token`](Self::start_token).
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokens(text, false)
    }

    /// The text of the token `id`.
    pub fn token(&self, id: u32) -> Option<String> {
        self.encoder.id_to_token(id)
    }

    /// The token whose text is `text`.
    pub fn id(&self, text: &str) -> Option<u32> {
        self.encoder.token_to_id(text)
    }

    fn tokens(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let options = EncodeOptions::default().with_add_special_tokens(add_special_tokens);
        let encodings = self.encoder.encode(text, &options).wait().map_err(unusable)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }
}

fn unusable(cause: tokenizers::Error) -> Diagnostic {
    Diagnostic::invalid(format!("{FILE} cannot be used: {cause}")).help("download it again")
}

/// A file of its own comes before the config, which may list several templates by name.
fn chat_template(folder: &Path, config: &mut Object) -> Result<Option<String>> {
    if let Some(text) = files::text(folder, "chat_template.jinja")? {
        return Ok(Some(text));
    }
    let mut of_processor = Object::read(folder, "chat_template.json")?.unwrap_or_default();
    let text = |template: &Value| template.as_str().map(str::to_owned);
    Ok(match config.take("chat_template")?.or(of_processor.take("chat_template")?) {
        Some(Value::Array(all)) => {
            all.iter().find(|one| one["name"] == "default").and_then(|one| text(&one["template"]))
        }
        other => other.as_ref().and_then(text),
    })
}
