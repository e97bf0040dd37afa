//! Loops. Each value goes `Enter`, `Merge`, `Switch`, and then out by `Exit` or through the body and
//! `NextIteration` back to its `Merge`.

use tensorkiln_ir::{BlockId, Ir, OpId, OpState, Type, Value, ValueMap};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_executor::{
    Enter, Exit, Island, LoopCond, Merge, NextIterationSink, NextIterationSource, Switch,
};

use super::{Nodes, consumers, is_control, producers, region_of, sorted, substitute};

/// One value that a loop carries.
struct Carried {
    initial: Value,
    /// What the condition and the body know it as.
    inside: Vec<Value>,
    sink: OpId,
    exits: Vec<Value>,
}

/// The nodes of the frame that `enters` lead into, unless other control flow lies within.
fn frame(ir: &Ir, graph: BlockId, enters: &Nodes) -> Option<Nodes> {
    let mut nodes = enters.clone();
    let mut visited = 0;
    while let Some(&node) = nodes.get_index(visited) {
        visited += 1;
        let is_own_switch = || ir.producer::<LoopCond>(ir.get::<Switch>(node)?.predicate);
        if ir.is::<Merge>(node) {
            producers(ir, node).iter().any(|producer| enters.contains(producer)).then_some(())?;
            nodes.extend(
                producers(ir, node)
                    .into_iter()
                    .filter(|&producer| ir.is::<NextIterationSource>(producer)),
            );
        } else if !enters.contains(&node) && is_own_switch().is_none() {
            let is_known = ir.is::<Island>(node) || ir.is::<LoopCond>(node) || ir.is::<Exit>(node);
            (is_known || ir.is::<NextIterationSource>(node) || ir.is::<NextIterationSink>(node))
                .then_some(())?;
        }
        if !ir.is::<Exit>(node) {
            nodes.extend(consumers(ir, graph, ir.results(node)));
        }
    }
    Some(nodes)
}

fn carried(ir: &Ir, graph: BlockId, merge: OpId) -> Option<Carried> {
    let data = || ir.operands(merge).iter().filter(|&&operand| !is_control(ir, operand));
    let enter: Enter = data().find_map(|&operand| ir.producer(operand))?;
    let sink =
        data().find_map(|&operand| NextIterationSource::sink(ir, ir.defining_op(operand)?))?;
    let mut inside = vec![ir.result(merge)];
    let mut exits = Vec::new();
    for switch in
        consumers(ir, graph, &inside.clone()).into_iter().filter(|&user| ir.is::<Switch>(user))
    {
        inside.push(ir.results(switch)[1]);
        for exit in consumers(ir, graph, &ir.results(switch)[..1]) {
            exits.push(ir.is::<Exit>(exit).then(|| ir.result(exit))?);
        }
    }
    (data().count() == 2 && ir.is_unused(ir.results(merge)[1])).then_some(Carried {
        initial: enter.data,
        inside,
        sink,
        exits,
    })
}

pub(super) fn replace(ir: &mut Ir, graph: BlockId, first: OpId) -> Option<()> {
    let name = |node| ir.get(node).map(|enter: Enter| enter.frame_name);
    let enters: Nodes = ir.ops(graph).filter(|&node| name(node) == name(first)).collect();
    let nodes = frame(ir, graph, &enters)?;
    let of_kind = |is: fn(&Ir, OpId) -> bool| {
        nodes.iter().copied().filter(|&node| is(ir, node)).collect::<Vec<_>>().into_iter()
    };
    let values = of_kind(Ir::is::<Merge>)
        .map(|merge| carried(ir, graph, merge))
        .collect::<Option<Vec<_>>>()?;
    let [condition] = of_kind(Ir::is::<LoopCond>).collect::<Vec<_>>()[..] else { return None };
    // Anything else that switches on the condition or leaves the frame has no place in a loop op.
    let is_merged = |switch| ir.producer::<Merge>(ir.operands(switch)[0]).is_some();
    let exits = values.iter().map(|value| value.exits.len()).sum::<usize>();
    (of_kind(Ir::is::<Switch>).all(is_merged) && of_kind(Ir::is::<Exit>).count() == exits)
        .then_some(())?;

    let islands: Nodes = of_kind(Ir::is::<Island>).collect();
    let cond_islands = sorted(ir, &islands, producers(ir, condition).into_iter());
    let body_islands =
        sorted(ir, &islands, values.iter().flat_map(|value| producers(ir, value.sink)));
    let invariant: ValueMap =
        enters.iter().map(|&enter| (ir.result(enter), ir.operands(enter)[0])).collect();
    let bind = |arguments: &[Value]| {
        let mut map = invariant.clone();
        for (value, &argument) in values.iter().zip(arguments) {
            map.extend(value.inside.iter().map(|&inside| (inside, argument)));
        }
        map
    };
    let types: Vec<Type> = values.iter().map(|value| ir.ty(value.inside[0])).collect();
    let holds = [ir.operands(condition)[0]];
    let next = Vec::from_iter(values.iter().map(|value| ir.operands(value.sink)[1]));
    let cond = region_of(ir, &types, bind, &cond_islands, &holds)?;
    let body = region_of(ir, &types, bind, &body_islands, &next)?;
    let op = OpState::of(tf::WhileRegion {
        input: values.iter().map(|value| value.initial).collect(),
        cond,
        body,
    });
    substitute(
        ir,
        graph,
        &nodes,
        op.returning(&types),
        &values.into_iter().map(|value| value.exits).collect::<Vec<_>>(),
    );
    Some(())
}
