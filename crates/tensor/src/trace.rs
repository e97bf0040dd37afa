//! Tracing: records the primitives of a formula instead of computing them, so that it can be written as a program.

use std::collections::HashSet;
use std::sync::Arc;

use crate::primitive::{Broadcast, Primitive};
use crate::tensor::Storage;
use crate::term::Content;
use crate::{DType, Dim, Error, Result, Shape, Tensor, Term};

/// Stops a formula that unrolls a loop of any length.
const MAX_DEPTH: usize = 1 << 16;
/// A known tensor of more bytes is shown as the steps that make it, so that programs stay small.
const MAX_SPELLED_OUT: usize = 32 * 1024;

/// How a term comes about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Recipe {
    /// It is the [input](Term::input) of this number.
    Input(usize),
    /// It is this tensor.
    Constant(Tensor),
    /// It is a scalar that holds this symbolic size.
    Size(Dim),
    /// It is a primitive of these operands.
    Step(Primitive, Vec<Term>),
}

#[derive(Debug)]
pub(crate) struct Trace {
    recipe: Recipe,
    depth: usize,
    /// For an input that lists sizes, those sizes.
    elements: Option<Vec<Dim>>,
}

impl Trace {
    pub(crate) fn elements(&self) -> Option<&[Dim]> {
        self.elements.as_deref()
    }
}

/// Drops the operands in a loop, since a long chain would overflow the stack.
impl Drop for Trace {
    fn drop(&mut self) {
        let Recipe::Step(_, pending) = &mut self.recipe else { return };
        while let Some(term) = pending.pop() {
            if let Content::Traced(trace) = term.content
                && let Some(mut last) = Arc::into_inner(trace)
                && let Recipe::Step(_, operands) = &mut last.recipe
            {
                pending.append(operands);
            }
        }
    }
}

/// Tells apart the terms of a formula, for as long as they exist. Clones of a term share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TermId(usize);

impl Term {
    /// A traced term: operations on it record a [`Recipe`]. Its shape may have
    /// [symbols](Dim::symbol), and so may `elements`, which it gives when read as a list of sizes.
    pub fn input(number: usize, dtype: DType, shape: Shape, elements: Option<Vec<Dim>>) -> Term {
        Term::traced(dtype, shape, Trace { recipe: Recipe::Input(number), depth: 0, elements })
    }

    pub(crate) fn size_step(dtype: DType, dim: Dim) -> Term {
        let trace = Trace { recipe: Recipe::Size(dim), depth: 0, elements: Some(vec![dim]) };
        Term::traced(dtype, Shape::of(&[]), trace)
    }

    pub(crate) fn step(
        primitive: Primitive,
        operands: &[&Term],
        dtype: DType,
        shape: Shape,
    ) -> Result<Term> {
        let depth_of = |operand: &&Term| match &operand.content {
            Content::Traced(trace) => trace.depth + 1,
            _ => 0,
        };
        let depth = operands.iter().map(depth_of).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            return Err(Error::Unsupported(format!("a chain of over {MAX_DEPTH} steps in one op")));
        }
        let recipe = Recipe::Step(primitive, operands.iter().copied().cloned().collect());
        Ok(Term::traced(dtype, shape, Trace { recipe, depth, elements: None }))
    }

    fn traced(dtype: DType, shape: Shape, trace: Trace) -> Term {
        Term { dtype, shape, content: Content::Traced(Arc::new(trace)) }
    }

    /// How this term comes about, unless it is [opaque](Self::is_opaque).
    pub fn recipe(&self) -> Option<Recipe> {
        let tensor = match &self.content {
            Content::Traced(trace) => return Some(trace.recipe.clone()),
            Content::Known(tensor) if tensor.byte_len() > MAX_SPELLED_OUT => tensor,
            Content::Known(tensor) => return Some(Recipe::Constant(tensor.clone())),
            Content::Unknown | Content::Partial { .. } => return None,
        };
        Some(match (&tensor.0.storage, tensor.unrepeated()) {
            (Storage::Deferred { primitive, operands, .. }, _) => {
                Recipe::Step(primitive.clone(), operands.iter().cloned().map(Term::from).collect())
            }
            (_, small) if small.len() < tensor.len() => {
                let dims = tensor.sizes().iter().copied().map(Dim::new).collect();
                Recipe::Step(Broadcast(dims).into(), vec![small.into()])
            }
            _ => Recipe::Constant(tensor.clone()),
        })
    }

    /// Its number, if it is an [input](Self::input).
    pub fn input_number(&self) -> Option<usize> {
        let Content::Traced(trace) = &self.content else { return None };
        if let Recipe::Input(number) = trace.recipe { Some(number) } else { None }
    }

    /// The identity of a term that is not [opaque](Self::is_opaque).
    pub fn id(&self) -> Option<TermId> {
        match &self.content {
            Content::Traced(trace) => Some(TermId(Arc::as_ptr(trace).addr())),
            Content::Known(tensor) => Some(TermId(Arc::as_ptr(&tensor.0).addr())),
            Content::Unknown | Content::Partial { .. } => None,
        }
    }

    /// The terms that this one is made from and that are not `done`, each after its operands and
    /// with its recipe. It comes last itself.
    pub fn schedule(&self, done: impl Fn(TermId) -> bool) -> Result<Vec<(Term, Recipe)>> {
        let mut order = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![(self.clone(), None)];
        while let Some((term, visited)) = pending.pop() {
            if let Some(recipe) = visited {
                order.push((term, recipe));
                continue;
            }
            let unknown = Error::Unknown("a size, index or axis that this op depends on");
            let (id, recipe) = term.id().zip(term.recipe()).ok_or(unknown)?;
            if done(id) || !seen.insert(id) {
                continue;
            }
            pending.push((term, Some(recipe.clone())));
            if let Recipe::Step(_, operands) = recipe {
                pending.extend(operands.into_iter().rev().map(|operand| (operand, None)));
            }
        }
        Ok(order)
    }
}
