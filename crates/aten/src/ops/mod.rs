//! The ops, by family.

mod activations;
mod arithmetic;
mod attention;
mod comparisons;
mod convolution;
mod creation;
mod cumulative;
mod distances;
mod fourier;
mod indexing;
mod joining;
mod losses;
mod matrices;
mod normalization;
mod padding;
mod pooling;
mod products;
mod quantization;
mod recurrent;
mod reductions;
mod resizing;
mod sampling;
mod scattering;
mod slicing;
mod sorting;
mod unary;
mod views;

pub use {
    activations::*, arithmetic::*, attention::*, comparisons::*, convolution::*, creation::*,
    cumulative::*, distances::*, fourier::*, indexing::*, joining::*, losses::*, matrices::*,
    normalization::*, padding::*, pooling::*, products::*, quantization::*, recurrent::*,
    reductions::*, resizing::*, sampling::*, scattering::*, slicing::*, sorting::*, unary::*,
    views::*,
};

pub(crate) use {normalization::last_axes, quantization::range};

use prelude::*;

#[rustfmt::skip]
pub(crate) const ALL: &[OpList] = &[
    activations::OPS, activations::ALONG_AXES, arithmetic::OPS, arithmetic::STEPS, attention::OPS, comparisons::OPS,
    comparisons::LOGIC, comparisons::ASSERTIONS, convolution::OPS, creation::OPS, creation::RANDOM, cumulative::OPS, distances::OPS,
    fourier::OPS, indexing::OPS, joining::OPS, losses::OPS, matrices::OPS, normalization::OPS, padding::OPS,
    pooling::OPS, products::OPS, quantization::OPS, recurrent::OPS, recurrent::LAYERS, reductions::OPS, resizing::OPS, sampling::OPS,
    scattering::OPS, slicing::OPS, sorting::OPS, unary::OPS, views::OPS,
];

/// What every family needs.
pub(crate) mod prelude {
    pub(crate) use tensorkiln_ir::Math;
    pub(crate) use tensorkiln_ir::op::OpList;
    pub(crate) use tensorkiln_ir::tensor::{
        Binary, Comparison, DType, Dim, Error, Result, Span, Tensor, Term, Unary, ensure,
    };
    pub(crate) use tensorkiln_ir::transforms::widen::Role;

    pub(crate) use super::{Extension, all_axes, index, ints, unsupported, wants};
    pub(crate) use crate::declaration::{Aliases, Ints, Num, Plain, Real, Wide};
}

pub(crate) fn unsupported<T>(what: impl ToString) -> Result<T> {
    Err(Error::Unsupported(what.to_string()))
}

/// Whether the op has the result at `position`.
pub(crate) fn wants(m: &Math, position: usize) -> bool {
    m.result_count() == 0 || position < m.result_count()
}

pub(crate) fn index(value: i64) -> Term {
    Tensor::scalar(DType::I64, value).into()
}

pub(crate) fn ints(values: impl IntoIterator<Item = i64>) -> Term {
    Tensor::vector(DType::I32, values.into_iter().collect()).into()
}

/// The axes that a reduction names. None stand for all.
pub(crate) fn all_axes(x: &Term, dims: &[i64]) -> Result<Vec<usize>> {
    let rank = x.rank()?;
    if dims.is_empty() || rank == 0 { Ok((0..rank).collect()) } else { x.axes(dims) }
}

/// Steps that many of PyTorch's ops share.
pub(crate) trait Extension {
    /// All elements as a vector.
    fn flat(&self) -> Result<Term>;
    /// This tensor and its axis `dim`. A scalar counts as a vector.
    fn along(&self, dim: i64) -> Result<(Term, usize)>;
    /// Undoes what [`along`](Self::along) did to `original`.
    fn ranked_like(&self, original: &Term) -> Result<Term>;
    /// The size of an axis as an `i64`.
    fn size(&self, axis: usize) -> Result<Term>;
    /// These indices into an axis of `size`, of which the negative ones count from the end.
    fn wrapped(&self, size: Dim) -> Result<Term>;
    /// The same elements, with `dims` in place of the `axes`.
    fn regrouped(&self, axes: std::ops::Range<usize>, dims: &[Dim]) -> Result<Term>;
    /// The same elements, with the `axes` as one.
    fn merged(&self, axes: std::ops::Range<usize>) -> Result<Term>;
    /// This tensor with two axes swapped.
    fn swapped(&self, first: i64, second: i64) -> Result<Term>;
    /// This tensor times `factor`, if there is one.
    fn times(&self, factor: &Option<Term>) -> Result<Term>;
    /// This tensor plus `term`, if there is one.
    fn plus(&self, term: &Option<Term>) -> Result<Term>;
    /// The one number that this is, if that is known.
    fn number(&self) -> Option<f64>;
    fn sum(&self, axes: &[usize], keep_axes: bool) -> Result<Term>;
    fn abs(&self) -> Result<Term>;
    fn neg(&self) -> Result<Term>;
    fn not(&self) -> Result<Term>;
    fn exp(&self) -> Result<Term>;
    fn log(&self) -> Result<Term>;
}

impl Extension for Term {
    fn flat(&self) -> Result<Term> {
        self.merged(0..self.rank()?)
    }

    fn along(&self, dim: i64) -> Result<(Term, usize)> {
        let x = if self.rank()? == 0 { self.flat()? } else { self.clone() };
        let axis = x.axis(dim)?;
        Ok((x, axis))
    }

    fn ranked_like(&self, original: &Term) -> Result<Term> {
        if original.rank()? == 0 { self.reshape(&[]) } else { Ok(self.clone()) }
    }

    fn size(&self, axis: usize) -> Result<Term> {
        Ok(Term::of_size(DType::I64, self.dim(axis as i64)?))
    }

    fn wrapped(&self, size: Dim) -> Result<Term> {
        let index = self.to_index()?;
        match index.number() {
            Some(0.0..) => Ok(index),
            Some(_) => index.add(&Term::of_size(index.dtype(), size)),
            None => {
                let from_end = index.add(&Term::of_size(index.dtype(), size))?;
                index.is_below(0.0)?.select(&from_end, &index)
            }
        }
    }

    fn regrouped(&self, axes: std::ops::Range<usize>, dims: &[Dim]) -> Result<Term> {
        let own = self.dims()?;
        let fits = axes.start <= axes.end && axes.end <= own.len();
        ensure!(fits, "a tensor of shape {} has no axes {axes:?}", self.shape());
        self.reshape(&[&own[..axes.start], dims, &own[axes.end..]].concat())
    }

    fn merged(&self, axes: std::ops::Range<usize>) -> Result<Term> {
        let size = Dim::product(self.dims()?.get(axes.clone()).unwrap_or_default());
        self.regrouped(axes, &[size])
    }

    fn swapped(&self, first: i64, second: i64) -> Result<Term> {
        let mut order = Vec::from_iter(0..self.rank()?);
        if !order.is_empty() {
            order.swap(self.axis(first)?, self.axis(second)?);
        }
        self.transpose(&order)
    }

    fn times(&self, factor: &Option<Term>) -> Result<Term> {
        match factor {
            Some(factor) if factor.rank()? > 0 || factor.number() != Some(1.0) => self.mul(factor),
            _ => Ok(self.clone()),
        }
    }

    fn plus(&self, term: &Option<Term>) -> Result<Term> {
        term.as_ref().map_or_else(|| Ok(self.clone()), |term| self.add(term))
    }

    fn number(&self) -> Option<f64> {
        self.tensor().ok().filter(|known| known.len() == 1)?.uniform_value()
    }

    fn sum(&self, axes: &[usize], keep_axes: bool) -> Result<Term> {
        self.reduce(Binary::Add, axes, keep_axes)
    }

    fn abs(&self) -> Result<Term> {
        let is_never_negative = self.dtype() == DType::Bool || self.dtype().is_unsigned();
        if is_never_negative { Ok(self.clone()) } else { self.magnitude() }
    }

    fn neg(&self) -> Result<Term> {
        self.unary(Unary::Neg)
    }

    fn not(&self) -> Result<Term> {
        self.unary(Unary::Not)
    }

    fn exp(&self) -> Result<Term> {
        self.unary(Unary::Exp)
    }

    fn log(&self) -> Result<Term> {
        self.unary(Unary::Log)
    }
}
