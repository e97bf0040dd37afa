//! Rounding to a quantized type, from floats or from another.

use tensorkiln_ir::tensor::DType::{F32, I32};
use tensorkiln_ir::tensor::{Result, Tensor, Term, Unary};

use super::Call;
use super::encoding::Encoding;
use super::formula::Formula;
use super::multiplier::{store, truncate};
use crate::builtin::Opcode;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Term>> {
    if call.code != Opcode::Quantize {
        return None;
    }
    if let Some(x) = call.quantized(0) {
        return Some(x.rescaled(call.result()?).0);
    }
    let x = call.term(0).filter(|x| x.dtype() == F32)?;
    let uniform = call.result_type()?.quantization().filter(|uniform| uniform.blocks.is_none())?;
    let encodings = uniform.mappings.iter().map(|mapping| Encoding::new(uniform.storage, mapping));
    let encodings: Vec<_> = encodings.collect::<Option<_>>()?;
    let axis = uniform.axis;
    let count = axis.map_or(Some(1), |axis| x.dims().ok()?.get(axis)?.get())?;
    if count != encodings.len() {
        return None;
    }
    let along_axis = |values: Tensor| {
        let spread = |values: &Term| match axis {
            Some(axis) => values.spread(&[axis], x.rank()?),
            None => Ok(values.clone()),
        };
        Formula::from(values).then(spread).compact()
    };
    let scales = along_axis(Tensor::vector(F32, encodings.iter().map(|each| each.scale).collect()));
    let zeros = along_axis(Tensor::vector(I32, encodings.iter().map(|each| each.zero).collect()));
    let steps = truncate(&(Formula::from(x) / scales).unary(Unary::RoundAway));
    Some(store(&(steps + zeros), Encoding { zero: 0, ..*encodings.first()? }).0)
}
