//! Reads the nodes of graphs and functions.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::{Attrs, Diagnostic, Location, OpState};
use tensorkiln_onnx as onnx;

use crate::binding::Binding;
use crate::builder::Builder;
use crate::external::Folder;
use crate::node::{self, Node};
use crate::operators::{Operator, Operators};
use crate::schedule::Schedule;
use crate::{Result, proto, tensors};

/// How deep graphs and calls may nest.
const MAX_DEPTH: usize = 48;

pub(crate) struct Importer<'m> {
    pub(crate) b: Builder,
    operators: &'m Operators<'m>,
    folder: Folder,
    depth: usize,
    /// How many more nodes may be read. Functions are inlined, so a small file could stand for any number.
    fuel: usize,
    /// How many more branches may be [tried out](crate::branches).
    pub(crate) trials: usize,
    /// Whether a weight could not be read, which says nothing about the branch that has it.
    pub(crate) has_lost_weights: bool,
}

/// The names of one graph or function, and what else its nodes depend on.
#[derive(Default)]
pub(crate) struct Scope<'a> {
    pub(crate) names: FxHashMap<&'a str, Binding>,
    /// The graph around this one.
    parent: Option<&'a Scope<'a>>,
    pub(crate) graph: Option<&'a proto::Graph>,
    pub(crate) opsets: &'a [proto::Opset],
    /// The attributes of the call, in a function.
    call: Vec<(&'a str, &'a proto::Attribute)>,
    /// The inputs. One that a call leaves out has no binding.
    given: FxHashSet<&'a str>,
    /// The calls that lead here, each followed by a slash.
    path: String,
}

impl<'a> Scope<'a> {
    pub(crate) fn of_model(model: &'a proto::Model) -> Self {
        Self { graph: model.graph.as_ref(), opsets: &model.opsets, ..Self::default() }
    }

    fn find(&self, name: &str) -> Result<Option<Binding>> {
        match (self.names.get(name), self.parent) {
            (Some(binding), _) => Ok(Some(binding.clone())),
            _ if name.is_empty() || self.given.contains(name) => Ok(None),
            (None, Some(parent)) => parent.find(name),
            (None, None) => {
                Err(Diagnostic::invalid(format!("no node, input or initializer gives '{name}'")))
            }
        }
    }

    pub(crate) fn get(&self, name: &str) -> Result<Binding> {
        Ok(self.find(name)?.unwrap_or(Binding::Nothing))
    }

    pub(crate) fn inputs(&self, node: &proto::Node) -> Result<Vec<Option<Binding>>> {
        node.inputs.iter().map(|name| self.find(name)).collect()
    }

    /// The attributes of `node`, with the values of the call for those that refer to it.
    pub(crate) fn attributes(&self, node: &'a proto::Node) -> Vec<(&'a str, &'a proto::Attribute)> {
        let resolved = |attribute: &'a proto::Attribute| match &*attribute.reference {
            "" => Some((&*attribute.name, attribute)),
            reference => {
                Some((&*attribute.name, self.call.iter().find(|(name, _)| *name == reference)?.1))
            }
        };
        node.attributes.iter().filter_map(resolved).collect()
    }
}

impl<'m> Importer<'m> {
    pub(crate) fn new(b: Builder, operators: &'m Operators<'m>, folder: Folder) -> Self {
        Self {
            b,
            operators,
            folder,
            depth: 0,
            fuel: 50_000 + 64 * operators.node_count,
            trials: 256,
            has_lost_weights: false,
        }
    }

    /// Reads a graph that a node holds, and gives its outputs.
    pub(crate) fn subgraph(
        &mut self,
        outer: &Scope<'_>,
        graph: &proto::Graph,
        arguments: Vec<Binding>,
    ) -> Result<Vec<Binding>> {
        let stored = FxHashSet::from_iter(graph.stored());
        let inputs = graph.inputs.iter().map(|input| &*input.name).enumerate();
        let inputs = Vec::from_iter(
            inputs
                .filter(|&(at, name)| at < arguments.len() || !stored.contains(name))
                .map(|(_, name)| name),
        );
        if inputs.len() != arguments.len() {
            return Err(Diagnostic::invalid(format!(
                "one of its graphs takes {} inputs, not {}",
                inputs.len(),
                arguments.len()
            )));
        }
        let scope = Scope {
            names: inputs.into_iter().zip(arguments).collect(),
            parent: Some(outer),
            graph: Some(graph),
            opsets: outer.opsets,
            call: outer.call.clone(),
            given: FxHashSet::default(),
            path: outer.path.clone(),
        };
        self.body(
            scope,
            &graph.nodes,
            &Vec::from_iter(graph.outputs.iter().map(|output| &*output.name)),
        )
    }

    /// Reads as many of `nodes` as `outputs` need, with the weights that those use. `scope` has the inputs.
    pub(crate) fn body<'a>(
        &mut self,
        mut scope: Scope<'a>,
        nodes: &'a [proto::Node],
        outputs: &[&'a str],
    ) -> Result<Vec<Binding>> {
        scope.given.extend(scope.names.keys());
        let mut schedule = Schedule::of(nodes, outputs, &scope.given)?;
        schedule.needs.retain(|name| !scope.given.contains(name));
        let location = self.b.location.clone();
        let read = self.nested(|this| {
            this.weights(&mut scope, &schedule.needs)?;
            this.run(&mut scope, &schedule.nodes)
        });
        self.b.location = location;
        read.and_then(|()| outputs.iter().map(|name| scope.get(name)).collect())
    }

    pub(crate) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Diagnostic::unsupported(format!(
                "graphs and functions nest more than {MAX_DEPTH} deep, or a function calls itself"
            )));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub(crate) fn has_room_to_nest(&self) -> bool {
        self.depth < MAX_DEPTH / 2
    }

    fn weights<'a>(&mut self, scope: &mut Scope<'a>, needs: &FxHashSet<&str>) -> Result<()> {
        let Some(graph) = scope.graph else { return Ok(()) };
        for (at, name) in graph.stored().enumerate().filter(|(_, name)| needs.contains(name)) {
            let tensor = match graph.initializers.get(at) {
                Some(dense) => tensors::load(dense, &mut self.folder),
                None => tensors::densified(
                    &graph.sparse_initializers[at - graph.initializers.len()],
                    &mut self.folder,
                ),
            };
            self.has_lost_weights |= tensor.is_err();
            let tensor =
                tensor.map_err(|error| error.context(format!("the initializer '{name}'")))?;
            self.b.location = Location::named(name);
            scope.names.insert(name, Binding::Tensor(self.b.constant(tensor)));
        }
        Ok(())
    }

    pub(crate) fn run<'a>(
        &mut self,
        scope: &mut Scope<'a>,
        nodes: &[&'a proto::Node],
    ) -> Result<()> {
        for (at, node) in nodes.iter().enumerate() {
            let mark = self.b.ir.last_op(self.b.block);
            self.read(scope, node, |this, scope| this.node(scope, node))?;
            if self.loses_a_rank(scope, node) {
                return self.try_branches(scope, &nodes[at..], mark);
            }
        }
        Ok(())
    }

    /// Binds the outputs of `node` to the `results` that are found for it. An error gets the node's name.
    pub(crate) fn read<'a>(
        &mut self,
        scope: &mut Scope<'a>,
        node: &'a proto::Node,
        results: impl FnOnce(&mut Self, &Scope<'a>) -> Result<Vec<Binding>>,
    ) -> Result<()> {
        let traceback =
            proto::entry(&node.metadata, "pkg.torch.onnx.stack_trace").unwrap_or_default();
        let location =
            Location::of_traceback(traceback).renamed(&format!("{}{}", scope.path, node.label()));
        self.b.location = location.clone();
        let bound = results(self, scope).and_then(|results| {
            let mut results = results.into_iter();
            for (at, name) in node.outputs.iter().enumerate() {
                let result = results.next().or(name.is_empty().then_some(Binding::Nothing));
                let result = result.ok_or_else(|| {
                    Diagnostic::unsupported(format!("its output {at} is not supported"))
                })?;
                // A tensor at which the graph is cut stays an input.
                if !name.is_empty() && !scope.given.contains(&**name) {
                    scope.names.insert(name, result);
                }
            }
            Ok(())
        });
        bound.map_err(|error| match error.location.kind() {
            Some(_) => error,
            None => error.context(format!("the op '{}'", node.op_type)).at(&location),
        })
    }

    pub(crate) fn open<'a>(
        &mut self,
        scope: &'a Scope<'a>,
        node: &'a proto::Node,
    ) -> Result<Node<'a>> {
        Node::new(node, Operators::version(scope.opsets, node)?, scope, &mut self.folder)
    }

    fn node(&mut self, scope: &Scope<'_>, node: &proto::Node) -> Result<Vec<Binding>> {
        let spent = || Diagnostic::unsupported("its functions and loops stand for too many nodes");
        self.fuel = self.fuel.checked_sub(1).ok_or_else(spent)?;
        match self.operators.find(node) {
            Some(Operator::Function(function)) => self.call(scope, node, function),
            Some(Operator::BuiltIn(reader)) => {
                let mut node = self.open(scope, node)?;
                let results = reader.read(self, &mut node)?;
                node.finish().map(|()| results)
            }
            None => self.foreign(scope, node),
        }
    }

    fn call(
        &mut self,
        caller: &Scope<'_>,
        node: &proto::Node,
        function: &proto::Function,
    ) -> Result<Vec<Binding>> {
        let mut scope = Scope {
            opsets: if function.opsets.is_empty() { caller.opsets } else { &function.opsets },
            call: caller.attributes(node),
            path: format!("{}{}/", caller.path, node.label()),
            ..Scope::default()
        };
        scope.call.extend(function.defaults.iter().map(|default| (&*default.name, default)));
        let mut arguments = caller.inputs(node)?.into_iter();
        for name in &function.inputs {
            scope.given.insert(name);
            scope.names.extend(arguments.next().flatten().map(|argument| (&**name, argument)));
        }
        let wanted = function
            .outputs
            .iter()
            .zip(&node.outputs)
            .map(|(own, name)| if name.is_empty() { "" } else { own });
        self.body(scope, &function.nodes, &Vec::from_iter(wanted))
    }

    /// A node of an unknown operator has only the file's annotations to go by.
    fn foreign(&mut self, scope: &Scope<'_>, node: &proto::Node) -> Result<Vec<Binding>> {
        let annotated = |name: &String| {
            let mut annotations = scope
                .graph
                .into_iter()
                .flat_map(|graph| graph.outputs.iter().chain(&graph.annotations));
            let unknown =
                || Diagnostic::unsupported("the file does not have the types of its results");
            tensors::declared(&annotations.find(|info| info.name == *name).ok_or_else(unknown)?.ty)
        };
        let types = node.outputs.iter().map(annotated).collect::<Result<Vec<_>>>()?;
        let inputs =
            node.inputs.iter().map(|name| scope.get(name)?.tensor()).collect::<Result<_>>()?;
        let mut attributes = Attrs::new();
        for (name, attribute) in scope.attributes(node) {
            attributes.set(name, node::value(attribute, &mut self.folder)?);
        }
        let foreign = onnx::Foreign {
            inputs,
            domain: Operators::domain(&node.domain).to_owned(),
            op_type: node.op_type.clone(),
            attributes,
        };
        let op = self.b.place(OpState::of(foreign).returning(&types));
        Ok(self.b.ir.results(op).iter().copied().map(Binding::Tensor).collect())
    }
}
