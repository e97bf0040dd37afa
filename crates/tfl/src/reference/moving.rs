//! Ops that move or select elements. Their kernels copy the stored integers, so they change the
//! numbers unless all have one scale.

use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::tensor::DType::{F32, I8, I16, U8};
use tensorkiln_ir::tensor::{Error, Result, Term, Unary};
use tensorkiln_ir::{Semantics, Value};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::formula::Formula;
use super::multiplier::{store, truncate};
use crate::Activation;
use crate::builtin::Opcode;
use crate::kernels::Kernel;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Vec<Term>>> {
    let Call { ir, op, code, .. } = *call;
    if code == Opcode::Cast {
        let cast = call.term(0)?.convert(call.result_type()?.stored().dtype()?);
        return Some(cast.map(|cast| vec![cast]));
    }
    let result = copied_encoding(call)?;
    if code == Opcode::Pad {
        let x = call.term(0)?;
        return Some(x.pad_by(call.term(1)?, &x.integer(result.zero.into())).map(|x| vec![x]));
    }
    // Its definition fills with 0. Differences wrap around, so each integer comes back as it was.
    let origin = if code == Opcode::SpaceToBatchNd { result.zero } else { 0 };
    let operand = |value: Value| {
        let position = ir.operands(op).iter().position(|&operand| operand == value);
        match position.and_then(|at| call.quantized(at)) {
            Some(x) if code == Opcode::Concatenation && result.dtype == U8 => rescaled(&x, result),
            Some(x) => (Formula::from(&x.stored) - origin).0,
            None => {
                position.and_then(|at| call.term(at)).cloned().ok_or(Error::Unknown("an operand"))
            }
        }
    };
    let restored = |term: &Term| (Formula::from(term) + origin).0;
    Some(ir.evaluate_stored(op, operand).and_then(|terms| terms.iter().map(restored).collect()))
}

/// The encoding of the elements that the op gives, if it does no more than copy and order stored
/// integers of one type.
fn copied_encoding(call: &Call<'_>) -> Option<Encoding> {
    let Call { ir, op, code, .. } = *call;
    ir.interface::<dyn Semantics>(op)?;
    let encodings = |values: &[Value]| {
        let types = values.iter().map(|&value| ir.ty(value));
        let numbers =
            types.filter(|ty| ty.expressed().dtype().is_some_and(|dtype| dtype.is_float()));
        numbers.map(Encoding::of).collect::<Option<Vec<_>>>()
    };
    let operands = encodings(ir.operands(op))?;
    let results = encodings(ir.results(op))?;
    let first = *operands.first()?;
    let kernel = Kernel::of(ir.def(op))?;
    let selects = |bits: usize| kernel.integer_scaling(bits as u32) == Some(Scaling::Selects);
    let mut all = operands.iter().chain(&results);
    let copies = match code {
        Opcode::ArgMax | Opcode::ArgMin => true,
        // It selects between its operand and numbers of its own.
        Opcode::Relu6 => false,
        _ if results.is_empty() => false,
        Opcode::TopKV2 => true,
        _ if selects(first.dtype.bits()) => true,
        // There is no kernel, but the definition gives the same with one scale.
        _ => {
            (code == Opcode::Dilate || selects(8) || selects(16))
                && all.clone().all(|&encoding| encoding == first)
        }
    };
    let fits = matches!(first.dtype, I8 | U8 | I16)
        && all.all(|encoding| encoding.dtype == first.dtype)
        && call.activation() == Activation::None;
    (copies && fits).then(|| *results.first().unwrap_or(&first))
}

/// The one kernel of this family that changes scales does so in floats, which fill a table here.
fn rescaled(x: &Quantized, result: Encoding) -> Result<Term> {
    if x.encoding == result {
        return Ok(x.stored.clone());
    }
    let ratio = x.encoding.scale * result.scale.recip();
    let offset = x.encoding.zero as f32 * ratio;
    let formula = |x: &Quantized| {
        let steps = x.integers().to(F32) * f64::from(ratio) - f64::from(offset);
        store(&truncate(&steps.unary(Unary::RoundAway)), result)
    };
    x.map(formula).0
}
