//! Ops that move elements. Their definitions are exact while all have one scale. Otherwise the
//! kernels still copy the stored integers, and so change the numbers.

use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::tensor::DType::{F32, U8};
use tensorkiln_ir::tensor::{Error, Result, Tensor, Term};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::multiplier::truncate;
use crate::builtin::Opcode;
use crate::kernels::Kernel;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Vec<Tensor>>> {
    let Call { ir, op, .. } = *call;
    if call.code == Opcode::Cast {
        let dtype = call.result_type()?.stored().dtype()?;
        let cast = Term::from(call.tensor(0)?.clone()).convert(dtype);
        return Some(cast.and_then(|cast| Ok(vec![cast.tensor()?.clone()])));
    }
    let result = Encoding::of(call.result_type()?)?;
    let scaling = Kernel::of(ir.def(op))?.integer_scaling(result.dtype.bits() as u32)?;
    let unlike = |operand: usize| {
        call.quantized(operand).filter(|x| x.encoding.dtype == result.dtype && x.encoding != result)
    };
    let moves = scaling == Scaling::Selects || call.code == Opcode::TopKV2;
    if !moves || (0..call.operands.len()).all(|operand| unlike(operand).is_none()) {
        return None;
    }
    let operand = |value| {
        let missing = Error::Unknown("an operand");
        let position = ir.operands(op).iter().position(|&operand| operand == value);
        let Some(x) = position.and_then(unlike) else {
            return Ok(position.and_then(|at| call.tensor(at)).ok_or(missing)?.clone().into());
        };
        let stored = match call.code {
            Opcode::Concatenation if result.dtype == U8 => rescaled(&x, result)?,
            _ => x.stored,
        };
        // The position on the operand's scale that the definition will store as the same integer.
        let steps = Term::from(stored).convert(F32)?.offset((-result.zero).into())?;
        steps.scale((result.scale / x.encoding.scale).into())?.offset(x.encoding.zero.into())
    };
    let terms = ir.evaluate_fully(op, operand);
    Some(terms.and_then(|terms| terms.iter().map(|term| term.tensor().cloned()).collect()))
}

/// The one kernel of this family that changes scales does so in floats.
fn rescaled(x: &Quantized, result: Encoding) -> Result<Tensor> {
    let ratio = x.encoding.scale * result.scale.recip();
    let zero = x.encoding.zero;
    x.map(U8, |steps| {
        result.store(truncate(((steps + zero) as f32 * ratio - zero as f32 * ratio).round()))
    })
}
