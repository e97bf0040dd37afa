//! Protocol buffers in text form, read without a schema. `prost` has no text format, and the crates
//! that add one need a descriptor of every message, of which the readers here declare only parts.
//!
//! ```
//! use tensorkiln_tf_import::text_proto;
//!
//! let info = text_proto::parse(b"entries { name: 'relu' range: [0, 6.0] }")?;
//! let entry = info.get("entries").unwrap().message()?;
//! entry.allow_only(&["name", "range"])?;
//! assert_eq!(entry.get("name").unwrap().text()?, "relu");
//! assert_eq!(entry.all("range").map(|bound| bound.float()).collect::<Result<Vec<_>, _>>()?, [0.0, 6.0]);
//! # Ok::<(), text_proto::Error>(())
//! ```

use thiserror::Error;

const MAX_NESTING: usize = 64;

/// What should have stood on a line.
#[derive(Clone, Debug, Error)]
#[error("line {line}: expected {expected}")]
pub struct Error {
    line: usize,
    expected: String,
}

type Result<T> = std::result::Result<T, Error>;

/// Reads a whole message.
pub fn parse(text: &[u8]) -> Result<Message<'_>> {
    Scanner::new(text).message(None, 0)
}

/// Reads a message a field at a time, so that a large one is never held as a tree.
pub(crate) fn for_each_field<'a>(
    text: &'a [u8],
    mut visit: impl FnMut(Field<'a>) -> Result<()>,
) -> Result<()> {
    Scanner::new(text).fields(None, 0, &mut visit)
}

/// The name of the first field, if `head` starts like a message.
pub(crate) fn first_field(head: &[u8]) -> Option<&str> {
    let mut scanner = Scanner::new(head);
    Some(scanner.word()).filter(|_| matches!(scanner.peek(), Some(b':' | b'{' | b'<')))
}

/// Fields in the order of the text. A list is a field repeated.
#[derive(Clone, Debug, Default)]
pub struct Message<'a>(Vec<Field<'a>>);

impl<'a> Message<'a> {
    /// Every field.
    pub fn fields(&self) -> &[Field<'a>] {
        &self.0
    }

    /// The items of the repeated field `name`.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Field<'a>> {
        self.0.iter().filter(move |field| field.name == name)
    }

    /// The last field called `name`.
    pub fn get(&self, name: &str) -> Option<&Field<'a>> {
        self.0.iter().rfind(|field| field.name == name)
    }

    /// Fails at the first field that has none of these names.
    pub fn allow_only(&self, names: &[&str]) -> Result<()> {
        let Some(stray) = self.0.iter().find(|field| !names.contains(&field.name)) else {
            return Ok(());
        };
        Err(stray.expected(format!("one of [{}], not '{}'", names.join(", "), stray.name)))
    }
}

/// A name and a value. Each accessor fails if the value is of another kind.
#[derive(Clone, Debug)]
pub struct Field<'a> {
    name: &'a str,
    line: usize,
    value: Value<'a>,
}

#[derive(Clone, Debug)]
enum Value<'a> {
    Message(Message<'a>),
    Quoted(Vec<u8>),
    Word(&'a str),
}

impl<'a> Field<'a> {
    /// Its name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The error that `what` should have stood here.
    pub fn expected(&self, what: impl Into<String>) -> Error {
        Error { line: self.line, expected: what.into() }
    }

    fn mistyped(&self, kind: &str) -> Error {
        self.expected(format!("{kind} for '{}'", self.name))
    }

    /// What its brackets hold.
    pub fn message(&self) -> Result<&Message<'a>> {
        match &self.value {
            Value::Message(message) => Ok(message),
            _ => Err(self.mistyped("a message")),
        }
    }

    /// What its quotes hold, with escapes undone.
    pub fn bytes(&self) -> Result<&[u8]> {
        match &self.value {
            Value::Quoted(bytes) => Ok(bytes),
            _ => Err(self.mistyped("a string")),
        }
    }

    /// Its [bytes](Self::bytes), which must be UTF-8.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.bytes()?).map_err(|_| self.mistyped("UTF-8"))
    }

    /// A value without quotes, such as a case of an enum.
    pub fn word(&self) -> Result<&'a str> {
        self.read("a name or number", Some)
    }

    /// An integer, in decimal, hexadecimal or octal. The type holds `int64` and `uint64` alike.
    pub fn integer(&self) -> Result<i128> {
        self.read("an integer", |word| {
            let (sign, digits) = word.strip_prefix('-').map_or((1, word), |rest| (-1, rest));
            let magnitude = match digits.as_bytes() {
                [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
                [b'0', ..] => u64::from_str_radix(digits, 8),
                _ => digits.parse(),
            };
            Some(sign * i128::from(magnitude.ok()?))
        })
    }

    /// A real number.
    pub fn float(&self) -> Result<f64> {
        self.read("a number", |word| {
            word.parse().or_else(|_| word.trim_end_matches(['f', 'F']).parse()).ok()
        })
    }

    /// A truth value.
    pub fn flag(&self) -> Result<bool> {
        self.read("true or false", |word| match word {
            "true" | "True" | "t" | "1" => Some(true),
            "false" | "False" | "f" | "0" => Some(false),
            _ => None,
        })
    }

    fn read<T>(&self, kind: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let value = if let Value::Word(word) = self.value { read(word) } else { None };
        value.ok_or_else(|| self.mistyped(kind))
    }
}

struct Scanner<'a> {
    rest: &'a [u8],
    line: usize,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { rest: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), line: 1 }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        Err(Error { line: self.line, expected: what.to_owned() })
    }

    fn take_while(&mut self, limit: usize, fits: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take(limit).take_while(|&&byte| fits(byte)).count();
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    /// The next byte after spaces and comments.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.rest {
                [b' ' | b'\t' | b'\r' | b'\x0C', rest @ ..] => self.rest = rest,
                [b'\n', rest @ ..] => (self.rest, self.line) = (rest, self.line + 1),
                [b'#', ..] => drop(self.take_while(usize::MAX, |byte| byte != b'\n')),
                rest => return rest.first().copied(),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    fn word(&mut self) -> &'a str {
        self.peek();
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte);
        str::from_utf8(self.take_while(usize::MAX, fits)).unwrap_or("")
    }

    fn message(&mut self, close: Option<u8>, depth: usize) -> Result<Message<'a>> {
        let mut fields = Vec::new();
        self.fields(close, depth, &mut |field| {
            fields.push(field);
            Ok(())
        })?;
        Ok(Message(fields))
    }

    fn fields(
        &mut self,
        close: Option<u8>,
        depth: usize,
        visit: &mut dyn FnMut(Field<'a>) -> Result<()>,
    ) -> Result<()> {
        if depth > MAX_NESTING {
            return self.expected(&format!("messages that nest at most {MAX_NESTING} deep"));
        }
        while self.peek() != close {
            let name = self.word();
            if name.is_empty() {
                return self.expected("the name of a field, or the end of the message");
            }
            self.eat(b':');
            let is_list = self.eat(b'[');
            while !(is_list && self.eat(b']')) {
                visit(Field { name, line: self.line, value: self.value(depth)? })?;
                if !is_list {
                    break;
                }
                self.eat(b',');
            }
            let _ = self.eat(b',') || self.eat(b';');
        }
        self.rest = self.rest.get(1..).unwrap_or_default();
        Ok(())
    }

    fn value(&mut self, depth: usize) -> Result<Value<'a>> {
        match self.peek() {
            Some(open @ (b'{' | b'<')) => {
                self.eat(open);
                let close = if open == b'{' { b'}' } else { b'>' };
                self.message(Some(close), depth + 1).map(Value::Message)
            }
            Some(b'"' | b'\'') => self.string().map(Value::Quoted),
            _ => match self.word() {
                "" => self.expected("a value"),
                word => Ok(Value::Word(word)),
            },
        }
    }

    /// Strings that follow one another are one.
    fn string(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.eat(quote);
            loop {
                bytes.extend(
                    self.take_while(usize::MAX, |byte| ![quote, b'\\', b'\n'].contains(&byte)),
                );
                match self.take_while(1, |byte| byte != b'\n') {
                    [b'\\'] => {
                        if self.escape(&mut bytes).is_none() {
                            return self.expected("an escape");
                        }
                    }
                    [_] => break,
                    _ => return self.expected("the end of the string"),
                }
            }
        }
        Ok(bytes)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if let Some(code) = self.code(3, 8) {
            bytes.push(code as u8);
            return Some(());
        }
        match *self.take_while(1, |byte| byte != b'\n').first()? {
            b'x' => bytes.push(self.code(2, 16)? as u8),
            letter @ (b'u' | b'U') => {
                let code = self.code(if letter == b'u' { 4 } else { 8 }, 16)?;
                bytes.extend(char::from_u32(code)?.to_string().bytes());
            }
            letter => {
                let control = b"abtnvfr".iter().position(|&known| known == letter);
                bytes.push(control.map_or(letter, |at| 7 + at as u8));
            }
        }
        Some(())
    }

    /// The number that the next `limit` digits or fewer spell.
    fn code(&mut self, limit: usize, radix: u32) -> Option<u32> {
        let digits = self.take_while(limit, |byte| char::from(byte).is_digit(radix));
        let values = digits.iter().filter_map(|&byte| char::from(byte).to_digit(radix));
        values.reduce(|code, digit| code * radix + digit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_value_is_read() {
        let text = r#"# a comment
            s: "a\n" '\x41\101é\u00e9\U0001F600'; n: [-0x10, 017, 18446744073709551615], m < f: -1.5f b: t >"#;
        let message = parse(text.as_bytes()).unwrap();
        assert_eq!(message.get("s").unwrap().text().unwrap(), "a\nAAéé\u{1F600}");
        let numbers: Vec<_> = message.all("n").map(|field| field.integer().unwrap()).collect();
        assert_eq!(numbers, [-16, 15, u64::MAX.into()]);
        let inner = message.get("m").unwrap().message().unwrap();
        assert_eq!(inner.get("f").unwrap().float().unwrap(), -1.5);
        assert!(inner.get("b").unwrap().flag().unwrap());
    }

    #[test]
    fn errors_name_the_line() {
        let check = |text: &str| -> Result<i128> {
            let message = parse(text.as_bytes())?;
            message.allow_only(&["a"])?;
            message.fields()[0].integer()
        };
        for (text, expected) in [
            ("a {\n b: 1\n", "line 3: expected the name of a field, or the end of the message"),
            ("\na: 'b\n'", "line 2: expected the end of the string"),
            ("a: [1,", "line 1: expected a value"),
            ("a: '\\xg'", "line 1: expected an escape"),
            ("# note\na: 1.5", "line 2: expected an integer for 'a'"),
            ("a: 1\nb: 2", "line 2: expected one of [a], not 'b'"),
            (&"a {".repeat(1000), "line 1: expected messages that nest at most 64 deep"),
        ] {
            assert_eq!(check(text).unwrap_err().to_string(), expected);
        }
    }
}
