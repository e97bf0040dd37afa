//! The options of a pass.

use super::parse::split_outside_brackets;
use super::{Pass, PipelineError};

/// An option that a pass takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PassOption {
    /// Its name.
    pub name: &'static str,
    /// What it does, in a line.
    pub help: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Flag,
    Integer,
    Text,
}

impl PassOption {
    /// An option that is `true` or `false`. Named without a value, it is true.
    pub const fn flag(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: Kind::Flag }
    }

    /// An option that is an integer.
    pub const fn integer(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: Kind::Integer }
    }

    /// An option that is any text.
    pub const fn text(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: Kind::Text }
    }
}

/// The options that a pass was given, already checked against their kinds.
#[derive(Clone, Debug, Default)]
pub struct Options(Vec<(&'static str, String)>);

impl Options {
    pub(super) fn parse(pass: &Pass, text: &str) -> Result<Self, PipelineError> {
        let given = split_outside_brackets(text, char::is_whitespace)?;
        given.into_iter().map(|text| parse_one(pass, text)).collect::<Result<_, _>>().map(Self)
    }

    /// The text given for `option`.
    pub fn text(&self, option: PassOption) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| *name == option.name).map(|(_, value)| value.as_str())
    }

    /// Whether `option` is set.
    pub fn flag(&self, option: PassOption) -> bool {
        self.text(option).and_then(parse_flag) == Some(true)
    }

    /// The integer given for `option`.
    pub fn integer(&self, option: PassOption) -> Option<i64> {
        self.text(option)?.parse().ok()
    }
}

fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "" | "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

fn parse_one(pass: &Pass, text: &str) -> Result<(&'static str, String), PipelineError> {
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    let unwrapped = |[open, close]: [char; 2]| value.strip_prefix(open)?.strip_suffix(close);
    let value =
        [['"', '"'], ['\'', '\''], ['{', '}']].into_iter().find_map(unwrapped).unwrap_or(value);
    let Some(option) = pass.options.iter().find(|option| option.name == name) else {
        let known = pass.options.iter().map(|option| option.name).collect();
        return Err(PipelineError::UnknownOption {
            pass: pass.name,
            option: name.to_owned(),
            known,
        });
    };
    let expected = match option.kind {
        Kind::Flag if parse_flag(value).is_none() => "true or false",
        Kind::Integer if value.parse::<i64>().is_err() => "an integer",
        _ => return Ok((option.name, value.to_owned())),
    };
    Err(PipelineError::BadValue { option: option.name, expected, found: value.to_owned() })
}
