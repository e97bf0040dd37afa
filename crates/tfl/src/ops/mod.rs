//! The ops, a file per family.

#![allow(missing_docs, reason = "fields are named as TensorFlow's operands and attributes are")]

mod activation;
mod arithmetic;
mod control;
mod convolution;
mod indexing;
mod layout;
mod linear;
mod reduction;
mod segments;
mod unary;
mod values;

pub use activation::*;
pub use arithmetic::*;
pub use control::*;
pub use convolution::*;
pub use indexing::*;
pub use layout::*;
pub use linear::*;
pub use reduction::*;
pub use segments::*;
pub use unary::*;
pub use values::*;

pub(crate) const FAMILIES: &[tensorkiln_ir::op::OpList] = &[
    activation::OPS,
    arithmetic::OPS,
    control::OPS,
    convolution::OPS,
    indexing::OPS,
    layout::OPS,
    linear::OPS,
    reduction::OPS,
    segments::OPS,
    unary::OPS,
    unary::FUNCTIONS,
    values::OPS,
];

/// What every family needs.
mod prelude {
    pub(super) use tensorkiln_ir::op::OpList;
    pub(super) use tensorkiln_ir::tensor::DType::{
        self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32,
    };
    pub(super) use tensorkiln_ir::tensor::{Result, Term, ensure};
    pub(super) use tensorkiln_ir::{Math, Op, Semantics, Terms, Value, ops};

    pub(super) use crate::builtin::When::*;
    pub(super) use crate::builtin::{Builtin, Slot, version};

    /// The types of kernels that compute. Narrower integers would be read as quantized.
    pub(super) const NUMBERS: &[DType] = &[F32, I32, I64];
    /// The types of kernels that only move elements.
    pub(super) const MOVABLE: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool];
    /// The same without `Bool`.
    pub(super) const MOVABLE_NUMBERS: &[DType] = &[F32, I32, I64, I16, I8, U8];
}
