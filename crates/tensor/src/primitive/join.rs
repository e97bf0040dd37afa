//! Primitives that place several tensors side by side.

use super::{Flow, Rule, common_dtype, reject_strings};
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

#[derive(Clone, PartialEq)]
pub(crate) struct Concat(usize);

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

    fn check(&self, operands: &[Tensor]) -> Result<()> {
        reject_strings(&operands[0], "concatenating")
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
}

#[derive(Clone, PartialEq)]
pub(crate) struct Pad(Vec<[usize; 2]>);

impl Rule for Pad {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let axes = operands[0].dims()?.iter().zip(&self.0);
        let dims = axes.map(|(&dim, &[before, after])| dim + Dim::new(before) + Dim::new(after));
        Ok((common_dtype(operands)?, Shape::new(dims)))
    }

    fn check(&self, operands: &[Tensor]) -> Result<()> {
        reject_strings(&operands[0], "padding")
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let (x, width) = (&operands[0], dtype.size());
        let mut bytes = operands[1].to_bytes().repeat(sizes.iter().product());
        if !x.is_empty() {
            // The operand's place in the result is a strided view, walked here to write to it.
            let strides = row_major_strides(sizes);
            let corner = self
                .0
                .iter()
                .zip(&strides)
                .map(|([before, _], stride)| *before as isize * stride)
                .sum();
            let (mut outer, mut inner) = loops(x.sizes(), &strides);
            if inner.source != 1 {
                outer.push(inner);
                inner.size = 1;
            }
            let (source, length) = (x.to_bytes(), inner.size * width);
            for_each_offset(&outer, corner, |padded, dense| {
                bytes[padded as usize * width..][..length]
                    .copy_from_slice(&source[dense * width..][..length]);
            });
        }
        Tensor::dense(dtype, sizes, bytes.into())
    }

    fn flow(&self) -> Flow {
        Flow::Moves
    }
}
