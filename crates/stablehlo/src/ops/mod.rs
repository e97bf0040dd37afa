//! The ops, a file per family.

mod body;
mod collective;
mod comparison;
mod control;
mod convolution;
mod custom_call;
mod elementwise;
mod indexing;
mod layout;
mod linear;
mod normalization;
mod random;
mod reduce_syntax;
mod reduction;
mod slicing;
mod syntax;
mod transfer;
mod values;
mod window;

pub use collective::*;
pub use comparison::*;
pub use control::*;
pub use convolution::*;
pub use custom_call::*;
pub use elementwise::*;
pub use indexing::*;
pub use layout::*;
pub use linear::*;
pub use normalization::*;
pub use random::*;
pub use reduction::*;
pub use slicing::*;
pub use transfer::*;
pub use values::*;

pub(crate) const FAMILIES: &[tensorkiln_ir::op::OpList] = &[
    collective::OPS,
    control::OPS,
    convolution::OPS,
    custom_call::OPS,
    comparison::OPS,
    elementwise::OPS,
    elementwise::FORMULAS,
    elementwise::FUNCTIONS,
    indexing::OPS,
    layout::OPS,
    linear::OPS,
    normalization::OPS,
    random::OPS,
    reduction::OPS,
    slicing::OPS,
    transfer::OPS,
    values::OPS,
];

/// What every family needs.
pub(crate) mod prelude {

    pub(crate) use tensorkiln_ir::op::OpList;
    pub(crate) use tensorkiln_ir::tensor::{
        Binary, DType, Dim, Error, Result, Shape, Term, Unary, ensure,
    };
    pub(crate) use tensorkiln_ir::{
        Attr, Datum, Diagnostic, Execute, Interpreter, Math, Op, OpId, RegionId, Semantics, Terms,
        Type, Value, Verifier, Verify, check, ops,
    };

    pub(crate) use crate::attrs::*;
    pub(crate) use crate::verify::{Takes, check_region, check_types};

    /// Declares elementwise ops that are each one expression, and `FORMULAS`, the list of them. The first line has
    /// their dialect, the prefix of their names, their syntax, and the name of the [`Math`].
    macro_rules! elementwise_formulas {
        ($dialect:path, $prefix:literal, $syntax:literal, $m:ident; $(
            $(#[$meta:meta])* $name:ident $text:literal: $takes:ident = |$($operand:ident),+| $formula:expr;
        )*) => {
            pub(crate) const FORMULAS: OpList = ops![$($name),*];
            $(
                #[derive(Clone, Debug, Op)]
                $(#[$meta])*
                #[op(name = concat!($prefix, $text), dialect = $dialect, pure, elementwise, implements(Semantics))]
                #[op(syntax = $syntax, with = Takes::$takes)]
                pub struct $name {
                    $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)+
                }

                impl Semantics for $name {
                    fn define(&self, $m: &Math) -> Result<Terms> {
                        $(let $operand = &$m[self.$operand];)+
                        let result: Term = $formula;
                        Ok(result.into())
                    }
                }
            )*
        };
    }
    pub(crate) use elementwise_formulas;

    /// What running an op gives.
    pub(crate) type Outcome = Result<Vec<Datum>, Diagnostic>;

    /// `axis` as an axis of `x`. It does not count from the end.
    pub(crate) fn axis_of(x: &Term, axis: i64) -> Result<usize> {
        axis_in(x.rank()?, axis)
    }

    /// Like [`axis_of`], for a tensor of `rank`.
    pub(crate) fn axis_in(rank: usize, axis: i64) -> Result<usize> {
        Ok(tensorkiln_ir::tensor::distinct_axes(&[axis], rank)?[0])
    }

    /// The sizes that the vector `sizes` lists, refined by the declared type of the result.
    pub(crate) fn listed_dims(m: &Math, sizes: Value) -> Result<Vec<Dim>> {
        let listed = Shape::new(m[sizes].with_rank(1)?.to_dims()?);
        Ok(listed
            .unify(m.declared().as_ref().map_or(&Shape::UNRANKED, Term::shape))?
            .dims()?
            .to_vec())
    }
}
