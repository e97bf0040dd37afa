//! The positions of nonzero elements. It is the one primitive whose shape depends on its operand's values.

use super::Rule;
use crate::{DType, Dim, Result, Shape, Tensor, Term};

impl Term {
    /// The position of each element that is not zero, as a row of a matrix of `i64`.
    pub fn nonzero(&self) -> Result<Term> {
        Term::apply(Nonzero, &[&self.convert(DType::Bool)?.computed()])
    }

    /// The positions at which this vector is not zero.
    pub fn true_positions(&self) -> Result<Term> {
        self.with_rank(1)?.nonzero()?.squeeze(&[1])
    }
}

/// See [`Term::nonzero`].
#[derive(Clone, Debug, PartialEq)]
pub struct Nonzero;

impl Rule for Nonzero {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let count = |flags: &Tensor| flags.to_bytes().iter().filter(|&&flag| flag != 0).count();
        let rows = operands[0].tensor().map_or(Dim::UNKNOWN, |flags| Dim::new(count(flags)));
        Ok((DType::I64, Shape::new([rows, Dim::new(operands[0].rank()?)])))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let flags = operands[0].to_bytes();
        let mut positions = Vec::new();
        for (offset, _) in flags.iter().enumerate().filter(|(_, flag)| **flag != 0) {
            let mut stride = flags.len();
            for size in operands[0].sizes() {
                stride /= size;
                positions.push((offset / stride % size) as i64);
            }
        }
        Tensor::from_carrier(dtype, sizes, positions)
    }
}
