//! Renders a few conversations as LiteRT-LM would, so that a template fails here and not on the device.

use minijinja::{Environment, Error, ErrorKind, Value};
use serde_json::json;

/// It is one number, so it is still found if the template changes case or spacing.
const REPLY: &str = "86400";
/// The instructions that one render may take.
const FUEL: u64 = 100_000;

type Message = (&'static str, &'static str);

const SYSTEM: Message = ("system", "Answer briefly.");
const QUESTION: Message = ("user", "How many seconds has a day?");
const ANSWER: Message = ("assistant", REPLY);
const FOLLOW_UP: Message = ("user", "604800");
/// Some templates refuse a system message.
const CONVERSATIONS: [&[Message]; 2] =
    [&[QUESTION, ANSWER, FOLLOW_UP], &[SYSTEM, QUESTION, ANSWER, FOLLOW_UP]];

/// What `template` writes between a reply and the user's answer to that.
pub(super) fn after_reply(template: &str) -> Result<String, String> {
    let [plain, with_system] = CONVERSATIONS.map(|messages| render(template, messages, true));
    let prompt = plain.or_else(|cause| with_system.map_err(|_| cause.to_string()))?;
    let (_, rest) = prompt.split_once(REPLY).ok_or("it leaves the text of a reply out")?;
    Ok(rest.split(FOLLOW_UP.1).next().unwrap_or_default().to_owned())
}

/// Whether some prompt does not start with its history.
pub(super) fn rewrites_history(template: &str) -> bool {
    CONVERSATIONS.into_iter().any(|messages| {
        let history = render(template, &messages[..messages.len() - 1], false);
        render(template, messages, true)
            .is_ok_and(|prompt| !history.is_ok_and(|history| prompt.starts_with(&history)))
    })
}

fn render(
    template: &str,
    messages: &[Message],
    add_generation_prompt: bool,
) -> Result<String, Error> {
    let message = |(role, text): &Message| json!({ "role": role, "content": [{ "type": "text", "text": text }] });
    let messages = Vec::from_iter(messages.iter().map(message));
    environment().render_str(
        template,
        json!({ "messages": messages, "add_generation_prompt": add_generation_prompt }),
    )
}

/// The runtime's, as far as it decides whether a render fails.
fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    environment.add_function("strftime_now", |format: String| format);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment
        .add_filter("tojson", |value: Value| serde_json::to_string(&value).unwrap_or_default());
    environment.add_filter("lstrip", |text: &str, set: Option<&str>| {
        text.trim_start_matches(is_in(set)).to_owned()
    });
    environment.add_filter("rstrip", |text: &str, set: Option<&str>| {
        text.trim_end_matches(is_in(set)).to_owned()
    });
    environment
}

/// The characters that Python's `strip` removes for this argument.
fn is_in(set: Option<&str>) -> impl Fn(char) -> bool {
    move |c| set.map_or(c.is_whitespace(), |set| set.contains(c))
}
