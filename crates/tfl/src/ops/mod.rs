//! The ops, a file per family.

mod activation;
mod arithmetic;
mod composite;
mod control;
mod control_node;
mod convolution;
mod formulas;
mod indexing;
mod layout;
mod linear;
mod opaque;
mod recurrent;
mod reduction;
mod rounding;
mod segments;
mod state;
mod tables;
mod unary;
mod values;
mod volumes;

pub use activation::*;
pub use arithmetic::*;
pub use composite::Composite;
pub use control::*;
pub use control_node::ControlNode;
pub use convolution::*;
pub use formulas::*;
pub use indexing::*;
pub use layout::*;
pub use linear::*;
pub use opaque::Lstm;
pub(crate) use opaque::Svdf;
pub use recurrent::*;
pub use reduction::*;
pub use segments::*;
pub use state::*;
pub use unary::*;
pub use values::*;
pub use volumes::*;

pub(crate) const FAMILIES: &[tensorkiln_ir::op::OpList] = &[
    activation::OPS,
    arithmetic::OPS,
    composite::OPS,
    control::OPS,
    control_node::OPS,
    convolution::OPS,
    formulas::OPS,
    indexing::OPS,
    opaque::OPS,
    recurrent::OPS,
    state::OPS,
    volumes::OPS,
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
    pub(super) use tensorkiln_ir::dialects::quant::{Mapping, Scaling};
    pub(super) use tensorkiln_ir::op::OpList;
    pub(super) use tensorkiln_ir::tensor::DType::{
        self, BF16, Bool, F16, F32, F64, I4, I8, I16, I32, I64, U8, U16, U32,
    };
    pub(super) use tensorkiln_ir::tensor::{Result, Term, ensure};
    pub(super) use tensorkiln_ir::{Math, Op, Semantics, Terms, Value, formulas, ops};

    pub(super) use crate::builtin::When::*;
    pub(super) use crate::builtin::{Builtin, Slot, version};

    /// The types of kernels that compute. Narrower integers would be read as quantized.
    pub(super) const NUMBERS: &[DType] = &[F32, I32, I64];
    /// The types of kernels that only move elements.
    pub(super) const MOVABLE: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool];
    /// The same with strings.
    pub(super) const MOVABLE_OR_TEXT: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool, DType::String];
    pub(super) const TEXT: &[DType] = &[DType::String];
    /// [`MOVABLE`] without `Bool`.
    pub(super) const MOVABLE_NUMBERS: &[DType] = &[F32, I32, I64, I16, I8, U8];
}
