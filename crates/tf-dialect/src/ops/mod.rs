//! The ops, a file per family.

/// One output, whose element type is always this.
macro_rules! fixed {
    ($dtype:ident) => {
        Outputs(&[Output::only(Element::Fixed(DType::$dtype))])
    };
}

/// One output, whose element type this attribute names.
macro_rules! of_attr {
    ($name:literal) => {
        Outputs(&[Output::only(Element::Attr($name))])
    };
}

mod arithmetic;
mod color;
mod control;
mod convolution;
mod data_format;
mod datasets;
mod detection;
mod diagonal;
mod elementwise;
mod fourier;
mod gradients;
mod indexing;
mod layout;
mod layout_gradients;
mod linear;
mod lists;
mod normalization;
mod optimizers;
mod places;
mod random;
mod ranking;
mod reduction;
mod relayout;
mod resampling;
mod rounding;
mod scatter;
mod shapes;
mod sparse;
mod state;
mod stateless_random;
mod tables;
mod tpu;
mod unary;
mod values;
mod warping;
mod window_gradients;
mod windows;
mod xla;

pub use arithmetic::*;
pub use color::*;
pub use control::*;
pub use convolution::*;
pub use data_format::*;
pub use datasets::*;
pub use detection::*;
pub use diagonal::*;
pub use elementwise::*;
pub use fourier::*;
pub use gradients::*;
pub use indexing::*;
pub use layout::*;
pub use layout_gradients::*;
pub use linear::*;
pub use lists::*;
pub use normalization::*;
pub use optimizers::*;
pub use places::*;
pub use random::*;
pub use ranking::*;
pub use reduction::*;
pub use resampling::*;
pub use rounding::*;
pub use scatter::*;
pub use shapes::*;
pub use sparse::*;
pub use state::*;
pub use stateless_random::*;
pub use tables::*;
pub use tpu::*;
pub use unary::*;
pub use values::*;
pub use warping::*;
pub use window_gradients::*;
pub use windows::*;
pub use xla::*;

pub(crate) const FAMILIES: &[tensorkiln_ir::op::OpList] = &[
    arithmetic::OPS,
    arithmetic::BINARY,
    arithmetic::COMPARISONS,
    control::OPS,
    color::OPS,
    datasets::OPS,
    detection::OPS,
    diagonal::OPS,
    elementwise::OPS,
    fourier::OPS,
    gradients::OPS,
    gradients::FORMULAS,
    layout_gradients::OPS,
    optimizers::OPS,
    stateless_random::OPS,
    window_gradients::OPS,
    layout_gradients::LISTS,
    optimizers::FORMULAS,
    places::OPS,
    random::OPS,
    ranking::OPS,
    resampling::OPS,
    rounding::OPS,
    scatter::OPS,
    sparse::OPS,
    warping::OPS,
    windows::OPS,
    xla::OPS,
    xla::FORMULAS,
    places::LISTS,
    layout::FORMULAS,
    layout::LISTS,
    normalization::FORMULAS,
    reduction::FORMULAS,
    shapes::FORMULAS,
    convolution::OPS,
    indexing::OPS,
    layout::OPS,
    linear::OPS,
    normalization::OPS,
    reduction::OPS,
    shapes::OPS,
    state::OPS,
    state::COMPOUND,
    tables::OPS,
    tables::FORMULAS,
    lists::OPS,
    control::FORMULAS,
    tpu::OPS,
    unary::OPS,
    unary::FUNCTIONS,
    values::OPS,
];

/// What every family needs.
mod prelude {
    pub(super) use tensorkiln_ir::op::OpList;
    pub(super) use tensorkiln_ir::tensor::{DType, Error, Result, Term, ensure};
    pub(super) use tensorkiln_ir::{Math, Op, Semantics, Terms, Value, formulas, ops};

    pub(super) use crate::effects::{Effect, Mode};
    pub(super) use crate::outputs::{Element, Output, Outputs};

    /// One output, with the element type that the attribute `dtype` names.
    pub(super) const OF_DTYPE: Outputs = of_attr!("dtype");
    /// One output of sizes or positions.
    pub(super) const SIZES: Outputs =
        Outputs(&[Output::only(Element::AttrOr("out_type", DType::I32))]);
    pub(super) const FLAGS: Outputs = fixed!(Bool);
}
