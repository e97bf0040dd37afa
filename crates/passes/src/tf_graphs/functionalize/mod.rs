//! Control-flow functionalization: TF1's dataflow primitives become ops with regions, innermost first.
//!
//! A conditional is the nodes between some `Switch`es and their `Merge`s, and a loop those between
//! the `Enter`s of a frame and its `Exit`s. One that holds no other becomes an island, which may
//! free the one around it.

mod branches;
mod loops;

use indexmap::IndexSet;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Ir, Location, OpId, OpState, RegionId, Type, Value, ValueMap};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_executor::{self as executor, Enter, Fetch, Graph, Island, Switch, SwitchN};

/// Replaces `Switch` and `Merge` with conditionals and loops. It leaves those that form neither.
pub(crate) static FUNCTIONALIZE: Pass = Pass::new(
    "tf-functionalize-control-flow",
    Anchor::Function,
    "Turn TF1's Switch and Merge into control flow with regions",
    run,
);

type Nodes = IndexSet<OpId>;

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let graphs = ir.walk(function).into_iter().filter(|&op| ir.is::<Graph>(op));
    for graph in graphs.filter_map(|graph| ir.body(graph)).collect::<Vec<_>>() {
        let mut has_changed = false;
        while replace_innermost(ir, graph) {
            has_changed = true;
        }
        if has_changed {
            let (fetch, nodes): (Nodes, Nodes) =
                ir.ops(graph).partition(|&node| ir.is::<Fetch>(node));
            for node in sorted(ir, &nodes, nodes.iter().copied()).into_iter().chain(fetch) {
                ir.move_op(node, At::End(graph));
            }
        }
    }
    Ok(())
}

fn replace_innermost(ir: &mut Ir, graph: BlockId) -> bool {
    let mut has_changed = false;
    for node in ir.ops(graph).collect::<Vec<_>>().into_iter().rev() {
        has_changed |= match node {
            _ if ir.is_erased(node) => false,
            _ if ir.is::<Enter>(node) => loops::replace(ir, graph, node).is_some(),
            _ => is_switch(ir, node) && branches::replace(ir, graph, node).is_some(),
        };
    }
    has_changed
}

fn is_switch(ir: &Ir, node: OpId) -> bool {
    ir.is::<Switch>(node) || ir.is::<SwitchN>(node)
}

fn is_control(ir: &Ir, value: Value) -> bool {
    ir.ty(value) == executor::control()
}

fn producers(ir: &Ir, node: OpId) -> Vec<OpId> {
    ir.needed_by(node).filter_map(|value| ir.defining_op(value)).collect()
}

fn consumers(ir: &Ir, graph: BlockId, values: &[Value]) -> Vec<OpId> {
    values
        .iter()
        .flat_map(|&value| ir.users(value))
        .filter_map(|user| ir.ancestor_in(graph, user))
        .collect()
}

/// Those of `nodes` that `roots` depend on through them, and the roots, each after its producers.
fn sorted(ir: &Ir, nodes: &Nodes, roots: impl DoubleEndedIterator<Item = OpId>) -> Vec<OpId> {
    let mut order = Vec::new();
    let mut seen = Nodes::new();
    let mut pending: Vec<_> = roots.rev().map(|root| (root, false)).collect();
    while let Some((node, is_ready)) = pending.pop() {
        if is_ready {
            order.push(node);
        } else if nodes.contains(&node) && seen.insert(node) {
            pending.push((node, true));
            pending.extend(producers(ir, node).into_iter().rev().map(|producer| (producer, false)));
        }
    }
    order
}

/// A region with the ops of `islands` in order, which yields `results`. `bind` says what stands in
/// it for the values of other nodes, given its arguments.
fn region_of(
    ir: &mut Ir,
    arguments: &[Type],
    bind: impl Fn(&[Value]) -> ValueMap,
    islands: &[OpId],
    results: &[Value],
) -> Option<RegionId> {
    let (region, block) = ir.new_body(arguments);
    let mut copies = bind(ir.arguments(block));
    let copy_of = |copies: &ValueMap, value: &Value| *copies.get(value).unwrap_or(value);
    for &island in islands {
        let body = ir.body(island)?;
        for op in ir.ops(body).filter(|&op| ir.next_op(op).is_some()).collect::<Vec<_>>() {
            ir.copy_op(op, At::End(block), &mut copies);
        }
        for (&result, value) in ir.results(island).iter().zip(ir.yielded(body)) {
            copies.insert(result, copy_of(&copies, value));
        }
    }
    let operands = results.iter().map(|value| copy_of(&copies, value)).collect();
    ir.build(At::End(block), &Location::UNKNOWN, tf::Yield { operands }, &[]);
    Some(region)
}

/// Puts `op` into an island in place of `nodes`. Each of its results replaces some values.
fn substitute(ir: &mut Ir, graph: BlockId, nodes: &Nodes, op: OpState, replaced: &[Vec<Value>]) {
    let is_outer = |&value: &Value| {
        is_control(ir, value) && ir.defining_op(value).is_some_and(|node| !nodes.contains(&node))
    };
    let controls: IndexSet<Value> =
        nodes.iter().flat_map(|&node| ir.operands(node)).copied().filter(is_outer).collect();
    let op = op.located(ir.location(nodes[0]));
    let island = Island::wrap(ir, At::Start(graph), Vec::from_iter(controls), op);
    let results = ir.results(island).to_vec();
    for (old, &new) in replaced.iter().zip(&results) {
        old.iter().for_each(|&old| ir.replace_uses(old, new));
    }
    for &node in nodes {
        if let Some(&control) = ir.results(node).last().filter(|&&last| is_control(ir, last)) {
            ir.replace_uses(control, results[results.len() - 1]);
        }
    }
    nodes.iter().for_each(|&node| ir.erase(node));
}
