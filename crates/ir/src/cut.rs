//! Binary labelling ("stay" or "change") as a minimum s-t cut, by Dinic's maximum-flow algorithm. The capacity of
//! the cut is the total price of the penalties that apply.

use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeRef};

/// The index of a binary variable, which either stays or changes.
pub type Choice = usize;
/// The variable that always stays: the sink of the cut.
pub const STAYS: Choice = 0;
/// The variable that always changes: the source of the cut.
pub const CHANGES: Choice = 1;
/// The first index that is free for the caller's own variables.
pub const FIRST_OPEN: Choice = 2;

/// A price that is paid if one of `changing` changes while one of `staying` stays.
pub struct Penalty {
    /// The penalty applies only if at least one of these changes.
    pub changing: Vec<Choice>,
    /// The penalty applies only if at least one of these stays.
    pub staying: Vec<Choice>,
    /// All prices together must be under 2^62.
    pub price: u64,
}

impl Penalty {
    /// Whether it is paid under these choices.
    pub fn applies(&self, changes: impl Fn(Choice) -> bool) -> bool {
        self.changing.iter().any(|&choice| changes(choice))
            && self.staying.iter().any(|&choice| !changes(choice))
    }
}

/// Whether each of `count` choices changes, for the least total price. Of equally cheap answers it
/// gives the one that changes least.
pub fn min_cut<'a>(count: usize, penalties: impl Iterator<Item = &'a Penalty>) -> Vec<bool> {
    const UNBOUNDED: u64 = u64::MAX / 2;
    let mut network = DiGraph::<(), u64>::new();
    let choices: Vec<NodeIndex> = (0..count).map(|_| network.add_node(())).collect();
    for penalty in penalties {
        let entry = network.add_node(());
        let exit = network.add_node(());
        network.add_edge(entry, exit, penalty.price);
        network.extend_with_edges(
            penalty.changing.iter().map(|&choice| (choices[choice], entry, UNBOUNDED)),
        );
        network.extend_with_edges(
            penalty.staying.iter().map(|&choice| (exit, choices[choice], UNBOUNDED)),
        );
    }
    let (_, flows) = dinics(&network, choices[CHANGES], choices[STAYS]);

    let mut residual = network.filter_map(|_, _| Some(()), |_, _| None::<()>);
    for (edge, flow) in network.edge_references().zip(flows) {
        if flow < *edge.weight() {
            residual.add_edge(edge.source(), edge.target(), ());
        }
        if flow > 0 {
            residual.add_edge(edge.target(), edge.source(), ());
        }
    }
    let mut search = Dfs::new(&residual, choices[CHANGES]);
    while search.next(&residual).is_some() {}
    (0..count).map(|choice| search.discovered.contains(choice)).collect()
}
