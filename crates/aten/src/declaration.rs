//! How ops are declared: the kinds of their operands, the types of their attributes, and what a reader needs to know.

use std::ops::Deref;

use tensorkiln_ir::tensor::{DType, Result, Term, ensure};
use tensorkiln_ir::{Attr, AttrValue, Math, Terms, Value};

/// Declares pure ops that are each one formula, and a list of them. `#[op(...)]` after the list's name holds for all.
///
/// An op has its [operands](Operand) in parentheses and its attributes in braces, with their defaults. Its results may
/// end early, as they do where a program does not use the indices of a maximum.
macro_rules! aten_ops {
    (@kind) => { $crate::declaration::Plain };
    (@kind $kind:ty) => { $kind };
    ($list:ident, $m:ident, #[$common:meta]; $(
        $(#[$meta:meta])*
        $name:ident $text:literal ($($operand:ident $(: $kind:ty)?),*)
        $({ $($field:ident: $ty:ty $(= $default:expr)?),* $(,)? })? = $formula:expr;
    )*) => {
        pub(super) const $list: tensorkiln_ir::op::OpList = tensorkiln_ir::ops![$($name),*];
        $(
            #[doc = concat!("PyTorch's `", $text, "`.")]
            #[derive(Clone, tensorkiln_ir::Op)]
            #[$common]
            $(#[$meta])*
            #[op(name = concat!("aten.", $text), variadic_results, implements(tensorkiln_ir::Semantics))]
            pub struct $name {
                $(
                    #[doc = concat!("The operand `", stringify!($operand), "`.")]
                    pub $operand: <aten_ops!(@kind $($kind)?) as $crate::declaration::Operand>::Field,
                )*
                $($(
                    #[doc = concat!("The attribute `", stringify!($field), "`.")]
                    $(#[op(default = $default)])?
                    pub $field: $ty,
                )*)?
            }

            impl tensorkiln_ir::Semantics for $name {
                #[allow(unused_variables)]
                fn define(&self, $m: &Math) -> Result<tensorkiln_ir::Terms> {
                    let Self { $($operand,)* $($($field,)*)? } = self.clone();
                    $(let $operand = &<aten_ops!(@kind $($kind)?) as $crate::declaration::Operand>::term($operand, $m)?;)*
                    let results: Result<_> = $formula;
                    $crate::declaration::as_declared($m, $crate::declaration::Results::listed(results?))
                }
            }
        )*
    };
}

/// A kind of operand.
pub trait Operand {
    /// The field of the op's struct.
    type Field;
    /// What the op's formula gets.
    type Term;
    /// The one from the other.
    fn term(field: Self::Field, m: &Math) -> Result<Self::Term>;
}

/// An operand that keeps its type.
pub enum Plain {}

/// An operand that is converted to the type of the result. Narrow floats compute in `f32`, as in PyTorch.
pub enum Num {}

/// An operand that keeps its type, unless that is a narrow float.
pub enum Wide {}

impl Operand for Plain {
    type Field = Value;
    type Term = Term;

    fn term(field: Value, m: &Math) -> Result<Term> {
        Ok(m[field].clone())
    }
}

impl Operand for Num {
    type Field = Value;
    type Term = Term;

    fn term(field: Value, m: &Math) -> Result<Term> {
        m[field].convert(widened(m.result_dtype().unwrap_or(m[field].dtype())))
    }
}

impl Operand for Wide {
    type Field = Value;
    type Term = Term;

    fn term(field: Value, m: &Math) -> Result<Term> {
        m[field].convert(widened(m[field].dtype()))
    }
}

impl<T: Operand> Operand for Option<T> {
    type Field = Option<T::Field>;
    type Term = Option<T::Term>;

    fn term(field: Self::Field, m: &Math) -> Result<Self::Term> {
        field.map(|field| T::term(field, m)).transpose()
    }
}

impl<T: Operand> Operand for Vec<T> {
    type Field = Vec<T::Field>;
    type Term = Vec<T::Term>;

    fn term(field: Self::Field, m: &Math) -> Result<Self::Term> {
        field.into_iter().map(|field| T::term(field, m)).collect()
    }
}

pub(crate) fn widened(dtype: DType) -> DType {
    if dtype.is_float() && dtype.bits() < 32 { DType::F32 } else { dtype }
}

pub(crate) trait Results {
    fn listed(self) -> Vec<Term>;
}

impl Results for Term {
    fn listed(self) -> Vec<Term> {
        vec![self]
    }
}

impl Results for Vec<Term> {
    fn listed(self) -> Vec<Term> {
        self
    }
}

impl<const N: usize> Results for [Term; N] {
    fn listed(self) -> Vec<Term> {
        self.into()
    }
}

/// As many of `results` as the op has, each in its declared type. An op that is being built has all, as they are.
pub(crate) fn as_declared(m: &Math, results: Vec<Term>) -> Result<Terms> {
    let count = m.result_count();
    if count == 0 {
        return Ok(results.into());
    }
    let converted = (0..count).zip(results).map(|(at, term)| term.convert(m.result_dtype_at(at)?));
    Ok(converted.collect::<Result<Vec<_>>>()?.into())
}

/// An attribute that is a list of integers, or one that stands for as many as are needed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ints(pub Vec<i64>);

impl Ints {
    /// One integer for each of `count` axes. The empty list stands for `default`.
    pub fn each(&self, count: usize, default: i64) -> Result<Vec<i64>> {
        ensure!(self.len() <= 1 || self.len() == count, "{:?} does not fit {count} axes", self.0);
        let each = match self[..] {
            [] => vec![default; count],
            [one] => vec![one; count],
            _ => self.0.clone(),
        };
        let fits = |number: &i64| (0..=i32::MAX.into()).contains(number);
        ensure!(each.iter().all(fits), "{each:?} is out of range");
        Ok(each)
    }
}

impl Deref for Ints {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl AttrValue for Ints {
    fn description() -> String {
        "an integer or an array of integers".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        i64::from_attr(attr).map(|one| vec![one]).or_else(|| Vec::from_attr(attr)).map(Self)
    }

    fn into_attr(self) -> Attr {
        self.0.into_attr()
    }
}

/// An attribute that is a float, or an integer in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Real(pub f64);

impl AttrValue for Real {
    fn description() -> String {
        "a number".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        f64::from_attr(attr).or_else(|| Some(i64::from_attr(attr)? as f64)).map(Self)
    }

    fn into_attr(self) -> Attr {
        self.0.into_attr()
    }
}

/// The result's type does not tell in which type the op compares its operands, so a reader converts those.
#[derive(Clone, Copy, Debug)]
pub struct Compares;

/// In PyTorch the op's results share their storage with `x`, so that a write to one changes the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aliases {
    /// They always do.
    Always,
    /// They do if the strides of `x` allow the new shape.
    IfViewable,
    /// They do if they have the type and the strides of `x`.
    IfUnchanged,
}
