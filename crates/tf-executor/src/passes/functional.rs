//! Converts between executor graphs and plain function bodies.

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Diagnostic, Diagnostics, Ir, OpId};

use super::graphs;
use crate::{Fetch, Graph, Island};

/// Replaces each graph with the contents of its islands. It fails on any other op of a graph.
pub static TO_FUNCTIONAL: Pass = Pass::new(
    "tf-executor-to-functional-conversion",
    Anchor::Function,
    "Replace graphs of islands with their ops",
    to_functional,
);

/// Wraps the body of a function in a graph of one island.
pub static FROM_FUNCTIONAL: Pass = Pass::new(
    "tf-functional-to-executor-conversion",
    Anchor::Function,
    "Wrap a function's ops in a graph of one island",
    from_functional,
);

fn to_functional(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let error = Diagnostic::unsupported("is TF1 control flow that forms no conditional or loop")
        .help("call tf.compat.v1.enable_control_flow_v2() before building the graph");
    let graphs = graphs(ir, function);
    let nodes = graphs.iter().flat_map(|&(_, block)| ir.ops(block));
    let others = nodes.filter(|&node| !ir.is::<Island>(node) && !ir.is::<Fetch>(node));
    Diagnostics::check(others.map(|node| error.clone().of(ir, node)).collect())?;

    for (graph, block) in graphs {
        for (island, body) in
            ir.ops(block).filter_map(|node| Some((node, ir.body(node)?))).collect::<Vec<_>>()
        {
            ir.move_contents(body, At::Before(graph));
            forward_results(ir, island, body);
        }
        forward_results(ir, graph, block);
        ir.erase(graph);
    }
    Ok(())
}

/// Lets the users of the data results of `op` use what its `body` yields.
fn forward_results(ir: &mut Ir, op: OpId, body: BlockId) {
    for (result, yielded) in ir.results(op).to_vec().into_iter().zip(ir.yielded(body).to_vec()) {
        ir.replace_uses_casting(result, yielded, None);
    }
}

fn from_functional(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let Some(body) = ir.only_block(function) else { return Ok(()) };
    let Some(exit) = ir.last_op(body).filter(|_| Graph::filling(ir, function).is_none()) else {
        return Ok(());
    };
    let graph_body = ir.new_body(&[]);
    let island_body = ir.new_body(&[]);
    ir.move_contents(body, At::End(island_body.1));
    let location = ir.location(function).clone();
    let returned = ir.operands(exit).to_vec();
    let count = returned.len();
    let island =
        Island::close(ir, At::End(graph_body.1), &location, island_body, Vec::new(), returned);
    // With no data to fetch, the island's control keeps it alive.
    let fetches = ir.results(island)[..count.max(1)].to_vec();
    let graph = Graph::close(ir, At::Before(exit), graph_body, fetches);
    let results = ir.results(graph).to_vec();
    ir.set_operands(exit, &results);
    Ok(())
}
