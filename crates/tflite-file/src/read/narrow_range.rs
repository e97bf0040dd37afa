//! A file does not say that weights avoid their least integer, though kernels count on it.

use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::quant::{Storage, Uniform};
use tensorkiln_ir::{At, Ir, OpId, Type, Use};
use tensorkiln_tfl::{EmbeddingLookup, Prelu, PseudoQconst, Weighted};

/// Gives the narrow range to each constant of 8 bits that lies in it, where that is an op's weights
/// or a function's result. Its other users share a constant of the full range.
pub(super) fn apply(ir: &mut Ir) {
    for op in ir.walk(ir.root()) {
        let Some(qtype) = narrow_type(ir, op) else { continue };
        let full = ir.result(op);
        let mut state = ir.state(op).returning(&[qtype]);
        state.attrs.set("qtype", qtype);
        let narrow = ir.insert(At::Before(op), state);
        ir.replace_uses_if(full, ir.result(narrow), keeps_narrow_range);
        if ir.is_unused(full) {
            ir.erase(op);
        }
    }
    Func::all_in(ir, ir.root()).into_iter().for_each(|function| Func::update_type(ir, function));
}

fn keeps_narrow_range(ir: &Ir, used: Use) -> bool {
    let op = used.user;
    let at = used.index();
    ir.is::<Return>(op)
        || ir.def(op).get().is_some_and(|roles: &Weighted| roles.filter == at)
        || (ir.is::<EmbeddingLookup>(op) || ir.is::<Prelu>(op)) && at == 1
}

fn narrow_type(ir: &Ir, op: OpId) -> Option<Type> {
    let PseudoQconst { qtype, .. } = ir.get(op)?;
    let result = ir.result(op);
    let uniform = qtype.quantization().filter(|uniform| uniform.storage.bits == 8)?;
    let (least, greatest) = uniform.storage.range;
    let is_narrow = ir.uses(result).any(|used| keeps_narrow_range(ir, used))
        && !ir.constant(result)?.to_bytes().contains(&(least as u8));
    is_narrow.then(|| {
        let storage = Storage { range: (least + 1, greatest), ..uniform.storage };
        qtype.with_element(Type::dialect(Uniform { storage, ..uniform.clone() }))
    })
}
