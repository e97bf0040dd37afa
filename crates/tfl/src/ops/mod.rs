//! The ops, a file per family.

mod activation;
mod arithmetic;
mod composite;
mod control;
mod control_node;
mod convolution;
mod custom;
mod formulas;
mod indexing;
mod layout;
mod linear;
mod listed;
mod lookups;
mod opaque;
mod random;
mod recurrent;
mod reduction;
mod segments;
mod stablehlo;
mod state;
mod unary;
mod values;
mod volumes;

pub use activation::*;
pub use arithmetic::*;
pub use composite::Composite;
pub use control::*;
pub use control_node::ControlNode;
pub use convolution::*;
pub use custom::Custom;
pub use formulas::*;
pub use indexing::*;
pub use layout::*;
pub use linear::*;
pub use random::{Multinomial, RandomStandardNormal, RandomUniform};
pub use recurrent::{Lstm, Svdf, UnidirectionalSequenceLstm, lstm_operands};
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
    custom::OPS,
    formulas::OPS,
    indexing::OPS,
    lookups::OPS,
    opaque::OPS,
    random::OPS,
    random::GENERATORS,
    stablehlo::OPS,
    stablehlo::ELEMENTWISE,
    recurrent::lstm::FUSED,
    recurrent::lstm::OPS,
    recurrent::rnn::OPS,
    recurrent::svdf::OPS,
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
    pub(super) use tensorkiln_ir::op::OpList;
    pub(super) use tensorkiln_ir::tensor::DType::{
        self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32,
    };
    pub(super) use tensorkiln_ir::tensor::{Result, Term, ensure};
    pub(super) use tensorkiln_ir::{Math, Op, Semantics, Terms, Value, formulas, ops};

    pub(super) use crate::builtin::{Builtin, Opcode, OptionsTable, Slot};
    pub(super) use crate::{Movement, Nonlinearity};
}
