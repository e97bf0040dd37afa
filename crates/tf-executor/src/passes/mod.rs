//! The passes over graphs.

mod break_up;
mod coarsening;
mod functional;
mod pruning;

pub use break_up::{BREAK_UP_ISLANDS, split_island};
pub use coarsening::{ISLAND_COARSENING, merge_islands};
pub use functional::{FROM_FUNCTIONAL, TO_FUNCTIONAL};
pub use pruning::GRAPH_PRUNING;

use tensorkiln_ir::{BlockId, Ir, OpId};

use crate::Graph;

/// The graphs in `function` with their blocks, inner ones first.
pub fn graphs(ir: &Ir, function: OpId) -> Vec<(OpId, BlockId)> {
    let graphs = ir.walk(function).into_iter().rev().filter(|&op| ir.is::<Graph>(op));
    graphs.filter_map(|graph| Some((graph, ir.body(graph)?))).collect()
}

/// The ops of `graph` whose results `node` or anything in it uses.
pub fn producers(ir: &Ir, graph: BlockId, node: OpId) -> impl Iterator<Item = OpId> {
    let operands = ir.walk(node).into_iter().flat_map(|op| ir.operands(op));
    operands
        .filter_map(|&operand| ir.defining_op(operand))
        .filter(move |&op| ir.parent_block(op) == Some(graph))
}
