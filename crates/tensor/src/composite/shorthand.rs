//! Short names for the reshapes and elementwise steps that most formulas are made of.

use crate::{Binary, DType, Dim, Result, Tensor, Term, Unary, ensure};

impl Term {
    /// All elements as a vector.
    pub fn flat(&self) -> Result<Term> {
        self.merged(0..self.rank()?)
    }

    /// This tensor and its axis `dim`. A scalar counts as a vector.
    pub fn along(&self, dim: i64) -> Result<(Term, usize)> {
        let x = if self.rank()? == 0 { self.flat()? } else { self.clone() };
        let axis = x.axis(dim)?;
        Ok((x, axis))
    }

    /// Undoes what [`along`](Self::along) did to `original`.
    pub fn ranked_like(&self, original: &Term) -> Result<Term> {
        if original.rank()? == 0 { self.reshape(&[]) } else { Ok(self.clone()) }
    }

    /// The size of an axis as an `i64`.
    pub fn size(&self, axis: usize) -> Result<Term> {
        Ok(Term::of_size(DType::I64, self.dim(axis as i64)?))
    }

    /// These indices into an axis of `size`, of which the negative ones count from the end.
    pub fn wrapped(&self, size: Dim) -> Result<Term> {
        let index = self.to_index()?;
        let short = index.tensor().ok().filter(|known| known.is_small());
        match short.map(Tensor::to_vec::<i64>) {
            Some(known) if known.iter().all(|&at| at >= 0) => Ok(index),
            Some(known) if known.iter().all(|&at| at < 0) => {
                index.add(&Term::of_size(index.dtype(), size))
            }
            _ => {
                let from_end = index.add(&Term::of_size(index.dtype(), size))?;
                index.is_below(0.0)?.select(&from_end, &index)
            }
        }
    }

    /// The same elements, with `dims` in place of the `axes`.
    pub fn regrouped(&self, axes: std::ops::Range<usize>, dims: &[Dim]) -> Result<Term> {
        let own = self.dims()?;
        let fits = axes.start <= axes.end && axes.end <= own.len();
        ensure!(fits, "a tensor of shape {} has no axes {axes:?}", self.shape());
        self.reshape(&[&own[..axes.start], dims, &own[axes.end..]].concat())
    }

    /// The same elements, with the `axes` as one.
    pub fn merged(&self, axes: std::ops::Range<usize>) -> Result<Term> {
        let size = Dim::product(self.dims()?.get(axes.clone()).unwrap_or_default());
        self.regrouped(axes, &[size])
    }

    /// This tensor with two axes swapped.
    pub fn swapped(&self, first: i64, second: i64) -> Result<Term> {
        let mut order = Vec::from_iter(0..self.rank()?);
        if !order.is_empty() {
            order.swap(self.axis(first)?, self.axis(second)?);
        }
        self.transpose(&order)
    }

    /// This tensor times `factor`, if there is one.
    pub fn times(&self, factor: &Option<Term>) -> Result<Term> {
        match factor {
            Some(factor) if factor.rank()? > 0 || factor.number() != Some(1.0) => self.mul(factor),
            _ => Ok(self.clone()),
        }
    }

    /// This tensor plus `term`, if there is one.
    pub fn plus(&self, term: &Option<Term>) -> Result<Term> {
        term.as_ref().map_or_else(|| Ok(self.clone()), |term| self.add(term))
    }

    /// The one number that this is, if that is known.
    pub fn number(&self) -> Option<f64> {
        self.tensor().ok().filter(|known| known.len() == 1)?.uniform_value()
    }

    /// The sum along `axes`, which go or stay with size 1.
    pub fn sum(&self, axes: &[usize], keep_axes: bool) -> Result<Term> {
        self.reduce(Binary::Add, axes, keep_axes)
    }

    /// The magnitude, of any type.
    pub fn abs(&self) -> Result<Term> {
        let is_never_negative = self.dtype() == DType::Bool || self.dtype().is_unsigned();
        if is_never_negative { Ok(self.clone()) } else { self.magnitude() }
    }

    /// `-x`.
    pub fn neg(&self) -> Result<Term> {
        self.unary(Unary::Neg)
    }

    /// Logical on booleans, bitwise on integers.
    pub fn not(&self) -> Result<Term> {
        self.unary(Unary::Not)
    }

    /// The power of `e`.
    pub fn exp(&self) -> Result<Term> {
        self.unary(Unary::Exp)
    }

    /// The natural logarithm.
    pub fn log(&self) -> Result<Term> {
        self.unary(Unary::Log)
    }
}
