//! Computes a large formula of single elements a few rows at a time. Quantizing a tensor is such a
//! formula, and each of its steps would otherwise need a buffer larger than the result.

use crate::primitive::{Primitive, Span};
use crate::tensor::Storage;
use crate::{Tensor, Term};

/// About this many elements are computed at once, which stay in the cache from one step to the next.
const SLAB: usize = 1 << 15;

/// A formula, with all that is not an elementwise step over the whole first axis computed.
enum Formula<'a> {
    Known(Tensor),
    Step(&'a Tensor, &'a Primitive, Vec<Formula<'a>>),
}

/// The elements of `tensor`, if it is a large conversion. `stored` computes any other tensor.
pub(crate) fn compute(
    tensor: &Tensor,
    stored: &mut dyn FnMut(&Tensor) -> Tensor,
) -> Option<Tensor> {
    let is_conversion =
        matches!(tensor.0.storage, Storage::Deferred { primitive: Primitive::Convert(_), .. });
    let rows = *tensor.sizes().first().filter(|_| is_conversion && tensor.len() >= 8 * SLAB)?;
    let (formula, step) =
        (Formula::of(tensor, tensor.sizes(), stored), (SLAB * rows / tensor.len()).max(1));
    let mut bytes = Vec::with_capacity(tensor.byte_len());
    for first in (0..rows).step_by(step) {
        bytes.extend_from_slice(
            &formula.rows(tensor.sizes(), first, step.min(rows - first))?.to_bytes(),
        );
    }
    Some(Tensor::dense(tensor.dtype(), tensor.sizes(), bytes.into()))
}

fn has_all_rows(tensor: &Tensor, whole: &[usize]) -> bool {
    tensor.sizes().len() == whole.len() && tensor.sizes()[0] == whole[0]
}

impl<'a> Formula<'a> {
    fn of(tensor: &'a Tensor, whole: &[usize], stored: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        match &tensor.0.storage {
            Storage::Deferred { primitive, operands, .. }
                if primitive.rule().is_elementwise() && has_all_rows(tensor, whole) =>
            {
                Self::Step(
                    tensor,
                    primitive,
                    operands.iter().map(|it| Self::of(it, whole, stored)).collect(),
                )
            }
            _ => Self::Known(stored(tensor)),
        }
    }

    fn rows(&self, whole: &[usize], first: usize, count: usize) -> Option<Tensor> {
        match self {
            Self::Known(tensor) if !has_all_rows(tensor, whole) => Some(tensor.clone()),
            Self::Known(tensor) => Term::from(tensor.clone())
                .slice_axis(0, Span::at(first, count))
                .ok()?
                .tensor()
                .ok()
                .cloned(),
            Self::Step(tensor, primitive, operands) => {
                let operands: Option<Vec<_>> =
                    operands.iter().map(|it| it.rows(whole, first, count)).collect();
                Some(primitive.compute(
                    &operands?,
                    tensor.dtype(),
                    &[&[count], &tensor.sizes()[1..]].concat(),
                ))
            }
        }
    }
}
