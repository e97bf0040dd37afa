//! The ops, by family.

mod activations;
mod arithmetic;
mod attention;
mod convolution;
mod creation;
mod foreign;
mod indexing;
mod lists;
mod logic;
mod losses;
mod normalization;
mod packing;
mod pooling;
mod products;
mod quantization;
mod recurrent;
mod reductions;
mod regions;
mod resizing;
mod shapes;
mod signals;
mod slicing;
mod sorting;
mod text;

pub use {
    activations::*, arithmetic::*, attention::*, convolution::*, creation::*, foreign::*,
    indexing::*, lists::*, logic::*, losses::*, normalization::*, packing::*, pooling::*,
    products::*, quantization::*, recurrent::*, reductions::*, regions::*, resizing::*, shapes::*,
    signals::*, slicing::*, sorting::*, text::*,
};

pub use tensorkiln_nn::formulas::{Approximation, Reduction};

use prelude::*;

#[rustfmt::skip]
pub(crate) const ALL: &[OpList] = &[
    activations::OPS, activations::WHOLE, arithmetic::OPS, attention::OPS, convolution::OPS, creation::OPS,
    creation::RANDOM, foreign::OPS, indexing::OPS, lists::OPS, logic::OPS, logic::COMPARISONS, losses::OPS, normalization::OPS, packing::OPS,
    pooling::OPS, products::OPS, quantization::OPS, recurrent::OPS, reductions::OPS, regions::OPS, resizing::OPS, shapes::OPS,
    signals::OPS, slicing::OPS, sorting::OPS, text::OPS,
];

/// What every family needs.
mod prelude {
    pub(crate) use tensorkiln_ir::op::OpList;
    pub(crate) use tensorkiln_ir::op::operators::{Num, Plain, Wide};
    pub(crate) use tensorkiln_ir::tensor::{
        Binary, Comparison, DType, Dim, Error, Result, Span, Tensor, Term, Unary, ensure,
    };
    pub(crate) use tensorkiln_ir::transforms::widen::Role;
    pub(crate) use tensorkiln_ir::{Math, operators, string_enum};
    pub(crate) use tensorkiln_nn::formulas::*;

    pub(crate) use super::{count, floats, listed_axes, positive, scalar};
    pub(crate) use crate::elements::*;
}

/// The one element of `x`. Exporters store it with and without an axis.
pub(crate) fn scalar(x: &Term) -> Result<Term> {
    if x.rank()? == 0 { Ok(x.clone()) } else { x.reshape(&[]) }
}

/// The one element of `x` as the size of an axis.
pub(crate) fn count(m: &Math, x: &Term) -> Result<Dim> {
    m.size(&scalar(x)?.to_index()?)
}

/// An attribute that counts heads, groups or taps.
pub(crate) fn positive(number: i64) -> Result<usize> {
    ensure!((1..1 << 24).contains(&number), "the count {number} is out of range");
    Ok(number as usize)
}

/// `x`, with any integers as `f64`.
pub(crate) fn floats(x: &Term) -> Result<Term> {
    if x.dtype().is_float() { Ok(x.clone()) } else { x.convert(DType::F64) }
}

/// The `axes` of `x` in their own order, or else its first `count`.
pub(crate) fn listed_axes(x: &Term, axes: Option<&[i64]>, count: usize) -> Result<Vec<usize>> {
    let signed = axes.map_or_else(|| Vec::from_iter(0..count as i64), <[_]>::to_vec);
    ensure!(
        signed.len() == count && x.axes(&signed)?.len() == count,
        "{signed:?} are not {count} distinct axes"
    );
    signed.iter().map(|&axis| x.axis(axis)).collect()
}
