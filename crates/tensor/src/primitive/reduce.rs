//! Reductions along axes, and argmin and argmax.

use super::arithmetic::Arithmetic;
use super::{Binary, Flow, Rule, Source, split_at_axis};
use crate::carrier::{Carrier, with_carrier};
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

/// Which end of an order to look for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    /// The least element.
    Min,
    /// The greatest element.
    Max,
}

impl Term {
    /// Combines the elements along `axes` with `function`. The axes go, or stay with size 1.
    pub fn reduce(&self, function: Binary, axes: &[usize], keep_axes: bool) -> Result<Term> {
        let reduced = Term::apply(Reduce { function, axes: axes.to_vec() }, &[self])?;
        if !keep_axes {
            return Ok(reduced);
        }
        let dims = self.dims()?.iter().enumerate();
        reduced.reshape(
            &dims
                .map(|(axis, &dim)| if axes.contains(&axis) { Dim::ONE } else { dim })
                .collect::<Vec<_>>(),
        )
    }

    /// The position of the first extreme element along `axis`, as `dtype`.
    pub fn arg_reduce(&self, extreme: Extreme, axis: usize, dtype: DType) -> Result<Term> {
        Term::apply(ArgReduce { extreme, axis, dtype }, &[self])
    }
}

fn without_axes(x: &Term, axes: &[usize]) -> Result<Shape> {
    let dims = x.dims()?;
    let kept: Vec<Dim> =
        (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect();
    ensure!(
        kept.len() + axes.len() == dims.len(),
        "{axes:?} are not distinct axes of {}",
        x.shape()
    );
    Ok(Shape::new(kept))
}

/// See [`Term::reduce`].
#[derive(Clone, Debug, PartialEq)]
pub struct Reduce {
    /// What combines two elements.
    pub function: Binary,
    /// The axes that are combined.
    pub axes: Vec<usize>,
}

impl Reduce {
    /// Pairwise reduction of the rows, which keeps the rounding error of a long sum logarithmic.
    fn fold_rows<T: Arithmetic>(&self, mut values: Vec<T>, row_length: usize) -> Vec<T> {
        let kernel = T::row_kernel(self.function);
        while values.len() > row_length {
            let kept = (values.len() / row_length).div_ceil(2) * row_length;
            let (front, back) = values.split_at_mut(kept);
            kernel(front, back);
            values.truncate(kept);
        }
        values.shrink_to_fit();
        values
    }
}

impl Rule for Reduce {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        self.function.identity(operands[0].dtype())?;
        Ok((operands[0].dtype(), without_axes(operands[0], &self.axes)?))
    }

    fn view(&self, operands: &[Tensor], sizes: &[usize]) -> Option<Tensor> {
        let x = Some(&operands[0]).filter(|x| x.is_empty())?;
        Some(self.function.identity(x.dtype()).ok()?.broadcast(sizes))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        if let Some(identities) = self.view(operands, sizes) {
            return identities;
        }
        let x = &operands[0];
        let kept = (0..x.sizes().len()).filter(|axis| !self.axes.contains(axis));
        let rows = x.transposed(&self.axes.iter().copied().chain(kept).collect::<Vec<_>>());
        with_carrier!(dtype, T => {
            Tensor::from_carrier(dtype, sizes, self.fold_rows(rows.to_vec::<T>(), sizes.iter().product()))
        })
    }

    fn flow(&self) -> Flow {
        Flow::Combines(Reduce { function: Binary::And, axes: self.axes.clone() }.into())
    }

    fn source(&self, _: usize, operand: &[usize], _: &[usize], axis: usize) -> Option<Source> {
        (0..operand.len()).filter(|kept| !self.axes.contains(kept)).nth(axis).map(Source::Along)
    }
}

/// See [`Term::arg_reduce`].
#[derive(Clone, Debug, PartialEq)]
pub struct ArgReduce {
    /// Which element is sought.
    pub extreme: Extreme,
    /// The axis along which it is sought.
    pub axis: usize,
    pub(crate) dtype: DType,
}

impl ArgReduce {
    fn positions<T: Carrier>(&self, x: &Tensor) -> Vec<i64> {
        let (outer, size, inner) = split_at_axis(x.sizes(), self.axis);
        let values = x.elements::<T>();
        let best_in = |lane: usize| {
            let at =
                |position: usize| values[(lane / inner * size + position) * inner + lane % inner];
            let beats = |new: usize, best: usize| match self.extreme {
                Extreme::Min => at(new) < at(best),
                Extreme::Max => at(new) > at(best),
            };
            (1..size).fold(0, |best, new| if beats(new, best) { new } else { best }) as i64
        };
        (0..outer * inner).map(best_in).collect()
    }
}

impl Rule for ArgReduce {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let shape = without_axes(operands[0], &[self.axis])?;
        ensure!(operands[0].dims()?[self.axis] != Dim::new(0), "an empty axis has no extreme");
        Ok((self.dtype, shape))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        Tensor::from_carrier(
            dtype,
            sizes,
            with_carrier!(operands[0].dtype(), T => self.positions::<T>(&operands[0])),
        )
    }
}
