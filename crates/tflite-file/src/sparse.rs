//! Sparse tensors. The IR has their dense elements, and beside those how they were stored.
//!
//! The stored values are the leaves of a tree with a level per axis, and then one per axis of a
//! block. A level has every position, or lists those under each node.

use std::iter::zip;

use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Dense, Ir, OpId, Value};
use tensorkiln_tfl::SPARSITY;

use crate::ReadError;
use crate::details::{Level, Sparsity};
use crate::flatbuffer::{Result, corrupt, entry, unsupported};

/// Sparsity must not turn a small file into any amount of memory.
const MAX_GROWTH: usize = 1000;

impl Sparsity {
    /// How the constant `op` was stored, if that still gives its elements and suits its readers.
    pub(crate) fn of(ir: &Ir, op: OpId) -> Option<Self> {
        let sparsity: Self = ir.attrs(op).get(SPARSITY)?;
        let readers = sparsity.readers.as_deref()?;
        let is_known = |reader| readers.iter().any(|name| name == ir.name(reader));
        let dense = ir.constant(ir.result(op)).filter(|_| ir.users(ir.result(op)).all(is_known))?;
        let restored = sparsity.densify(dense.dtype(), dense.sizes()).ok()?;
        let width = dense.dtype().size();
        let [restored, own] = [&restored, dense].map(Tensor::to_bytes);
        let is_kept = |(a, b)| a == b || is_zero(a, dense.dtype()) && is_zero(b, dense.dtype());
        (restored == own || zip(restored.chunks(width), own.chunks(width)).all(is_kept))
            .then_some(sparsity)
    }

    pub(crate) fn densify(&self, dtype: DType, sizes: &[usize]) -> Result<Tensor> {
        if dtype == DType::String || dtype.is_integer() && dtype.bits() < 8 {
            return unsupported(format!("a sparse tensor of {dtype}"));
        }
        let values = self.values.as_ref().map(|values| values.tensor().to_bytes());
        let values = values.unwrap_or_default();
        let width = dtype.size();
        let length = sizes.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size));
        let Some(length) = length.filter(|&length| length <= max_dense_size(values.len())) else {
            return unsupported(format!("a sparse tensor that grows over {MAX_GROWTH} times"));
        };
        let mut dense = vec![0; length];
        let offsets = self.offsets(sizes, length)?;
        if values.len() / width < offsets.len() {
            return corrupt("a sparse tensor has fewer values than positions");
        }
        for (offset, value) in offsets.into_iter().zip(values.chunks_exact(width)) {
            let Some(place) = dense.chunks_exact_mut(width).nth(offset) else {
                return corrupt("a sparse position is out of range");
            };
            place.copy_from_slice(value);
        }
        Tensor::from_bytes(dtype, sizes, dense.into()).map_err(ReadError::from)
    }

    /// The position of each stored value among the dense ones, of which there are at most `limit`.
    fn offsets(&self, sizes: &[usize], limit: usize) -> Result<Vec<usize>> {
        let order = self.traversal_order.as_deref().unwrap_or_default();
        let levels = self.levels.as_deref().unwrap_or_default();
        if levels.len() != order.len() {
            return corrupt("a sparse tensor lacks an axis");
        }
        let size = |level: &Level| level.size.unwrap_or(0) as u32 as usize;
        // How far one step of each axis moves in the dense tensor. The axes of blocks come last.
        let mut steps: Vec<usize> = (1..=sizes.len())
            .map(|next| sizes[next..].iter().fold(1, |all, &size| size.saturating_mul(all)))
            .collect();
        for &axis in self.block_map.iter().flatten() {
            let place = order.iter().position(|&axis| axis as usize == steps.len());
            let level = entry(levels, place.unwrap_or(usize::MAX), "block")?;
            steps.push(*entry(&steps, axis, "blocked axis")?);
            steps[axis as usize] = steps[axis as usize].saturating_mul(size(level));
        }
        let mut offsets = vec![0_usize];
        for (&axis, level) in order.iter().zip(levels) {
            let step = *entry(&steps, axis, "sparse axis")?;
            let bounds = level.segments.as_ref().map(numbers);
            let all = || (0..size(level).min(limit)).collect();
            let positions = level.indices.as_ref().map_or_else(all, numbers);
            let mut below = Vec::new();
            for (node, offset) in offsets.into_iter().enumerate() {
                let own = bounds.as_ref().map_or(Some(&positions[..]), |bounds| {
                    positions.get(*bounds.get(node)?..*bounds.get(node + 1)?)
                });
                let Some(own) = own.filter(|own| below.len() + own.len() <= limit) else {
                    return corrupt("a sparse axis is damaged");
                };
                below.extend(own.iter().map(|&at| offset.saturating_add(at.saturating_mul(step))));
            }
            offsets = below;
        }
        Ok(offsets)
    }
}

fn numbers(vector: &Dense) -> Vec<usize> {
    vector.tensor().to_vec::<i64>().into_iter().map(|number| number as usize).collect()
}

/// Whether these elements are all zeros. Multiplying by a mask leaves some of those negative.
pub(crate) fn is_zero(elements: &[u8], dtype: DType) -> bool {
    let sign = if dtype.is_float() { 0x80 } else { 0 };
    elements.chunks(dtype.size()).all(|element| {
        element
            .split_last()
            .is_some_and(|(top, rest)| top & !sign == 0 && rest.iter().all(|&byte| byte == 0))
    })
}

pub(crate) fn max_dense_size(stored: usize) -> usize {
    stored.max(1024) * MAX_GROWTH
}

/// The bytes of the values and positions with which `constant` is stored, if it is stored sparsely.
pub fn sparse_size(ir: &Ir, constant: Value) -> Option<usize> {
    let Sparsity { values, levels, .. } = ir.attrs(ir.defining_op(constant)?).get(SPARSITY)?;
    let positions = levels?.into_iter().flat_map(|level| [level.segments, level.indices]);
    Some(positions.chain([values]).flatten().map(|part| part.tensor().byte_len()).sum())
}
