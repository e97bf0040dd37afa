//! Tensors that a checkpoint stores in parts, as it does partitioned and very large variables.

use std::ops::Range;

use tensorkiln_ir::tensor::{DType, Error, Result, Shape, Span, Tensor, Term, ensure};

use crate::proto::Extent;

/// Reads a slice as restore ops spell it: the whole tensor's sizes, then `start,length` or `-` for
/// each axis, as in `20 8 0,10:-`. An empty text gives no extents.
pub(super) fn parse(text: &[u8]) -> Option<Vec<Extent>> {
    let Some(extents) = std::str::from_utf8(text).ok()?.split_whitespace().last() else {
        return Some(Vec::new());
    };
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => {
            Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) })
        }
        None => (text == "-").then(Extent::default),
    };
    extents.split(':').map(extent).collect()
}

/// The key under which one part of the tensor `name` is stored. It is in an encoding that keeps
/// the order of what it encodes.
pub(super) fn key(name: &[u8], extents: &[Extent]) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        key.extend(matches!(byte, 0x00 | 0xFF).then_some(!byte));
    }
    key.extend([0x00, 0x01]);
    let rank = extents.len().to_be_bytes();
    let significant = &rank[rank.iter().take_while(|&&byte| byte == 0).count()..];
    key.push(significant.len() as u8);
    key.extend(significant);
    for extent in extents {
        push_signed(&mut key, extent.start);
        push_signed(&mut key, extent.length.unwrap_or(-1));
    }
    key
}

/// Two's complement in as few bytes as hold seven bits each, with one leading bit flipped per byte.
fn push_signed(key: &mut Vec<u8>, value: i64) {
    let magnitude = if value < 0 { !value } else { value };
    let length = (i64::BITS - magnitude.leading_zeros()) as usize / 7 + 1;
    let header = ((1_i128 << length) - 1) << (7 * length);
    key.extend(&(i128::from(value) ^ header).to_be_bytes()[size_of::<i128>() - length..]);
}

/// The positions that `extents` cover on each axis of a tensor of `sizes`.
fn ranges(extents: &[Extent], sizes: &[usize]) -> Result<Vec<Range<usize>>> {
    ensure!(extents.len() == sizes.len(), "a slice has another rank than its tensor");
    let range = |(extent, &size): (&Extent, &usize)| {
        let start = extent.start as usize;
        let length = extent.length.map_or(size, |length| length as usize);
        ensure!(start <= size && length <= size - start, "a slice lies outside its tensor");
        Ok(start..start + length)
    };
    extents.iter().zip(sizes).map(range).collect()
}

/// The part of `whole` within `extents`.
pub(super) fn cut(whole: Tensor, extents: &[Extent]) -> Result<Tensor> {
    if extents.is_empty() {
        return Ok(whole);
    }
    let spans: Vec<_> = ranges(extents, whole.sizes())?
        .iter()
        .map(|range| Span::at(range.start, range.len()))
        .collect();
    Term::from(whole).slice(&spans)?.tensor().cloned()
}

/// Copies parts that tile a tensor of `shape` into one.
pub(super) fn assemble(
    parts: &[(&[Extent], Tensor)],
    dtype: DType,
    shape: &Shape,
) -> Result<Tensor> {
    let sizes = shape.sizes().ok_or(Error::Unknown("the shape of a stored tensor"))?;
    let count: usize = parts.iter().map(|(_, part)| part.len()).sum();
    ensure!(shape.element_count() == Some(count), "they do not add up to the whole");
    let mut whole = vec![0; count * dtype.size()];
    let mut is_filled = vec![false; count];
    for (extents, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
        let ranges = ranges(extents, &sizes)?;
        ensure!(
            ranges.iter().map(Range::len).eq(part.sizes().iter().copied()),
            "one has the wrong shape"
        );
        let run = part.sizes().last().copied().unwrap_or(1);
        for (row, bytes) in part.to_bytes().chunks(run * dtype.size()).enumerate() {
            let mut start = 0;
            let mut rest = row * run;
            let mut stride = 1;
            for (range, size) in ranges.iter().zip(&sizes).rev() {
                start += (range.start + rest % range.len()) * stride;
                rest /= range.len();
                stride *= size;
            }
            ensure!(!is_filled[start..][..run].contains(&true), "they overlap");
            is_filled[start..][..run].fill(true);
            whole[start * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
        }
    }
    Tensor::from_bytes(dtype, &sizes, whole.into())
}
