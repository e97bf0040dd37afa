//! The wire format: prefix varints and sections.
//!
//! A number takes one to nine bytes. The trailing zeros of its first byte count the bytes that
//! follow. That is not the LEB128 of protocol buffers, so their varint code does not apply.

use std::io::{self, Write};

use super::{Error, Result};
use crate::Dense;
use crate::tensor::Bytes;

/// The sections of a file, by their ids.
pub(super) mod section {
    pub(in super::super) const STRINGS: u8 = 0;
    pub(in super::super) const DIALECTS: u8 = 1;
    pub(in super::super) const ENTRIES: u8 = 2;
    pub(in super::super) const ENTRY_SIZES: u8 = 3;
    pub(in super::super) const IR: u8 = 4;
    pub(in super::super) const RESOURCES: u8 = 5;
    pub(in super::super) const RESOURCE_SIZES: u8 = 6;
    pub(in super::super) const PROPERTIES: u8 = 8;
}

/// The bits of the byte that says which parts an op has.
pub(super) mod has {
    pub(in super::super) const ATTRS: u8 = 1;
    pub(in super::super) const RESULTS: u8 = 1 << 1;
    pub(in super::super) const OPERANDS: u8 = 1 << 2;
    pub(in super::super) const SUCCESSORS: u8 = 1 << 3;
    pub(in super::super) const REGIONS: u8 = 1 << 4;
    pub(in super::super) const USE_ORDERS: u8 = 1 << 5;
    pub(in super::super) const PROPERTIES: u8 = 1 << 6;
}

pub(super) fn corrupt<T>(why: impl ToString) -> Result<T> {
    Err(Error::Corrupt(why.to_string()))
}

/// A stretch of a file that is read from the front.
#[derive(Clone, Default)]
pub(super) struct Input {
    rest: Bytes,
    /// Where `rest` starts in the file.
    offset: usize,
}

impl Input {
    pub(super) fn new(file: Bytes) -> Self {
        Self { rest: file, offset: 0 }
    }

    pub(super) fn rest(&self) -> &Bytes {
        &self.rest
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub(super) fn take(&mut self, length: u64) -> Result<Self> {
        let Some(length) = usize::try_from(length).ok().filter(|&length| length <= self.rest.len())
        else {
            return corrupt(format!("it ends early, in the part at byte {}", self.offset));
        };
        let part = Self { rest: self.rest.split_to(length), offset: self.offset };
        self.offset += length;
        Ok(part)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    pub(super) fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high =
            self.take(more.into())?.rest.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    /// A number whose lowest bit is a flag.
    pub(super) fn flagged(&mut self) -> Result<(u64, bool)> {
        self.number().map(|number| (number >> 1, number & 1 == 1))
    }

    /// A count and that many items. Each takes a byte at least, which bounds the work.
    pub(super) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    /// A length and that many bytes.
    pub(super) fn sized(&mut self) -> Result<Self> {
        let length = self.number()?;
        self.take(length)
    }

    /// Skips to a multiple of `alignment`.
    pub(super) fn align(&mut self, alignment: u64) -> Result<()> {
        match (self.offset as u64).checked_next_multiple_of(alignment) {
            Some(aligned) => self.take(aligned - self.offset as u64).map(drop),
            None => corrupt(format!("{alignment} is not an alignment")),
        }
    }

    pub(super) fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let id = self.byte()?;
        let length = self.number()?;
        if id & IS_ALIGNED != 0 {
            let alignment = self.number()?;
            self.align(alignment)?;
        }
        Ok((id & !IS_ALIGNED, self.take(length)?))
    }
}

/// Bytes to write, among which large tensors wait to be computed.
#[derive(Default)]
pub(super) struct Output {
    /// Each tensor with the bytes before it.
    front: Vec<(Vec<u8>, Dense)>,
    back: Vec<u8>,
}

impl Output {
    pub(super) fn len(&self) -> usize {
        let front = self.front.iter().map(|(bytes, dense)| bytes.len() + dense.tensor().byte_len());
        front.sum::<usize>() + self.back.len()
    }

    /// The bytes, if no tensor is among them.
    pub(super) fn as_bytes(&self) -> Option<&[u8]> {
        self.front.is_empty().then_some(&self.back)
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.back.extend(bytes);
    }

    pub(super) fn number(&mut self, number: u64) {
        match (64 - (number | 1).leading_zeros()).div_ceil(7) {
            length @ ..=8 => {
                self.bytes(&((number << 1 | 1) << (length - 1)).to_le_bytes()[..length as usize])
            }
            _ => self.bytes(&[&[0], &number.to_le_bytes()[..]].concat()),
        }
    }

    pub(super) fn flagged(&mut self, number: usize, flag: bool) {
        self.number((number as u64) << 1 | u64::from(flag));
    }

    pub(super) fn list(&mut self, numbers: &[u64]) {
        self.number(numbers.len() as u64);
        numbers.iter().for_each(|&number| self.number(number));
    }

    /// A length and the raw form of `dense`.
    pub(super) fn elements(&mut self, dense: &Dense) {
        let tensor = dense.tensor();
        if tensor.is_small() || tensor.is_splat() || tensor.dtype().bits() < 8 {
            let raw = dense.to_raw();
            self.number(raw.len() as u64);
            return self.bytes(&raw);
        }
        self.number(tensor.byte_len() as u64);
        self.front.push((std::mem::take(&mut self.back), dense.clone()));
    }

    pub(super) fn append(&mut self, other: Self) {
        for (bytes, dense) in other.front {
            self.bytes(&bytes);
            self.front.push((std::mem::take(&mut self.back), dense));
        }
        self.bytes(&other.back);
    }

    pub(super) fn section(&mut self, id: u8, contents: Self) {
        self.bytes(&[id]);
        self.number(contents.len() as u64);
        self.append(contents);
    }

    pub(super) fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        for (bytes, dense) in &self.front {
            out.write_all(bytes)?;
            dense.tensor().write_to(out)?;
        }
        out.write_all(&self.back)
    }
}
