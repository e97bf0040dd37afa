//! Dead symbol elimination, by mark and sweep from the public symbols.

use rustc_hash::FxHashSet;

use crate::pass::{Anchor, Context, Pass, PassResult};
use crate::{Ir, OpId, SymbolTable};

/// Deletes the private symbols that nothing public leads to.
pub static SYMBOL_DCE: Pass =
    Pass::new("symbol-dce", Anchor::Module, "Delete private symbols that are never reached", run);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let table = SymbolTable::of(ir, module);
    let members: Vec<OpId> = ir.body(module).into_iter().flat_map(|body| ir.ops(body)).collect();
    let is_root = |&op: &OpId| !ir.is_private(op) || !ir.results(op).is_empty();
    let mut pending: Vec<OpId> = members.iter().copied().filter(is_root).collect();
    pending
        .extend(ir.symbols_named_by(module).into_iter().filter_map(|symbol| table.lookup(symbol)));

    let mut live = FxHashSet::default();
    while let Some(op) = pending.pop() {
        if live.insert(op) {
            pending.extend(
                ir.symbols_used_within(op).into_iter().filter_map(|used| table.lookup(used)),
            );
        }
    }
    members.into_iter().filter(|op| !live.contains(op)).for_each(|dead| ir.erase(dead));
    Ok(())
}
