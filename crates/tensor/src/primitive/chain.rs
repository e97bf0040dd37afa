//! Loop fusion for chains of elementwise arithmetic, such as a batch norm and its activation. They run a block
//! at a time, so that the tensor passes through the cache once. Results have the same bits as unfused steps.

use std::sync::Arc;

use super::arithmetic::Arithmetic;
use super::{Binary, Primitive};
use crate::tensor::Storage;
use crate::{DType, Tensor};

/// How many elements a block has. It and its operands stay in the first-level cache. For longer
/// copies glibc takes an instruction that some AMD processors run twenty times as slowly.
pub(super) const BLOCK: usize = 512;

/// The sizes without their leading ones.
pub(super) fn trimmed(sizes: &[usize]) -> &[usize] {
    &sizes[sizes.iter().take_while(|&&size| size == 1).count()..]
}

impl Tensor {
    /// A deferred `f32` tensor as a first one of its shape, and the functions applied to that in
    /// turn. Each right operand repeats only along leading axes.
    pub(crate) fn as_chain(&self) -> Option<(&Tensor, Vec<(Binary, &Tensor)>)> {
        let mut first = self;
        let mut links = Vec::new();
        while let Storage::Deferred { primitive: Primitive::Binary(function), operands, .. } =
            &first.0.storage
            && let [lhs, rhs] = &operands[..]
            && lhs.sizes() == self.sizes()
            && self.sizes().ends_with(trimmed(rhs.sizes()))
            // A step that something else needs too is worth a buffer of its own.
            && (links.is_empty() || Arc::strong_count(&first.0) == 1)
        {
            links.insert(0, (*function, rhs));
            first = lhs;
        }
        let pays = self.dtype() == DType::F32 && !self.is_small() && !links.is_empty();
        pays.then_some((first, links))
    }
}

/// Computes what [`Tensor::as_chain`] gave. `stored` computes any other tensor.
pub(crate) fn compute(
    first: &Tensor,
    links: &[(Binary, &Tensor)],
    mut stored: impl FnMut(&Tensor) -> Tensor,
) -> Tensor {
    let links = links.iter().map(|(function, rhs)| {
        let rhs = stored(rhs);
        let rhs = if rhs.is_splat() { rhs.unrepeated() } else { rhs };
        // A short operand is repeated, so that a kernel's rows are never much under a block.
        let period = rhs.broadcast(&[&[BLOCK.div_ceil(rhs.len())], rhs.sizes()].concat());
        (f32::row_kernel(*function), period.elements::<f32>())
    });
    let links: Vec<_> = links.collect();
    let apply = |start: usize, block: &mut [f32]| {
        for (kernel, period) in &links {
            let rest = &period[start % period.len()..];
            let (front, back) = block.split_at_mut(rest.len().min(block.len()));
            kernel(front, rest);
            if !back.is_empty() {
                kernel(back, period);
            }
        }
    };
    let result = match &first.0.storage {
        Storage::Deferred { primitive: Primitive::Convolution(convolution), operands, .. }
            if Arc::strong_count(&first.0) == 1 =>
        {
            let finish = |start: usize, rows: &mut [f32]| {
                (start..)
                    .step_by(BLOCK)
                    .zip(rows.chunks_mut(BLOCK))
                    .for_each(|(at, block)| apply(at, block));
            };
            convolution.run(&stored(&operands[0]), &stored(&operands[1]), first.sizes(), &finish)
        }
        _ => {
            let mut result = Vec::with_capacity(first.len());
            for block in stored(first).elements::<f32>().chunks(BLOCK) {
                let start = result.len();
                result.extend_from_slice(block);
                apply(start, &mut result[start..]);
            }
            result
        }
    };
    Tensor::from_carrier(DType::F32, first.sizes(), result)
}
