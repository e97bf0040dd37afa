//! Reading a frozen GraphDef.

use std::path::Path;

use prost::Message;
use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::Port;
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Diagnostic, Ir, Type};

use crate::Selection;
use crate::error::map;
use crate::error::{Cause, Error, Result};
use crate::importer::{Entry, Importer, Input, Kinds};
use crate::nodes::{Edge, Library, Nodes};
use crate::outputs::Layout;
use crate::proto::{AttrKind, GraphDef, NodeDef};
use crate::selection::{check_distinct, check_shapes_against, shape_of};
use crate::tensors::shape;
use crate::text_format::{is_text_graph_def, to_binary};
use crate::versions::FIRST_WITH_SCALAR_PLACEHOLDERS;

/// Reads a GraphDef, binary or text, as the function `main`. Unless `selection` names them, the outputs are the
/// nodes that nothing uses, and the inputs are the placeholders that those need.
pub fn read_graph_def(path: &Path, selection: &Selection) -> Result<Ir, Error> {
    let file = map(path)?;
    let binary =
        if is_text_graph_def(&file) { to_binary("graph", &file).map(Into::into) } else { Ok(file) };
    let graph = binary.and_then(|binary| Ok(GraphDef::decode(binary)?));
    graph.and_then(|graph| import(&graph, selection)).map_err(|error| error.in_file(path))
}

fn import(graph: &GraphDef, selection: &Selection) -> Result<Ir> {
    if !selection.signatures.is_empty() || !selection.tags.is_empty() {
        return Err(Diagnostic::options("a GraphDef has no signatures or tags")
            .help("use `inputs` and `outputs`")
            .into());
    }
    check_distinct("input", &selection.inputs)?;
    check_distinct("output", &selection.outputs)?;
    let nodes = Nodes::new(&graph.node)?;
    let library = Library::of(graph)?;
    let kinds = Kinds::new(&library, &[]);
    let names = |is_listed: &dyn Fn(&NodeDef) -> bool| -> Vec<String> {
        graph.node.iter().filter(|node| is_listed(node)).map(|node| node.name.clone()).collect()
    };
    let used: FxHashSet<&str> =
        graph.node.iter().flat_map(NodeDef::edges).map(|edge| edge.node).collect();
    let ends = names(&|node| !used.contains(node.name.as_str()) && is_likely_output(node));
    let find = |tensor: &str, kind, likely: &[String]| {
        let edge = Edge::parse(tensor);
        let node = nodes.get(edge.node).filter(|_| !edge.is_control && edge.output.is_none());
        node.ok_or_else(|| Cause::not_found(kind, tensor, likely.iter().map(String::as_str)))
    };

    let outputs = if selection.outputs.is_empty() { &ends } else { &selection.outputs };
    if outputs.is_empty() {
        return Err(Diagnostic::options("the graph has no outputs")
            .help("name them with `outputs`")
            .into());
    }
    outputs.iter().try_for_each(|output| find(output, "output", &ends).map(drop))?;
    let needed: FxHashSet<&str> = (nodes
        .reachable(outputs.iter().map(|output| Edge::parse(output)), |_| false))
    .into_iter()
    .map(|node| node.name.as_str())
    .collect();
    let placeholders =
        names(&|node| node.op == "Placeholder" && needed.contains(node.name.as_str()));
    let inputs = if selection.inputs.is_empty() { &placeholders } else { &selection.inputs };
    check_shapes_against(selection, &inputs.iter().map(String::as_str).collect::<Vec<_>>())?;

    let port = |name: &String| Port { name: name.clone(), tensor: name.clone() };
    let input = |name: &String| {
        let node = find(name, "input", &placeholders)?;
        let index = Edge::parse(name).index;
        let (element, declared) = declared_type(&kinds, node, index, graph.versions.producer)?;
        Ok(Input {
            port: port(name),
            ty: Type::tensor(shape_of(selection, name, declared)?, element),
        })
    };
    let inputs = inputs.iter().map(input).collect::<Result<_>>()?;
    let entry = Entry {
        signature: None,
        inputs,
        outputs: outputs.iter().map(port).collect(),
        ..Entry::default()
    };
    let mut importer = Importer::new(kinds);
    graph.versions.attach(&mut importer.ir);
    importer.add_entry("main", &nodes, entry)?;
    importer.finish()
}

fn is_likely_output(node: &NodeDef) -> bool {
    !matches!(node.op.as_str(), "Placeholder" | "Const" | "NoOp" | "Assert")
}

/// The element type and shape of an output that is to be fed.
fn declared_type(
    kinds: &Kinds<'_>,
    node: &NodeDef,
    index: usize,
    producer: i32,
) -> Result<(Type, Shape)> {
    let def = kinds.def(node);
    let layout = match kinds.description(node) {
        _ if def.is_declared() => Layout::declared(def, node, None)?,
        Some(description) => Layout::described(description, node)?,
        None => Layout::guessed(node, None, 1),
    };
    let element = layout
        .elements
        .get(index)
        .ok_or_else(|| Cause::node(&node.name, format!("has no output {index}")))?;
    let declared = match node.get("shape") {
        Some(AttrKind::Shape(proto)) if node.op.starts_with("Placeholder") => Some(proto),
        _ => node.list("_output_shapes").and_then(|list| list.shape.get(index)),
    };
    let declared = declared
        .filter(|proto| producer >= FIRST_WITH_SCALAR_PLACEHOLDERS || !proto.dim.is_empty());
    Ok((*element, declared.map_or(Shape::UNRANKED, shape)))
}
