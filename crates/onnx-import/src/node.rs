//! A node that is being read. Its reader takes what it understands, and whatever is left is an error, so that no input
//! or attribute is ignored by mistake.

use tensorkiln_ir::tensor::{Bytes, DType};
use tensorkiln_ir::{Attr, AttrValue, Attrs, Diagnostic, Value};

use crate::binding::Binding;
use crate::external::Folder;
use crate::graph::Scope;
use crate::proto::kind;
use crate::{Result, proto, tensors};

/// Attributes that do not change what inference computes, or that follow from the operands.
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "accuracy_level", "chunk_size", "hidden_size", "kernel_shape", "momentum", "num_outputs", "precision", "round_mode", "seed",
    "softmax_precision", "stash_type",
];

pub(crate) struct Node<'a> {
    pub(crate) op_type: &'a str,
    /// The opset of its domain.
    pub(crate) version: i64,
    pub(crate) inputs: Vec<Option<Binding>>,
    /// By their names in snake case.
    pub(crate) attrs: Attrs,
    /// How many results it needs.
    pub(crate) outputs: usize,
    pub(crate) scope: &'a Scope<'a>,
    graphs: Vec<(&'a str, &'a proto::Graph)>,
}

impl<'a> Node<'a> {
    pub(crate) fn new(
        node: &'a proto::Node,
        version: i64,
        scope: &'a Scope<'a>,
        folder: &mut Folder,
    ) -> Result<Self> {
        let mut attrs = Attrs::new();
        let mut graphs = Vec::new();
        for (name, attribute) in scope.attributes(node) {
            match attribute.graph.as_deref() {
                Some(graph) => graphs.push((name, graph)),
                None => attrs.set(
                    &snake_case(name),
                    value(attribute, folder)
                        .map_err(|error| error.context(format!("its attribute '{name}'")))?,
                ),
            }
        }
        let outputs = match &*node.op_type {
            // It counts its parts by its outputs.
            "Split" => node.outputs.len(),
            _ => node.outputs.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1),
        };
        Ok(Self {
            op_type: &node.op_type,
            version,
            inputs: scope.inputs(node)?,
            attrs,
            outputs,
            scope,
            graphs,
        })
    }

    /// Takes an input of any kind.
    pub(crate) fn binding(&mut self, at: usize) -> Result<Binding> {
        self.inputs
            .get_mut(at)
            .and_then(Option::take)
            .ok_or_else(|| Diagnostic::invalid(format!("it needs input {at}")))
    }

    /// Takes all inputs from `first` on.
    pub(crate) fn bindings(&mut self, first: usize) -> Result<Vec<Binding>> {
        (first..self.inputs.len()).map(|at| self.binding(at)).collect()
    }

    pub(crate) fn input(&mut self, at: usize) -> Result<Value> {
        self.binding(at)?.tensor()
    }

    /// Takes the inputs from `first` on that it needs.
    pub(crate) fn required<const N: usize>(&mut self, first: usize) -> Result<[Value; N]> {
        let inputs = (first..first + N).map(|at| self.input(at)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|at| inputs[at]))
    }

    pub(crate) fn optional(&mut self, at: usize) -> Result<Option<Value>> {
        self.inputs.get_mut(at).and_then(Option::take).as_ref().map(Binding::tensor).transpose()
    }

    pub(crate) fn set_input(&mut self, at: usize, value: Value) {
        self.inputs.resize(self.inputs.len().max(at + 1), None);
        self.inputs[at] = Some(Binding::Tensor(value));
    }

    /// Puts these in place of all inputs, which must have been taken.
    pub(crate) fn set_inputs(&mut self, inputs: &[Option<Value>]) -> Result<()> {
        self.check_inputs()?;
        self.inputs = inputs.iter().map(|input| input.map(Binding::Tensor)).collect();
        Ok(())
    }

    pub(crate) fn attr<T: AttrValue>(&mut self, name: &str) -> Result<Option<T>> {
        let wrong =
            || Diagnostic::invalid(format!("its attribute '{name}' must be {}", T::description()));
        self.attrs.remove(name).map(|attr| T::from_attr(&attr).ok_or_else(wrong)).transpose()
    }

    pub(crate) fn attr_or<T: AttrValue>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.attr(name)?.unwrap_or(default))
    }

    pub(crate) fn required_attr<T: AttrValue>(&mut self, name: &str) -> Result<T> {
        self.attr(name)?.ok_or_else(|| missing(name))
    }

    /// Takes an attribute that counts something.
    pub(crate) fn count(&mut self, name: &str) -> Result<i64> {
        let count = Some(self.required_attr(name)?).filter(|count| (1..1 << 24).contains(count));
        count.ok_or_else(|| Diagnostic::invalid(format!("its attribute '{name}' is out of range")))
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.attr_or(name, 0_i64)? != 0)
    }

    /// Takes an attribute if it has its `default`. Any other value is left, and so refused.
    pub(crate) fn allow<T: AttrValue + PartialEq>(&mut self, name: &str, default: T) {
        if self.attrs.get(name) == Some(default) {
            self.attrs.remove(name);
        }
    }

    /// Gives an attribute the default of an older opset or another domain.
    pub(crate) fn default(&mut self, name: &str, value: impl AttrValue) {
        if !self.attrs.contains(name) {
            self.attrs.set(name, value);
        }
    }

    /// Takes the attribute that names the element type of the result.
    pub(crate) fn result_dtype(&mut self) -> Result<Option<DType>> {
        let mut number = 0;
        for name in ["to", "dtype", "output_dtype", "output_datatype", "output_type"] {
            number = self.attr_or(name, number)?;
        }
        (number != 0).then(|| tensors::dtype(number)).transpose()
    }

    pub(crate) fn optional_graph(&self, name: &str) -> Option<&'a proto::Graph> {
        self.graphs.iter().find(|(own, _)| *own == name).map(|&(_, graph)| graph)
    }

    pub(crate) fn graph(&self, name: &str) -> Result<&'a proto::Graph> {
        self.optional_graph(name).ok_or_else(|| missing(name))
    }

    fn check_inputs(&self) -> Result<()> {
        let left = self.inputs.iter().position(Option::is_some);
        left.map_or(Ok(()), |at| {
            Err(Diagnostic::unsupported(format!("its input {at} is not supported")))
        })
    }

    /// Fails if anything that matters has not been taken.
    pub(crate) fn finish(self) -> Result<()> {
        self.check_inputs()?;
        let left = self.attrs.iter().find(|(name, _)| !HINTS.contains(name));
        left.map_or(Ok(()), |(name, value)| {
            Err(Diagnostic::unsupported(format!(
                "its attribute '{name}' is not supported{}",
                shown(value)
            )))
        })
    }
}

fn shown(value: &Attr) -> String {
    if matches!(value, Attr::Array(_) | Attr::Dense(_)) {
        String::new()
    } else {
        format!(" with the value {value}")
    }
}

fn missing(name: &str) -> Diagnostic {
    Diagnostic::invalid(format!("it needs the attribute '{name}'"))
}

/// `transA` as `trans_a`.
fn snake_case(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        words.extend((letter.is_ascii_uppercase() && !words.is_empty()).then_some('_'));
        words.push(letter.to_ascii_lowercase());
    }
    words
}

pub(crate) fn value(attribute: &proto::Attribute, folder: &mut Folder) -> Result<Attr> {
    let text = |bytes: &Bytes| Attr::String(bytes.clone());
    Ok(match (attribute.kind, &attribute.tensor, &attribute.sparse_tensor) {
        (_, Some(tensor), _) => Attr::Dense(tensors::load(tensor, folder)?.into()),
        (_, _, Some(sparse)) => Attr::Dense(tensors::densified(sparse, folder)?.into()),
        (kind::FLOAT, ..) => f64::from(attribute.float).into_attr(),
        (kind::INT, ..) => attribute.int.into_attr(),
        (kind::STRING, ..) => text(&attribute.string),
        (kind::FLOATS, ..) => {
            Vec::from_iter(attribute.floats.iter().copied().map(f64::from)).into_attr()
        }
        (kind::INTS, ..) => attribute.ints.clone().into_attr(),
        (kind::STRINGS, ..) => Attr::Array(attribute.strings.iter().map(text).collect()),
        // The type of an empty optional.
        (kind::TYPE, ..) => Attr::Unit,
        (other, ..) => {
            return Err(Diagnostic::unsupported(format!(
                "an attribute of the kind {other} is not supported"
            )));
        }
    })
}
