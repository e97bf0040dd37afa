//! What the strides of the example say about storage: whether an op copies, and how the elements lie.

use crate::schema::{Size, TensorMeta};

/// The size and the stride of each axis that has several elements, if the example has them all.
fn axes(meta: &TensorMeta) -> Option<Vec<(i64, i64)>> {
    let axes =
        meta.sizes.iter().zip(&meta.strides).map(|(size, stride)| size.hint().zip(stride.hint()));
    Some(axes.collect::<Option<Vec<_>>>()?.into_iter().filter(|&(size, _)| size != 1).collect())
}

/// The same, with neighbours merged where the outer one continues the inner.
fn runs(meta: &TensorMeta) -> Option<Vec<(i64, i64)>> {
    let mut runs: Vec<(i64, i64)> = Vec::new();
    for (size, stride) in axes(meta)? {
        match runs.last_mut() {
            Some(outer) if Some(outer.1) == size.checked_mul(stride) => {
                *outer = (outer.0.saturating_mul(size), stride)
            }
            _ => runs.push((size, stride)),
        }
    }
    Some(runs)
}

/// Whether `result` has the same strides through its storage as `source`. Then a reshape, `contiguous` or `to` made no
/// copy: a copy would be dense, and these ops do not copy what is dense already.
pub(crate) fn is_view(source: &TensorMeta, result: &TensorMeta) -> Option<bool> {
    let is_same = (&source.sizes, &source.strides) == (&result.sizes, &result.strides);
    if is_same { Some(true) } else { Some(runs(source)? == runs(result)?) }
}

/// The axes from the outermost in storage to the innermost, if the elements fill it without gaps.
pub(crate) fn storage_order(meta: &TensorMeta) -> Option<Vec<i64>> {
    let strides = meta.strides.iter().map(Size::hint).collect::<Option<Vec<_>>>()?;
    let mut order = Vec::from_iter(0..strides.len());
    order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
    let mut filled = 1_i64;
    for &axis in order.iter().rev() {
        let size = meta.sizes.get(axis)?.hint()?;
        (size == 1 || strides[axis] == filled).then_some(())?;
        filled = filled.checked_mul(size)?;
    }
    Some(order.into_iter().map(|axis| axis as i64).collect())
}
