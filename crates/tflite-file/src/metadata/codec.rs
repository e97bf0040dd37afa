//! Between a flatbuffer and JSON, by a table of its fields.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use serde_json::{Map, Value};
use tensorkiln_ir::tensor::Bytes;

use super::schema::{Fields, Kind};
use crate::flatbuffer::{File, Result, Table, corrupt, slot};

type Offset = WIPOffset<UnionWIPOffset>;

/// Tables and strings may be shared, so that a small buffer could decode to any size.
const MAX_GROWTH: usize = 16;

struct Decoder {
    budget: usize,
    is_complete: bool,
}

/// The known fields, and whether those are all.
pub(super) fn decode(bytes: &Bytes, fields: Fields) -> Result<(Value, bool)> {
    let budget = bytes.len().saturating_mul(MAX_GROWTH);
    let mut decoder = Decoder { budget, is_complete: true };
    let tree = decoder.table(Table::root(&File::new(bytes))?, fields)?;
    Ok((tree, decoder.is_complete))
}

impl Decoder {
    fn spend(&mut self, amount: usize) -> Result<()> {
        let Some(left) = self.budget.checked_sub(amount) else {
            return corrupt("its tables repeat one another too often");
        };
        self.budget = left;
        Ok(())
    }

    fn table(&mut self, table: Table, fields: Fields) -> Result<Value> {
        self.spend(1 + table.field_count()?)?;
        self.is_complete &= table.first_field_from(fields.len())?.is_none();
        let mut members = Map::new();
        for (number, &(name, kind)) in fields.iter().enumerate() {
            if table.scalar::<u8>(slot(number))?.is_some() {
                members.insert(name.to_owned(), self.field(table, number, kind)?);
            }
        }
        Ok(members.into())
    }

    fn field(&mut self, table: Table, number: usize, kind: Kind) -> Result<Value> {
        let at = slot(number);
        if matches!(kind, Kind::Text | Kind::Bytes | Kind::Ints | Kind::Floats | Kind::Texts) {
            self.spend(table.bytes(at)?.map_or(0, |elements| elements.len()))?;
        }
        let mut nested = |fields| match table.table(at)? {
            Some(table) => self.table(table, fields),
            None => Ok(Value::Null),
        };
        Ok(match kind {
            Kind::Bool => (table.number::<u8>(at)? != 0).into(),
            Kind::Int => table.number::<i32>(at)?.into(),
            Kind::Float => from_float(table.number(at)?),
            Kind::Text => table.text(at)?.into(),
            Kind::Enum(names) => {
                let byte: u8 = table.number(at)?;
                names.get(usize::from(byte)).map_or(byte.into(), |&name| name.into())
            }
            Kind::Bytes => table.list::<u8>(at)?.into(),
            Kind::Ints => table.list::<i32>(at)?.into(),
            Kind::Floats => table.list(at)?.into_iter().map(from_float).collect(),
            Kind::Texts => {
                let text = |string: Table| {
                    let text = string.as_text()?;
                    self.spend(text.len()).map(|()| Value::from(text))
                };
                table.tables(at)?.into_iter().map(text).collect::<Result<_>>()?
            }
            Kind::Table(fields) => nested(fields)?,
            Kind::Tables(fields) => {
                let each = table.tables(at)?.into_iter().map(|table| self.table(table, fields));
                each.collect::<Result<_>>()?
            }
            Kind::Union(choices) => {
                let tag = usize::from(table.number::<u8>(slot(number - 1))?);
                let known = choices.get(tag.wrapping_sub(1)).copied().map(nested).transpose()?;
                self.is_complete &= known.is_some();
                known.unwrap_or_default()
            }
        })
    }
}

/// `number` with no more digits than it has. JSON has no infinities, so those are text.
pub fn from_float(number: f32) -> Value {
    let text = number.to_string();
    text.parse::<f64>().ok().filter(|wide| wide.is_finite()).map_or(text.into(), Value::from)
}

/// The inverse of [`from_float`].
pub fn to_float(value: &Value) -> f32 {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    number.unwrap_or_default() as f32
}

/// The elements of `value`, which has none unless it is an array.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn encode(tree: &Value, fields: Fields, identifier: &str) -> Vec<u8> {
    let b = &mut FlatBufferBuilder::new();
    let root = table(b, tree, fields);
    b.finish(root, Some(identifier));
    b.finished_data().to_vec()
}

fn to_int(value: &Value) -> i32 {
    value.as_i64().unwrap_or_default() as i32
}

fn to_byte(value: &Value, names: &[&str]) -> u8 {
    names.iter().position(|name| value == name).map_or(to_int(value) as u8, |at| at as u8)
}

fn table(b: &mut FlatBufferBuilder<'_>, tree: &Value, fields: Fields) -> Offset {
    // Tables cannot nest, so whatever this one points at comes first.
    let mut offsets = Vec::new();
    let mut tag = 0;
    for &(name, kind) in fields {
        let value = &tree[name];
        offsets.push(if value.is_null() { None } else { pointee(b, value, kind, tag) });
        if let Kind::Enum(names) = kind {
            tag = to_byte(value, names);
        }
    }
    let start = b.start_table();
    for (number, (&(name, kind), offset)) in fields.iter().zip(offsets).enumerate() {
        let at = slot(number);
        match (&tree[name], kind) {
            (Value::Null, _) => {}
            (value, Kind::Bool) => b.push_slot_always(at, u8::from(value == true)),
            (value, Kind::Enum(names)) => b.push_slot_always(at, to_byte(value, names)),
            (value, Kind::Int) => b.push_slot_always(at, to_int(value)),
            (value, Kind::Float) => b.push_slot_always(at, to_float(value)),
            _ => offset.into_iter().for_each(|offset| b.push_slot_always(at, offset)),
        }
    }
    b.end_table(start).as_union_value()
}

/// Writes `value` unless it is a scalar. `tag` is the byte before a union.
fn pointee(b: &mut FlatBufferBuilder<'_>, value: &Value, kind: Kind, tag: u8) -> Option<Offset> {
    let mut each = |kind| {
        let offsets =
            Vec::from_iter(items(value).iter().filter_map(|item| pointee(b, item, kind, 0)));
        b.create_vector(&offsets).as_union_value()
    };
    Some(match kind {
        Kind::Bool | Kind::Int | Kind::Float | Kind::Enum(_) => return None,
        Kind::Texts => each(Kind::Text),
        Kind::Tables(fields) => each(Kind::Table(fields)),
        Kind::Text => b.create_string(value.as_str()?).as_union_value(),
        Kind::Bytes => {
            let bytes = Vec::from_iter(items(value).iter().map(|item| to_int(item) as u8));
            crate::encode::nested(b, &bytes).as_union_value()
        }
        Kind::Ints => {
            b.create_vector(&Vec::from_iter(items(value).iter().map(to_int))).as_union_value()
        }
        Kind::Floats => {
            b.create_vector(&Vec::from_iter(items(value).iter().map(to_float))).as_union_value()
        }
        Kind::Table(fields) => table(b, value, fields),
        Kind::Union(choices) => table(b, value, choices.get(usize::from(tag).checked_sub(1)?)?),
    })
}
