//! Widens `f16` and `bf16` computations to `f32`.

mod rounding;

use rustc_hash::FxHashSet;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{Attr, Diagnostic, Ir, OpId, Semantics, Traits, Use, Value};

use crate::{Bitcast, Cast, DIALECT};

const KEEP_ROUNDING: PassOption =
    PassOption::flag("keep-rounding", "Still round the values whose rounding decides a result");

/// Computes in `f32` what a mixed-precision model computes in `f16` or `bf16`. The interface keeps
/// its types, and a cast straight there and back still rounds.
pub static WIDEN_FLOATS: Pass =
    Pass::new("tf-widen-floats", Anchor::Function, "Compute in f32 instead of f16 or bf16", run)
        .with_options(&[KEEP_ROUNDING]);

fn is_narrow(ir: &Ir, value: Value) -> bool {
    matches!(ir.ty(value).dtype(), Some(DType::F16 | DType::BF16))
}

/// Whether `op` means the same, up to rounding, in any float type.
fn adapts(ir: &Ir, op: OpId) -> bool {
    let is_known = ir.interface::<dyn Semantics>(op).is_some()
        || [Traits::CONSTANT, Traits::TERMINATOR, Traits::EFFECTS_OF_BODY]
            .into_iter()
            .any(|property| ir.has(op, property));
    ir.def(op).is_in(&DIALECT)
        && is_known
        && !ir.is::<Bitcast>(op)
        && !ir.is::<crate::NextAfter>(op)
}

fn run(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let keeps_rounding = context.options.flag(KEEP_ROUNDING);
    let rounded =
        if keeps_rounding { rounding::decisive(ir, function) } else { FxHashSet::default() };
    let mut narrow = Vec::new();
    for op in ir.walk(function) {
        let blocks = ir.regions(op).iter().flat_map(|&region| ir.blocks(region));
        let values = blocks.flat_map(|&block| ir.arguments(block)).chain(ir.results(op));
        narrow.extend(values.filter(|&&value| is_narrow(ir, value)).map(|&value| (op, value)));
    }
    for (owner, value) in narrow {
        let only_rounds = ir.is::<Cast>(owner) && ir.users(value).all(|user| ir.is::<Cast>(user));
        if only_rounds {
            continue;
        }
        let ty = ir.ty(value);
        let wide = ir.ty(value).with_element(DType::F32);
        let (adapting, strict): (Vec<Use>, Vec<Use>) =
            ir.uses(value).partition(|used| adapts(ir, used.user));
        let rounds = rounded.contains(&value) && adapts(ir, owner);
        let widened_again = if rounds { adapting.clone() } else { Vec::new() };
        let (converted, cast_to) = if adapts(ir, owner) { (strict, ty) } else { (adapting, wide) };
        if adapts(ir, owner) {
            if let Some(Ok(known)) =
                ir.constant(value).map(|constant| Term::from(constant.clone()).convert(DType::F32))
            {
                let widened =
                    known.tensor().map_err(|error| Diagnostic::from(error).of(ir, owner))?;
                ir.attrs_mut(owner).set("value", Attr::Dense(widened.clone().into()));
            }
            ir.set_type(value, wide);
        }
        if converted.is_empty() && widened_again.is_empty() {
            continue;
        }
        let cast = ir.cast(value, cast_to, Some(&DIALECT));
        converted.into_iter().for_each(|used| ir.set_operand(used, cast));
        if !widened_again.is_empty() {
            let back = ir.cast(cast, wide, Some(&DIALECT));
            widened_again.into_iter().for_each(|used| ir.set_operand(used, back));
        }
    }
    Ok(())
}
