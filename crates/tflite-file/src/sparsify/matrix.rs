//! Encodes a dense tensor as block-compressed sparse rows.

use tensorkiln_ir::Dense;
use tensorkiln_ir::tensor::{DType, Tensor};

use crate::details::{Level, Sparsity};
use crate::sparse::{is_zero, max_dense_size};

/// The bytes of a dense tensor, as rows along its last axis.
pub(super) struct Matrix<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) dtype: DType,
    pub(super) sizes: &'a [usize],
}

impl Matrix<'_> {
    fn depth(&self) -> usize {
        self.sizes.last().copied().unwrap_or(1).max(1)
    }

    /// The bytes of the blocks of `length` that are kept, and of `copies` of their positions.
    pub(super) fn size(&self, length: usize, copies: usize) -> usize {
        let width = length * self.dtype.size();
        let kept = self.bytes.chunks(width).filter(|block| !is_zero(block, self.dtype)).count();
        let rows = self.bytes.len() / self.dtype.size() / self.depth();
        let indices = kept * index_type(self.depth() / length - 1).size();
        kept * width + copies * (indices + (rows + 1) * index_type(kept).size())
    }

    /// Compressed sparse rows of blocks of `length`, unless the result could not be read again.
    pub(super) fn encode(&self, length: usize) -> Option<Sparsity> {
        let mut values = Vec::new();
        let mut segments = vec![0];
        let mut indices = Vec::new();
        for row in self.bytes.chunks(self.depth() * self.dtype.size()) {
            let blocks = row.chunks(length * self.dtype.size()).zip(0..);
            for (block, index) in blocks.filter(|(block, _)| !is_zero(block, self.dtype)) {
                values.extend_from_slice(block);
                indices.push(index);
            }
            segments.push(i32::try_from(indices.len()).ok()?.into());
        }
        // A tensor without a buffer is no constant.
        if values.is_empty() || self.bytes.len() > max_dense_size(values.len()) {
            return None;
        }
        let narrowed = |numbers: Vec<i64>| {
            let dtype = index_type(numbers.iter().copied().max().unwrap_or(0) as usize);
            Some(Dense::from(Tensor::vector(dtype, numbers)))
        };
        let dense = |&size: &usize| Level { size: Some(size as i32), ..Level::default() };
        let (_, outer) = self.sizes.split_last()?;
        let mut levels = Vec::from_iter(outer.iter().map(dense));
        levels.push(Level { size: None, segments: narrowed(segments), indices: narrowed(indices) });
        levels.extend((length > 1).then(|| dense(&length)));
        Some(Sparsity {
            traversal_order: Some((0..levels.len() as i32).collect()),
            block_map: (length > 1).then(|| vec![outer.len() as i32]),
            levels: Some(levels),
            values: Some(
                Tensor::from_bytes(DType::U8, &[values.len()], values.into()).ok()?.into(),
            ),
            readers: None,
        })
    }
}

/// The narrowest type of positions up to `greatest`.
fn index_type(greatest: usize) -> DType {
    match greatest {
        0..=0xff => DType::U8,
        0x100..=0xffff => DType::U16,
        _ => DType::I32,
    }
}
