//! The primitives concatenate and pad.

use super::{Flow, Rule, Source, common_dtype};
use crate::strided::{for_each_offset, loops, row_major_strides};
use crate::{DType, Dim, Error, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// Joins tensors along an axis, which counts from the end when negative.
    pub fn concat(parts: &[Term], axis: i64) -> Result<Term> {
        ensure!(!parts.is_empty(), "there is nothing to concatenate");
        let ranked = parts
            .iter()
            .find(|part| part.rank().is_ok())
            .ok_or(Error::Unknown("the rank of a tensor"))?;
        let parts =
            parts.iter().map(|part| part.with_rank(ranked.rank()?)).collect::<Result<Vec<_>>>()?;
        Term::apply(Concat(ranked.axis(axis)?), &parts.iter().collect::<Vec<_>>())
    }

    /// Adds `[before, after]` copies of the scalar `filler` to each axis.
    pub fn pad(&self, amounts: &[[usize; 2]], filler: &Term) -> Result<Term> {
        Term::apply(
            Pad(amounts.to_vec()),
            &[&self.with_rank(amounts.len())?, &filler.reshape(&[])?],
        )
    }
}

/// See [`Term::concat`].
#[derive(Clone, Debug, PartialEq)]
pub struct Concat(pub usize);

impl Rule for Concat {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let mut dims = operands[0].dims()?.to_vec();
        for part in &operands[1..] {
            for (axis, (dim, &other)) in dims.iter_mut().zip(part.dims()?).enumerate() {
                *dim = if axis == self.0 { *dim + other } else { dim.unify(other)? };
            }
        }
        Ok((common_dtype(operands)?, Shape::new(dims)))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let rows: usize = sizes[..self.0].iter().product();
        let parts: Vec<_> = operands.iter().map(Tensor::to_bytes).collect();
        let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        for row in 0..rows {
            for part in &parts {
                let length = part.len() / rows;
                bytes.extend_from_slice(&part[row * length..][..length]);
            }
        }
        Tensor::dense(dtype, sizes, bytes.into())
    }

    fn flow(&self) -> Flow {
        Flow::Moves
    }

    fn source(&self, _: usize, _: &[usize], _: &[usize], axis: usize) -> Option<Source> {
        (axis != self.0).then_some(Source::Along(axis))
    }
}

/// See [`Term::pad`].
#[derive(Clone, Debug, PartialEq)]
pub struct Pad(pub Vec<[usize; 2]>);

impl Rule for Pad {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let axes = operands[0].dims()?.iter().zip(&self.0);
        let dims = axes.map(|(&dim, &[before, after])| dim + Dim::new(before) + Dim::new(after));
        Ok((common_dtype(operands)?, Shape::new(dims)))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let filler = operands[1].to_bytes();
        let count = sizes.iter().product();
        let is_zero = filler.iter().all(|&byte| byte == 0);
        let mut bytes = if is_zero { vec![0; count * filler.len()] } else { filler.repeat(count) };
        paste(&mut bytes, sizes, &operands[0], self.0.iter().map(|[before, _]| *before));
        Tensor::dense(dtype, sizes, bytes.into())
    }

    fn flow(&self) -> Flow {
        Flow::Moves
    }

    fn source(&self, index: usize, _: &[usize], _: &[usize], axis: usize) -> Option<Source> {
        (self.0[axis] == [0, 0]).then_some(if index == 0 {
            Source::Along(axis)
        } else {
            Source::Whole
        })
    }
}

/// Copies `block` into the dense tensor of shape `sizes` that `bytes` hold, from `corner` on.
pub(super) fn paste(
    bytes: &mut [u8],
    sizes: &[usize],
    block: &Tensor,
    corner: impl Iterator<Item = usize>,
) {
    if block.is_empty() {
        return;
    }
    // The block's place in the result is a strided view, walked here to write to it.
    let strides = row_major_strides(sizes);
    let width = block.dtype().size();
    let start = corner.zip(&strides).map(|(at, stride)| at as isize * stride).sum();
    let (mut outer, mut inner) = loops(block.sizes(), &strides);
    if inner.source != 1 {
        outer.push(inner);
        inner.size = 1;
    }
    let source = block.to_bytes();
    let length = inner.size * width;
    for_each_offset(&outer, start, |place, dense| {
        bytes[place as usize * width..][..length]
            .copy_from_slice(&source[dense * width..][..length]);
    });
}
