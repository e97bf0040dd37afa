//! The lexer, and the parser's state.

use std::fmt::Display;

use rustc_hash::FxHashMap;

use super::aliases::Extent;
use super::names::Names;
use super::parse_location::LocationAliases;
use super::spelling::{continues_word, starts_word};
use crate::{Attr, Diagnostic, Ir, Location, LocationKind, Registry, Type, intern};

/// How deeply regions, types, attributes and locations may nest. Code that recurses over them
/// relies on this limit.
pub(crate) const MAX_NESTING: usize = 128;

/// The result of parsing.
pub type ParseResult<T> = Result<T, Diagnostic>;

/// Reads text. There is no separate lexer, because what a token is depends on where it stands:
/// `2x3xf32` is five of them. Every method skips white space and comments first.
pub struct Parser<'a> {
    pub(super) registry: &'a Registry,
    pub(super) source: &'a str,
    /// The offset of the next byte to read.
    pub(super) at: usize,
    pub(super) ir: Ir,
    pub(super) names: Names<'a>,
    pub(super) attr_aliases: FxHashMap<&'a str, Attr>,
    pub(super) type_aliases: FxHashMap<&'a str, Type>,
    pub(super) alias_extents: FxHashMap<&'a str, Extent>,
    pub(super) location_aliases: LocationAliases<'a>,
    /// The offset of each resource's value, once one has been asked for.
    pub(super) resources: Option<FxHashMap<String, usize>>,
    file: &'static str,
    line_starts: Vec<usize>,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(registry: &'a Registry, file: &str, source: &'a str) -> Self {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let line_ends = source.match_indices('\n').map(|(end, _)| end + 1);
        let line_starts: Vec<usize> = std::iter::once(0).chain(line_ends).collect();
        Self {
            registry,
            source,
            at: 0,
            ir: Ir::for_dialects(registry.dialects()),
            names: Names::default(),
            attr_aliases: FxHashMap::default(),
            type_aliases: FxHashMap::default(),
            alias_extents: FxHashMap::default(),
            location_aliases: LocationAliases::find(source, &line_starts),
            resources: None,
            file: intern(file),
            line_starts,
            depth: 0,
        }
    }

    /// The program so far, in which a custom form may create the ops that it implies.
    pub fn ir(&mut self) -> &mut Ir {
        &mut self.ir
    }

    /// The offset of the next token.
    pub(super) fn offset(&mut self) -> usize {
        loop {
            let rest = self.source[self.at..].trim_ascii_start();
            self.at = self.source.len() - rest.len();
            if !rest.starts_with("//") {
                return self.at;
            }
            self.at += rest.find(['\n', '\r']).unwrap_or(rest.len());
        }
    }

    pub(super) fn rest(&mut self) -> &'a str {
        &self.source[self.offset()..]
    }

    pub(super) fn location_at(&self, offset: usize) -> Location {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let column = offset - self.line_starts[line - 1] + 1;
        LocationKind::File { file: self.file, line: line as u32, column: column as u32 }.into()
    }

    /// The location of the next token.
    pub fn here(&mut self) -> Location {
        let offset = self.offset();
        self.location_at(offset)
    }

    pub(super) fn fail_at<T>(&self, offset: usize, message: impl Display) -> ParseResult<T> {
        Err(Diagnostic::invalid(message).at(&self.location_at(offset)))
    }

    /// Fails at the next token.
    pub fn fail<T>(&mut self, message: impl Display) -> ParseResult<T> {
        Err(Diagnostic::invalid(message).at(&self.here()))
    }

    /// Fails, saying what should have come next and what came instead.
    pub fn expected<T>(&mut self, what: impl Display) -> ParseResult<T> {
        let token = self.rest().split_ascii_whitespace().next();
        match token.map(|token| token.chars().take(24).collect::<String>()) {
            Some(found) => self.fail(format!("expected {what}, found '{}'", found.escape_debug())),
            None => self.fail(format!("expected {what}, but the text ends here")),
        }
    }

    /// Runs `inner` one level deeper.
    pub(super) fn nested<T>(
        &mut self,
        inner: impl FnOnce(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<T> {
        if self.depth == MAX_NESTING {
            return self.fail(format!("nesting is limited to {MAX_NESTING} levels"));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// Whether `token` comes next. A word must come whole.
    pub fn sees(&mut self, token: &str) -> bool {
        let is_word = token.bytes().next().is_some_and(starts_word);
        (self.rest().strip_prefix(token))
            .is_some_and(|after| !is_word || !after.bytes().next().is_some_and(continues_word))
    }

    /// Reads `token` if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        let seen = self.sees(token);
        self.at += if seen { token.len() } else { 0 };
        seen
    }

    /// Reads `token`.
    pub fn expect(&mut self, token: &str) -> ParseResult<()> {
        if self.eat(token) { Ok(()) } else { self.expected(format_args!("'{token}'")) }
    }

    /// Reads bytes, with no skipping, while they pass `accepts`, which must pass only ASCII.
    pub(super) fn take_while(&mut self, accepts: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.source[self.at..];
        let length = rest.bytes().take_while(|&byte| accepts(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// Reads an identifier if one comes next.
    pub fn word(&mut self) -> Option<&'a str> {
        self.rest().bytes().next().is_some_and(starts_word).then(|| self.take_while(continues_word))
    }

    /// Reads a sigil such as `%` and the name that follows it.
    pub(super) fn prefixed(&mut self, sigil: &str) -> ParseResult<&'a str> {
        self.expect(sigil)?;
        match self.take_while(|byte| continues_word(byte) || byte == b'-') {
            "" => self.expected(format_args!("a name after '{sigil}'")),
            name => Ok(name),
        }
    }

    /// Reads a string literal, and gives what stands between its quotes.
    pub(super) fn raw_string(&mut self) -> ParseResult<&'a str> {
        let start = self.offset();
        self.expect("\"")?;
        let mut bytes = self.source.bytes().enumerate().skip(self.at);
        while let Some((end, byte)) = bytes.next().filter(|&(_, byte)| byte != b'\n') {
            if byte == b'\\' {
                bytes.next();
            } else if byte == b'"' {
                self.at = end + 1;
                return Ok(&self.source[start + 1..end]);
            }
        }
        self.fail_at(start, "this string has no closing quote on its line")
    }

    /// Reads a string literal that may hold any bytes.
    pub fn bytes(&mut self) -> ParseResult<Vec<u8>> {
        let start = self.offset();
        let mut rest = self.raw_string()?.as_bytes();
        let mut bytes = Vec::with_capacity(rest.len());
        loop {
            let (byte, after) = match rest {
                [] => return Ok(bytes),
                [b'\\', b'n', after @ ..] => (Some(b'\n'), after),
                [b'\\', b't', after @ ..] => (Some(b'\t'), after),
                [b'\\', byte @ (b'\\' | b'"'), after @ ..] => (Some(*byte), after),
                [b'\\', high, low, after @ ..] => (hex_byte(*high, *low), after),
                [byte, after @ ..] => (Some(*byte).filter(|&byte| byte != b'\\'), after),
            };
            let Some(byte) = byte else {
                let error = Diagnostic::invalid("unknown escape in this string");
                return Err(error.help("a backslash is '\\\\'").at(&self.location_at(start)));
            };
            bytes.push(byte);
            rest = after;
        }
    }

    /// Reads a string literal that holds UTF-8.
    pub fn string(&mut self) -> ParseResult<String> {
        let start = self.offset();
        String::from_utf8(self.bytes()?).or_else(|_| self.fail_at(start, "this name is not UTF-8"))
    }

    /// Reads an identifier or a string literal.
    pub(super) fn name(&mut self) -> ParseResult<String> {
        match self.word() {
            Some(word) => Ok(word.to_owned()),
            None if self.sees("\"") => self.string(),
            None => self.expected("a name"),
        }
    }

    /// Reads one or more items with commas between.
    pub fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads `open`, any number of items with commas between, and `close`.
    pub fn delimited<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        self.expect(open)?;
        let items = if self.sees(close) { Vec::new() } else { self.separated(item)? };
        if self.eat(close) { Ok(items) } else { self.expected(format_args!("',' or '{close}'")) }
    }

    /// Reads `<`, an item, and `>`.
    pub fn angled<T>(&mut self, item: impl FnOnce(&mut Self) -> ParseResult<T>) -> ParseResult<T> {
        self.expect("<")?;
        let item = item(self)?;
        self.expect(">").map(|()| item)
    }

    /// Reads `<...>` as it is spelled, whatever it holds.
    pub fn balanced(&mut self) -> ParseResult<String> {
        if !self.sees("<") {
            return self.expected("'<'");
        }
        let start = self.offset();
        self.skip_brackets()?;
        Ok(self.spelled_since(start))
    }

    /// Skips from the opening bracket that comes next to its partner.
    pub(super) fn skip_brackets(&mut self) -> ParseResult<()> {
        let start = self.offset();
        let mut open = 0_usize;
        loop {
            let next = self.source[self.at..].find(['<', '(', '[', '{', '>', ')', ']', '}', '"']);
            let Some(distance) = next else {
                return self.fail_at(start, "this bracket is never closed");
            };
            self.at += distance;
            match self.source.as_bytes()[self.at] {
                b'"' => {
                    self.raw_string()?;
                    continue;
                }
                b'<' | b'(' | b'[' | b'{' => open += 1,
                b'>' if self.source[..self.at].ends_with('-') => {}
                _ => open = open.saturating_sub(1),
            }
            self.at += 1;
            if open == 0 {
                return Ok(());
            }
        }
    }
}

fn hex_byte(high: u8, low: u8) -> Option<u8> {
    <[u8; 1] as hex::FromHex>::from_hex([high, low]).ok().map(|[byte]| byte)
}
