//! Sparse tensors, which are read as dense ones.
//!
//! The stored values are the leaves of a tree with a level per axis, and then one per axis of a
//! block. A level has every position, or lists those under each node.

use tensorkiln_ir::tensor::{Bytes, DType, Tensor};

use super::table::{Result, Table, corrupt, entry};
use crate::schema::{level, slot, sparsity};

/// Sparsity must not turn a small file into any amount of memory.
const MAX_GROWTH: usize = 1000;

fn indices(stored: Table, kind: u16, field: u16) -> Result<Vec<usize>> {
    let Some(vector) = stored.table(field)? else {
        return corrupt("a sparse axis has no positions");
    };
    Ok(match stored.number::<u8>(kind)? {
        1 => vector.list::<u32>(slot(0))?.into_iter().map(|it| it as usize).collect(),
        2 => vector.list::<u16>(slot(0))?.into_iter().map(usize::from).collect(),
        _ => vector.list::<u8>(slot(0))?.into_iter().map(usize::from).collect(),
    })
}

pub(super) fn densify(
    layout: Table,
    dtype: DType,
    sizes: &[usize],
    values: Bytes,
) -> Result<Tensor> {
    let (order, blocked) =
        (layout.list::<u32>(sparsity::TRAVERSAL_ORDER)?, layout.list::<u32>(sparsity::BLOCK_MAP)?);
    let (levels, width) = (layout.tables(sparsity::LEVELS)?, dtype.size());
    let length = sizes.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size));
    let Some(length) = length
        .filter(|&it| it <= values.len().max(1024) * MAX_GROWTH && levels.len() == order.len())
    else {
        return corrupt("a sparse tensor has an impossible size");
    };
    // How far one step of each axis moves in the dense tensor. The axes of blocks come last.
    let mut steps: Vec<usize> = (1..=sizes.len())
        .map(|next| sizes[next..].iter().fold(1, |all, &it| it.saturating_mul(all)))
        .collect();
    for &axis in &blocked {
        let level = entry(
            &levels,
            order.iter().position(|&it| it as usize == steps.len()).unwrap_or(usize::MAX),
            "block",
        )?;
        steps.push(*entry(&steps, axis, "blocked axis")?);
        steps[axis as usize] =
            steps[axis as usize].saturating_mul(level.number::<u32>(level::DENSE_SIZE)? as usize);
    }
    let mut offsets = vec![0_usize];
    for (&axis, &level) in order.iter().zip(&levels) {
        let step = *entry(&steps, axis, "sparse axis")?;
        let (bounds, positions) = if level.number::<u8>(level::FORMAT)? == 0 {
            (None, (0..(level.number::<u32>(level::DENSE_SIZE)? as usize).min(length)).collect())
        } else {
            (
                Some(indices(level, level::SEGMENTS_TYPE, level::SEGMENTS)?),
                indices(level, level::INDICES_TYPE, level::INDICES)?,
            )
        };
        let mut below = Vec::new();
        for (node, offset) in offsets.into_iter().enumerate() {
            let own = bounds.as_ref().map_or(Some(&positions[..]), |it| {
                positions.get(*it.get(node)?..*it.get(node + 1)?)
            });
            let Some(own) = own.filter(|own| below.len() + own.len() <= length) else {
                return corrupt("a sparse axis is damaged");
            };
            below.extend(own.iter().map(|&at| offset.saturating_add(at.saturating_mul(step))));
        }
        offsets = below;
    }
    let mut dense = vec![0; length];
    for (offset, value) in offsets.into_iter().zip(values.chunks_exact(width)) {
        let Some(place) = dense.chunks_exact_mut(width).nth(offset) else {
            return corrupt("a sparse position is out of range");
        };
        place.copy_from_slice(value);
    }
    Ok(Tensor::from_bytes(dtype, sizes, dense.into())?)
}
