//! Constants that are stored in `f16`, and widened when the model is loaded.

use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Ir, Value};

use crate::Dequantize;

/// The constant in `f16` that `value` is widened from.
pub(crate) fn stored(ir: &Ir, value: Value) -> Option<&Tensor> {
    let Dequantize { input } = ir.producer(value)?;
    ir.constant(input).filter(|tensor| tensor.dtype() == DType::F16)
}

/// The constant that `value` is, or is widened from.
pub(crate) fn constant(ir: &Ir, value: Value) -> Option<&Tensor> {
    ir.constant(value).or_else(|| stored(ir, value))
}
