//! Builds a module: a function per entry point, and the library functions that they lead to.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::dialects::tf_type::{resource_of, resource_subtypes};
use tensorkiln_ir::tensor::{Shape, Tensor};
use tensorkiln_ir::{At, Diagnostic, Ir, Location, OpDef, OpId, Registry, Symbol, Traits, Type};
use tensorkiln_tf_dialect as tf;

use crate::body::{Body, Feed};
use crate::error::{Cause, Result};
use crate::nodes::{Edge, Library, Nodes};
use crate::proto::{self, AssetFileDef, FunctionDef, NodeDef};
use crate::signatures;
use crate::tensors::element_type;

/// What is known about the kinds of node in one file.
pub(crate) struct Kinds<'a> {
    registry: Registry,
    pub(crate) library: &'a Library,
    descriptions: FxHashMap<&'a str, &'a proto::OpDef>,
}

impl<'a> Kinds<'a> {
    pub(crate) fn new(library: &'a Library, descriptions: &'a [proto::OpDef]) -> Self {
        let descriptions = descriptions.iter().map(|op| (op.name.as_str(), op)).collect();
        Self { registry: Registry::new().with_dialect(&tf::DIALECT), library, descriptions }
    }

    pub(crate) fn def(&self, node: &NodeDef) -> &'static OpDef {
        let name = format!("tf.{}", node.kind());
        self.registry.declared_op(&name).unwrap_or_else(|| tf::DIALECT.undeclared_op(&name))
    }

    pub(crate) fn description(&self, node: &NodeDef) -> Option<&'a proto::OpDef> {
        self.descriptions.get(node.op.as_str()).copied().or_else(|| signatures::of(&node.op))
    }
}

/// An input of an entry point.
pub(crate) struct Input {
    pub(crate) port: Port,
    pub(crate) ty: Type,
}

/// A function to make from part of the main graph.
#[derive(Default)]
pub(crate) struct Entry<'a> {
    pub(crate) signature: Option<String>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<Port>,
    /// The nodes that it runs for their effects.
    pub(crate) targets: Vec<&'a str>,
    /// The tensors that are fed the name of an asset.
    pub(crate) assets: &'a [AssetFileDef],
    /// The variable nodes that it uses, with their global tensor and its type.
    pub(crate) variables: Vec<(&'a NodeDef, Symbol, Type)>,
}

impl Entry<'_> {
    /// The nodes that the outputs depend on, short of the inputs.
    pub(crate) fn nodes<'a>(&self, graph: &Nodes<'a>) -> Vec<&'a NodeDef> {
        let fed: FxHashSet<_> =
            self.inputs.iter().map(|input| Edge::parse(&input.port.tensor)).collect();
        graph.reachable(self.fetches(), |edge| fed.contains(&edge))
    }

    fn fetches(&self) -> Vec<Edge<'_>> {
        let targets = self.targets.iter().map(|target| Edge::control(Edge::parse(target).node));
        self.outputs.iter().map(|port| Edge::parse(&port.tensor)).chain(targets).collect()
    }
}

pub(crate) struct Importer<'a> {
    pub(crate) ir: Ir,
    kinds: Kinds<'a>,
    entry_points: Vec<OpId>,
}

impl<'a> Importer<'a> {
    pub(crate) fn new(kinds: Kinds<'a>) -> Self {
        Self {
            ir: Ir::for_dialects([&tensorkiln_tf_dialect::DIALECT]),
            kinds,
            entry_points: Vec::new(),
        }
    }

    pub(crate) fn add_entry(
        &mut self,
        name: &str,
        graph: &Nodes<'_>,
        entry: Entry<'_>,
    ) -> Result<OpId> {
        let handles = entry.variables.iter().map(|&(.., ty)| resource_of(ty));
        let types: Vec<Type> = entry.inputs.iter().map(|input| input.ty).chain(handles).collect();
        let (function, block) = Func::append(&mut self.ir, name, &types);
        let arguments = self.ir.arguments(block).to_vec();
        let (inputs, handles) = arguments.split_at(entry.inputs.len());

        let mut feeds = FxHashMap::default();
        for (index, (input, &argument)) in entry.inputs.iter().zip(inputs).enumerate() {
            let edge = Edge::parse(&input.port.tensor);
            self.ir.set_argument_location(block, index, Location::named(edge.node));
            feeds.insert((edge.node, edge.index), Feed::Value(argument));
        }
        let mut attrs = Func::argument_attrs(&self.ir, function);
        for ((&(node, symbol, _), &handle), attrs) in
            entry.variables.iter().zip(handles).zip(&mut attrs[inputs.len()..])
        {
            attrs.set(tf::saved_model::BOUND_INPUT, symbol);
            let feed = if node.op == "VarHandleOp" {
                Feed::Value(handle)
            } else {
                Feed::Reference(handle)
            };
            feeds.insert((node.name.as_str(), 0), feed);
        }
        Func::set_argument_attrs(&mut self.ir, function, attrs);

        for asset in entry.assets {
            let name = Tensor::from_strings(&[], vec![asset.filename.clone().into()])
                .map_err(Cause::corrupt)?;
            let constant = self.ir.insert(At::End(block), tf::Const::of(name));
            let edge = Edge::parse(&asset.tensor_info.name);
            feeds.insert((edge.node, edge.index), Feed::Value(self.ir.result(constant)));
        }
        Body::new(&mut self.ir, &self.kinds, graph, feeds, false)
            .finish(function, &entry.fetches())?;
        let inputs = entry.inputs.iter().map(|input| input.port.clone()).collect();
        EntryPoint { signature: entry.signature, inputs, outputs: entry.outputs }
            .attach(&mut self.ir, function);
        self.entry_points.push(function);
        Ok(function)
    }

    /// Adds the library functions that the entry points lead to, and verifies the module.
    pub(crate) fn finish(mut self) -> Result<Ir> {
        let mut seen = FxHashSet::default();
        let mut pending = std::mem::take(&mut self.entry_points);
        while let Some(function) = pending.pop() {
            let ops = self.ir.walk(function).split_off(1);
            let named: Vec<_> =
                ops.into_iter().flat_map(|op| self.ir.symbols_named_by(op)).collect();
            for symbol in named.into_iter().filter(|&symbol| seen.insert(symbol)) {
                pending.push(self.add_function(&self.kinds.library.decode(symbol.as_str())?)?);
            }
        }
        self.ir.verify()?;
        Ok(self.ir)
    }

    fn add_function(&mut self, def: &FunctionDef) -> Result<OpId> {
        let name = &def.signature.name;
        let parameters = &def.signature.input_arg;
        if parameters.iter().chain(&def.signature.output_arg).any(|parameter| parameter.r#type == 0)
        {
            return Err(Diagnostic::unsupported(format!(
                "the function {name:?} is generic over types, which is not supported"
            ))
            .into());
        }
        let types: Vec<_> = parameters
            .iter()
            .map(|parameter| Type::tensor(Shape::UNRANKED, element_type(parameter.r#type)))
            .collect();
        let (function, block) = Func::append(&mut self.ir, name, &types);
        Func::make_private(&mut self.ir, function);
        let invalid = |why| Cause::corrupt(format!("what the function {name:?} implements: {why}"));
        if let Some(operation) = def.implements().map_err(invalid)? {
            self.ir.attrs_mut(function).set("tf._implements", operation);
        }
        let arguments = parameters.iter().zip(self.ir.arguments(block));
        let feeds = arguments
            .map(|(parameter, &value)| ((parameter.name.as_str(), 0), Feed::Value(value)))
            .collect();

        let mut fetches = Vec::new();
        for result in &def.signature.output_arg {
            let missing = || {
                Cause::corrupt(format!("the function {name:?} does not return {:?}", result.name))
            };
            fetches.push(Edge::parse(def.ret.get(&result.name).ok_or_else(missing)?));
        }
        fetches.extend(def.control_ret.values().map(|node| Edge::control(node)));
        // Early functions do not list their side effects, and TensorFlow runs all that may have one.
        if def.control_ret.is_empty() && types.iter().any(|&ty| resource_subtypes(ty).is_some()) {
            let has_effect = |node: &&NodeDef| {
                let def = self.kinds.def(node);
                let is_stateless =
                    self.kinds.description(node).is_some_and(proto::OpDef::is_stateless);
                !is_stateless && !def.has(Traits::PURE) && !def.has(Traits::REMOVABLE)
            };
            fetches.extend(
                def.node_def.iter().filter(has_effect).map(|node| Edge::control(&node.name)),
            );
        }
        Body::new(&mut self.ir, &self.kinds, &Nodes::new(&def.node_def)?, feeds, true)
            .finish(function, &fetches)?;
        Ok(function)
    }
}
