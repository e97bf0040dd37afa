//! Dead-node elimination and topological order: which nodes of a graph its outputs need, and when.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::Diagnostic;

use crate::{Result, proto};

pub(crate) struct Schedule<'a> {
    /// Each comes after those that it reads, and otherwise as in the file.
    pub(crate) nodes: Vec<&'a proto::Node>,
    /// The names that are needed, and that none of those nodes gives.
    pub(crate) needs: FxHashSet<&'a str>,
}

impl<'a> Schedule<'a> {
    /// The schedule for `outputs`. It does not look behind the names that are `given`.
    pub(crate) fn of(
        nodes: &'a [proto::Node],
        outputs: &[&'a str],
        given: &FxHashSet<&str>,
    ) -> Result<Self> {
        let mut producers = FxHashMap::default();
        for (at, node) in nodes.iter().enumerate() {
            for name in
                node.outputs.iter().filter(|name| !name.is_empty() && !given.contains(&***name))
            {
                if let Some(other) = producers.insert(&**name, at) {
                    let first = nodes[other].label();
                    let second = node.label();
                    return Err(Diagnostic::invalid(format!(
                        "the nodes '{first}' and '{second}' both give '{name}'"
                    )));
                }
            }
        }
        let mut needs = FxHashSet::default();
        // For each node that is needed, those that it reads.
        let mut sources = vec![None; nodes.len()];
        let mut resolve = |names: Vec<&'a str>| {
            needs.extend(names.iter().filter(|name| !producers.contains_key(*name)));
            Vec::from_iter(names.iter().filter_map(|name| producers.get(name).copied()))
        };
        let mut pending = resolve(outputs.to_vec());
        while let Some(at) = pending.pop() {
            if sources[at].is_none() {
                pending.extend(sources[at].insert(resolve(reads(&nodes[at]))).iter());
            }
        }
        Ok(Self { nodes: sorted(nodes, &sources)?, needs })
    }
}

/// The names that `node` reads, also from within its graphs.
fn reads(node: &proto::Node) -> Vec<&str> {
    let mut names = Vec::from_iter(node.inputs.iter().map(String::as_str));
    for graph in node.graphs() {
        let inputs = graph.inputs.iter().map(|input| &*input.name);
        let results = graph.nodes.iter().flat_map(|inner| &inner.outputs).map(String::as_str);
        let own = FxHashSet::from_iter(inputs.chain(graph.stored()).chain(results));
        let used = graph
            .nodes
            .iter()
            .flat_map(reads)
            .chain(graph.outputs.iter().map(|output| &*output.name));
        names.extend(used.filter(|name| !own.contains(name)));
    }
    names.retain(|name| !name.is_empty());
    names
}

/// A topological sort by depth-first search, of the nodes that have `sources`.
fn sorted<'a>(
    nodes: &'a [proto::Node],
    sources: &[Option<Vec<usize>>],
) -> Result<Vec<&'a proto::Node>> {
    let mut order = Vec::new();
    let mut is_entered = vec![false; nodes.len()];
    let mut is_placed = vec![false; nodes.len()];
    for first in (0..nodes.len()).filter(|&at| sources[at].is_some()) {
        let mut path = Vec::from_iter((!is_placed[first]).then_some((first, 0)));
        while let Some((at, next)) = path.pop() {
            is_entered[at] = true;
            let Some(&source) = sources[at].as_deref().unwrap_or_default().get(next) else {
                is_placed[at] = true;
                order.push(&nodes[at]);
                continue;
            };
            path.push((at, next + 1));
            if !is_entered[source] {
                path.push((source, 0));
            } else if !is_placed[source] {
                let cycle = path.iter().skip_while(|&&(at, _)| at != source).take(8);
                let names =
                    Vec::from_iter(cycle.map(|&(at, _)| format!("'{}'", nodes[at].label())));
                return Err(Diagnostic::invalid(format!(
                    "the graph has a cycle through the nodes {}",
                    names.join(", ")
                ))
                .help("a graph repeats only with Loop or Scan, so export the model again"));
            }
        }
    }
    Ok(order)
}
