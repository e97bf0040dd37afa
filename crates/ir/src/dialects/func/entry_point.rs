//! The names by which users call a function. Readers and writers of all dialects share them.

use super::{Func, naming};
use crate::{Attr, Attrs, Ir, OpId, Symbol};

/// The key of the signature that runtimes call when none is named.
pub const DEFAULT_SIGNATURE: &str = "serving_default";

/// The names of a public function's inputs and outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryPoint {
    /// The key of the signature, if the function is one.
    pub signature: Option<String>,
    /// The names of the first arguments. Further arguments are bound to variables.
    pub inputs: Vec<Port>,
    /// The names of the results.
    pub outputs: Vec<Port>,
}

/// The names of one input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The name in the signature, or else the tensor's.
    pub name: String,
    /// The name of the tensor in the graph, such as `serving_default_x:0`.
    pub tensor: String,
}

impl Port {
    /// A port whose tensor has its name too, but for commas, which separate the tensors in an attribute.
    pub fn named(name: String) -> Self {
        Self { tensor: name.replace(',', "_"), name }
    }

    /// `name` without the suffix `:0`, which is implied for a node's first output.
    pub fn short_name(name: &str) -> &str {
        name.strip_suffix(":0").unwrap_or(name)
    }

    /// Whether `name` is its own, with or without `:0`.
    pub fn is_called(&self, name: &str) -> bool {
        Self::short_name(&self.name) == Self::short_name(name)
    }
}

impl EntryPoint {
    /// Whether `function` states the names of its tensors.
    pub fn is_declared(ir: &Ir, function: OpId) -> bool {
        ir.attrs(function).contains(naming::attrs_of(ir, function).tensor_names)
    }

    /// The names of `function`. Without declared names, arguments and results get those that the
    /// exporter recorded, or else `input_0`, `output_0` and so on, and a public function counts as
    /// a signature.
    pub fn of(ir: &Ir, function: OpId) -> Self {
        let stored_in = naming::attrs_of(ir, function);
        let tensor_names: Attrs =
            ir.attrs(function).get(stored_in.tensor_names).unwrap_or_default();
        let ports = |side: &str, each: Vec<Attrs>, recorded: Option<Vec<String>>| {
            let listed: String = tensor_names.get(&format!("{side}s")).unwrap_or_default();
            let mut listed = listed.split(',').filter(|name| !name.is_empty());
            let port = |(index, attrs): (usize, &Attrs)| {
                let name =
                    attrs.get::<Vec<String>>(stored_in.port_name).and_then(|mut path| path.pop());
                let tensor = listed.next().map(str::to_owned).or(name.clone());
                let tensor = tensor
                    .or_else(|| recorded.as_ref()?.get(index).cloned())
                    .unwrap_or_else(|| format!("{side}_{index}"));
                Port { name: name.unwrap_or_else(|| tensor.clone()), tensor }
            };
            each.iter().enumerate().map(port).collect()
        };
        Self {
            signature: (ir.attrs(function).get::<Vec<String>>(stored_in.signature))
                .and_then(|names| names.into_iter().next())
                .or_else(|| Self::implied_signature(ir, function)),
            inputs: ports(
                "input",
                Func::argument_attrs(ir, function),
                naming::recorded_arguments(ir, function),
            ),
            outputs: ports(
                "output",
                Func::result_attrs(ir, function),
                naming::recorded_results(ir, function),
            ),
        }
    }

    /// The function's own name. `@main` is the default signature, unless another function is called so.
    fn implied_signature(ir: &Ir, function: OpId) -> Option<String> {
        if Self::is_declared(ir, function) || ir.is_private(function) {
            return None;
        }
        let name = ir.symbol(function)?.as_str();
        let claims_default = |other| ir.symbol(other) == Some(Symbol::new(DEFAULT_SIGNATURE));
        let is_default = name == "main" && !Func::all_public(ir).into_iter().any(claims_default);
        Some(if is_default { DEFAULT_SIGNATURE } else { name }.to_owned())
    }

    /// Gives `function` these names, in the attributes that the [program's dialects](Ir::for_dialects) declare.
    pub fn attach(&self, ir: &mut Ir, function: OpId) {
        let stored_in = naming::attrs_of(ir, function);
        let tensors = |ports: &[Port]| {
            ports.iter().map(|port| port.tensor.as_str()).collect::<Vec<_>>().join(",")
        };
        let names = Attrs::new()
            .with("control_outputs", Attr::from(""))
            .with("inputs", tensors(&self.inputs))
            .with("outputs", tensors(&self.outputs));
        ir.attrs_mut(function).set(stored_in.tensor_names, names);

        let Some(signature) = &self.signature else { return };
        ir.attrs_mut(function).set(stored_in.signature, vec![signature.clone()]);
        let named = |mut each: Vec<Attrs>, ports: &[Port]| {
            for (attrs, port) in each.iter_mut().zip(ports) {
                attrs.set(stored_in.port_name, vec![port.name.clone()]);
            }
            each
        };
        Func::set_argument_attrs(
            ir,
            function,
            named(Func::argument_attrs(ir, function), &self.inputs),
        );
        Func::set_result_attrs(
            ir,
            function,
            named(Func::result_attrs(ir, function), &self.outputs),
        );
    }
}
