//! Fills the fields of an op from the arguments of a node, by their names.

use tensorkiln_aten::declaration::Compares;
use tensorkiln_ir::op::{Arity, FieldKind};
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{Attr, AttrValue, Attrs, Diagnostic, OpDef, OpState, Value};

use crate::graph::{Binding, Importer, Scope};
use crate::operators::Operator;
use crate::promotion::{Rank, result_type};
use crate::schema::{Argument, Node, OptionalTensor, Symbolic};
use crate::storage::TensorId;
use crate::synonyms::{Detail, IMMATERIAL};

/// An argument, with its names looked up.
#[derive(Clone)]
pub(crate) enum Given {
    Tensor(TensorId),
    /// A subscript may have gaps.
    Tensors(Vec<Option<TensorId>>),
    /// A number that the program computes.
    Number(Value),
    /// Integers, of which it computes some.
    Numbers(Vec<Given>),
    Literal(Attr),
    Opaque,
}

impl Given {
    pub(crate) fn of(value: impl AttrValue) -> Self {
        Self::Literal(value.into_attr())
    }

    fn tensor(&self) -> Option<TensorId> {
        if let &Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// The arguments of a node that are not `None`, by the names of the fields that they are for.
pub(crate) struct Arguments<'g>(Vec<(&'g str, Given)>);

impl<'g> Arguments<'g> {
    pub(crate) fn get(&self, name: &str) -> Option<&Given> {
        self.0.iter().find(|(own, _)| *own == name).map(|(_, given)| given)
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Given> {
        self.0.iter().position(|(own, _)| *own == name).map(|at| self.0.remove(at).1)
    }

    pub(crate) fn set(&mut self, name: &'g str, given: Given) {
        self.take(name);
        self.0.push((name, given));
    }

    pub(crate) fn literal<T: AttrValue>(&self, name: &str) -> Option<T> {
        let Given::Literal(attr) = self.get(name)? else { return None };
        T::from_attr(attr)
    }

    pub(crate) fn tensor(&self, name: &str) -> Option<TensorId> {
        self.get(name)?.tensor()
    }
}

impl<'g> Importer<'_, 'g> {
    pub(crate) fn arguments(
        &mut self,
        scope: &Scope<'g>,
        node: &'g Node,
        operator: Operator,
    ) -> Result<Arguments<'g>, Diagnostic> {
        let mut arguments = Arguments(Vec::new());
        for input in &node.inputs {
            let renamed = operator.details.iter().find_map(|detail| match *detail {
                Detail::Renames(from, to) if from == input.name => Some(to),
                _ => None,
            });
            let is_first = matches!(&*input.name, "self" | "input" | "a");
            let name = renamed.unwrap_or(if is_first { "x" } else { &input.name });
            arguments.0.extend(self.given(scope, &input.arg)?.map(|given| (name, given)));
        }
        for detail in operator.details {
            let (name, default) = match *detail {
                Detail::Int(name, value) => (name, Given::of(value)),
                Detail::Ints(name, values) => (name, Given::of(values.to_vec())),
                Detail::Real(name, value) => (name, Given::of(value)),
                Detail::Flag(name, value) => (name, Given::of(value)),
                Detail::Word(name, word) => (name, Given::Literal(word.into())),
                _ => continue,
            };
            if arguments.get(name).is_none() {
                arguments.0.push((name, default));
            }
        }
        Ok(arguments)
    }

    pub(crate) fn given(
        &mut self,
        scope: &Scope<'g>,
        argument: &Argument,
    ) -> Result<Option<Given>, Diagnostic> {
        let named = |name: &str| {
            scope.get(name).map(|binding| match binding {
                Binding::Tensor(tensor) => Given::Tensor(tensor),
                Binding::Number(value) => Given::Number(value),
            })
        };
        let symbolic = |number: &Symbolic| match number {
            Symbolic::AsName(name) => named(name),
            Symbolic::AsInt(value) => Ok(Given::of(*value)),
            Symbolic::AsFloat(value) => Ok(Given::of(value.0)),
            Symbolic::AsBool(value) => Ok(Given::of(*value)),
        };
        let optional = |tensor: &OptionalTensor| match tensor {
            OptionalTensor::AsTensor(tensor) => scope.tensor(&tensor.name).map(Some),
            OptionalTensor::AsNone(_) => Ok(None),
        };
        Ok(Some(match argument {
            Argument::AsNone(_) => return Ok(None),
            Argument::AsOptionalTensor(tensor) => return Ok(optional(tensor)?.map(Given::Tensor)),
            Argument::AsTensor(tensor) => named(&tensor.name)?,
            Argument::AsTensors(list) => Given::Tensors(
                list.iter()
                    .map(|tensor| scope.tensor(&tensor.name).map(Some))
                    .collect::<Result<_, _>>()?,
            ),
            Argument::AsOptionalTensors(list) => {
                Given::Tensors(list.iter().map(optional).collect::<Result<_, _>>()?)
            }
            Argument::AsInt(value) => Given::of(*value),
            Argument::AsInts(values) => Given::of(values.clone()),
            Argument::AsFloat(value) => Given::of(value.0),
            Argument::AsFloats(values) => {
                Given::of(Vec::from_iter(values.iter().map(|value| value.0)))
            }
            Argument::AsBool(value) => Given::of(*value),
            Argument::AsString(text) => Given::of(text.clone()),
            Argument::AsComplex { real, imag } => {
                let parts = Term::from(Tensor::vector(DType::F64, vec![real.0, imag.0]));
                Given::Number(self.b.constant(parts.bitcast(DType::C128)?.tensor()?.clone()))
            }
            Argument::AsSymInt(number)
            | Argument::AsSymFloat(number)
            | Argument::AsSymBool(number) => symbolic(number)?,
            Argument::AsSymInts(numbers) => {
                Given::Numbers(numbers.iter().map(symbolic).collect::<Result<_, _>>()?)
            }
            Argument::AsGraph(_) | Argument::AsOther(_) => Given::Opaque,
        }))
    }

    /// `given` as one value. A number has no axes, and a list of numbers one.
    pub(crate) fn value(&mut self, given: &Given) -> Result<Value, Diagnostic> {
        let literal = |attr: &Attr| {
            let whole =
                || Vec::<i64>::from_attr(attr).map(|values| Tensor::vector(DType::I64, values));
            let reals =
                || Vec::<f64>::from_attr(attr).map(|values| Tensor::vector(DType::F64, values));
            match *attr {
                Attr::Bool(value) => Some(Tensor::scalar(DType::Bool, i64::from(value))),
                Attr::Int(value, _) => Some(Tensor::scalar(DType::I64, value)),
                Attr::Float(bits, _) => Some(Tensor::scalar(DType::F64, f64::from_bits(bits))),
                _ => whole().or_else(reals),
            }
        };
        match given {
            &Given::Tensor(tensor) => Ok(self.tensors.read(&mut self.b, tensor)),
            &Given::Number(value) => Ok(value),
            Given::Literal(attr) if let Some(tensor) = literal(attr) => Ok(self.b.constant(tensor)),
            Given::Numbers(numbers) => {
                let numbers =
                    numbers.iter().map(|number| self.value(number)).collect::<Result<_, _>>()?;
                Ok(self.b.list(numbers))
            }
            _ => Err(Diagnostic::invalid("it is neither a tensor nor a number")),
        }
    }

    fn attribute(&mut self, given: &Given) -> Result<Attr, Diagnostic> {
        let open = || {
            Diagnostic::dynamic("it must be known before the model runs")
                .help("fix the sizes with `input_shapes`")
        };
        match given {
            Given::Literal(attr) => Ok(attr.clone()),
            Given::Numbers(numbers) => Ok(Attr::Array(
                numbers.iter().map(|number| self.attribute(number)).collect::<Result<_, _>>()?,
            )),
            &Given::Number(value) => {
                let known = self.b.ir.term(value)?;
                let known =
                    known.tensor().ok().filter(|known| known.len() == 1).ok_or_else(open)?;
                Ok(match known.dtype() {
                    DType::Bool => (known.to_vec::<i64>()[0] != 0).into_attr(),
                    DType::I64 => known.to_vec::<i64>()[0].into_attr(),
                    _ => known.to_vec::<f64>()[0].into_attr(),
                })
            }
            _ => Err(Diagnostic::unsupported("it must be a number or a list of numbers")),
        }
    }

    /// The op that takes `arguments`, and the tensor behind each of its operands that has one.
    pub(crate) fn fill(
        &mut self,
        def: &'static OpDef,
        operator: Operator,
        mut arguments: Arguments<'g>,
    ) -> Result<(OpState, Vec<Option<TensorId>>), Diagnostic> {
        let mut attrs = Attrs::new();
        let mut groups = Vec::new();
        let mut tensors = Vec::new();
        if let Some(count) = operator.spatial.filter(|_| def.declares_attr("spatial")) {
            attrs.set("spatial", count);
        }
        for field in def.fields() {
            let of_field =
                |error: Diagnostic| error.context(format!("the argument '{}'", field.name));
            let given = match (field.kind, arguments.take(field.name)) {
                (FieldKind::Attribute, Some(given)) => {
                    attrs.set(field.name, self.attribute(&given).map_err(of_field)?);
                    continue;
                }
                (FieldKind::Attribute, None) => continue,
                (FieldKind::Operands(Arity::One), None | Some(Given::Tensors(_))) => {
                    return Err(of_field(Diagnostic::invalid("it needs one value")));
                }
                (_, Some(Given::Tensors(list))) => {
                    if list.contains(&None) {
                        let places =
                            (0_i64..).zip(&list).filter_map(|(at, tensor)| tensor.map(|_| at));
                        attrs.set(&format!("{}_at", field.name), Vec::from_iter(places));
                    }
                    list.into_iter().flatten().map(Given::Tensor).collect()
                }
                (_, given) => Vec::from_iter(given),
            };
            groups.push(
                given
                    .iter()
                    .map(|given| self.value(given))
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(of_field)?,
            );
            tensors.extend(given.iter().map(Given::tensor));
        }
        let matters = |name: &&str| {
            !IMMATERIAL.contains(name)
                && !operator
                    .details
                    .iter()
                    .any(|detail| matches!(detail, Detail::Ignores(own) if own == name))
        };
        if let Some(name) = arguments.0.iter().map(|&(name, _)| name).find(matters) {
            return Err(Diagnostic::unsupported(format!("the argument '{name}' is not supported")));
        }
        let mut state = OpState::with_groups(def, &groups);
        attrs.iter().for_each(|(name, attr)| state.attrs.set(name, attr.clone()));
        if def.get::<Compares>().is_some() {
            self.promote(&mut state.operands[..2], &tensors)?;
        }
        Ok((state, tensors))
    }

    fn promote(
        &mut self,
        operands: &mut [Value],
        tensors: &[Option<TensorId>],
    ) -> Result<(), Diagnostic> {
        let ranked = |(&operand, tensor): (&Value, &Option<TensorId>)| {
            let term = self.b.ir.ty(operand).term()?;
            let rank = match (tensor, term.rank()?) {
                (None, _) => Rank::Number,
                (_, 0) => Rank::Scalar,
                _ => Rank::Tensor,
            };
            Ok::<_, Diagnostic>((rank, term.dtype()))
        };
        let mut ranks = operands.iter().zip(tensors).map(ranked).collect::<Result<Vec<_>, _>>()?;
        // Python's floats have the width that was chosen for the program.
        for (rank, dtype) in &mut ranks {
            if *rank == Rank::Number && dtype.is_float() {
                *dtype = self.float;
            }
        }
        let Some(dtype) = result_type(&ranks) else { return Ok(()) };
        for operand in operands {
            *operand = self.b.cast(*operand, dtype)?;
        }
        Ok(())
    }
}
