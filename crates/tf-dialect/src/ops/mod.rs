//! The ops, a file per family.

#![allow(missing_docs, reason = "fields are named as TensorFlow's operands and attributes are")]

mod arithmetic;
mod control;
mod convolution;
mod indexing;
mod layout;
mod linear;
mod normalization;
mod reduction;
mod shapes;
mod state;
mod unary;
mod values;

pub use arithmetic::*;
pub use control::*;
pub use convolution::*;
pub use indexing::*;
pub use layout::*;
pub use linear::*;
pub use normalization::*;
pub use reduction::*;
pub use shapes::*;
pub use state::*;
pub use unary::*;
pub use values::*;

pub(crate) const FAMILIES: &[tensorkiln_ir::op::OpList] = &[
    arithmetic::OPS,
    arithmetic::BINARY,
    arithmetic::COMPARISONS,
    control::OPS,
    convolution::OPS,
    indexing::OPS,
    layout::OPS,
    linear::OPS,
    normalization::OPS,
    reduction::OPS,
    shapes::OPS,
    state::OPS,
    unary::OPS,
    unary::FUNCTIONS,
    values::OPS,
];

/// What every family needs.
mod prelude {
    pub(super) use tensorkiln_ir::op::OpList;
    pub(super) use tensorkiln_ir::tensor::{DType, Result, Term, ensure};
    pub(super) use tensorkiln_ir::{Math, Op, Semantics, Terms, Value, ops};

    pub(super) use crate::outputs::{Element, Output, Outputs};

    /// One output, with the element type that the attribute `dtype` names.
    pub(super) const OF_DTYPE: Outputs = Outputs(&[Output::only(Element::Attr("dtype"))]);
}
