//! Functionalizes conditionals: `Switch` and `Merge` nodes become an `IfRegion` or a `CaseRegion`.

use indexmap::IndexMap;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{At, Attr, BlockId, Ir, OpId, OpState, Owner, Traits, Type, Value, ValueMap};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_executor::{Island, LoopCond, Merge, Switch};

use super::{Nodes, consumers, is_control, is_switch, producers, region_of, sorted, substitute};

#[derive(Default)]
struct Conditional {
    switches: Nodes,
    merges: Nodes,
    /// Each with the output of the switches that it depends on.
    islands: IndexMap<OpId, usize>,
}

impl Conditional {
    /// All that hangs together with the switch `first`, unless other control flow lies within.
    fn around(ir: &Ir, graph: BlockId, first: OpId) -> Option<Self> {
        let mut found = Self::default();
        let mut switches = vec![first];
        let selector = origin(ir, ir.operands(first)[1]);
        let count = ir.results(first).len() - 1;
        ir.defining_op(selector).is_none_or(|op| !ir.is::<LoopCond>(op)).then_some(())?;
        while let Some(switch) = switches.pop() {
            if !found.switches.insert(switch) {
                continue;
            }
            ir.is_unused(*ir.results(switch).last()?).then_some(())?;
            let outputs = ir.results(switch)[..count].iter().enumerate();
            let mut pending: Vec<_> = outputs
                .map(|(branch, &output)| (branch, consumers(ir, graph, &[output])))
                .collect();
            while let Some((branch, nodes)) = pending.pop() {
                for node in nodes {
                    if ir.is::<Merge>(node) {
                        found.merges.insert(node);
                    } else if !ir.is::<Island>(node)
                        || *found.islands.get(&node).unwrap_or(&branch) != branch
                    {
                        return None;
                    } else if found.islands.insert(node, branch).is_none() {
                        pending.push((branch, consumers(ir, graph, ir.results(node))));
                    }
                }
            }
            // Switches that feed these nodes through others belong here too.
            if switches.is_empty() {
                switches = found.feeding_switches(ir, selector, count);
            }
        }
        Some(found)
    }

    fn feeding_switches(&self, ir: &Ir, selector: Value, count: usize) -> Vec<OpId> {
        let mut pending = Vec::from_iter(self.merges.iter().chain(self.islands.keys()).copied());
        let mut seen = Nodes::new();
        let mut found = Vec::new();
        while let Some(node) = pending.pop() {
            for producer in
                producers(ir, node).into_iter().filter(|&producer| seen.insert(producer))
            {
                if ir.is::<Island>(producer) {
                    pending.push(producer);
                } else if is_switch(ir, producer)
                    && ir.results(producer).len() == count + 1
                    && !self.switches.contains(&producer)
                {
                    found.extend(
                        (origin(ir, ir.operands(producer)[1]) == selector).then_some(producer),
                    );
                }
            }
        }
        found
    }

    fn branch_of(&self, ir: &Ir, value: Value) -> Option<usize> {
        let Owner::Result(node, at) = ir.owner(value) else { return None };
        if self.switches.contains(&node) { Some(at) } else { self.islands.get(&node).copied() }
    }
}

/// `value` before any identities.
fn origin(ir: &Ir, value: Value) -> Value {
    let before = |&value: &Value| {
        let op = Island::wrapped_op(ir, ir.defining_op(value)?)?;
        ir.operands(op)
            .first()
            .copied()
            .filter(|_| ir.has(op, Traits::FORWARDS) && ir.operands(op).len() == 1)
    };
    std::iter::successors(Some(value), before).last().unwrap_or(value)
}

pub(super) fn replace(ir: &mut Ir, graph: BlockId, first: OpId) -> Option<()> {
    let found = Conditional::around(ir, graph, first)?;
    let count = ir.results(first).len() - 1;
    // For each merge and each branch, the position of the operand that arrives.
    let mut arrivals = Vec::new();
    for &merge in &found.merges {
        let data: Vec<Value> =
            ir.needed_by(merge).filter(|&input| !is_control(ir, input)).collect();
        let arrival =
            |branch| data.iter().position(|&input| found.branch_of(ir, input) == Some(branch));
        arrivals.push(
            (0..count).map(arrival).collect::<Option<Vec<_>>>().filter(|_| data.len() == count)?,
        );
    }
    let members: Nodes = found.islands.keys().copied().collect();
    let mut regions = Vec::new();
    for branch in 0..count {
        let own =
            found.islands.iter().filter(|(_, own)| **own == branch).map(|(&island, _)| island);
        let islands = sorted(ir, &members, own);
        let mut results = Vec::new();
        for (&merge, positions) in found.merges.iter().zip(&arrivals) {
            results.push(ir.operands(merge)[positions[branch]]);
        }
        let passed: ValueMap = found
            .switches
            .iter()
            .map(|&switch| (ir.results(switch)[branch], ir.operands(switch)[0]))
            .collect();
        regions.push(region_of(ir, &[], |_| passed.clone(), &islands, &results)?);
    }
    let mut replaced: Vec<Vec<Value>> =
        found.merges.iter().map(|&merge| vec![ir.result(merge)]).collect();
    for (&merge, positions) in found.merges.iter().zip(&arrivals) {
        if !ir.is_unused(ir.results(merge)[1]) {
            replaced.push(vec![ir.results(merge)[1]]);
            for (&region, &position) in regions.iter().zip(positions) {
                yield_number(ir, ir.last_op(ir.entry(region)?)?, position);
            }
        }
    }
    let selector = ir.operands(first)[1];
    let types: Vec<Type> = replaced.iter().map(|values| ir.ty(values[0])).collect();
    let op = match regions[..] {
        [else_branch, then_branch] if ir.is::<Switch>(first) => {
            OpState::of(tf::IfRegion { cond: selector, then_branch, else_branch })
        }
        _ => OpState::of(tf::CaseRegion { branch_index: selector, branches: regions }),
    };
    let nodes = found.merges.into_iter().chain(found.switches).chain(members).collect();
    substitute(ir, graph, &nodes, op.returning(&types), &replaced);
    Some(())
}

fn yield_number(ir: &mut Ir, end: OpId, number: usize) {
    let tensor = Tensor::scalar(tensorkiln_ir::tensor::DType::I32, number as i64);
    let ty = Type::tensor(tensor.shape(), tensor.dtype());
    let location = ir.location(end).clone();
    let constant = ir.build(
        At::Before(end),
        &location,
        tf::Const { value: Attr::Dense(tensor.into()) },
        &[ty],
    );
    ir.push_operand(end, ir.result(constant));
}
