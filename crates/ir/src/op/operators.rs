//! The `operators!` macro, which declares the operators of a framework, and the kinds of their operands.

use crate::tensor::{DType, Result, Term};
use crate::{Math, Terms, Value};

/// Like [`formulas!`](crate::formulas), for the operators of a framework: operands may be optional or lists, attributes
/// have defaults, and each result is converted to its declared type.
///
/// An op has its [operands](Operand) in parentheses and its attributes in braces. Its results may end early, as they
/// do where a program does not use the indices of a maximum. The first line names the op's struct and the
/// [`Math`] for the formulas, and its `#[op(...)]` holds for all.
///
/// ```
/// use tensorkiln_ir::op::operators::Wide;
/// use tensorkiln_ir::{Dialect, operators};
///
/// static DIALECT: Dialect = Dialect { ops: &[OPS], ..Dialect::named("toy") };
///
/// operators! { OPS, "toy.", op, m, #[op(pure)];
///     Affine "affine"(x: Wide, shift: Option<Wide>) { factor: f64 = 1.0 } = x.scale(factor)?.plus(shift);
/// }
/// # fn main() { assert_eq!(DIALECT.op_defs().next().unwrap().name(), "toy.affine"); }
/// ```
#[macro_export]
macro_rules! operators {
    (@kind) => { $crate::op::operators::Plain };
    (@kind $kind:ty) => { $kind };
    ($list:ident, $prefix:literal, $op:ident, $m:ident, #[$common:meta]; $(
        $(#[$meta:meta])*
        $name:ident $($text:literal)? ($($operand:ident $(: $kind:ty)?),*)
        $({ $($field:ident: $ty:ty $(= $default:expr)?),* $(,)? })? = $formula:expr;
    )*) => {
        pub(crate) const $list: $crate::op::OpList = $crate::ops![$($name),*];
        $(
            #[doc = concat!("The op `", $prefix, $crate::formulas!(@spelling $name $($text)?), "`.")]
            #[derive(Clone, $crate::Op)]
            #[$common]
            $(#[$meta])*
            #[op(name = concat!($prefix, $crate::formulas!(@spelling $name $($text)?)))]
            #[op(variadic_results, implements($crate::Semantics))]
            pub struct $name {
                $(
                    #[doc = concat!("The operand `", stringify!($operand), "`.")]
                    pub $operand: <$crate::operators!(@kind $($kind)?) as $crate::op::operators::Operand>::Field,
                )*
                $($(
                    #[doc = concat!("The attribute `", stringify!($field), "`.")]
                    $(#[op(default = $default)])?
                    pub $field: $ty,
                )*)?
            }

            impl $crate::Semantics for $name {
                #[allow(unused_variables)]
                fn define(&self, $m: &$crate::Math) -> $crate::tensor::Result<$crate::Terms> {
                    use $crate::op::operators::{Operand, Results, as_declared};
                    let $op = self;
                    let Self { $($operand,)* $($($field,)*)? } = self.clone();
                    $(let $operand = &<$crate::operators!(@kind $($kind)?) as Operand>::term($operand, $m)?;)*
                    let results: $crate::tensor::Result<_> = $formula;
                    as_declared($m, Results::listed(results?))
                }
            }
        )*
    };
}

/// How [`operators!`](crate::operators) stores an operand, and converts it before the formula sees
/// it.
pub trait Operand {
    /// The field of the op's struct.
    type Field;
    /// What the op's formula gets.
    type Term;
    /// Reads the operand in `field`, and converts it.
    fn term(field: Self::Field, m: &Math) -> Result<Self::Term>;
}

/// An operand that keeps its type.
pub enum Plain {}

/// An operand that is converted to the type of the result. Narrow floats compute in `f32`.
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

/// The type in which numbers of `dtype` are computed on: `f32` for the narrow floats.
pub fn widened(dtype: DType) -> DType {
    if dtype.is_float() && dtype.bits() < 32 { DType::F32 } else { dtype }
}

/// What a formula may give.
pub trait Results {
    /// The results, in order.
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

/// Cuts `results` to the op's number of results, and converts each to its declared type. An op that
/// is still being built has no declared results, and gets all of them unchanged.
#[doc(hidden)]
pub fn as_declared(m: &Math, results: Vec<Term>) -> Result<Terms> {
    let count = m.result_count();
    if count == 0 {
        return Ok(results.into());
    }
    let converted = (0..count).zip(results).map(|(at, term)| term.convert(m.result_dtype_at(at)?));
    Ok(converted.collect::<Result<Vec<_>>>()?.into())
}
