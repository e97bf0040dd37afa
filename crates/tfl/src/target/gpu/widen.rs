//! Weights in `f16`. The delegate widens them as it compiles, so they are constants to it.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{Ir, OpId, Value, require, rules};

use super::kernels::{Rejection, check};
use crate::halves::stored;
use crate::target::views::root_state;
use crate::{Dequantize, FullyConnected, Gather, Weighted};

pub(super) fn rules() -> Vec<Rule> {
    rules![widen_tied_table, widen_ahead]
}

/// Whether `value` is the table of a gather and the weights of a dense layer, and nothing else.
fn is_tied_table(ir: &Ir, value: Value) -> bool {
    let gathers = |op| ir.get(op).is_some_and(|Gather { params, .. }| params == value);
    let multiplies = |op| ir.get(op).is_some_and(|FullyConnected { filter, .. }| filter == value);
    ir.users(value).any(gathers)
        && ir.users(value).any(multiplies)
        && ir.users(value).all(|op| gathers(op) || multiplies(op))
}

/// `dequantize(table)` becomes a constant of `f32` if a gather and a dense layer share it. The gather needs that type,
/// and the file then holds no second copy.
fn widen_tied_table(rw: &mut Rewriter, _: Dequantize) -> Rewrite {
    let narrow = stored(rw, rw.output()).matched()?.clone();
    require!(is_tied_table(rw, rw.output()));
    let wide = rw.add_known(&Term::from(narrow).convert(DType::F32)?)?;
    rw.replace(wide)
}

/// `op(dequantize(c))` becomes `op(c)` with `c` in `f32` if the op does not fit, so that the other rules can reshape
/// and repeat `c`. Layers are left out, since they mostly fit with their weights as they are.
fn widen_ahead(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).get::<Weighted>().is_none());
    require!(rw.operands(op).iter().any(|&operand| stored(rw, operand).is_some()));
    require!(!rw.operands(op).iter().any(|&operand| is_tied_table(rw, operand)));
    require!(matches!(check(rw, op), Err(Rejection::Form(_) | Rejection::Axes(_))));
    let mut state = root_state(rw);
    for operand in &mut state.operands {
        if let Some(narrow) = stored(rw, *operand).cloned() {
            *operand = rw.add_known(&Term::from(narrow).convert(DType::F32)?)?;
        }
    }
    rw.replace_with_state(state)
}
