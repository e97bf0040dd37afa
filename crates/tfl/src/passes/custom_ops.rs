//! Replaces known custom ops with built-in ones.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Lowering, Rewriter};
use tensorkiln_ir::{Ir, Value, require};

use crate::target::Target;
use crate::{Custom, TARGET};

/// Replaces MediaPipe's custom layers with built-in ones, so that the quantizer sees their weights. The other custom
/// ops get their result shapes.
pub static RAISE_CUSTOM_LAYERS: Pass = Pass::new(
    "tfl-raise-custom-layers",
    Anchor::Module,
    "Replace MediaPipe's transposed convolution with the built-in op",
    |ir, _, _| {
        replace(ir, &|rw, custom| Ok(vec![custom.as_layer(rw)?]));
        give_custom_shapes(ir);
        Ok(())
    },
);

/// Infers the result shapes of known custom ops. Files often leave them out, and the reader cannot infer them from
/// quantized operands.
pub(crate) fn give_custom_shapes(ir: &mut Ir) {
    for op in ir.walk(ir.root()) {
        let inferred = ir.is::<Custom>(op).then(|| ir.infer_types(op).ok()).flatten();
        for (result, ty) in ir.results(op).to_vec().into_iter().zip(inferred.unwrap_or_default()) {
            ir.set_type(result, ir.ty(result).unify(ty).unwrap_or(ir.ty(result)));
        }
    }
    Func::all_in(ir, ir.root()).into_iter().for_each(|function| Func::update_type(ir, function));
}

/// Lowers the custom ops that `target` lacks by their definitions. One that cannot be lowered is left to the
/// application.
pub(crate) fn lower_custom_ops(ir: &mut Ir, target: Target) {
    replace(ir, &|rw, custom| {
        require!(custom.is_lacking_on(target));
        if let Ok(layer) = custom.as_layer(rw) {
            return Ok(vec![layer]);
        }
        let mut l = Lowering::new(rw, &TARGET);
        let results = l.define(l.root(), Lowering::trace)?;
        results.iter().map(|result| l.write(result)).collect()
    });
}

type Rule<'a> = &'a dyn Fn(&mut Rewriter, &Custom) -> Result<Vec<Value>, Declined>;

/// Applies `rule` once to each custom op. The rewrite driver would also fold the rest of the program, and so widen its
/// weights.
fn replace(ir: &mut Ir, rule: Rule) {
    for op in ir.walk(ir.root()) {
        let Some(custom) = ir.get::<Custom>(op) else { continue };
        let checked = |rw: &mut Rewriter| {
            let values = rule(rw, &custom)?;
            let mut pairs = values.iter().zip(rw.results(op));
            require!(pairs.all(|(&new, &old)| rw.ty(new).refines(rw.ty(old))));
            Ok(values)
        };
        if let Ok(values) = Rewriter::before(ir, op, checked) {
            ir.replace_op(op, &values);
        }
    }
}
