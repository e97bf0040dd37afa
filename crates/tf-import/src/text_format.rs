//! Turns a GraphDef in protobuf's text format into the binary one. Fields that no reader uses are
//! left out.

use prost::encoding::{WireType, encode_key, encode_varint};

use crate::error::{Fault, Result};

const MAX_NESTING: usize = 64;

#[derive(Clone, Copy)]
enum Kind {
    Message(&'static str),
    Text,
    Integer,
    DataType,
    Float,
    Double,
}

fn field(message: &str, name: &str) -> Option<(u32, Kind)> {
    use Kind::*;
    Some(match (message, name) {
        ("graph", "node") => (1, Message("node")),
        ("graph", "library") => (2, Message("library")),
        ("graph", "versions") => (4, Message("versions")),
        ("versions", "producer") | ("dim", "size") => (1, Integer),
        ("library", "function") => (1, Message("function")),
        ("function", "signature") => (1, Message("signature")),
        ("function", "node_def") => (3, Message("node")),
        ("function", "ret") => (4, Message("pair")),
        ("function", "control_ret") => (6, Message("pair")),
        ("node" | "signature" | "argument" | "callee", "name") | ("pair" | "entry", "key") => {
            (1, Text)
        }
        ("node", "op") | ("pair", "value") | ("value" | "list", "s") => (2, Text),
        ("node", "input") => (3, Text),
        ("node", "device") | ("tensor", "tensor_content") | ("argument", "type_attr") => (4, Text),
        ("node", "attr") => (5, Message("entry")),
        ("signature", "input_arg") => (2, Message("argument")),
        ("signature", "output_arg") => (3, Message("argument")),
        ("signature", "is_stateful") => (17, Integer),
        ("argument", "type") => (3, DataType),
        ("entry", "value") => (2, Message("value")),
        ("value", "list") => (1, Message("list")),
        ("value" | "list", "i") | ("shape", "unknown_rank") => (3, Integer),
        ("value" | "list", "f") => (4, Float),
        ("value" | "list", "b") => (5, Integer),
        ("value" | "list", "type") => (6, DataType),
        ("value" | "list", "shape") => (7, Message("shape")),
        ("value" | "list", "tensor") => (8, Message("tensor")),
        ("list", "func") => (9, Message("callee")),
        ("value", "func") => (10, Message("callee")),
        ("shape", "dim") => (2, Message("dim")),
        ("tensor", "dtype") => (1, DataType),
        ("tensor", "tensor_shape") => (2, Message("shape")),
        ("tensor", "float_val") => (5, Float),
        ("tensor", "double_val") => (6, Double),
        ("tensor", "int_val") => (7, Integer),
        ("tensor", "string_val") => (8, Text),
        ("tensor", "scomplex_val") => (9, Float),
        ("tensor", "int64_val") => (10, Integer),
        ("tensor", "bool_val") => (11, Integer),
        ("tensor", "dcomplex_val") => (12, Double),
        ("tensor", "half_val") => (13, Integer),
        ("tensor", "uint32_val") => (16, Integer),
        ("tensor", "uint64_val") => (17, Integer),
        _ => return None,
    })
}

/// The names of `DataType` from 1 on, without `DT_`.
const DATA_TYPES: &str = "FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 \
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64";

/// Whether `head`, the start of a text, is that of a GraphDef.
pub fn is_text_graph_def(head: &[u8]) -> bool {
    let mut scanner = Scanner::new(head);
    matches!(scanner.word(), "node" | "library" | "versions")
        && (scanner.eat(b':') | scanner.eat(b'{') | scanner.eat(b'<'))
}

pub(crate) fn to_binary(text: &[u8]) -> Result<Vec<u8>> {
    Scanner::new(text).message("graph", None, 0)
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), at: 0 }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let line = 1 + self.text[..self.at].iter().filter(|&&byte| byte == b'\n').count();
        Err(Fault::corrupt(format!("line {line}: expected {what}")))
    }

    fn take_while(&mut self, limit: usize, fits: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let length = rest.iter().take(limit).take_while(|&&byte| fits(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// The next byte after spaces and comments.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.take_while(usize::MAX, |byte| byte.is_ascii_whitespace());
            match self.text.get(self.at) {
                Some(b'#') => self.take_while(usize::MAX, |byte| byte != b'\n'),
                other => return other.copied(),
            };
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn word(&mut self) -> &'a str {
        self.peek();
        str::from_utf8(
            self.take_while(usize::MAX, |byte| {
                byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte)
            }),
        )
        .unwrap_or("")
    }

    fn message(&mut self, name: &str, close: Option<u8>, depth: usize) -> Result<Vec<u8>> {
        let mut encoded = Vec::new();
        while self.peek() != close {
            let word = self.word();
            if word.is_empty() || depth == MAX_NESTING {
                return self.expected("the name of a field, or the end of the message");
            }
            self.eat(b':');
            let is_list = self.eat(b'[');
            while !(is_list && self.eat(b']')) {
                self.value(field(name, word), &mut encoded, depth)?;
                let _ = self.eat(b',') || self.eat(b';');
                if !is_list {
                    break;
                }
            }
            let _ = self.eat(b',') || self.eat(b';');
        }
        self.at += usize::from(close.is_some());
        Ok(encoded)
    }

    fn value(&mut self, field: Option<(u32, Kind)>, out: &mut Vec<u8>, depth: usize) -> Result<()> {
        let (next, kind) = (self.peek(), field.map(|it| it.1));
        let close = [(b'{', b'}'), (b'<', b'>')]
            .into_iter()
            .find(|&(open, _)| self.eat(open))
            .map(|it| it.1);
        let (wire, bytes) = match (kind, close) {
            (Some(Kind::Message(name)), Some(_)) => {
                (WireType::LengthDelimited, self.message(name, close, depth + 1)?)
            }
            (None, Some(_)) => return self.message("", close, depth + 1).map(drop),
            (Some(Kind::Text) | None, None) if matches!(next, Some(b'"' | b'\'')) => {
                (WireType::LengthDelimited, self.string()?)
            }
            (_, None) => match (kind, self.word()) {
                (None, word) if !word.is_empty() => return Ok(()),
                (kind, word) => kind
                    .and_then(|kind| number(kind, word))
                    .map_or_else(|| self.expected("a value of the field's type"), Ok)?,
            },
            _ => return self.expected("a value that is not a message"),
        };
        if let Some((number, _)) = field {
            encode_key(number, wire, out);
            if wire == WireType::LengthDelimited {
                encode_varint(bytes.len() as u64, out);
            }
            out.extend(bytes);
        }
        Ok(())
    }

    /// Strings that follow one another are one.
    fn string(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.at += 1;
            loop {
                bytes.extend(
                    self.take_while(usize::MAX, |byte| ![quote, b'\\', b'\n'].contains(&byte)),
                );
                match self.take_while(1, |byte| byte != b'\n') {
                    [b'\\'] => self.escape(&mut bytes)?,
                    [_] => break,
                    _ => return self.expected("the end of the string"),
                }
            }
        }
        Ok(bytes)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let code = |digits, radix| u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        let octal = self.take_while(3, |byte| (b'0'..b'8').contains(&byte));
        let hex = |this: &mut Self, count| {
            code(this.take_while(count, |byte| byte.is_ascii_hexdigit()), 16)
        };
        let unescaped = match if octal.is_empty() { self.take_while(1, |_| true) } else { b"0" } {
            b"0" => code(octal, 8).map(|code| vec![code as u8]),
            b"x" => hex(self, 2).map(|code| vec![code as u8]),
            b"u" => hex(self, 4).and_then(char::from_u32).map(|it| it.to_string().into_bytes()),
            &[letter] => Some(vec![
                b"abtnvfr".iter().position(|&it| it == letter).map_or(letter, |at| 7 + at as u8),
            ]),
            _ => None,
        };
        bytes.extend(unescaped.map_or_else(|| self.expected("an escape"), Ok)?);
        Ok(())
    }
}

fn number(kind: Kind, word: &str) -> Option<(WireType, Vec<u8>)> {
    let float = || word.parse().or_else(|_| word.trim_end_matches(['f', 'F']).parse::<f64>()).ok();
    let integer = match (kind, word.strip_prefix("DT_")) {
        (Kind::Float, _) => {
            return Some((WireType::ThirtyTwoBit, (float()? as f32).to_le_bytes().into()));
        }
        (Kind::Double, _) => return Some((WireType::SixtyFourBit, float()?.to_le_bytes().into())),
        (Kind::DataType, Some(name)) => {
            1 + DATA_TYPES.split(' ').position(|it| it == name.trim_end_matches("_REF"))? as i128
        }
        (Kind::Integer | Kind::DataType, _) => match word {
            "true" | "True" | "t" => 1,
            "false" | "False" | "f" => 0,
            _ => word.parse().ok()?,
        },
        _ => return None,
    };
    let mut bytes = Vec::new();
    encode_varint(integer as u64, &mut bytes);
    Some((WireType::Varint, bytes))
}
