//! The values of ONNX, which may be tensors, sequences or optionals, and how they pass through branches and loops,
//! which take only tensors.

use tensorkiln_ir::tensor::{DType, Dim, Shape, Tensor};
use tensorkiln_ir::{Diagnostic, Ir, Type, Value};
use tensorkiln_onnx as onnx;

use crate::Result;
use crate::builder::Builder;

/// An optional that has an element is that element.
#[derive(Clone, Debug)]
/// The value of a name. An optional that has an element is bound to that element.
pub(crate) enum Binding {
    Tensor(Value),
    /// A sequence whose items are known.
    Items(Vec<Value>),
    List(List),
    /// An optional without an element.
    Nothing,
}

/// A sequence as the [list ops](onnx::ListInsert) have it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct List {
    pub(crate) rows: Value,
    pub(crate) sizes: Value,
    /// What holds of every item. It has a rank.
    pub(crate) item: Type,
}

/// What is known of all the bindings that meet in one place.
#[derive(Clone, Copy, Debug, PartialEq)]
/// The type of a [`Binding`]. Where control flow merges, it is the join of all that arrive.
pub(crate) enum Form {
    Tensor(Type),
    /// The type of the items, unless there never is one.
    Sequence(Option<Type>),
    Nothing,
}

impl Binding {
    pub(crate) fn tensor(&self) -> Result<Value> {
        match *self {
            Self::Tensor(value) => Ok(value),
            Self::Nothing => Err(Diagnostic::invalid("expected a tensor, not an empty optional")),
            _ => Err(Diagnostic::invalid("expected a tensor, not a sequence")),
        }
    }

    pub(crate) fn form(&self, ir: &Ir) -> Result<Form> {
        match self {
            &Self::Tensor(value) => Ok(Form::Tensor(ir.ty(value))),
            Self::Items(items) => items.iter().try_fold(Form::Sequence(None), |form, &item| {
                form.join(Form::Sequence(Some(ir.ty(item))))
            }),
            Self::List(list) => Ok(Form::Sequence(Some(list.item))),
            Self::Nothing => Ok(Form::Nothing),
        }
    }

    /// The tensors that hold it in a place of this `form`.
    pub(crate) fn values(&self, b: &mut Builder, form: Form) -> Result<Vec<Value>> {
        match form {
            Form::Tensor(_) => Ok(vec![self.tensor()?]),
            Form::Sequence(Some(item)) => {
                self.list(b, item).map(|list| vec![list.rows, list.sizes])
            }
            _ => Ok(Vec::new()),
        }
    }

    /// This sequence as a list that may also hold any `item`.
    pub(crate) fn list(&self, b: &mut Builder, item: Type) -> Result<List> {
        match self {
            &Self::List(list) => Ok(List { item, ..list }),
            Self::Items(items) => {
                items.iter().try_fold(List::empty(b, item)?, |list, &next| list.with(b, next, None))
            }
            _ => Err(Diagnostic::invalid("expected a sequence")),
        }
    }
}

impl List {
    pub(crate) fn empty(b: &mut Builder, item: Type) -> Result<Self> {
        let like = item.term()?;
        let sizes = Vec::from_iter(
            [0].into_iter().chain(dims(item)?.iter().map(|size| size.get().unwrap_or(0))),
        );
        let mut none = |dtype, sizes: &[usize]| {
            Result::<_>::Ok(b.constant(Tensor::scalar(dtype, 0_i64).splat(sizes)?))
        };
        Ok(Self {
            rows: none(like.dtype(), &sizes)?,
            sizes: none(DType::I32, &[0, like.rank()?])?,
            item,
        })
    }

    /// The axes along which items may differ.
    pub(crate) fn ragged(self) -> Result<Vec<i64>> {
        Ok((0..)
            .zip(dims(self.item)?)
            .filter(|(_, size)| !size.is_known())
            .map(|(axis, _)| axis)
            .collect())
    }

    /// The list with another `item`, at `position` or else at its end.
    pub(crate) fn with(
        self,
        b: &mut Builder,
        item: Value,
        position: Option<Value>,
    ) -> Result<Self> {
        let list = Self { item: joined(self.item, b.ir.ty(item))?, ..self };
        let [rows, sizes] = b.add_all(onnx::ListInsert {
            rows: self.rows,
            sizes: self.sizes,
            item,
            position,
            ragged: list.ragged()?,
        })?;
        Ok(Self { rows, sizes, ..list })
    }
}

fn dims(item: Type) -> Result<&'static [Dim]> {
    let unranked = || {
        Diagnostic::dynamic("the items of its sequence have no one known rank")
            .help("fix the inputs' sizes with `input_shapes`")
    };
    item.shape().and_then(|shape| shape.dims().ok()).ok_or_else(unranked)
}

fn joined(first: Type, second: Type) -> Result<Type> {
    first
        .join(second)
        .ok_or_else(|| Diagnostic::invalid(format!("a {first} and a {second} meet in one place")))
}

impl Form {
    pub(crate) fn join(self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Tensor(first), Self::Tensor(second)) => Self::Tensor(joined(first, second)?),
            (Self::Sequence(Some(first)), Self::Sequence(Some(second))) => {
                Self::Sequence(Some(joined(first, second)?))
            }
            (Self::Sequence(first), Self::Sequence(second)) => Self::Sequence(first.or(second)),
            (Self::Nothing, Self::Nothing) => self,
            _ => {
                return Err(Diagnostic::unsupported(
                    "whether an optional has an element must be known before the model runs",
                ));
            }
        })
    }

    /// The types of the tensors that hold a binding of this form.
    pub(crate) fn types(self) -> Result<Vec<Type>> {
        Ok(match self {
            Self::Tensor(ty) => vec![ty],
            Self::Sequence(Some(item)) => {
                let dims = dims(item)?;
                let rows =
                    Type::tensor(Shape::new([&[Dim::UNKNOWN], dims].concat()), item.element());
                vec![
                    rows,
                    Type::tensor(Shape::new([Dim::UNKNOWN, Dim::new(dims.len())]), DType::I32),
                ]
            }
            _ => Vec::new(),
        })
    }

    /// The bindings of `forms` that `values` hold.
    pub(crate) fn bind(forms: &[Self], values: &[Value]) -> Vec<Binding> {
        let mut values = values.iter().copied();
        let binding = |form: &Self| {
            Some(match *form {
                Self::Tensor(_) => Binding::Tensor(values.next()?),
                Self::Sequence(Some(item)) => {
                    Binding::List(List { rows: values.next()?, sizes: values.next()?, item })
                }
                Self::Sequence(None) => Binding::Items(Vec::new()),
                Self::Nothing => Binding::Nothing,
            })
        };
        forms.iter().filter_map(binding).collect()
    }

    pub(crate) fn all_types(forms: &[Self]) -> Result<Vec<Type>> {
        Ok(forms.iter().map(|form| form.types()).collect::<Result<Vec<_>>>()?.concat())
    }

    pub(crate) fn all_values(
        b: &mut Builder,
        forms: &[Self],
        bindings: &[Binding],
    ) -> Result<Vec<Value>> {
        Ok(forms
            .iter()
            .zip(bindings)
            .map(|(&form, binding)| binding.values(b, form))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    /// Each of `forms` joined with that of its binding.
    pub(crate) fn all_joined(ir: &Ir, forms: &[Self], bindings: &[Binding]) -> Result<Vec<Self>> {
        if forms.len() != bindings.len() {
            return Err(Diagnostic::invalid(format!(
                "one of its graphs gives {} results, not {}",
                bindings.len(),
                forms.len()
            )));
        }
        forms.iter().zip(bindings).map(|(form, binding)| form.join(binding.form(ir)?)).collect()
    }
}
