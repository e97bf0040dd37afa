//! Checks that TF1 control flow has survived the passes. A node belongs to a loop or a branch only
//! by its edges, so one that was folded to a constant has left it.

use rustc_hash::FxHashMap;
use tensorkiln_ir::{Diagnostic, Ir, OpId, Value};
use tensorkiln_tf_executor::{Enter, Exit, Merge, NextIterationSource, Switch, SwitchN};

use super::body::inputs;

const ADVICE: &str = "run `tf-functionalize-control-flow` before passes that fold or merge ops";

#[derive(Clone, Copy, Default)]
struct Place {
    /// In how many loops a node runs.
    depth: usize,
    /// Whether it depends on a switch, and so may be dead.
    is_conditional: bool,
}

/// `nodes` are those of a graph, in order.
pub(super) fn check(ir: &Ir, nodes: &[OpId]) -> Result<(), Diagnostic> {
    let error = |node, message: &str| ir.error(node, message).help(ADVICE);
    let mut places = FxHashMap::<OpId, Place>::default();
    for &node in nodes {
        // A back edge has no place: its own input is checked when all others are known.
        if ir.is::<NextIterationSource>(node) {
            continue;
        }
        let of = |value: &Value| match ir.defining_op(*value) {
            Some(producer) => places.get(&producer).copied(),
            None => Some(Place::default()),
        };
        let (data, controls) = inputs(ir, node);
        let sources: Vec<Place> = data.iter().chain(&controls).filter_map(of).collect();
        let depth = sources.first().map_or(0, |first| first.depth);
        if sources.iter().any(|source| source.depth != depth) {
            return Err(error(node, "has inputs from inside and outside a loop"));
        }
        let branches: Vec<Place> = data.iter().filter_map(of).collect();
        if ir.is::<Merge>(node)
            && branches.len() > 1
            && branches.iter().any(|branch| !branch.is_conditional)
        {
            return Err(error(node, "has an input that no switch decides on"));
        }
        let place = Place {
            depth: (depth + usize::from(ir.is::<Enter>(node)))
                .saturating_sub(ir.is::<Exit>(node).into()),
            is_conditional: ir.is::<Switch>(node)
                || ir.is::<SwitchN>(node)
                || sources.iter().any(|source| source.is_conditional),
        };
        places.insert(node, place);
    }
    let is_fed_from_outside = |&&node: &&OpId| {
        let producer = inputs(ir, node).0.first().and_then(|&input| ir.defining_op(input));
        producer.is_none_or(|op| places.get(&op).is_some_and(|place| place.depth == 0))
    };
    match nodes.iter().filter(|&&node| ir.is::<NextIterationSource>(node)).find(is_fed_from_outside)
    {
        Some(&node) => Err(error(node, "takes a value from outside its loop")),
        None => Ok(()),
    }
}
