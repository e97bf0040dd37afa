//! LevelDB's sorted string table (SSTable), in which the index of a checkpoint is stored. The index
//! is read once from start to end, which needs no database, only a bound on every length in it.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::has_checksum;
use crate::error::{Cause, Result};

const FOOTER_SIZE: usize = 48;
const MAGIC: u64 = 0xDB47_7524_8B80_FB57;
/// A block is followed by its kind of compression and its checksum.
const TRAILER_SIZE: u64 = 5;
/// Snappy cannot expand data by more than this factor. Nor can shared prefixes, since TensorFlow
/// writes every sixteenth key in full.
const MAX_EXPANSION: usize = 32;

/// Every key with its value.
pub(super) fn read(file: &Bytes) -> Result<BTreeMap<Vec<u8>, Bytes>> {
    if file.len() < FOOTER_SIZE || !file.ends_with(&MAGIC.to_le_bytes()) {
        return Err(Cause::corrupt("it does not end as a checkpoint's index does"));
    }
    let mut footer = file.slice(file.len() - FOOTER_SIZE..);
    let _meta_offset = varint(&mut footer)?;
    let _meta_size = varint(&mut footer)?;
    let mut table = BTreeMap::new();
    let mut free = 0;
    for (_, mut handle) in entries(block(file, place(&mut footer)?)?)? {
        let place = place(&mut handle)?;
        if place.start < free {
            return Err(Cause::corrupt("its blocks overlap"));
        }
        free = place.end;
        table.extend(entries(block(file, place)?)?);
    }
    Ok(table)
}

/// `length` bytes from `offset` on, if there are that many.
pub(super) fn range(bytes: &Bytes, offset: u64, length: u64) -> Option<Bytes> {
    let end = offset.checked_add(length).filter(|&end| end <= bytes.len() as u64)?;
    Some(bytes.slice(offset as usize..end as usize))
}

fn varint(bytes: &mut Bytes) -> Result<u64> {
    Ok(prost::decode_length_delimiter(bytes)? as u64)
}

fn take(bytes: &mut Bytes, length: u64) -> Result<Bytes> {
    let taken =
        range(bytes, 0, length).ok_or_else(|| Cause::corrupt("an entry runs past its block"))?;
    bytes.advance(taken.len());
    Ok(taken)
}

/// Where the block lies whose offset and size come next in `handle`.
fn place(handle: &mut Bytes) -> Result<Range<u64>> {
    let offset = varint(handle)?;
    let size = varint(handle)?;
    Ok(offset..offset.saturating_add(size).saturating_add(TRAILER_SIZE))
}

fn block(file: &Bytes, place: Range<u64>) -> Result<Bytes> {
    let stored = range(file, place.start, place.end - place.start);
    let mut contents = stored.ok_or_else(|| Cause::corrupt("a block lies outside it"))?;
    let checksum = contents.split_off(contents.len() - size_of::<u32>()).get_u32_le();
    if !has_checksum([contents.clone()], checksum) {
        return Err(Cause::Checksum("a block of the index".into()));
    }
    match contents.split_off(contents.len() - 1).get_u8() {
        0 => Ok(contents),
        1 if snap::raw::decompress_len(&contents)
            .is_ok_and(|length| length <= contents.len() * MAX_EXPANSION) =>
        {
            snap::raw::Decoder::new()
                .decompress_vec(&contents)
                .map(Bytes::from)
                .map_err(Cause::corrupt)
        }
        _ => Err(Cause::corrupt("a block has an invalid compression")),
    }
}

/// Each key is stored as the length of what it shares with the key before, and the rest.
fn entries(mut block: Bytes) -> Result<Vec<(Vec<u8>, Bytes)>> {
    // A block ends with offsets for binary search, and their number.
    let restarts = block.last_chunk().map(|&count| u32::from_le_bytes(count) as usize);
    let end =
        restarts.and_then(|count| block.len().checked_sub(count.checked_add(1)?.checked_mul(4)?));
    block.truncate(end.ok_or_else(|| Cause::corrupt("a block is too short"))?);

    let mut key = Vec::new();
    let mut entries = Vec::new();
    let mut room = block.len() * MAX_EXPANSION;
    while !block.is_empty() {
        let shared = varint(&mut block)?;
        let fresh = varint(&mut block)?;
        let length = varint(&mut block)?;
        key.truncate(shared as usize);
        key.extend(take(&mut block, fresh)?);
        room =
            room.checked_sub(key.len()).ok_or_else(|| Cause::corrupt("its keys are too long"))?;
        entries.push((key.clone(), take(&mut block, length)?));
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is how much its key shares, the rest of its key, and its value.
    fn encoded(entries: &[(u8, &[u8], &[u8])]) -> Vec<u8> {
        let entry = |&(shared, rest, value): &(u8, &[u8], &[u8])| {
            [&[shared, rest.len() as u8, value.len() as u8], rest, value].concat()
        };
        entries.iter().flat_map(entry).chain([0; 4]).collect()
    }

    /// A file with one block of data, which its index lists `times` times.
    fn file(times: usize) -> Bytes {
        let sealed = |contents: &[u8]| {
            let stored = [contents, &[0]].concat();
            let checksum = crc32c::crc32c(&stored).rotate_right(15).wrapping_add(0xA282_EAD8);
            [stored, checksum.to_le_bytes().to_vec()].concat()
        };
        let data = encoded(&[(0, b"key", b"value")]);
        let index = encoded(&vec![(0, b"z".as_slice(), [0, data.len() as u8].as_slice()); times]);
        let mut footer = vec![0, 0, sealed(&data).len() as u8, index.len() as u8];
        footer.resize(FOOTER_SIZE - size_of_val(&MAGIC), 0);
        [sealed(&data), sealed(&index), footer, MAGIC.to_le_bytes().to_vec()].concat().into()
    }

    #[test]
    fn a_block_is_read_only_once() {
        assert_eq!(read(&file(1)).unwrap()[b"key".as_slice()], "value");
        assert!(read(&file(2)).unwrap_err().to_string().contains("overlap"));
    }

    #[test]
    fn keys_cannot_grow_far_beyond_their_block() {
        let sharing = |count| {
            let mut all = vec![(127, [].as_slice(), [].as_slice()); count];
            all[0] = (0, &[b'k'; 127], &[]);
            entries(encoded(&all).into())
        };
        assert_eq!(sharing(16).unwrap()[15].0, [b'k'; 127]);
        assert!(sharing(1000).unwrap_err().to_string().contains("too long"));
    }
}
