//! The semantics of ops. One definition per op serves for shape inference, constant folding,
//! interpretation and lowering.

mod evaluate;
mod known;
mod math;

pub use known::Constants;
pub use math::Math;

use crate::tensor::{Result, Term};
use crate::{Ir, Type};

/// An op whose results are a function of its operands and attributes.
pub trait Semantics {
    /// Computes the results with the methods of [`Term`]. The same code runs on operands of which
    /// only the type is known, on constants and on traced inputs, and its results are as well known
    /// as its operands allow.
    fn define(&self, m: &Math) -> Result<Terms>;
}

/// An op that has no [`Semantics`], but whose result types follow from its operands.
pub trait InferTypes {
    /// The types of the results.
    fn infer_types(&self, ir: &Ir) -> Result<Vec<Type>>;
}

/// The results of an op's definition. Make them from a [`Term`] or a `Vec` of them.
#[derive(Clone, Debug)]
pub struct Terms {
    results: Vec<Term>,
    overwritten: Vec<Term>,
}

impl Terms {
    /// The same results, with the next values of the operands that the op [`Overwrites`](crate::interfaces::Overwrites).
    pub fn overwriting(self, overwritten: Vec<Term>) -> Self {
        Self { overwritten, ..self }
    }
}

impl From<Term> for Terms {
    fn from(term: Term) -> Self {
        vec![term].into()
    }
}

impl From<Vec<Term>> for Terms {
    fn from(terms: Vec<Term>) -> Self {
        Self { results: terms, overwritten: Vec::new() }
    }
}
