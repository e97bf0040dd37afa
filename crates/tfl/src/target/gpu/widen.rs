//! Weights in `f16`. The delegate widens them as it compiles, so they are constants to it.

use tensorkiln_ir::rewrite::{Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{OpId, require, rules};

use super::kernels::{Rejection, check};
use super::views::root_state;
use crate::Weighted;
use crate::halves::stored;

pub(super) fn rules() -> Vec<Rule> {
    rules![widen_ahead]
}

/// An op that does not fit gets plain constants, which the other rules can reshape and repeat.
/// Not so a layer, which mostly fits with its weights as they are.
fn widen_ahead(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).get::<Weighted>().is_none());
    require!(rw.operands(op).iter().any(|&operand| stored(rw, operand).is_some()));
    require!(matches!(check(rw, op), Err(Rejection::Form(_) | Rejection::Axes(_))));
    let mut state = root_state(rw);
    for operand in &mut state.operands {
        if let Some(narrow) = stored(rw, *operand).cloned() {
            *operand = rw.add_known(&Term::from(narrow).convert(DType::F32)?)?;
        }
    }
    rw.replace_with_state(state)
}
