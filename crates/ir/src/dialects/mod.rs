//! What several dialects share: modules and functions, the few ops of MLIR's own dialects that
//! models contain, and the types of quantized and TensorFlow tensors.

pub mod arith;
pub mod builtin;
pub mod cf;
pub mod func;
pub mod quant;
pub mod shape;
pub mod tensor;
pub mod tf_type;

pub(crate) static ALL: [&crate::Dialect; 8] = [
    &arith::DIALECT,
    &builtin::DIALECT,
    &cf::DIALECT,
    &func::DIALECT,
    &quant::DIALECT,
    &shape::DIALECT,
    &tensor::DIALECT,
    &tf_type::DIALECT,
];
