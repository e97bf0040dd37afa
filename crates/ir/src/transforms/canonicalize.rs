//! Canonicalization: the greedy rewrite driver, run to a fixed point with each dialect's canonical rules.

use indexmap::IndexMap;

use crate::pass::{Anchor, Context, Pass, PassResult};
use crate::rewrite::Driver;
use crate::{Ir, OpId};

/// Folds constants, removes dead ops, and applies the canonical rules of the dialects in use.
pub static CANONICALIZE: Pass =
    Pass::new("canonicalize", Anchor::Any, "Fold constants, simplify, and remove dead ops", run);

fn run(ir: &mut Ir, scope: OpId, _: &mut Context<'_>) -> PassResult {
    let in_use = ir.walk(scope).into_iter().filter_map(|op| ir.def(op).dialect());
    let rules: IndexMap<_, _> =
        in_use.map(|dialect| (dialect.name, dialect.canonical_rules)).collect();
    Driver::new(rules.values().flat_map(|rules| rules())).run(ir, scope)?;
    Ok(())
}
