//! Graph pruning: dead code elimination by reachability. A node stays if the fetch, or an op that must
//! run, depends on it through data or control edges.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::EntryPoint;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::{Ir, OpId, Symbol, Traits};

use super::{graphs, producers};
use crate::NextIterationSource;

const OPS_TO_PRESERVE: PassOption =
    PassOption::text("ops-to-preserve", "Names of ops to keep in any case, with commas between");

/// Deletes the ops of a graph that its fetch does not depend on.
pub static GRAPH_PRUNING: Pass = Pass::new(
    "tf-executor-graph-pruning",
    Anchor::Function,
    "Delete what a graph does not fetch",
    run,
)
.with_options(&[OPS_TO_PRESERVE]);

fn run(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    // Such a function is a whole graph whose fetches have not been chosen yet.
    if ir.symbol(function) == Some(Symbol::new("main")) && !EntryPoint::is_declared(ir, function) {
        return Ok(());
    }
    let preserved: Vec<&str> =
        context.options.text(OPS_TO_PRESERVE).unwrap_or_default().split(',').collect();
    for (_, graph) in graphs(ir, function) {
        let must_run = |op| ir.has(op, Traits::MUST_EXECUTE) || preserved.contains(&ir.name(op));
        let is_root =
            |&node: &OpId| ir.next_op(node).is_none() || ir.walk(node).into_iter().any(must_run);
        let mut pending: Vec<OpId> = ir.ops(graph).filter(is_root).collect();
        let mut reached = FxHashSet::default();
        while let Some(node) = pending.pop() {
            if reached.insert(node) {
                pending
                    .extend(producers(ir, graph, node).chain(NextIterationSource::sink(ir, node)));
            }
        }
        let unreached: Vec<OpId> = ir.ops(graph).filter(|node| !reached.contains(node)).collect();
        unreached.into_iter().for_each(|node| ir.erase(node));
    }
    Ok(())
}
