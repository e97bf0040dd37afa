//! The start of a bundle: the magic, three numbers of a version, padding, where the header ends, and a flatbuffer that
//! lists the sections.

use std::ops::Range;

use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, TableFinishedWIPOffset, Vector, WIPOffset};
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_tflite_file::ReadError;
use tensorkiln_tflite_file::flatbuffer::{File, Table, slot};

pub(crate) const MAGIC: &[u8] = b"LITERTLM";
/// Readers look only at the first number.
const VERSION: [u32; 3] = [1, 7, 0];
const END_AT: usize = 24;
const FLATBUFFER_AT: usize = 32;
/// The member of the union of values that holds text.
const TEXT: u8 = 9;
/// Tables may share their parts, so a small header could list a vast number of entries.
const MAX_LISTED: usize = 1 << 8;
const MAX_TEXT: usize = 1 << 12;

type Result<T> = std::result::Result<T, ReadError>;
type Written = WIPOffset<TableFinishedWIPOffset>;

pub(crate) struct Header {
    pub(crate) entries: Vec<Entry>,
    pub(crate) sections: Vec<Listing>,
}

pub(crate) struct Listing {
    pub(crate) kind: u8,
    pub(crate) entries: Vec<Entry>,
    pub(crate) range: Range<u64>,
}

/// A key with its value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) key: String,
    /// The member of the union.
    kind: u8,
    /// Text, or a scalar in little-endian order.
    pub(crate) value: Bytes,
}

impl Entry {
    pub(crate) fn text(key: &str, value: &'static str) -> Self {
        Self { key: key.to_owned(), kind: TEXT, value: Bytes::from_static(value.as_bytes()) }
    }

    fn read(pair: Table) -> Result<Self> {
        let kind = pair.number(slot(1))?;
        let holder =
            pair.table(slot(2))?.ok_or(ReadError::Corrupt("an entry has no value".into()))?;
        let value = match kind {
            TEXT => holder.bytes(slot(0))?.unwrap_or_default(),
            1 | 2 | 8 => vec![holder.number::<u8>(slot(0))?].into(),
            3 | 4 => holder.number::<[u8; 2]>(slot(0))?.to_vec().into(),
            5..=7 => holder.number::<[u8; 4]>(slot(0))?.to_vec().into(),
            10..=12 => holder.number::<[u8; 8]>(slot(0))?.to_vec().into(),
            _ => return Err(ReadError::Unsupported(format!("an entry of type {kind}"))),
        };
        let key = pair.bytes(slot(0))?.unwrap_or_default();
        if key.len().max(value.len()) > MAX_TEXT {
            return Err(ReadError::Unsupported(format!("an entry of over {MAX_TEXT} bytes")));
        }
        Ok(Self { key: String::from_utf8_lossy(&key).into_owned(), kind, value })
    }

    fn write(&self, b: &mut FlatBufferBuilder<'_>) -> Written {
        let key = b.create_string(&self.key);
        let text =
            (self.kind == TEXT).then(|| b.create_string(&String::from_utf8_lossy(&self.value)));
        let start = b.start_table();
        let bits =
            self.value.iter().take(8).rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match (text, self.value.len()) {
            (Some(text), _) => b.push_slot_always(slot(0), text),
            (_, 1) => b.push_slot_always(slot(0), bits as u8),
            (_, 2) => b.push_slot_always(slot(0), bits as u16),
            (_, 4) => b.push_slot_always(slot(0), bits as u32),
            _ => b.push_slot_always(slot(0), bits),
        }
        let holder = b.end_table(start);
        let start = b.start_table();
        b.push_slot_always(slot(0), key);
        b.push_slot_always(slot(1), self.kind);
        b.push_slot_always(slot(2), holder);
        b.end_table(start)
    }
}

impl Header {
    pub(crate) fn read(file: &Bytes) -> Result<Self> {
        let cut_off = || ReadError::Corrupt("its header is cut off".into());
        let start = file.first_chunk::<FLATBUFFER_AT>().ok_or_else(cut_off)?;
        let major = u32::from_le_bytes(*start[MAGIC.len()..].first_chunk().ok_or_else(cut_off)?);
        if major != VERSION[0] {
            return Err(ReadError::Unsupported(format!("version {major} of the .litertlm format")));
        }
        let end = u64::from_le_bytes(*start[END_AT..].first_chunk().ok_or_else(cut_off)?);
        let bytes = part(file, &(FLATBUFFER_AT as u64..end)).ok_or_else(cut_off)?;
        let flatbuffer = File::new(&bytes);
        let root = Table::root(&flatbuffer)?;
        let entries = |owner| list(owner)?.into_iter().map(Entry::read).collect::<Result<_>>();
        let listing = |section| {
            Ok(Listing {
                entries: entries(Some(section))?,
                range: section.number(slot(1))?..section.number(slot(2))?,
                kind: section.number(slot(3))?,
            })
        };
        Ok(Self {
            entries: entries(root.table(slot(0))?)?,
            sections: list(root.table(slot(1))?)?
                .into_iter()
                .map(listing)
                .collect::<Result<_>>()?,
        })
    }

    /// The header's bytes. Their length does not depend on the ranges, so it can be measured before those are known.
    pub(crate) fn write(&self) -> Vec<u8> {
        let b = &mut FlatBufferBuilder::new();
        let listing = |section: &Listing| {
            let entries = write_entries(b, &section.entries);
            let start = b.start_table();
            b.push_slot_always(slot(1), section.range.start);
            b.push_slot_always(slot(2), section.range.end);
            b.push_slot_always(slot(0), entries);
            b.push_slot_always(slot(3), section.kind);
            b.end_table(start)
        };
        let sections = Vec::from_iter(self.sections.iter().map(listing));
        let lists = [write_entries(b, &self.entries), b.create_vector(&sections)].map(|list| {
            let start = b.start_table();
            b.push_slot_always(slot(0), list);
            b.end_table(start)
        });
        let start = b.start_table();
        b.push_slot_always(slot(0), lists[0]);
        b.push_slot_always(slot(1), lists[1]);
        let root = b.end_table(start);
        b.finish_minimal(root);

        let mut bytes = [MAGIC, VERSION.map(u32::to_le_bytes).as_flattened()].concat();
        bytes.resize(END_AT, 0);
        bytes.extend(((FLATBUFFER_AT + b.finished_data().len()) as u64).to_le_bytes());
        bytes.extend(b.finished_data());
        bytes
    }
}

/// The bytes in `range`, if `file` has them.
pub(crate) fn part(file: &Bytes, range: &Range<u64>) -> Option<Bytes> {
    let range = usize::try_from(range.start).ok()?..usize::try_from(range.end).ok()?;
    file.get(range.clone()).map(|_| file.slice(range))
}

/// The tables in the first field of `owner`.
fn list(owner: Option<Table<'_>>) -> Result<Vec<Table<'_>>> {
    let tables = owner.map(|owner| owner.tables(slot(0))).transpose()?.unwrap_or_default();
    match tables.len() > MAX_LISTED {
        true => Err(ReadError::Unsupported(format!("a header that lists over {MAX_LISTED} items"))),
        false => Ok(tables),
    }
}

fn write_entries<'b>(
    b: &mut FlatBufferBuilder<'b>,
    entries: &[Entry],
) -> WIPOffset<Vector<'b, ForwardsUOffset<TableFinishedWIPOffset>>> {
    let tables = Vec::from_iter(entries.iter().map(|entry| entry.write(b)));
    b.create_vector(&tables)
}
