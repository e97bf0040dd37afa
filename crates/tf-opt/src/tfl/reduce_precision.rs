//! Narrows 8-bit constants whose values fit in 4 bits.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{Dense, Ir, Op, OpId, Use, Value};
use tensorkiln_tfl::{Cast, EmbeddingLookup, Gather, PseudoConst, Weighted};

/// Narrows each `i8` constant to `i4` if its values fit and all its users take that. A `gather` from
/// such a constant gives `i4` too.
pub static REDUCE_TYPE_PRECISION: Pass = Pass::new(
    "tfl-reduce-type-precision",
    Anchor::Module,
    "Store constants of i8 as i4 where they fit",
    run,
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let ops = ir.walk(module);
    // Users come first, since a gather takes four bits only if its own users do.
    let mut may_narrow = FxHashSet::default();
    for &op in ops.iter().rev() {
        if (ir.is::<arith::Constant>(op) || ir.is::<Gather>(op))
            && ir.uses(ir.result(op)).all(|used| takes_four_bits(ir, used, &may_narrow))
        {
            may_narrow.insert(op);
        }
    }
    let mut narrowed = FxHashSet::default();
    for op in ops.into_iter().filter(|op| may_narrow.contains(op)) {
        let result = ir.result(op);
        if let Some(tensor) = in_four_bits(ir, result) {
            ir.set_def(op, PseudoConst::def());
            ir.attrs_mut(op).set("value", Dense::from(tensor));
        } else if !ir.get(op).is_some_and(|gather: Gather| narrowed.contains(&gather.params)) {
            continue;
        }
        ir.set_type(result, ir.ty(result).with_element(DType::I4));
        narrowed.insert(result);
    }
    Ok(())
}

fn takes_four_bits(ir: &Ir, used: Use, may_narrow: &FxHashSet<OpId>) -> bool {
    let op = used.user;
    let at = used.index();
    let gives_floats = || ir.ty(ir.result(op)).dtype().is_some_and(DType::is_float);
    ir.def(op).get().is_some_and(|roles: &Weighted| roles.filter == at)
        || ir.is::<Cast>(op)
        || ir.is::<EmbeddingLookup>(op) && at == 1 && gives_floats()
        || may_narrow.contains(&op) && at == 0
}

fn in_four_bits(ir: &Ir, value: Value) -> Option<Tensor> {
    let wide = ir.constant(value).filter(|_| ir.ty(value).element() == DType::I8.into())?;
    let distinct = wide.is_splat().then(|| wide.uniform()).flatten().unwrap_or(wide.clone());
    distinct.to_bytes().iter().all(|&byte| (-8..8).contains(&(byte as i8))).then_some(())?;
    Term::from(wide.clone()).convert(DType::I4).ok()?.tensor().ok().cloned()
}
