//! Tensors that a checkpoint stores in parts, as it does partitioned and very large variables.

use tensorkiln_ir::tensor::{Result, Shape, Span, Tensor, Term, ensure};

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

/// The part of `whole` within `extents`.
pub(super) fn cut(whole: Tensor, extents: &[Extent]) -> Result<Tensor> {
    if extents.is_empty() {
        return Ok(whole);
    }
    ensure!(extents.len() == whole.sizes().len(), "the slice has another rank");
    let mut spans = Vec::new();
    for (extent, &size) in extents.iter().zip(whole.sizes()) {
        let (start, length) =
            (extent.start as usize, extent.length.map_or(size, |length| length as usize));
        ensure!(start <= size && length <= size - start, "the slice lies outside the tensor");
        spans.push(Span::at(start, length));
    }
    Term::from(whole).slice(&spans)?.tensor().cloned()
}

/// Joins parts that tile a tensor of `shape`, the earlier axes being cut first.
pub(super) fn assemble(mut parts: Vec<(&[Extent], Tensor)>, shape: &Shape) -> Result<Tensor> {
    let rank = shape.dims()?.len();
    ensure!(parts.iter().all(|(extents, _)| extents.len() == rank), "a part has another rank");
    parts.sort_by_cached_key(|(extents, _)| {
        extents.iter().map(|extent| extent.start).collect::<Vec<_>>()
    });
    join(&parts, 0)?.with_shape(shape)?.tensor().cloned()
}

fn join(parts: &[(&[Extent], Tensor)], axis: usize) -> Result<Term> {
    if let [(extents, only)] = parts
        && extents[axis..].iter().all(|extent| extent.start == 0)
    {
        return Ok(only.clone().into());
    }
    ensure!(parts.first().is_some_and(|(extents, _)| axis < extents.len()), "parts overlap");
    let (mut slabs, mut end) = (Vec::new(), 0);
    for slab in parts.chunk_by(|a, b| a.0[axis].start == b.0[axis].start) {
        ensure!(slab[0].0[axis].start == end, "parts overlap or leave a gap");
        let joined = join(slab, axis + 1)?;
        end += joined.dims()?.get(axis).map_or(0, |size| size.signed());
        slabs.push(joined);
    }
    Term::concat(&slabs, axis as i64)
}
