//! The order of ops with side effects, spelled out as control edges.

use tensorkiln_ir::dialects::tf_type::resource_subtypes;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{Ir, OpId, Value, ops};
use tensorkiln_tfl::{CallOnce, ControlNode, If, While};

/// Chains the ops of a function's own block that use a resource or run another subgraph.
pub static PIN_SIDE_EFFECTS: Pass = Pass::new(
    "tfl-pin-ops-with-side-effects",
    Anchor::Function,
    "Chain the ops with side effects in control nodes, so that a file records their order",
    pin,
);

fn pin(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    if let Some(node) = ir.walk(function).into_iter().find(|&op| ir.is::<ControlNode>(op)) {
        return Err(ir.error(node, "is pinned already").help("run tfl-unpin-ops first").into());
    }
    let ops = ir.body(function).into_iter().flat_map(|block| ir.ops(block));
    let is_pinned = |&op: &OpId| {
        ir.next_op(op).is_some() && ir.walk(op).into_iter().any(|inner| has_side_effect(ir, inner))
    };
    let mut token = None;
    for op in ops.filter(is_pinned).collect::<Vec<_>>() {
        token = Some(ControlNode::wrap(ir, op, Vec::from_iter(token)));
    }
    Ok(())
}

/// As the runtime sees it, which does not look into the subgraphs that an op runs.
fn has_side_effect(ir: &Ir, op: OpId) -> bool {
    let is_resource = |&value: &Value| resource_subtypes(ir.ty(value)).is_some();
    ir.is_any(op, ops![If, While, CallOnce, tensorkiln_tf_dialect::If])
        || ir.operands(op).iter().chain(ir.results(op)).any(is_resource)
}
