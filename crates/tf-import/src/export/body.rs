//! The nodes of one `tf_executor.graph`, with their names and edges.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::{BlockId, Diagnostic, Diagnostics, Ir, OpId, Owner, Value};
use tensorkiln_tf_executor::{
    self as executor, Fetch, Graph, Island, NextIterationSink, NextIterationSource,
};

use super::library::Library;
use super::names::Names;
use super::node::Node;
use super::{UNWRITABLE, dataflow};
use crate::proto::{AttrKind, NodeDef};

/// The op that says what `node` does: the one in an island, or else the node itself.
fn inner(ir: &Ir, node: OpId) -> OpId {
    Island::wrapped_op(ir, node).unwrap_or(node)
}

/// The data among `values`, and the controls.
fn split(ir: &Ir, values: impl IntoIterator<Item = Value>) -> (Vec<Value>, Vec<Value>) {
    let edges = values.into_iter().filter(|&value| ir.ty(value) != executor::token());
    edges.partition(|&value| ir.ty(value) != executor::control())
}

/// The data that `node` takes, and the controls for which it waits.
pub(super) fn inputs(ir: &Ir, node: OpId) -> (Vec<Value>, Vec<Value>) {
    let node = NextIterationSource::sink(ir, node).unwrap_or(node);
    let wrapped = Island::wrapped_op(ir, node).map_or(&[][..], |op| ir.operands(op));
    split(ir, wrapped.iter().chain(ir.operands(node)).copied())
}

pub(super) struct Body<'a> {
    ir: &'a Ir,
    graph: BlockId,
    /// What the function returns, as values of the graph.
    pub(super) results: Vec<Value>,
    /// The controls of the nodes that must run too.
    pub(super) targets: Vec<Value>,
    pub(super) names: Names,
    /// The nodes that have a name already.
    pub(super) named: FxHashMap<OpId, &'static str>,
    /// How an input refers to each value.
    pub(super) edges: FxHashMap<Value, String>,
}

impl<'a> Body<'a> {
    pub(super) fn of(ir: &'a Ir, function: OpId) -> Result<Self, Diagnostic> {
        let (Some(entry), Some(graph)) = (ir.body(function), Graph::filling(ir, function)) else {
            return Err(ir.error(function, "has no body to write"));
        };
        let fetched = |&value: &Value| match ir.owner(value) {
            Owner::Result(_, index) => ir.yielded(graph)[index],
            Owner::Argument(..) => value,
        };
        let results = ir.yielded(entry).iter().map(fetched).collect();
        let (_, targets) = split(ir, ir.yielded(graph).iter().copied());
        Ok(Self {
            ir,
            graph,
            results,
            targets,
            names: Names::default(),
            named: FxHashMap::default(),
            edges: FxHashMap::default(),
        })
    }

    /// Makes the nodes, and tells whether any is stateful. The arguments must have their edges. In a
    /// function, edges go by the names of outputs.
    pub(super) fn nodes(
        &mut self,
        library: &Library,
        in_function: bool,
    ) -> Result<(Vec<NodeDef>, bool), Diagnostics> {
        let ir = self.ir;
        let is_node = |&op: &OpId| !ir.is::<Fetch>(op) && !ir.is::<NextIterationSink>(op);
        let ops: Vec<OpId> = ir.ops(self.graph).filter(is_node).collect();
        dataflow::check(ir, &ops)?;
        self.name_all(&ops);

        let mut nodes = Vec::new();
        let mut errors = Vec::new();
        let mut is_stateful = false;
        for &op in &ops {
            match self.node(library, op, in_function) {
                Ok(node) => {
                    is_stateful |= node.is_stateful;
                    nodes.push(node.def);
                }
                Err(why) => errors.push(why.context(UNWRITABLE).of(ir, inner(ir, op))),
            }
        }
        Diagnostics::check(errors)?;

        let names: FxHashSet<&[u8]> = self.named.values().map(|name| name.as_bytes()).collect();
        for (node, op) in nodes.iter_mut().zip(ops) {
            let (data, controls) = inputs(ir, op);
            node.name = self.named[&op].to_owned();
            node.input = [self.edges_to(&data), self.waits_for(&controls)].concat();
            drop_lost_colocations(node, &names);
        }
        Ok((nodes, is_stateful))
    }

    fn name_all(&mut self, ops: &[OpId]) {
        let ir = self.ir;
        let unnamed: Vec<OpId> =
            ops.iter().copied().filter(|op| !self.named.contains_key(op)).collect();
        let wanted = |&node: &OpId| {
            let op = inner(ir, node);
            let stated = ir.attrs(op).attr("_mlir_name").and_then(|name| name.as_str());
            stated.or(ir.location(op).name()).unwrap_or(ir.def(op).short_name())
        };
        let names = self.names.fresh_for_all(&unnamed.iter().map(wanted).collect::<Vec<_>>());
        self.named.extend(unnamed.into_iter().zip(names));
    }

    /// Also records the edges from it.
    fn node(&mut self, library: &Library, op: OpId, in_function: bool) -> Result<Node, Diagnostic> {
        let ir = self.ir;
        let name = self.named[&op];
        let (results, control) = split(ir, ir.results(op).iter().copied());
        let node = Node::of(ir, library, inner(ir, op), &inputs(ir, op).0, &results)?;
        for (index, value) in
            results.into_iter().enumerate().filter(|&(_, value)| !ir.is_unused(value))
        {
            let edge = match node.outputs.get(index) {
                _ if !in_function => tensor_name(name, index),
                Some(output) => format!("{name}:{output}"),
                None => {
                    let why = "a function must name its outputs, which are unknown for a custom op";
                    let help = "run `inline` to bring it into the main graph";
                    return Err(Diagnostic::unsupported(why).help(help));
                }
            };
            self.edges.insert(value, edge);
        }
        self.edges.extend(control.into_iter().map(|value| (value, format!("^{name}"))));
        Ok(node)
    }

    pub(super) fn edges_to(&self, values: &[Value]) -> Vec<String> {
        values.iter().map(|value| self.edges[value].clone()).collect()
    }

    /// The edges to `controls`, each once.
    pub(super) fn waits_for(&self, controls: &[Value]) -> Vec<String> {
        self.edges_to(&Vec::from_iter(IndexSet::<Value>::from_iter(controls.iter().copied())))
    }
}

pub(super) fn tensor_name(node: &str, index: usize) -> String {
    if index == 0 { node.to_owned() } else { format!("{node}:{index}") }
}

/// TensorFlow refuses to place a node with one that no longer exists.
fn drop_lost_colocations(node: &mut NodeDef, names: &FxHashSet<&[u8]>) {
    for entry in node.attr.iter_mut().filter(|entry| entry.key == "_class") {
        if let Some(AttrKind::List(groups)) = &mut entry.value.kind {
            groups.s.retain(|group| {
                group.strip_prefix(b"loc:@").is_none_or(|name| names.contains(name))
            });
        }
    }
}
