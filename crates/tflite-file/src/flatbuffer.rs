//! Reads a flatbuffer with every offset checked. The `flatbuffers` crate does that only through
//! generated code.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use bytemuck::Pod;
use flatbuffers::VOffsetT;
use tensorkiln_ir::tensor::Bytes;

use crate::ReadError;

/// Where a table's index keeps field number `field`: after two sizes, in two bytes each.
pub const fn slot(field: usize) -> VOffsetT {
    (4 + 2 * field) as VOffsetT
}

pub(crate) type Result<T> = std::result::Result<T, ReadError>;

pub(crate) fn corrupt<T>(what: impl ToString) -> Result<T> {
    Err(ReadError::Corrupt(what.to_string()))
}

pub(crate) fn unsupported<T>(what: impl ToString) -> Result<T> {
    Err(ReadError::Unsupported(what.to_string()))
}

/// The entry of `list` that a number in the file names.
pub(crate) fn entry<'a, T>(list: &'a [T], index: impl TryInto<usize>, what: &str) -> Result<&'a T> {
    index
        .try_into()
        .ok()
        .and_then(|index| list.get(index))
        .map_or_else(|| corrupt(format!("a {what} is missing")), Ok)
}

/// The bytes of a file, and which of them have been read.
pub struct File<'a> {
    pub(crate) bytes: &'a Bytes,
    /// The flatbuffer reaches at least this far.
    end: Cell<usize>,
    /// The parts that fields name by their positions.
    outside: RefCell<Vec<Range<usize>>>,
}

impl<'a> File<'a> {
    /// A file of which nothing has been read.
    pub fn new(bytes: &'a Bytes) -> Self {
        Self { bytes, end: Cell::new(0), outside: RefCell::default() }
    }

    /// What has not been read behind the flatbuffer: the gaps between other parts, and the rest.
    pub(crate) fn unread(&self) -> (Vec<Range<usize>>, Range<usize>) {
        let mut parts = self.outside.borrow_mut();
        parts.sort_unstable_by_key(|part| part.start);
        let mut end = self.end.get();
        let mut gaps = Vec::new();
        for part in parts.iter() {
            gaps.extend((end < part.start).then_some(end..part.start));
            end = end.max(part.end);
        }
        (gaps, end..self.bytes.len())
    }

    fn range(&self, start: u64, length: u64) -> Result<Range<usize>> {
        match start.checked_add(length).filter(|&end| end <= self.bytes.len() as u64) {
            Some(end) => Ok(start as usize..end as usize),
            None => corrupt("it points past its end"),
        }
    }

    /// A part of the flatbuffer.
    fn inside(&self, start: usize, length: u64) -> Result<Range<usize>> {
        let range = self.range(start as u64, length)?;
        self.end.set(self.end.get().max(range.end));
        Ok(range)
    }
}

/// A table of the flatbuffer.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a File<'a>,
    start: usize,
}

impl<'a> Table<'a> {
    /// The table that the file starts from.
    pub fn root(file: &'a File<'a>) -> Result<Self> {
        let origin = Self { file, start: 0 };
        Ok(Self { file, start: origin.follow(0)? })
    }

    /// The part of the file that a field outside the flatbuffer names.
    pub(crate) fn span(self, start: u64, length: u64) -> Result<Bytes> {
        let range = self.file.range(start, length)?;
        self.file.outside.borrow_mut().push(range.clone());
        Ok(self.file.bytes.slice(range))
    }

    fn at<T: Pod>(self, position: usize) -> Result<T> {
        let range = self.file.inside(position, size_of::<T>() as u64)?;
        Ok(bytemuck::pod_read_unaligned(&self.file.bytes[range]))
    }

    /// Where the table's index is: its own size, the table's size, and the offset of each field.
    fn index(self) -> Result<usize> {
        Ok(self.start.wrapping_sub(self.at::<i32>(self.start)? as usize))
    }

    /// How many fields the index has room for.
    pub(crate) fn field_count(self) -> Result<usize> {
        let [index_size, table_size]: [u16; 2] = self.at(self.index()?)?;
        self.file.inside(self.start, table_size.into())?;
        Ok(usize::from(index_size.saturating_sub(slot(0)) / 2))
    }

    /// The first field from `number` on that is present.
    pub(crate) fn first_field_from(self, number: usize) -> Result<Option<usize>> {
        for number in number..self.field_count()? {
            if self.position(slot(number))?.is_some() {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    fn follow(self, position: usize) -> Result<usize> {
        Ok(position.saturating_add(self.at::<u32>(position)? as usize))
    }

    fn position(self, field: VOffsetT) -> Result<Option<usize>> {
        let index = self.index()?;
        if field.saturating_add(2) > self.at(index)? {
            return Ok(None);
        }
        let offset: u16 = self.at(index + usize::from(field))?;
        Ok((offset != 0).then(|| self.start + usize::from(offset)))
    }

    pub(crate) fn scalar<T: Pod>(self, field: VOffsetT) -> Result<Option<T>> {
        self.position(field)?.map(|position| self.at(position)).transpose()
    }

    /// A scalar whose default is zero.
    pub fn number<T: Pod>(self, field: VOffsetT) -> Result<T> {
        Ok(self.scalar(field)?.unwrap_or(T::zeroed()))
    }

    /// The table in `field`.
    pub fn table(self, field: VOffsetT) -> Result<Option<Self>> {
        self.position(field)?
            .map(|position| Ok(Self { start: self.follow(position)?, ..self }))
            .transpose()
    }

    /// Where the elements of a vector start, and their bytes.
    pub(crate) fn elements(self, field: VOffsetT, width: usize) -> Result<Option<(usize, Bytes)>> {
        let Some(vector) = self.table(field)? else { return Ok(None) };
        let length = u64::from(self.at::<u32>(vector.start)?);
        let first = vector.start + size_of::<u32>();
        Ok(Some((first, self.file.bytes.slice(self.file.inside(first, length * width as u64)?))))
    }

    /// The string or the vector of bytes in `field`.
    pub fn bytes(self, field: VOffsetT) -> Result<Option<Bytes>> {
        Ok(self.elements(field, 1)?.map(|(_, bytes)| bytes))
    }

    pub(crate) fn text(self, field: VOffsetT) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(field)?.unwrap_or_default()).into_owned())
    }

    /// The string that an element of a vector of strings points at.
    pub(crate) fn as_text(self) -> Result<String> {
        let length = u64::from(self.at::<u32>(self.start)?);
        let range = self.file.inside(self.start + size_of::<u32>(), length)?;
        Ok(String::from_utf8_lossy(&self.file.bytes[range]).into_owned())
    }

    pub(crate) fn vector<T: Pod>(self, field: VOffsetT) -> Result<Option<Vec<T>>> {
        Ok(self
            .elements(field, size_of::<T>())?
            .map(|(_, bytes)| bytemuck::pod_collect_to_vec(&bytes)))
    }

    /// A vector whose default is empty.
    pub(crate) fn list<T: Pod>(self, field: VOffsetT) -> Result<Vec<T>> {
        Ok(self.vector(field)?.unwrap_or_default())
    }

    /// The vector of tables in `field`, whose default is empty.
    pub fn tables(self, field: VOffsetT) -> Result<Vec<Self>> {
        let (first, bytes) = self.elements(field, size_of::<u32>())?.unwrap_or_default();
        let positions = (first..first + bytes.len()).step_by(size_of::<u32>());
        positions.map(|position| Ok(Self { start: self.follow(position)?, ..self })).collect()
    }
}
