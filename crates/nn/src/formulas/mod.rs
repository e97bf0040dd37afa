//! Formulas that the operators of several frameworks share, as functions on [`Term`]s. Images have their channels
//! before their spatial axes. Those that take a [`Math`] also work on sizes that are only known as the model runs.

mod convolution;
mod cumulative;
mod elementwise;
mod indexing;
mod losses;
mod normalization;
mod padding;
mod pooling;
mod products;
mod quantization;
mod resizing;
mod sampling;
mod scattering;
mod slicing;
mod sorting;

pub use {
    convolution::*, cumulative::*, elementwise::*, indexing::*, losses::*, normalization::*,
    padding::*, pooling::*, products::*, quantization::*, resizing::*, sampling::*, scattering::*,
    slicing::*, sorting::*,
};

use tensorkiln_ir::Math;
use tensorkiln_ir::tensor::{
    Binary, Comparison, DType, Dim, Error, Result, Span, Tensor, Term, Unary, ensure,
};

/// The error for a valid operation that nothing here computes.
pub fn unsupported<T>(what: impl ToString) -> Result<T> {
    Err(Error::Unsupported(what.to_string()))
}

/// Whether the op has the result at `position`. One whose results are yet to be inferred has all.
pub fn has_result(m: &Math, position: usize) -> bool {
    m.result_count() == 0 || position < m.result_count()
}

/// A scalar of `i64`.
pub fn index(value: i64) -> Term {
    Tensor::scalar(DType::I64, value).into()
}

/// A vector of `i32`.
pub fn ints(values: impl IntoIterator<Item = i64>) -> Term {
    Tensor::vector(DType::I32, values.into_iter().collect()).into()
}
