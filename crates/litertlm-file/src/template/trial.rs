//! Renders a few conversations, with a template as `transformers` would and with its translation as LiteRT-LM would.

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind, Value};
use serde_json::json;

use super::SpecialTokens;

pub(super) const REPLY: &str = "Paris, of course.";
/// The instructions that one render may take.
const FUEL: u64 = 100_000;

type Conversation = &'static [(&'static str, &'static str)];

const SYSTEM: (&str, &str) = ("system", "Answer briefly.");
const QUESTION: (&str, &str) = ("user", "What is the capital of France?");
const ANSWER: (&str, &str) = ("assistant", REPLY);
const FOLLOW_UP: (&str, &str) = ("user", " And of \"Österreich\"?\n");
const CONVERSATIONS: [Conversation; 4] = [
    &[QUESTION],
    &[SYSTEM, QUESTION],
    &[QUESTION, ANSWER, FOLLOW_UP],
    &[SYSTEM, QUESTION, ANSWER, FOLLOW_UP],
];

/// The conversations that a template takes, each with its prompt. Some templates refuse a system message.
pub(super) struct Trial(Vec<(Conversation, String)>);

impl Trial {
    pub(super) fn of(source: &str, tokens: &SpecialTokens) -> Result<Self, String> {
        let mut environment = environment();
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", |value: Value, _: Kwargs| to_json(&value));
        let render = |conversation: Conversation| {
            let message =
                |(role, content): &(&str, &str)| json!({ "role": role, "content": content });
            let mut context = json!(tokens.named);
            context["messages"] = conversation.iter().map(message).collect();
            context["add_generation_prompt"] = true.into();
            context["tools"] = json!(null);
            context["documents"] = json!(null);
            let prompt = environment.render_str(source, context)?;
            let start = tokens.start.as_deref().unwrap_or_default();
            Ok::<_, Error>((conversation, prompt.strip_prefix(start).unwrap_or(&prompt).to_owned()))
        };
        let rendered = CONVERSATIONS.map(render);
        match &rendered[..2] {
            [Err(cause), Err(_)] => Err(format!("it fails on a first message ({cause})")),
            _ => Ok(Self(rendered.into_iter().flatten().collect())),
        }
    }

    pub(super) fn prompts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, prompt)| prompt.as_str())
    }

    /// Fails unless `translation` gives the same prompts. Says whether one of them does not start with its history.
    pub(super) fn check(&self, translation: &str) -> Result<bool, String> {
        let mut environment = environment();
        environment.set_keep_trailing_newline(true);
        environment.add_test("none", |value: Value| value.is_undefined());
        environment.add_filter("tojson", |value: Value| to_json(&value));
        environment.add_filter("lstrip", |text: &str, set: Option<&str>| {
            text.trim_start_matches(is_in(set)).to_owned()
        });
        environment.add_filter("rstrip", |text: &str, set: Option<&str>| {
            text.trim_end_matches(is_in(set)).to_owned()
        });
        let render = |conversation: &[(&str, &str)], add_generation_prompt: bool| {
            let message = |(role, text): &(&str, &str)| json!({ "role": role, "content": [{ "type": "text", "text": text }] });
            let messages = Vec::from_iter(conversation.iter().map(message));
            let context =
                json!({ "messages": messages, "add_generation_prompt": add_generation_prompt });
            environment.render_str(translation, context).map_err(|cause| cause.to_string())
        };
        let mut rewrites_history = false;
        for (conversation, expected) in &self.0 {
            let found = render(conversation, true)?;
            if found != *expected {
                return Err(format!("it would give {found:?} in place of {expected:?}"));
            }
            if let [history @ .., FOLLOW_UP] = conversation {
                rewrites_history |= !found.starts_with(&render(history, false)?);
            }
        }
        Ok(rewrites_history)
    }
}

/// What both have.
fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.add_function("strftime_now", |format: String| format);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment
}

fn to_json(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// The characters that Python's `strip` removes for this argument.
fn is_in(set: Option<&str>) -> impl Fn(char) -> bool {
    move |c| set.map_or(c.is_whitespace(), |set| set.contains(c))
}
