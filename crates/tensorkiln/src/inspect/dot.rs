//! An inspection as a Graphviz DOT graph.

use std::collections::HashMap;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{Ir, OpId, Value};

use super::{Inspection, short};
use crate::GraphSummary;
use crate::summary::Size;
use crate::summary::printable;

impl Inspection {
    /// The graph for Graphviz's `dot`, with a frame per subgraph. Constants are part of their layers,
    /// and dashed arrows lead from a body back to its loop or branch.
    pub fn to_dot(&self) -> String {
        let mut graph =
            DotGraph { ir: &self.ir, sources: HashMap::new(), lines: Vec::new(), nodes: 0 };
        for (number, function) in Func::all_in(&self.ir, self.ir.root()).into_iter().enumerate() {
            let name = self.ir.symbol(function).map_or("", |symbol| symbol.as_str());
            graph.lines.push(format!("subgraph cluster_{number} {{ label={};", label(&[name])));
            graph.draw(function, self);
            graph.lines.push("}".to_owned());
        }
        format!("digraph model {{\nnode [shape=box];\n{}\n}}\n", graph.lines.join("\n"))
    }
}

struct DotGraph<'a> {
    ir: &'a Ir,
    /// The node that each value comes from.
    sources: HashMap<Value, usize>,
    lines: Vec<String>,
    nodes: usize,
}

impl DotGraph<'_> {
    fn draw(&mut self, function: OpId, inspection: &Inspection) {
        let ir = self.ir;
        let ports = GraphSummary::of(self.ir, function);
        let Some(body) = ir.body(function) else { return };
        for (port, &argument) in ports.inputs.iter().zip(ir.arguments(body)) {
            let node = self.node(&[&port.name], "oval");
            self.sources.insert(argument, node);
        }
        let mut bodies = Vec::new();
        for layer in
            inspection.layers.iter().filter(|layer| ir.ancestor_in(body, layer.op).is_some())
        {
            let weights = (layer.weight_storage.as_ref())
                .map(|storage| format!("{} in {storage}", Size(layer.weight_bytes)));
            let node = self.node(&[layer.kind, &layer.name, &weights.unwrap_or_default()], "box");
            self.arrows(ir.operands(layer.op), node, "solid");
            self.sources.extend(ir.results(layer.op).iter().map(|&result| (result, node)));
            for block in ir.regions(layer.op).iter().filter_map(|&region| ir.entry(region)) {
                self.sources.extend(ir.arguments(block).iter().map(|&argument| (argument, node)));
                bodies.push((block, node));
            }
        }
        bodies.into_iter().for_each(|(block, node)| self.arrows(ir.yielded(block), node, "dashed"));
        for (port, &result) in ports.outputs.iter().zip(ir.yielded(body)) {
            let node = self.node(&[&port.name], "oval");
            self.arrows(&[result], node, "solid");
        }
    }

    fn node(&mut self, lines: &[&str], shape: &str) -> usize {
        self.nodes += 1;
        self.lines.push(format!("  n{} [shape={shape}, label={}];", self.nodes, label(lines)));
        self.nodes
    }

    fn arrows(&mut self, values: &[Value], to: usize, style: &str) {
        for value in values {
            if let Some(from) = self.sources.get(value) {
                let ty = label(&[&short(&[self.ir.ty(*value)])]);
                self.lines.push(format!("  n{from} -> n{to} [style={style}, label={ty}];"));
            }
        }
    }
}

/// A quoted string in which Graphviz finds no escape or entity but the breaks between `lines`.
fn label(lines: &[&str]) -> String {
    let escaped = |line: &&str| {
        printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    let lines: Vec<_> = lines.iter().filter(|line| !line.is_empty()).map(escaped).collect();
    format!("\"{}\"", lines.join("\\n"))
}
