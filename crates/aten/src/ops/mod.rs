//! The ops, by family.

mod activations;
mod arithmetic;
mod assertions;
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
    activations::*, arithmetic::*, assertions::*, attention::*, comparisons::*, convolution::*,
    creation::*, cumulative::*, distances::*, fourier::*, indexing::*, joining::*, losses::*,
    matrices::*, normalization::*, padding::*, pooling::*, products::*, quantization::*,
    recurrent::*, reductions::*, resizing::*, sampling::*, scattering::*, slicing::*, sorting::*,
    unary::*, views::*,
};

pub use tensorkiln_nn::formulas::{Approximation, Combination, PadMode};

pub(crate) use {normalization::last_axes, quantization::range};

use prelude::*;

#[rustfmt::skip]
pub(crate) const ALL: &[OpList] = &[
    activations::OPS, activations::ALONG_AXES, arithmetic::OPS, arithmetic::STEPS, attention::OPS, comparisons::OPS,
    comparisons::LOGIC, assertions::OPS, convolution::OPS, creation::OPS, creation::RANDOM, cumulative::OPS, distances::OPS,
    fourier::OPS, indexing::OPS, joining::OPS, losses::OPS, matrices::OPS, normalization::OPS, padding::OPS,
    pooling::OPS, products::OPS, quantization::OPS, recurrent::OPS, recurrent::LAYERS, reductions::OPS, resizing::OPS, sampling::OPS,
    scattering::OPS, slicing::OPS, sorting::OPS, unary::OPS, views::OPS,
];

/// What every family needs.
pub(crate) mod prelude {
    pub(crate) use tensorkiln_ir::op::OpList;
    pub(crate) use tensorkiln_ir::op::operators::{Num, Plain, Wide};
    pub(crate) use tensorkiln_ir::tensor::{
        Binary, Comparison, DType, Dim, Error, Result, Span, Tensor, Term, Unary, ensure,
    };
    pub(crate) use tensorkiln_ir::transforms::widen::Role;
    pub(crate) use tensorkiln_ir::{Math, operators};
    pub(crate) use tensorkiln_nn::formulas::*;

    pub(crate) use super::all_axes;
    pub(crate) use crate::declaration::{Aliases, Ints, Real};
}

/// The axes that a reduction names. None stand for all.
pub(crate) fn all_axes(x: &Term, dims: &[i64]) -> Result<Vec<usize>> {
    let rank = x.rank()?;
    if dims.is_empty() || rank == 0 { Ok((0..rank).collect()) } else { x.axes(dims) }
}
