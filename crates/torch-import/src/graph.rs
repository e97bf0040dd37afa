//! Reads the nodes of a graph, in order.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_aten as aten;
use tensorkiln_aten::declaration::Aliases;
use tensorkiln_ir::tensor::{DType, Dim, Shape};
use tensorkiln_ir::{Diagnostic, Op, OpDef, Type, Value};

use crate::arguments::Arguments;
use crate::builder::{Builder, scalar_type};
use crate::operators::{Meaning, Operator, Operators};
use crate::schema::{Argument, Graph, Node, Size, TensorMeta};
use crate::storage::{TensorId, Tensors, viewed_operand};
use crate::synonyms::Detail;
use crate::{layout, origin};

/// What a name stands for.
#[derive(Clone, Copy)]
pub(crate) enum Binding {
    Tensor(TensorId),
    /// A number of Python, which no op changes in place.
    Number(Value),
}

/// The names of one graph.
pub(crate) struct Scope<'g> {
    pub(crate) graph: &'g Graph,
    pub(crate) names: FxHashMap<&'g str, Binding>,
    /// Those that a node or the graph's results mention.
    used: FxHashSet<&'g str>,
    /// The numbers that depend on strides, which a converted model does not have. Only assertions may use them.
    of_layout: FxHashSet<&'g str>,
}

pub(crate) struct Importer<'a, 'g> {
    pub(crate) b: Builder<'a>,
    pub(crate) tensors: Tensors<'g>,
    pub(crate) operators: Operators<'g>,
    /// The symbolic sizes that the caller has fixed, by their expressions.
    pub(crate) fixed: FxHashMap<&'g str, Dim>,
    /// What Python's floats are computed in.
    pub(crate) float: DType,
    pub(crate) notes: IndexSet<String>,
}

/// A result of a node, or an input of a graph.
#[derive(Clone, Copy)]
pub(crate) struct Output<'g> {
    pub(crate) name: &'g str,
    pub(crate) ty: Type,
    /// `None` for a number.
    pub(crate) meta: Option<&'g TensorMeta>,
}

impl<'g> Scope<'g> {
    pub(crate) fn new(graph: &'g Graph) -> Self {
        let arguments = graph.nodes.iter().flat_map(|node| &node.inputs).map(|input| &input.arg);
        let used = arguments.chain(&graph.outputs).flat_map(Argument::names).collect();
        Self { graph, names: FxHashMap::default(), used, of_layout: FxHashSet::default() }
    }

    pub(crate) fn get(&self, name: &str) -> Result<Binding, Diagnostic> {
        self.names.get(name).copied().ok_or_else(|| match self.of_layout.contains(name) {
            true => Diagnostic::dynamic(format!("'{name}' depends on strides that are open"))
                .help("export the module with fixed sizes"),
            false => Diagnostic::invalid(format!("'{name}' is used before it is made")),
        })
    }

    pub(crate) fn tensor(&self, name: &str) -> Result<TensorId, Diagnostic> {
        match self.get(name)? {
            Binding::Tensor(tensor) => Ok(tensor),
            Binding::Number(_) => Err(Diagnostic::invalid(format!("'{name}' is no tensor"))),
        }
    }

    /// Whether `node` computes or checks a number that depends on strides.
    fn skips(&mut self, node: &'g Node, operator: Operator) -> bool {
        let is_number =
            |output: &Argument| matches!(output, Argument::AsSymInt(_) | Argument::AsSymBool(_));
        let depends = || {
            node.inputs
                .iter()
                .flat_map(|input| input.arg.names())
                .any(|name| self.of_layout.contains(name))
        };
        let skips = matches!(operator.meaning, Meaning::Nothing)
            || node.outputs.iter().all(is_number) && depends();
        if skips {
            self.of_layout.extend(node.outputs.iter().flat_map(Argument::names));
        }
        skips
    }

    /// How the first argument of `node` lay in its storage.
    pub(crate) fn first_meta(&self, node: &Node) -> Option<&'g TensorMeta> {
        self.graph.tensor_values.get(*node.inputs.first()?.arg.names().first()?)
    }
}

impl<'g> Importer<'_, 'g> {
    pub(crate) fn run(&mut self, scope: &mut Scope<'g>) -> Result<(), Diagnostic> {
        for node in &scope.graph.nodes {
            let location = origin::location(node);
            self.b.location = location.clone();
            let read = match self.operators.get(&node.target) {
                Some(operator) => self.node(scope, node, operator),
                None => self.higher_order(scope, node),
            };
            // An error of a node in an inner graph has its place already.
            read.map_err(|error| match error.location.kind() {
                Some(_) => error,
                None => error.context(node.target.trim_start_matches("torch.ops.")).at(&location),
            })?;
        }
        Ok(())
    }

    /// The tensors and numbers that `arguments` name, with their declared types.
    pub(crate) fn outputs(
        &self,
        graph: &'g Graph,
        arguments: &'g [Argument],
    ) -> Result<Vec<Output<'g>>, Diagnostic> {
        let mut outputs = Vec::new();
        for argument in arguments {
            let number = match argument {
                Argument::AsSymInt(_) | Argument::AsSymInts(_) => Some(DType::I64),
                Argument::AsSymFloat(_) => Some(self.float),
                Argument::AsSymBool(_) => Some(DType::Bool),
                _ => None,
            };
            for name in argument.names() {
                let untyped = || Diagnostic::invalid(format!("the tensor '{name}' has no type"));
                outputs.push(match number {
                    Some(dtype) => Output { name, ty: scalar_type(dtype), meta: None },
                    None => {
                        let meta = graph.tensor_values.get(name).ok_or_else(untyped)?;
                        Output { name, ty: self.ty(meta)?, meta: Some(meta) }
                    }
                });
            }
        }
        Ok(outputs)
    }

    fn ty(&self, meta: &TensorMeta) -> Result<Type, Diagnostic> {
        let dim = |size: &Size| match size.fixed() {
            Some(size @ ..0) => Err(Diagnostic::invalid(format!("a tensor has the size {size}"))),
            Some(size) => Ok(Dim::from_signed(size)),
            None => Ok(size
                .expression()
                .and_then(|text| self.fixed.get(text).copied())
                .unwrap_or(Dim::UNKNOWN)),
        };
        Ok(Type::tensor(
            Shape::new(meta.sizes.iter().map(dim).collect::<Result<Vec<_>, _>>()?),
            meta.dtype()?,
        ))
    }

    /// Makes `value` a number, or a tensor with a storage of its own.
    pub(crate) fn bind(
        &mut self,
        scope: &mut Scope<'g>,
        output: Output<'g>,
        value: Value,
    ) -> Binding {
        let binding = match output.meta {
            Some(_) => Binding::Tensor(self.tensors.own(value, output.meta)),
            None => Binding::Number(value),
        };
        scope.names.insert(output.name, binding);
        binding
    }

    fn node(
        &mut self,
        scope: &mut Scope<'g>,
        node: &'g Node,
        operator: Operator,
    ) -> Result<(), Diagnostic> {
        if scope.skips(node, operator) {
            return Ok(());
        }
        let mut arguments = self.arguments(scope, node, operator)?;
        let mut outputs = self.outputs(scope.graph, &node.outputs)?;
        crate::special::refuse_dropout(&arguments)?;
        // The length of a list of results may say how to split, so only a tuple is cut short.
        while node.outputs.len() > 1
            && outputs.len() > 1
            && outputs.last().is_some_and(|last| !scope.used.contains(last.name))
        {
            outputs.pop();
        }
        let copies = operator.copies || arguments.literal("copy") == Some(true);
        let is_unchanged = |outputs: &[Output]| {
            scope
                .first_meta(node)
                .zip(outputs.first().and_then(|output| output.meta))
                .is_some_and(|(from, to)| from.dtype() == to.dtype())
        };
        let def = match operator.meaning {
            Meaning::Op(def)
                if def.get() != Some(&Aliases::IfUnchanged) || !is_unchanged(&outputs) =>
            {
                def
            }
            meaning => {
                let &[output] = &outputs[..] else {
                    return Err(Diagnostic::unsupported("only its first result may be used"));
                };
                let Some(x) = arguments.tensor("x") else {
                    let number = self.value(
                        arguments
                            .get("x")
                            .ok_or_else(|| Diagnostic::invalid("it has no operand"))?,
                    )?;
                    self.bind(scope, output, number);
                    return Ok(());
                };
                let aliases = if let Meaning::Identity = meaning {
                    Aliases::Always
                } else {
                    Aliases::IfUnchanged
                };
                let value = self.tensors.read(&mut self.b, x);
                let copy = self.bind(scope, output, value);
                if !copies && self.is_view(scope, node, aliases, x, output, copy) {
                    scope.names.insert(output.name, Binding::Tensor(x));
                }
                return Ok(());
            }
        };
        let updates = self.prepare(scope, node, def, &mut arguments, &mut outputs)?;
        self.op(scope, node, def, Operator { copies, ..operator }, arguments, &outputs)?;
        updates
            .into_iter()
            .try_for_each(|(tensor, value)| self.tensors.write(&mut self.b, tensor, value))
    }

    /// Whether `output` shares the storage of `source`. If the example cannot tell, neither that nor `copy` may be
    /// written to.
    fn is_view(
        &mut self,
        scope: &Scope<'g>,
        node: &Node,
        aliases: Aliases,
        source: TensorId,
        output: Output<'g>,
        copy: Binding,
    ) -> bool {
        if aliases == Aliases::Always {
            return true;
        }
        let found = scope
            .first_meta(node)
            .zip(output.meta)
            .and_then(|(from, to)| layout::is_view(from, to));
        if let (None, Binding::Tensor(copy)) = (found, copy) {
            for tensor in [source, copy] {
                self.tensors.seal(tensor, "a tensor that may or may not be a view of another, since its size depends on the data");
            }
        }
        found == Some(true)
    }

    fn op(
        &mut self,
        scope: &mut Scope<'g>,
        node: &'g Node,
        def: &'static OpDef,
        operator: Operator,
        mut arguments: Arguments<'g>,
        outputs: &[Output<'g>],
    ) -> Result<(), Diagnostic> {
        let aliases =
            def.get::<Aliases>().copied().filter(|_| !operator.copies && def != aten::To::def());
        let out = arguments.tensor("out");
        let written =
            out.or(arguments.tensor("x").filter(|_| operator.is_in_place && aliases.is_none()));
        if out.is_some() {
            arguments.take("out");
        }
        let (state, tensors) = self.fill(def, operator, arguments)?;
        // What PyTorch declares for a result that nothing uses may not be what the op gives.
        let declared =
            |output: &Output| match node.outputs.len() == 1 || scope.used.contains(output.name) {
                true => output.ty,
                false => Type::tensor(Shape::UNRANKED, output.ty.element()),
            };
        let mut types = Vec::from_iter(outputs.iter().map(declared));
        let converts = operator.details.contains(&Detail::Converts);
        if converts {
            types = self.b.ir.types(&state.operands[..1]);
        }
        let op = self.b.insert(state.returning(&types));
        def.check(self.b.ir, op)?;
        for (at, (&output, mut value)) in
            outputs.iter().zip(self.b.ir.results(op).to_vec()).enumerate()
        {
            if let Some(dtype) = output.ty.dtype().filter(|_| converts) {
                value = self.b.cast(value, dtype)?;
            }
            let copy = self.bind(scope, output, value);
            let source = tensors.get(viewed_operand(self.b.ir, op, at)).copied().flatten();
            if let Some(tensor) = written.filter(|_| at == 0) {
                let held = self.tensors.read(&mut self.b, tensor);
                if self.b.ir.ty(held).unify(output.ty).is_none() {
                    return Err(Diagnostic::unsupported(
                        "it changes the shape or the type of a tensor in place",
                    ));
                }
                self.tensors.write(&mut self.b, tensor, value)?;
                scope.names.insert(output.name, Binding::Tensor(tensor));
            } else if let Some((aliases, source)) = aliases.zip(source)
                && self.is_view(scope, node, aliases, source, output, copy)
            {
                scope.names.insert(
                    output.name,
                    Binding::Tensor(self.tensors.view(self.b.ir, source, op, at)),
                );
            }
        }
        Ok(())
    }
}
