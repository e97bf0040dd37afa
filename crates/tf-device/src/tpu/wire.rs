//! Protocol buffers by field number. XLA's messages pass through these passes mostly unread, and
//! have to keep the fields that we do not know, which generated code would drop.

use std::collections::BTreeMap;
use std::fmt::Write;

use prost::encoding::{decode_varint, encode_varint};

#[derive(Clone, Debug)]
enum Field {
    Varint(u64),
    /// With its wire type.
    Fixed(u64, Vec<u8>),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Message(BTreeMap<u64, Vec<Field>>);

/// How the text form shows a field: its number, its name and what it holds.
pub(super) type Schema = [(u64, &'static str, FieldType)];

pub(super) enum FieldType {
    Integers,
    Unsigned,
    Flags,
    /// The name of each value.
    Enum(fn(i64) -> Option<&'static str>),
    Message(fn() -> &'static Schema),
}

/// Deeper messages are not shown.
const MAX_DEPTH: usize = 32;

impl Message {
    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut message = Self::default();
        while !bytes.is_empty() {
            let key = decode_varint(&mut bytes).ok().filter(|key| key >> 3 > 0)?;
            let field = match key & 7 {
                0 => Field::Varint(decode_varint(&mut bytes).ok()?),
                kind @ (1 | 5) => {
                    Field::Fixed(kind, bytes.split_off(..if kind == 1 { 8 } else { 4 })?.to_vec())
                }
                2 => {
                    let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                    Field::Bytes(bytes.split_off(..length)?.to_vec())
                }
                _ => return None,
            };
            message.0.entry(key >> 3).or_default().push(field);
        }
        Some(message)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (number, field) in
            self.0.iter().flat_map(|(number, all)| all.iter().map(move |field| (number, field)))
        {
            let (kind, varint, bytes) = match field {
                Field::Varint(value) => (0, Some(*value), &[][..]),
                Field::Fixed(kind, bytes) => (*kind, None, &bytes[..]),
                Field::Bytes(bytes) => (2, Some(bytes.len() as u64), &bytes[..]),
            };
            [number << 3 | kind]
                .into_iter()
                .chain(varint)
                .for_each(|number| encode_varint(number, &mut out));
            out.extend(bytes);
        }
        out
    }

    fn fields(&self, number: u64) -> &[Field] {
        self.0.get(&number).map_or(&[], Vec::as_slice)
    }

    /// The integers of a repeated field, packed or not.
    pub(super) fn numbers(&self, number: u64) -> Vec<i64> {
        let unpack = |field: &Field| match field {
            Field::Varint(value) => vec![*value as i64],
            Field::Bytes(bytes) => {
                let mut rest = &bytes[..];
                std::iter::from_fn(|| decode_varint(&mut rest).ok().map(|number| number as i64))
                    .collect()
            }
            Field::Fixed(..) => Vec::new(),
        };
        self.fields(number).iter().flat_map(unpack).collect()
    }

    pub(super) fn number(&self, number: u64) -> i64 {
        self.numbers(number).last().copied().unwrap_or(0)
    }

    pub(super) fn messages(&self, number: u64) -> Option<Vec<Self>> {
        let decode = |field: &Field| {
            if let Field::Bytes(bytes) = field { Self::decode(bytes) } else { None }
        };
        self.fields(number).iter().map(decode).collect()
    }

    /// Zero is the default, and is left out.
    pub(super) fn with_number(mut self, number: u64, value: impl Into<i64>) -> Self {
        let value = Some(value.into()).filter(|&value| value != 0);
        self.0.insert(number, value.map(|value| Field::Varint(value as u64)).into_iter().collect());
        self
    }

    pub(super) fn with_numbers(
        mut self,
        number: u64,
        values: impl IntoIterator<Item = i64>,
    ) -> Self {
        let mut packed = Vec::new();
        values.into_iter().for_each(|value| encode_varint(value as u64, &mut packed));
        self.0.insert(
            number,
            (!packed.is_empty()).then_some(Field::Bytes(packed)).into_iter().collect(),
        );
        self
    }

    pub(super) fn with_messages(
        mut self,
        number: u64,
        messages: impl IntoIterator<Item = Self>,
    ) -> Self {
        self.0.insert(
            number,
            messages.into_iter().map(|message| Field::Bytes(message.encode())).collect(),
        );
        self
    }

    /// The text form, in which fields that `schema` lacks come last, under their numbers.
    pub(super) fn to_text(&self, schema: &Schema) -> String {
        let mut text = String::new();
        self.write_text(schema, 0, &mut text).expect("a string takes any text");
        text
    }

    fn write_text(&self, schema: &Schema, depth: usize, out: &mut String) -> std::fmt::Result {
        let known = |number: u64| schema.iter().find(|field| field.0 == number);
        let mut numbers: Vec<u64> = self.0.keys().copied().filter(|_| depth < MAX_DEPTH).collect();
        numbers.sort_by_key(|&number| known(number).is_none());
        let indent = "  ".repeat(depth);
        for number in numbers {
            let name = known(number).map_or(number.to_string(), |field| field.1.to_owned());
            let holds = known(number).map(|field| &field.2);
            let inner = match holds {
                Some(FieldType::Message(inner)) => Some(inner()),
                _ => holds.is_none().then_some(&[][..]),
            };
            if let Some((inner, messages)) = inner.zip(self.messages(number)) {
                for message in messages {
                    writeln!(out, "{indent}{name} {{")?;
                    message.write_text(inner, depth + 1, out)?;
                    writeln!(out, "{indent}}}")?;
                }
                continue;
            }
            for value in self.numbers(number) {
                let shown = match holds {
                    Some(FieldType::Integers) => value.to_string(),
                    Some(FieldType::Flags) => (value != 0).to_string(),
                    Some(FieldType::Enum(name)) => {
                        name(value).map_or(value.to_string(), str::to_owned)
                    }
                    _ => (value as u64).to_string(),
                };
                writeln!(out, "{indent}{name}: {shown}")?;
            }
        }
        Ok(())
    }
}

/// The name of an enum's value, given all in order with spaces between. A `-` has none.
pub(super) fn nth_name(names: &'static str, value: i64) -> Option<&'static str> {
    names.split(' ').nth(value.try_into().ok()?).filter(|&name| name != "-")
}
