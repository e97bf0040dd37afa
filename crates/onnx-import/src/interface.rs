//! The model as a function: its own inputs and outputs, or the tensors at which it is cut.

use std::iter::zip;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::{DEFAULT_SIGNATURE, EntryPoint, Func, Port, Return};
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{Diagnostic, Diagnostics, Ir, Location, OpState, Selection, Type, UniqueNames};
use tensorkiln_onnx::Foreign;

use crate::binding::Binding;
use crate::builder::Builder;
use crate::external::Folder;
use crate::graph::{Importer, Scope};
use crate::operators::Operators;
use crate::schedule::Schedule;
use crate::{Result, proto, tensors};

struct Source<'m> {
    model: &'m proto::Model,
    graph: &'m proto::Graph,
    operators: Operators<'m>,
    folder: Folder,
    selection: &'m Selection,
}

pub(crate) fn import(
    model: &proto::Model,
    folder: Folder,
    selection: &Selection,
) -> Result<Ir, Diagnostics> {
    let empty = || {
        Diagnostic::invalid("the ONNX model has no graph with outputs")
            .help("download or export it again")
    };
    let graph = model
        .graph
        .as_ref()
        .filter(|graph| !graph.outputs.is_empty() || !selection.outputs.is_empty())
        .ok_or_else(empty)?;
    let source = Source { model, graph, operators: Operators::of(model)?, folder, selection };
    let outputs = match source.tensors(&selection.outputs)? {
        cut if cut.is_empty() => graph.outputs.iter().map(|output| &*output.name).collect(),
        cut => cut,
    };
    let cut = source.tensors(&selection.inputs)?;
    let schedule = Schedule::of(&graph.nodes, &outputs, &cut.iter().copied().collect())?;
    let mut inputs = source.own_inputs();
    if !selection.outputs.is_empty() || !cut.is_empty() {
        inputs.retain(|name| schedule.needs.contains(name));
    }
    if !cut.is_empty() {
        if let Some(missing) = inputs.iter().find(|name| !cut.contains(name)) {
            return Err(Diagnostic::options(format!(
                "the outputs also depend on the input '{missing}'"
            ))
            .help("add it to `inputs`")
            .into());
        }
        inputs = cut;
    }
    let types = source.types(&inputs)?;
    let mut ir = source.function(&inputs, &types, &outputs).or_else(|error| {
        // Nothing that follows an unknown operator can be trusted.
        Foreign::refuse(source.operators.unknown(&schedule.nodes))?;
        Err(Diagnostics::from(source.blame_shapes(error)))
    })?;
    ir.verify()?;
    let mut rest = selection.clone();
    rest.inputs.clear();
    rest.outputs.clear();
    rest.apply(&mut ir)?;
    Ok(ir)
}

impl<'m> Source<'m> {
    /// Older models list their weights among their inputs too.
    fn own_inputs(&self) -> Vec<&'m str> {
        let stored = FxHashSet::from_iter(self.graph.stored());
        self.graph
            .inputs
            .iter()
            .map(|input| &*input.name)
            .filter(|name| !stored.contains(name))
            .collect()
    }

    /// The tensors that a user means by `names`: each is a tensor's own, or that of the node that gives it.
    fn tensors(&self, names: &[String]) -> Result<Vec<&'m str>> {
        let graph = self.graph;
        let all = || {
            let results = graph.nodes.iter().flat_map(|node| &node.outputs).map(String::as_str);
            graph
                .inputs
                .iter()
                .map(|input| &*input.name)
                .chain(graph.stored())
                .chain(results)
                .filter(|name| !name.is_empty())
        };
        let find = |name: &String| {
            let by_node = || {
                graph
                    .nodes
                    .iter()
                    .find(|node| node.name == *name && node.outputs.len() == 1)
                    .map(|node| &*node.outputs[0])
            };
            let found = all()
                .find(|own| own == name)
                .or_else(|| all().find(|own| Port::short_name(own) == name))
                .or_else(by_node);
            found.ok_or_else(|| {
                let similar = Vec::from_iter(
                    all().filter(|own| own.to_lowercase().contains(&name.to_lowercase())).take(8),
                );
                let help = if similar.is_empty() {
                    "`inspect` lists the nodes".to_owned()
                } else {
                    format!("there are {similar:?}")
                };
                Diagnostic::options(format!("the graph has no tensor '{name}'")).help(help)
            })
        };
        let found = names.iter().map(find).collect::<Result<Vec<_>>>()?;
        match found.iter().enumerate().find(|&(at, name)| found[..at].contains(name)) {
            Some((_, twice)) => {
                Err(Diagnostic::options(format!("the tensor '{twice}' is named twice")))
            }
            None => Ok(found),
        }
    }

    /// The type of the input `name`. Within the graph, annotations may be stale, so they are the last resort.
    fn type_of(&self, name: &'m str) -> Result<Type> {
        let graph = self.graph;
        let declared = |info: &proto::ValueInfo| {
            let help = "cut the graph behind it with `inputs`";
            tensors::declared(&info.ty)
                .map_err(|error| error.context(format!("the input '{}'", info.name)).help(help))
        };
        if let Some(input) = graph.inputs.iter().find(|input| input.name == name) {
            return declared(input);
        }
        let inferred = || {
            let needs = Schedule::of(&graph.nodes, &[name], &FxHashSet::default())?.needs;
            let inputs =
                Vec::from_iter(self.own_inputs().into_iter().filter(|input| needs.contains(input)));
            let types =
                inputs.iter().map(|input| self.type_of(input)).collect::<Result<Vec<_>>>()?;
            let ir = self.function(&inputs, &types, &[name])?;
            Ok(Func::signature(&ir, Func::all_public(&ir)[0]).1[0])
        };
        inferred().or_else(|error: Diagnostic| {
            let annotation =
                graph.annotations.iter().chain(&graph.outputs).find(|info| info.name == name);
            let help =
                "save the model with the types of its tensors, which onnx.shape_inference adds";
            annotation.map_or_else(
                || Err(error.context(format!("the type of '{name}' is unknown")).help(help)),
                declared,
            )
        })
    }

    /// The shapes that the user gives for an input.
    fn given(&self, name: &str, position: usize) -> impl Iterator<Item = &Shape> {
        let is_meant = move |given: &str| {
            Port::short_name(given) == Port::short_name(name) || given.parse() == Ok(position)
        };
        let shapes = self.selection.input_shapes.iter();
        shapes.filter(move |(given, _)| is_meant(given)).map(|(_, shape)| shape)
    }

    /// The dimensions of an input of the graph, with their names.
    fn dims(&self, name: &str) -> Option<&'m [proto::Dim]> {
        let input = self.graph.inputs.iter().find(|input| input.name == name)?;
        Some(&input.ty.tensor.as_ref()?.shape.as_ref()?.dims)
    }

    /// The types of `inputs`, with the shapes that the user gives. One that does not fit is reported by
    /// [`Selection::apply`]. An input without one gets the sizes that the others have given to its names.
    fn types(&self, inputs: &[&'m str]) -> Result<Vec<Type>> {
        let mut named = FxHashMap::default();
        for (at, name) in inputs.iter().enumerate() {
            for given in self.given(name, at).filter_map(|shape| shape.dims().ok()) {
                // Some exporters call every open size `?`.
                let pairs = zip(self.dims(name).unwrap_or_default(), given)
                    .filter(|(dim, _)| dim.name.starts_with(char::is_alphabetic));
                for (dim, &size) in pairs {
                    let known = named.entry(&*dim.name).or_insert(size);
                    *known = if *known == size { size } else { Dim::UNKNOWN };
                }
            }
        }
        let size = |dim: &proto::Dim| named.get(&*dim.name).copied().unwrap_or(Dim::UNKNOWN);
        let shaped = |(at, name): (usize, &&'m str)| {
            let mut shapes = Vec::from_iter(self.given(name, at).cloned());
            if shapes.is_empty() {
                shapes.extend(self.dims(name).map(|dims| Shape::new(dims.iter().map(size))));
            }
            let refined =
                |ty: Type, shape| Type::tensor(shape, ty.element()).unify(ty).unwrap_or(ty);
            Ok(shapes.into_iter().fold(self.type_of(name)?, refined))
        };
        inputs.iter().enumerate().map(shaped).collect()
    }

    fn blame_shapes(&self, error: Diagnostic) -> Diagnostic {
        match error.help.is_none()
            && !self.selection.input_shapes.is_empty()
            && error.location.kind().is_some()
        {
            true => error.help("check that the shapes of `input_shapes` fit the model"),
            false => error,
        }
    }

    fn function(&self, inputs: &[&'m str], types: &[Type], outputs: &[&'m str]) -> Result<Ir> {
        let mut ir = Ir::new();
        let (function, block) = Func::append(&mut ir, DEFAULT_SIGNATURE, &[]);
        let mut scope = Scope::of_model(self.model);
        for (&name, &ty) in inputs.iter().zip(types) {
            let argument = Binding::Tensor(ir.add_argument(block, ty, Location::named(name)));
            if scope.names.insert(name, argument).is_some() {
                return Err(Diagnostic::invalid(format!(
                    "the graph has two inputs called '{name}'"
                )));
            }
        }
        let mut importer =
            Importer::new(Builder::new(ir, block), &self.operators, self.folder.clone());
        let results = importer.body(scope, &self.graph.nodes, outputs)?;
        let tensor = |(result, name): (&Binding, &&str)| {
            let error = || Diagnostic::unsupported(format!("the output '{name}' is not a tensor"));
            result.tensor().map_err(|_| error().help("cut the graph before it with `outputs`"))
        };
        let operands = results.iter().zip(outputs).map(tensor).collect::<Result<_>>()?;
        importer.b.place(OpState::of(Return { operands }));
        let mut ir = importer.b.ir;
        Func::update_type(&mut ir, function);
        EntryPoint {
            signature: Some(DEFAULT_SIGNATURE.to_owned()),
            inputs: ports(inputs),
            outputs: ports(outputs),
        }
        .attach(&mut ir, function);
        Ok(ir)
    }
}

fn ports(names: &[&str]) -> Vec<Port> {
    let mut taken = UniqueNames::default();
    names.iter().map(|name| taken.fresh(name)).map(Port::named).collect()
}
