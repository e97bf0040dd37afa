//! The first hybrid models have signed weights in tensors that say `uint8`, and the kernels still read them so.

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{Attr, Ir, OpId, Type};
use tensorkiln_tfl::PseudoQconst;
use tensorkiln_tfl::builtin::Opcode;

/// Gives such weights the type that their bytes have.
pub(super) fn apply(ir: &mut Ir) {
    for op in ir.walk(ir.root()) {
        let Some((qtype, value)) = as_signed(ir, op) else { continue };
        ir.attrs_mut(op).set("qtype", qtype);
        ir.attrs_mut(op).set("value", value);
        ir.set_type(ir.result(op), qtype);
    }
}

fn is_hybrid(ir: &Ir, op: OpId) -> bool {
    use Opcode::*;
    let floats = match Opcode::of(ir, op) {
        Some(EmbeddingLookup) => ir.results(op).first(),
        Some(
            FullyConnected
            | Conv2d
            | Svdf
            | Rnn
            | UnidirectionalSequenceRnn
            | BidirectionalSequenceRnn
            | Lstm
            | UnidirectionalSequenceLstm
            | BidirectionalSequenceLstm,
        ) => ir.operands(op).first(),
        _ => None,
    };
    floats.is_some_and(|&value| ir.ty(value).dtype() == Some(DType::F32))
}

fn as_signed(ir: &Ir, op: OpId) -> Option<(Type, Attr)> {
    let PseudoQconst { qtype, .. } = ir.get(op)?;
    let weights = ir.result(op);
    let uniform = qtype.quantization().filter(|uniform| uniform.storage.dtype() == DType::U8)?;
    if !ir.users(weights).all(|user| is_hybrid(ir, user)) {
        return None;
    }
    let mappings = uniform.mappings.iter().map(|old| Mapping::symmetric(old.scale)).collect();
    let signed = Uniform { storage: Storage::full(8, true), mappings, ..uniform.clone() };
    let stored = Term::from(ir.constant(weights)?.clone()).bitcast(DType::I8).ok()?;
    let value = Attr::Dense(stored.tensor().ok()?.clone().into());
    Some((qtype.with_element(Type::dialect(signed)), value))
}
