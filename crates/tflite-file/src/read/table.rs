//! Reads a flatbuffer with every offset checked. The `flatbuffers` crate does that only through
//! generated code.

use bytemuck::Pod;
use flatbuffers::VOffsetT;
use tensorkiln_ir::tensor::Bytes;

use super::ReadError;

pub(super) type Result<T> = std::result::Result<T, ReadError>;

pub(super) fn corrupt<T>(what: impl ToString) -> Result<T> {
    Err(ReadError::Corrupt(what.to_string()))
}

/// The entry of `list` that a number in the file names.
pub(super) fn entry<'a, T>(list: &'a [T], index: impl TryInto<usize>, what: &str) -> Result<&'a T> {
    index
        .try_into()
        .ok()
        .and_then(|index| list.get(index))
        .map_or_else(|| corrupt(format!("a {what} is missing")), Ok)
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    file: &'a Bytes,
    start: usize,
}

impl<'a> Table<'a> {
    pub(super) fn root(file: &'a Bytes) -> Result<Self> {
        let origin = Self { file, start: 0 };
        Ok(Self { file, start: origin.follow(0)? })
    }

    /// The part of the file that a field outside the flatbuffer names.
    pub(super) fn span(self, start: u64, length: u64) -> Result<Bytes> {
        match start.checked_add(length).filter(|&end| end <= self.file.len() as u64) {
            Some(end) => Ok(self.file.slice(start as usize..end as usize)),
            None => corrupt("it points past its end"),
        }
    }

    fn at<T: Pod>(self, position: usize) -> Result<T> {
        let bytes = self.file.get(position..).and_then(|rest| rest.get(..size_of::<T>()));
        bytes.map_or_else(
            || corrupt("it points past its end"),
            |bytes| Ok(bytemuck::pod_read_unaligned(bytes)),
        )
    }

    fn follow(self, position: usize) -> Result<usize> {
        Ok(position.saturating_add(self.at::<u32>(position)? as usize))
    }

    fn position(self, field: VOffsetT) -> Result<Option<usize>> {
        let index = self.start.wrapping_sub(self.at::<i32>(self.start)? as usize);
        if field.saturating_add(2) > self.at(index)? {
            return Ok(None);
        }
        let offset: u16 = self.at(index + usize::from(field))?;
        Ok((offset != 0).then(|| self.start + usize::from(offset)))
    }

    pub(super) fn scalar<T: Pod>(self, field: VOffsetT) -> Result<Option<T>> {
        self.position(field)?.map(|position| self.at(position)).transpose()
    }

    /// A scalar whose default is zero.
    pub(super) fn number<T: Pod>(self, field: VOffsetT) -> Result<T> {
        Ok(self.scalar(field)?.unwrap_or(T::zeroed()))
    }

    pub(super) fn table(self, field: VOffsetT) -> Result<Option<Self>> {
        self.position(field)?
            .map(|position| Ok(Self { start: self.follow(position)?, ..self }))
            .transpose()
    }

    /// Where the elements of a vector start, and their bytes.
    fn elements(self, field: VOffsetT, width: usize) -> Result<Option<(usize, Bytes)>> {
        let Some(vector) = self.table(field)? else { return Ok(None) };
        let (length, first) =
            (u64::from(self.at::<u32>(vector.start)?), vector.start + size_of::<u32>());
        Ok(Some((first, self.span(first as u64, length * width as u64)?)))
    }

    pub(super) fn bytes(self, field: VOffsetT) -> Result<Option<Bytes>> {
        Ok(self.elements(field, 1)?.map(|(_, bytes)| bytes))
    }

    pub(super) fn text(self, field: VOffsetT) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(field)?.unwrap_or_default()).into_owned())
    }

    pub(super) fn vector<T: Pod>(self, field: VOffsetT) -> Result<Option<Vec<T>>> {
        Ok(self
            .elements(field, size_of::<T>())?
            .map(|(_, bytes)| bytemuck::pod_collect_to_vec(&bytes)))
    }

    /// A vector whose default is empty.
    pub(super) fn list<T: Pod>(self, field: VOffsetT) -> Result<Vec<T>> {
        Ok(self.vector(field)?.unwrap_or_default())
    }

    pub(super) fn tables(self, field: VOffsetT) -> Result<Vec<Self>> {
        let (first, bytes) = self.elements(field, size_of::<u32>())?.unwrap_or_default();
        let positions = (first..first + bytes.len()).step_by(size_of::<u32>());
        positions.map(|position| Ok(Self { start: self.follow(position)?, ..self })).collect()
    }
}
