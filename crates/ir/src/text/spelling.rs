//! Identifiers, strings and lists as the text spells them.

use std::fmt::{self, Display, Write};

use crate::Symbol;

pub(super) fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_'
}

pub(super) fn continues_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

/// Displays bytes as a string literal.
pub struct Quoted<T>(pub T);

impl<T: AsRef<[u8]>> Display for Quoted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for &byte in self.0.as_ref() {
            match byte {
                b'\\' => f.write_str("\\\\")?,
                b' '..=b'~' if byte != b'"' => f.write_char(byte.into())?,
                _ => write!(f, "\\{byte:02X}")?,
            }
        }
        f.write_char('"')
    }
}

/// Displays a name bare if it is an identifier, and quoted otherwise.
pub(crate) struct Name<'a>(pub(crate) &'a str);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare =
            self.0.bytes().next().is_some_and(starts_word) && self.0.bytes().all(continues_word);
        if bare { f.write_str(self.0) } else { Quoted(self.0).fmt(f) }
    }
}

/// Displays items with commas between.
pub struct List<I>(pub I);

impl<I: IntoIterator<Item: Display> + Clone> Display for List<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.clone().into_iter().enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

/// Whatever looks like a symbol in the text of an opaque attribute.
pub(crate) fn symbols_in(text: &str) -> impl Iterator<Item = Symbol> {
    text.split('@').skip(1).filter_map(|rest| match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next().map(Symbol::new),
        None => rest.split(|c| !u8::try_from(c).is_ok_and(continues_word)).next().map(Symbol::new),
    })
}
