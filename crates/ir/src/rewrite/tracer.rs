//! Tracing: runs an op's definition on symbolic terms, and records its primitive steps.

use std::cell::RefCell;

use crate::tensor::{self, Dim, Shape, Term};
use crate::{Ir, Value};

/// The longest integer vector whose elements get symbols, in case it lists sizes.
const MAX_LISTED_SIZES: usize = 12;

/// What a symbolic size stands for.
#[derive(Clone)]
pub(crate) enum Symbol {
    Axis(Value, usize),
    Element(Value, usize),
    /// The size of an axis of a step of the formula.
    StepAxis(Term, usize),
    /// A scalar that the formula computes.
    Computed(Term),
}

/// The symbols of one formula, by their numbers. A definition adds to them as it runs.
#[derive(Default)]
pub(crate) struct Symbols(RefCell<Vec<Symbol>>);

impl Symbols {
    pub(crate) fn add(&self, symbol: Symbol) -> Dim {
        let mut symbols = self.0.borrow_mut();
        symbols.push(symbol);
        Dim::symbol(symbols.len() - 1)
    }

    pub(super) fn get(&self, number: usize) -> Symbol {
        self.0.borrow()[number].clone()
    }
}

/// Numbers the inputs and the unknown sizes of one formula.
#[derive(Default)]
pub struct Tracer {
    pub(super) inputs: Vec<(Value, Term)>,
    pub(super) symbols: Symbols,
}

impl Tracer {
    /// The term that stands for `value`: a constant if it has few distinct elements, and otherwise
    /// a symbolic input. Weights are inputs too, which leaves it to constant folding whether to
    /// compute on them ahead.
    pub fn trace(&mut self, ir: &Ir, value: Value) -> tensor::Result<Term> {
        if let Some((_, term)) = self.inputs.iter().find(|(input, _)| *input == value) {
            return Ok(term.clone());
        }
        ir.ty(value).term()?;
        let known = ir.term(value)?;
        if known.shape().element_count() == Some(0) {
            return known.literal(0.0).broadcast_to(known.dims()?);
        }
        if known.tensor().is_ok_and(|all| all.unrepeated().len() <= Term::MAX_PARTIAL) {
            return Ok(known);
        }
        let symbol = |dim: Dim, symbol| if dim.is_known() { dim } else { self.symbols.add(symbol) };
        let axes = known.dims()?.iter().enumerate();
        let shape = Shape::new(axes.map(|(axis, &dim)| symbol(dim, Symbol::Axis(value, axis))));
        let may_list_sizes =
            known.rank()? < 2 && shape.element_count().is_some_and(|n| n <= MAX_LISTED_SIZES);
        let elements = known.partial_ints().ok().filter(|_| may_list_sizes).map(|sizes| {
            let size = |at| symbol(Dim::UNKNOWN, Symbol::Element(value, at));
            (0..sizes.len())
                .map(|at| sizes[at].map_or_else(|| size(at), Dim::from_signed))
                .collect()
        });
        let term = Term::input(self.inputs.len(), known.dtype(), shape, elements);
        self.inputs.push((value, term.clone()));
        Ok(term)
    }

    /// The value that the [input](tensor::Recipe::Input) of this number stands for.
    pub fn input(&self, number: usize) -> Value {
        self.inputs[number].0
    }
}
