//! One exported program as a function, with its inputs and its results.

use indexmap::IndexMap;

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port, Return};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{At, Diagnostic, Diagnostics, Ir, Location, Selection, Value};

use crate::archive::Archive;
use crate::builder::Builder;
use crate::graph::{Importer, Scope};
use crate::interface;
use crate::operators::Operators;
use crate::schema::{Argument, Extra, Float, Graph, InputSpec, OutputSpec, Program};
use crate::weights::Stored;

/// Adds the program `name` as the function `signature`, and gives notes on it.
pub(crate) fn import(
    ir: &mut Ir,
    archive: &mut Archive,
    name: &str,
    signature: &str,
    selection: &Selection,
) -> Result<Vec<String>, Diagnostics> {
    let program = archive.program(name)?;
    let weights = archive.weights(name)?;
    let extra = archive.extra()?;
    let graph = &program.graph_module.graph;
    let specs = &program.graph_module.signature;
    if [specs.input_specs.len(), specs.output_specs.len()]
        != [graph.inputs.len(), graph.outputs.len()]
    {
        return Err(
            Diagnostic::invalid("the signature of the program does not fit its graph").into()
        );
    }
    let mut loaded = Vec::new();
    for (spec, argument) in specs.input_specs.iter().zip(&graph.inputs) {
        match spec {
            InputSpec::Weight { name } => {
                loaded.push((&**name, argument, archive.weight(&weights, name)?))
            }
            InputSpec::Opaque {} => {
                return Err(Diagnostic::unsupported(
                    "the program holds an object of C++, or has side effects such as printing",
                )
                .into());
            }
            _ => {}
        }
    }
    let operators = Operators::of(graph)?;
    let (function, block) = Func::append(ir, signature, &[]);
    let mut importer = Importer {
        b: Builder { ir, block, location: Location::UNKNOWN, refines: false },
        tensors: Default::default(),
        operators,
        fixed: Default::default(),
        float: python_float(graph),
        notes: Default::default(),
    };
    let mut scope = Scope::new(graph);
    let inputs = importer.inputs(&mut scope, &program, &extra, selection)?;
    let stored = importer.weights(&mut scope, &loaded)?;
    importer.run(&mut scope)?;
    importer.b.location = Location::UNKNOWN;
    let (operands, outputs) = importer.results(&scope, &program, &stored)?;
    importer.keep_state(&stored, &extra, signature);
    importer.note_limits(&scope, &program, &inputs);
    let notes = Vec::from_iter(importer.notes);

    ir.build(At::End(block), &Location::UNKNOWN, Return { operands }, &[]);
    Func::update_type(ir, function);
    let inputs = inputs.into_iter().map(|(name, _)| Port::named(name)).collect();
    EntryPoint {
        signature: Some(signature.to_owned()),
        inputs,
        outputs: outputs.into_iter().map(Port::named).collect(),
    }
    .attach(ir, function);
    Ok(notes)
}

/// The type for Python's floats. They are doubles, which few runtimes have, so it is `f32` unless a size or a condition
/// depends on a number that `f32` would round differently.
fn python_float(graph: &Graph) -> DType {
    let nodes = graph.all_nodes();
    let on_numbers = || nodes.iter().filter(|node| !node.target.starts_with("torch.ops."));
    let decides = on_numbers().any(|node| {
        let takes_float =
            node.inputs.iter().any(|input| matches!(input.arg, Argument::AsSymFloat(_)));
        takes_float && !matches!(node.outputs[..], [Argument::AsSymFloat(_)])
    });
    let is_rounded = on_numbers().any(|node| {
        let has_long_constant = node.inputs.iter().any(
            |input| matches!(input.arg, Argument::AsFloat(Float(x)) if (x * 256.0).fract() != 0.0),
        );
        has_long_constant || node.target.ends_with("pow") || node.target.ends_with("sqrt")
    });
    if decides && is_rounded { DType::F64 } else { DType::F32 }
}

impl<'g> Importer<'_, 'g> {
    /// Gives the function its arguments. It returns their names for callers, and those in the graph.
    fn inputs(
        &mut self,
        scope: &mut Scope<'g>,
        program: &'g Program,
        extra: &Extra,
        selection: &Selection,
    ) -> Result<Vec<(String, &'g str)>, Diagnostic> {
        let graph = scope.graph;
        let specs = program.graph_module.signature.input_specs.iter().zip(&graph.inputs);
        let arguments = Vec::from_iter(
            specs
                .filter(|(spec, _)| matches!(spec, InputSpec::UserInput {}))
                .map(|(_, argument)| argument),
        );
        let declared = |this: &Self| {
            let mut named = Vec::new();
            for &argument in &arguments {
                for input in this.outputs(graph, std::slice::from_ref(argument))? {
                    named.push((
                        extra.inputs.get(named.len()).cloned().unwrap_or(input.name.to_owned()),
                        input,
                    ));
                }
            }
            Ok::<_, Diagnostic>(named)
        };
        self.fixed = interface::fixed_sizes(program, &declared(self)?, &selection.input_shapes)?;
        self.b.refines = !self.fixed.is_empty();
        let mut names = Vec::new();
        for (name, input) in declared(self)? {
            let argument = self.b.ir.add_argument(self.b.block, input.ty, Location::named(&name));
            self.bind(scope, input, argument);
            names.push((name, input.name));
        }
        Ok(names)
    }

    /// What the function returns, with the names of that. A functional program has the new values of what it updates
    /// among its results.
    fn results(
        &mut self,
        scope: &Scope<'g>,
        program: &Program,
        stored: &IndexMap<&str, Stored>,
    ) -> Result<(Vec<Value>, Vec<String>), Diagnostic> {
        let mut leaves = interface::result_names(&program.graph_module).into_iter();
        let mut values = Vec::new();
        let mut names = Vec::new();
        let mut updates = Vec::new();
        for (spec, argument) in
            program.graph_module.signature.output_specs.iter().zip(&scope.graph.outputs)
        {
            let given = self.given(scope, argument)?;
            let value = given
                .map(|given| self.value(&given).map_err(|error| error.context("a result")))
                .transpose()?;
            let updated = match spec {
                OutputSpec::UserOutput {} => {
                    let name = leaves.next().flatten();
                    names.extend(value.map(|_| name));
                    values.extend(value);
                    continue;
                }
                OutputSpec::WeightMutation { name } => {
                    stored
                        .get(&**name)
                        .ok_or_else(|| {
                            Diagnostic::invalid(format!("there is no buffer '{name}' to update"))
                        })?
                        .tensor
                }
                OutputSpec::UserInputMutation { user_input_name } => {
                    scope.tensor(user_input_name)?
                }
                OutputSpec::Opaque {} => {
                    return Err(Diagnostic::unsupported("the program computes gradients")
                        .help("export the forward pass alone"));
                }
            };
            updates.extend(value.map(|value| (updated, value)));
        }
        for (tensor, src) in updates {
            let x = self.tensors.read(&mut self.b, tensor);
            let ty = self.b.ir.ty(x);
            let value = if ty == self.b.ir.ty(src) {
                src
            } else {
                self.b.add(tensorkiln_aten::Copy { x, src }, ty)
            };
            self.tensors.write(&mut self.b, tensor, value)?;
        }
        Ok((values, interface::distinct(names)))
    }

    fn note_limits(&mut self, scope: &Scope<'g>, program: &Program, inputs: &[(String, &str)]) {
        for (name, own) in inputs {
            if scope.tensor(own).is_ok_and(|tensor| self.tensors.is_written(tensor)) {
                let note = format!(
                    "the model changes its input '{name}' in place, which a caller of the converted model does not see"
                );
                self.notes.insert(format!(
                    "{note}. If that is needed, return it too, or make it a buffer"
                ));
            }
        }
        let guards = program.guards_code.iter().filter(|guard| guard.contains(".size()["));
        let guards = Vec::from_iter(guards.map(|guard| guard.replace("L['", "").replace("']", "")));
        if !guards.is_empty() {
            self.notes
                .insert(format!("the export holds only for sizes where {}", guards.join(", and ")));
        }
    }
}
