//! A quantized function that computes in floats, with the same signature.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter};
use tensorkiln_ir::{At, Attr, Diagnostic, Ir, OpId, Traits, Use, Value, require, rules};

use crate::tfl::post_quantize::{apply, dequantized, drop_pair};
use tensorkiln_tfl::{Dequantize, PseudoConst, Quantize, build};

pub(super) fn compute_in_floats(ir: &mut Ir, function: OpId) -> Result<(), Diagnostic> {
    for op in ir.walk(function) {
        // Another subgraph would have to change its types too.
        let is_self_contained = ir.regions(op).is_empty() && ir.symbols_named_by(op).is_empty();
        let is_cast = ir.is::<Quantize>(op) || ir.is::<Dequantize>(op);
        if is_self_contained
            && !is_cast
            && !ir.has(op, Traits::TERMINATOR)
            && ir.operands(op).iter().any(|&operand| bits(ir, operand) == Some(8))
        {
            surround_with_casts(ir, op);
        }
    }
    apply(ir, function, rules![fold_bias, drop_pair])
}

fn bits(ir: &Ir, value: Value) -> Option<u32> {
    Some(ir.ty(value).quantization()?.storage.bits)
}

fn surround_with_casts(ir: &mut Ir, op: OpId) {
    let location = ir.location(op).clone();
    for (at, input) in ir.operands(op).to_vec().into_iter().enumerate() {
        if matches!(bits(ir, input), Some(8 | 32)) {
            let ty = ir.ty(input).expressed();
            let cast = ir.build(At::Before(op), &location, Dequantize { input }, &[ty]);
            ir.set_operand(Use::new(op, at), ir.result(cast));
        }
    }
    for result in ir.results(op).to_vec().into_iter().rev() {
        if bits(ir, result) == Some(8) {
            let ty = ir.ty(result);
            let cast = ir.insert(At::After(op), build::quantize(result, ty).located(&location));
            ir.replace_uses_if(result, ir.result(cast), |_, used| used.user != cast);
            ir.set_type(result, ty.expressed());
        }
    }
}

/// No kernel dequantizes 32 bits.
fn fold_bias(rw: &mut Rewriter, Dequantize { input }: Dequantize) -> Rewrite {
    require!(bits(rw, input) == Some(32));
    let numbers = dequantized(rw, input)?.tensor().ok().matched()?.clone();
    rw.replace_with(PseudoConst { value: Attr::Dense(numbers.into()) })
}
