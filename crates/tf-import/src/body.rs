//! Turns the nodes that some fetches depend on into a `tf_executor.graph`.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{
    At, Attr, BlockId, Diagnostic, Ir, Location, Op, OpId, OpState, RegionId, Symbol, Type, Value,
};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_dialect::outputs::{Element, Output, Outputs};
use tensorkiln_tf_executor::{self as executor, Graph, Island};

use crate::error::{Cause, Result};
use crate::importer::Kinds;
use crate::nodes::{Edge, Nodes};
use crate::outputs::Layout;
use crate::proto::{AttrKind, NodeDef};
use crate::signatures;
use crate::tensors::shape;

/// What stands in for an output that is not computed.
#[derive(Clone, Copy)]
pub(crate) enum Feed {
    Value(Value),
    /// The handle of a TF1 variable, whose node gives its value.
    Reference(Value),
}

pub(crate) struct Body<'a, 'b> {
    ir: &'b mut Ir,
    kinds: &'b Kinds<'b>,
    nodes: &'b Nodes<'a>,
    /// By node and output.
    feeds: FxHashMap<(&'a str, usize), Feed>,
    /// Tracing records shapes in a function. In a graph they may be stale, since tools edit those.
    trusts_recorded_shapes: bool,
    graph: (RegionId, BlockId),
    imported: FxHashMap<&'a str, (OpId, Layout)>,
    /// The outputs of each node that are used, which is all that is known of an unknown op's.
    outputs_used: FxHashMap<&'a str, Vec<Edge<'a>>>,
}

impl<'a, 'b> Body<'a, 'b> {
    pub(crate) fn new(
        ir: &'b mut Ir,
        kinds: &'b Kinds<'b>,
        nodes: &'b Nodes<'a>,
        feeds: FxHashMap<(&'a str, usize), Feed>,
        trusts_recorded_shapes: bool,
    ) -> Self {
        let graph = ir.new_body(&[]);
        let imported = Default::default();
        let outputs_used = Default::default();
        Self { ir, kinds, nodes, feeds, trusts_recorded_shapes, graph, imported, outputs_used }
    }

    /// Makes the graph the body of `function`, which returns the `fetches` that are data.
    pub(crate) fn finish(mut self, function: OpId, fetches: &[Edge<'a>]) -> Result<()> {
        let order = self.topological_order(fetches)?;
        for &node in &order {
            let imported = self.import(node)?;
            self.imported.insert(&node.name, imported);
        }
        for node in order.into_iter().filter(|node| node.kind() == "NextIteration") {
            let (source, _) = self.imported[node.name.as_str()];
            let mut sink =
                OpState::new(executor::NextIterationSink::def()).located(self.ir.location(source));
            let (data, controls) = self.operands(&node.name, node.edges())?;
            sink.operands = [vec![self.ir.results(source)[1]], data, controls].concat();
            self.ir.insert(At::End(self.graph.1), sink);
        }
        let (data, controls) = self.operands("(outputs)", fetches.iter().copied())?;
        let block = self.ir.body(function).expect("the function was made with a block");
        let graph = Graph::close(self.ir, At::End(block), self.graph, [data, controls].concat());
        let operands = self.ir.results(graph).to_vec();
        self.ir.build(At::End(block), &Location::UNKNOWN, Return { operands }, &[]);
        Func::update_type(self.ir, function);
        Ok(())
    }

    /// The value that stands in for `edge`, if one does.
    fn fed(&self, edge: Edge<'a>) -> Option<Value> {
        match self.feeds.get(&(edge.node, edge.index)) {
            Some(&Feed::Value(value)) if edge.output.is_none() => Some(value),
            _ => None,
        }
    }

    /// The nodes that `fetches` need, each after its inputs. A loop's back edge is the exception.
    fn topological_order(&mut self, fetches: &[Edge<'a>]) -> Result<Vec<&'a NodeDef>> {
        enum Step<'a> {
            Visit(Edge<'a>, &'a str),
            Emit(&'a NodeDef),
        }
        let mut order = Vec::new();
        let mut entered = FxHashSet::default();
        let mut emitted = FxHashSet::default();
        let mut steps: Vec<_> =
            fetches.iter().rev().map(|&edge| Step::Visit(edge, "(outputs)")).collect();
        let mut after_back_edges = Vec::new();
        while let Some(step) = steps.pop().or_else(|| after_back_edges.pop()) {
            match step {
                Step::Emit(node) => {
                    emitted.insert(node.name.as_str());
                    order.push(node);
                }
                Step::Visit(edge, _) if self.fed(edge).is_some() => {}
                Step::Visit(edge, user) => {
                    let missing =
                        || Cause::node(user, format!("uses {:?}, which does not exist", edge.node));
                    let node = self.nodes.get(edge.node).ok_or_else(missing)?;
                    let used = self.outputs_used.entry(edge.node).or_default();
                    used.extend((!edge.is_control).then_some(edge));
                    if entered.insert(edge.node) {
                        steps.push(Step::Emit(node));
                        let inputs = if node.kind() == "NextIteration" {
                            &mut after_back_edges
                        } else {
                            &mut steps
                        };
                        inputs
                            .extend(node.edges().rev().map(|input| Step::Visit(input, &node.name)));
                    } else if !emitted.contains(edge.node) {
                        return Err(Cause::node(edge.node, "depends on itself"));
                    }
                }
            }
        }
        Ok(order)
    }

    /// The data and the control dependencies that `edges` name.
    fn operands(
        &self,
        user: &str,
        edges: impl Iterator<Item = Edge<'a>>,
    ) -> Result<(Vec<Value>, Vec<Value>)> {
        let mut data = Vec::new();
        let mut controls = Vec::new();
        for edge in edges {
            if let Some(value) = self.fed(edge) {
                data.extend((!edge.is_control).then_some(value));
                continue;
            }
            let (op, layout) = &self.imported[edge.node];
            let results = self.ir.results(*op);
            if edge.is_control {
                controls.extend(results.last());
            } else {
                let missing = || {
                    Cause::node(user, format!("uses an output that {:?} does not have", edge.node))
                };
                data.push(results[layout.position(edge.output, edge.index).ok_or_else(missing)?]);
            }
        }
        Ok((data, controls))
    }

    fn import(&mut self, node: &'a NodeDef) -> Result<(OpId, Layout)> {
        let at = At::End(self.graph.1);
        let location = Location::named(&node.name);
        if let Some(&Feed::Reference(resource)) = self.feeds.get(&(node.name.as_str(), 0)) {
            let ty = tf::variable_type(self.ir, resource)
                .map_err(|error| Cause::node(&node.name, error))?;
            let read =
                OpState::of(tf::ReadVariableOp { resource }).located(&location).returning(&[ty]);
            return Ok((
                Island::wrap(self.ir, at, Vec::new(), read),
                Layout::unnamed(vec![ty.element()]),
            ));
        }
        let edges = node.edges().filter(|_| node.kind() != "NextIteration");
        let (data, controls) = self.operands(&node.name, edges)?;
        let operand = data.first().map(|&first| self.ir.ty(first).element());

        if let Some((def, outputs)) = dataflow_op(node.kind()) {
            let layout = Layout::listed(outputs, node, operand)?;
            let mut state = self.describe(OpState::new(def), node, &layout)?.located(&location);
            state.operands = [data, controls].concat();
            state
                .result_types
                .extend((def == executor::NextIterationSource::def()).then(executor::token));
            state.result_types.push(executor::control());
            return Ok((self.ir.insert(at, state), layout));
        }
        let (state, layout) = self.ordinary_op(node, operand)?;
        let mut state = self.describe(state, node, &layout)?.located(&location);
        state.operands = data;
        if state.def == tf::BatchFunction::def() {
            state = group_batched_operands(state, node);
        }
        Ok((Island::wrap(self.ir, at, controls, state), layout))
    }

    fn ordinary_op(&self, node: &NodeDef, operand: Option<Type>) -> Result<(OpState, Layout)> {
        if self.kinds.library.contains(&node.op) {
            let layout = Layout::described(&self.kinds.library.decode(&node.op)?.signature, node)?;
            return Ok((
                OpState::of(tf::LegacyCall { args: Vec::new(), f: Symbol::new(&node.op) }),
                layout,
            ));
        }
        let mut state = OpState::new(self.kinds.def(node));
        if matches!(node.kind(), "If" | "Case" | "While") {
            state.attrs.set(tf::IS_STATELESS, node.op != node.kind());
        }
        let layout = match self.kinds.description(node) {
            _ if state.def.is_declared() => Layout::declared(state.def, node, operand)?,
            Some(description) => {
                state.attrs.set(tf::IS_STATELESS, description.is_stateless());
                Layout::described(description, node)?
            }
            None => {
                let used = &self.outputs_used[node.name.as_str()];
                if used.iter().any(|edge| edge.output != used[0].output) {
                    let problem =
                        "has several named outputs, whose order only a SavedModel would say";
                    return Err(Diagnostic::unsupported(Cause::node(&node.name, problem)).into());
                }
                let count = used.iter().map(|edge| edge.index.saturating_add(1)).max();
                Layout::guessed(node, operand, count.unwrap_or(0))
            }
        };
        Ok((state, layout))
    }

    /// Adds the attributes and result types of `node` to `state`.
    fn describe(&self, mut state: OpState, node: &NodeDef, layout: &Layout) -> Result<OpState> {
        const RECORDED_SHAPES: &str = "_output_shapes";
        let def = state.def;
        let is_implied = |name: &str, value: &AttrKind| {
            let is_count =
                name == "N" || Outputs::of(def).iter().any(|output| output.count == Some(name));
            def.is_declared()
                && !def.declares_attr(name)
                && (value.is_types() || is_count)
                && signatures::of(node.kind()).is_none_or(|signature| signature.derives(name))
        };
        for entry in node.attr.iter().filter(|entry| entry.key != RECORDED_SHAPES) {
            if let Some(value) =
                entry.value.kind.as_ref().filter(|value| !is_implied(&entry.key, value))
            {
                let invalid = |why| {
                    Cause::node(
                        &node.name,
                        format!("has an invalid attribute '{}': {why}", entry.key),
                    )
                };
                state.attrs.set(&entry.key, value.to_attr().map_err(invalid)?);
            }
        }
        if def.get() == Some(&Access::Open) {
            state.attrs.set("shared_name", Attr::String(node.shared_name()));
        }
        if !node.device.is_empty() {
            state.attrs.set("device", node.device.clone());
        }

        let recorded = node.list(RECORDED_SHAPES).map(|list| &list.shape);
        let recorded = recorded
            .filter(|shapes| self.trusts_recorded_shapes && shapes.len() == layout.elements.len());
        let typed = |(index, &element): (usize, &Type)| {
            Type::tensor(recorded.map_or(Shape::UNRANKED, |shapes| shape(&shapes[index])), element)
        };
        state.result_types = match state.attrs.attr("value").and_then(Attr::ty) {
            Some(ty) if def == tf::Const::def() => vec![ty],
            _ => layout.elements.iter().enumerate().map(typed).collect(),
        };
        Ok(state)
    }
}

/// The `tf_executor` op for a kind of node, with its outputs.
fn dataflow_op(kind: &str) -> Option<(&'static tensorkiln_ir::OpDef, &'static [Output])> {
    const ONE: &[Output] = &[Output::named("output")];
    const BRANCHES: &[Output] = &[Output::named("output_false"), Output::named("output_true")];
    const CASES: &[Output] = &[Output::named("outputs").times("num_outs")];
    const MERGED: &[Output] =
        &[Output::named("output"), Output::named("value_index").of(Element::Fixed(DType::I32))];
    Some(match kind {
        "Switch" => (executor::Switch::def(), BRANCHES),
        "_SwitchN" => (executor::SwitchN::def(), CASES),
        "Merge" => (executor::Merge::def(), MERGED),
        "Enter" => (executor::Enter::def(), ONE),
        "Exit" => (executor::Exit::def(), ONE),
        "LoopCond" => (executor::LoopCond::def(), ONE),
        "NextIteration" => (executor::NextIterationSource::def(), ONE),
        "ControlTrigger" => (executor::ControlTrigger::def(), &[]),
        _ => return None,
    })
}

/// A node tells its two lists of operands apart by the length of its list of types `Tin`.
fn group_batched_operands(mut state: OpState, node: &NodeDef) -> OpState {
    let batched = node.list("Tin").map_or(0, |list| list.r#type.len()).min(state.operands.len());
    let in_tensors = state.operands[..batched].to_vec();
    let captured_tensors = state.operands[batched..].to_vec();
    if let Some(f) = state.attrs.get("f") {
        let grouped = OpState::of(tf::BatchFunction { in_tensors, captured_tensors, f });
        state.attrs.set_all(&grouped.attrs);
    }
    state
}
