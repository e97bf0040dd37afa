//! The main graph, in which what is fed and fetched goes by the name of its tensor.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use tensorkiln_ir::dialects::func::{EntryPoint, Port};
use tensorkiln_ir::{Attrs, Diagnostic, Diagnostics, Ir, OpId, Owner, Value, intern};

use super::body::{Body, tensor_name};
use super::library::Library;
use super::node::Node;
use super::{UNWRITABLE, names};
use crate::nodes::Edge;
use crate::outputs::MAX_OUTPUTS;
use crate::proto::NodeDef;

/// The values that some outputs of one node must have, by position.
type Slots = BTreeMap<usize, Value>;

pub(super) fn main_graph(
    ir: &Ir,
    library: &Library,
    main: OpId,
) -> Result<Vec<NodeDef>, Diagnostics> {
    let refuse = |why: Diagnostic| why.context(UNWRITABLE).of(ir, main);
    let mut body = Body::of(ir, main)?;
    let entry = EntryPoint::of(ir, main);
    let arguments = ir.body(main).map_or(&[][..], |entry| ir.arguments(entry));
    let feeds = by_node(&entry.inputs, arguments).map_err(refuse)?;
    let mut fetches = by_node(&entry.outputs, &body.results).map_err(refuse)?;
    for (name, fed) in &feeds {
        let fetched = fetches.swap_remove(name).unwrap_or_default();
        if fetched.iter().any(|(at, value)| fed.get(at) != Some(value)) {
            let why =
                Diagnostic::options(format!("the node {name:?} would be both fed and computed"));
            return Err(refuse(why.help("fetch another tensor")).into());
        }
    }
    feeds.keys().chain(fetches.keys()).for_each(|name| _ = body.names.fresh(name));

    let mut nodes = Vec::new();
    for (name, slots) in &feeds {
        nodes.extend(placeholders(ir, &mut body, name, slots).map_err(refuse)?);
    }
    // A fetch needs a node of its own only to wait for side effects, or if its producer has another.
    fetches.retain(|name, slots| match producer(ir, slots).filter(|_| body.targets.is_empty()) {
        Some(op) => *body.named.entry(op).or_insert(intern(name)) != name,
        None => true,
    });
    nodes.extend(body.nodes(library, false)?.0);

    let waits = body.waits_for(&body.targets);
    for (name, slots) in &fetches {
        let mut node = identity(ir, &body, name, slots).map_err(refuse)?;
        node.input.extend(waits.iter().cloned());
        nodes.push(node);
    }
    if fetches.is_empty() && !waits.is_empty() {
        let name = body.names.fresh(ir.symbol(main).map_or("", |name| name.as_str())).into();
        nodes.push(NodeDef { name, input: waits, ..NodeDef::new("NoOp") });
    }
    Ok(nodes)
}

fn by_node(ports: &[Port], values: &[Value]) -> Result<IndexMap<String, Slots>, Diagnostic> {
    let mut nodes = IndexMap::<String, Slots>::new();
    for (Port { tensor, .. }, &value) in ports.iter().zip(values) {
        let edge = Edge::parse(tensor);
        if edge.index >= MAX_OUTPUTS {
            return Err(Diagnostic::invalid(format!("no node has an output like {tensor:?}")));
        }
        let earlier = nodes.entry(names::valid(edge.node)).or_default().insert(edge.index, value);
        if earlier.is_some_and(|earlier| earlier != value) {
            return Err(Diagnostic::invalid(format!("two tensors are both called {tensor:?}")));
        }
    }
    Ok(nodes)
}

/// The node that has each value in its slot, if there is one.
fn producer(ir: &Ir, slots: &Slots) -> Option<OpId> {
    let op = ir.defining_op(*slots.values().next()?)?;
    slots.iter().all(|(&at, &value)| ir.owner(value) == Owner::Result(op, at)).then_some(op)
}

/// The nodes through which `slots` are fed. An output past the first needs a node that has several.
fn placeholders(
    ir: &Ir,
    body: &mut Body<'_>,
    name: &str,
    slots: &Slots,
) -> Result<Vec<NodeDef>, Diagnostic> {
    let is_plain = slots.keys().eq(&[0]);
    let mut nodes = Vec::new();
    for (at, &value) in slots {
        let own = if is_plain { name } else { body.names.fresh(&format!("{name}/output_{at}")) };
        let node = Node::new("Placeholder", &[], &[ir.ty(value)], &Attrs::new())?;
        nodes.push(NodeDef { name: own.into(), ..node.def });
        body.edges.insert(value, own.into());
    }
    if !is_plain {
        nodes.push(identity(ir, body, name, slots)?);
        body.edges.extend(slots.iter().map(|(&at, &value)| (value, tensor_name(name, at))));
    }
    Ok(nodes)
}

/// A node that has each value in its slot. Any value fills the slots between.
fn identity(ir: &Ir, body: &Body<'_>, name: &str, slots: &Slots) -> Result<NodeDef, Diagnostic> {
    let (&last, filler) = slots.last_key_value().expect("a port has made each entry");
    let values: Vec<Value> = (0..=last).map(|at| *slots.get(&at).unwrap_or(filler)).collect();
    let types = ir.types(&values);
    let node =
        Node::new(if last == 0 { "Identity" } else { "IdentityN" }, &types, &types, &Attrs::new())?;
    Ok(NodeDef { name: name.into(), input: body.edges_to(&values), ..node.def })
}
