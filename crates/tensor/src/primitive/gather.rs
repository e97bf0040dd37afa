//! The primitives gather and iota.

use super::{Flow, Rule, split_at_axis};
use crate::strided::View;
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// Replaces `axis` by the axes of `indices`, each of which picks a position along it. The
    /// first `batch_axes` axes of both tensors run in step. An index out of range is an error.
    pub fn gather(&self, indices: &Term, axis: usize, batch_axes: usize) -> Result<Term> {
        Term::apply(Gather { axis, batch_axes }, &[self, indices])
    }

    /// The vector `0, 1, .., length - 1`.
    pub fn iota(dtype: DType, length: Dim) -> Result<Term> {
        Term::apply(Iota { dtype, length }, &[])
    }

    /// The size `dim` as a scalar, which a traced program computes if the size is symbolic.
    pub fn of_size(dtype: DType, dim: Dim) -> Term {
        match dim.get() {
            Some(size) => Tensor::scalar(dtype, size as u64).into(),
            None if dim == Dim::UNKNOWN => Term::unknown(dtype, Shape::of(&[])),
            None => Term::size_step(dtype, dim),
        }
    }
}

/// See [`Term::gather`].
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    /// The axis that the indices point along.
    pub axis: usize,
    /// How many leading axes the data and the indices share.
    pub batch_axes: usize,
}

impl Rule for Gather {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let Gather { axis, batch_axes } = *self;
        let data = operands[0].dims()?;
        let indices = operands[1].dims()?;
        ensure!(
            operands[1].dtype().is_integer(),
            "indices must be integers, not {}",
            operands[1].dtype()
        );
        ensure!(axis < data.len(), "axis {axis} is out of range for rank {}", data.len());
        ensure!(
            batch_axes <= axis.min(indices.len()),
            "cannot gather along axis {axis} with {batch_axes} batch axes"
        );
        let mut dims = [&data[..axis], &indices[batch_axes..], &data[axis + 1..]].concat();
        for (dim, &other) in dims.iter_mut().zip(&indices[..batch_axes]) {
            *dim = dim.unify(other)?;
        }
        Ok((operands[0].dtype(), Shape::new(dims)))
    }

    fn check(&self, operands: &[Tensor]) -> Result<()> {
        let size = operands[0].sizes()[self.axis];
        for &index in operands[1].elements::<i64>().iter() {
            ensure!(
                (0..size as i64).contains(&index),
                "index {index} is out of range for an axis of size {size}"
            );
        }
        Ok(())
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let data = operands[0].to_bytes();
        let indices = operands[1].elements::<i64>();
        let (outer, size, inner) = split_at_axis(operands[0].sizes(), self.axis);
        let batches: usize = sizes[..self.batch_axes].iter().product();
        let length = inner * dtype.size();
        let per_batch = indices.len() / batches;
        let mut bytes = Vec::with_capacity(outer * per_batch * length);
        for (position, plane) in data.chunks_exact(size * length).enumerate() {
            let batch = position / (outer / batches);
            let indices = &indices[batch * per_batch..][..per_batch];
            match length {
                1 => look_up::<1>(plane, indices, &mut bytes),
                2 => look_up::<2>(plane, indices, &mut bytes),
                4 => look_up::<4>(plane, indices, &mut bytes),
                _ => indices.iter().for_each(|&index| {
                    bytes.extend_from_slice(&plane[index as usize * length..][..length]);
                }),
            }
        }
        operands[0].with_view(sizes, View::dense(bytes.into(), sizes))
    }

    fn flow(&self) -> Flow {
        Flow::Indexes
    }
}

/// Appends entries of `WIDTH` bytes, which are too short to be worth a call that copies.
fn look_up<const WIDTH: usize>(table: &[u8], indices: &[i64], bytes: &mut Vec<u8>) {
    let entries = table.as_chunks::<WIDTH>().0;
    bytes.extend(indices.iter().flat_map(|&index| entries[index as usize]));
}

/// See [`Term::iota`].
#[derive(Clone, Debug, PartialEq)]
pub struct Iota {
    dtype: DType,
    length: Dim,
}

impl Rule for Iota {
    fn infer(&self, _: &[&Term]) -> Result<(DType, Shape)> {
        Ok((self.dtype, Shape::new([self.length])))
    }

    fn compute(&self, _: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        Tensor::from_carrier(dtype, sizes, (0..sizes[0] as i64).collect())
    }
}
