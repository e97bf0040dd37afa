//! Scatter and dynamic update slice: the primitives that change a part of a tensor.

use super::arithmetic::Arithmetic;
use super::join::paste;
use super::{Binary, Rule, common_dtype};
use crate::carrier::with_carrier;
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// For each `i` in turn, combines the row `updates[i]` into the row `rows[i]` of this tensor,
    /// or without a function replaces that row. A row number of -1 skips its update.
    pub fn scatter(&self, rows: &Term, updates: &Term, function: Option<Binary>) -> Result<Term> {
        Term::apply(Scatter(function), &[self, rows, updates])
    }

    /// Replaces the block whose corner the vector `start` gives, after moving it to fit inside.
    pub fn dynamic_update_slice(&self, block: &Term, start: &Term) -> Result<Term> {
        Term::apply(DynamicUpdateSlice, &[self, block, start])
    }
}

/// See [`Term::scatter`].
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter(pub Option<Binary>);

impl Scatter {
    fn run<T: Arithmetic>(&self, x: &Tensor, rows: &[i64], updates: &Tensor) -> Vec<T> {
        let kernel = self.0.map_or::<fn(&mut [T], &[T]), _>(<[T]>::copy_from_slice, T::row_kernel);
        let mut result = x.to_vec::<T>();
        let length = x.len() / x.sizes()[0];
        for (&row, update) in rows.iter().zip(updates.elements::<T>().chunks(length)) {
            if let Ok(row) = usize::try_from(row) {
                kernel(&mut result[row * length..][..length], update);
            }
        }
        result
    }
}

impl Rule for Scatter {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let x = operands[0];
        let rows = operands[1];
        let updates = operands[2];
        let dtype = common_dtype(&[x, updates])?;
        self.0.map(|function| function.identity(dtype)).transpose()?;
        ensure!(rows.dtype().is_signed() && x.rank()? > 0, "rows are picked by signed integers");
        updates.with_shape(&Shape::new([&rows.dims_array::<1>()?, &x.dims()?[1..]].concat()))?;
        Ok((dtype, x.shape().clone()))
    }

    fn check(&self, operands: &[Tensor]) -> Result<()> {
        let size = operands[0].sizes()[0] as i64;
        let fit = operands[1].elements::<i64>().iter().all(|row| (-1..size).contains(row));
        ensure!(fit, "a row is out of range for an axis of size {size}");
        Ok(())
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let x = &operands[0];
        let rows = operands[1].elements::<i64>();
        let updates = &operands[2];
        with_carrier!(dtype, T => Tensor::from_carrier(dtype, sizes, self.run::<T>(x, &rows, updates)))
    }
}

/// See [`Term::dynamic_update_slice`].
#[derive(Clone, Debug, PartialEq)]
pub struct DynamicUpdateSlice;

impl Rule for DynamicUpdateSlice {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let x = operands[0];
        let block = operands[1];
        let start = operands[2];
        start.with_shape(&Shape::of(&[x.rank()?]))?;
        ensure!(start.dtype().is_signed(), "a corner is given by signed integers");
        let exceeds = |(own, part): (&Dim, &Dim)| own.is_known() && own.get() < part.get();
        ensure!(
            block.rank()? == x.rank()? && !x.dims()?.iter().zip(block.dims()?).any(exceeds),
            "a block of shape {} does not fit in {}",
            block.shape(),
            x.shape()
        );
        Ok((common_dtype(&[x, block])?, x.shape().clone()))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let block = &operands[1];
        let mut bytes = operands[0].to_bytes().to_vec();
        let room = sizes.iter().zip(block.sizes()).map(|(own, part)| own - part);
        let start = operands[2].to_vec::<i64>().into_iter().zip(room);
        paste(&mut bytes, sizes, block, start.map(|(at, room)| at.clamp(0, room as i64) as usize));
        Tensor::dense(dtype, sizes, bytes.into())
    }
}
