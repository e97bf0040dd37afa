//! Lowering an op through its definition. The definition runs on traced terms, and a dialect writes
//! down each step. So a dialect that can write the primitives can take any op of any other.

use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashMap;

use super::tracer::{Symbol, Tracer};
use super::{Declined, Matched, Rewrite, Rewriter};
use crate::tensor::primitive::Primitive;
use crate::tensor::{self, DType, Dim, Recipe, Shape, Term, TermId};
use crate::{Dialect, OpId, Value, require};

/// Expansions can form a cycle, for sizes or types that no kernel takes.
const MAX_DEPTH: usize = 100;

/// How a dialect emits the primitives that definitions are made of.
pub struct LoweringTarget {
    /// The dialect, whose constants are used.
    pub dialect: &'static Dialect,
    /// Emits the ops for one primitive. If it declines, the primitive is expanded into simpler
    /// ones.
    pub step: fn(&mut Lowering, Step) -> Result<Value, Declined>,
    /// Writes the size of a value's axis, as a scalar of `i32`.
    pub size: fn(&mut Rewriter, Value, usize) -> Result<Value, Declined>,
}

/// One primitive of a traced definition.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Step<'a> {
    /// The primitive.
    pub primitive: &'a Primitive,
    /// Its operands. [`Lowering::write`] gives their values.
    pub operands: &'a [Term],
    /// Its result, whose type the emitted ops must have.
    pub result: &'a Term,
}

/// Traces values into terms, and emits terms as ops of the target dialect. It dereferences to the
/// [`Rewriter`] that it wraps.
pub struct Lowering<'r, 'a> {
    rw: &'r mut Rewriter<'a>,
    target: &'static LoweringTarget,
    tracer: Tracer,
    /// Holds on to each term, which keeps its id unique.
    written: FxHashMap<TermId, (Term, Value)>,
    /// How many steps are being written in terms of one another.
    depth: usize,
    /// Whether that has reached its limit. No other way is tried then, since there can be very many.
    has_given_up: bool,
}

impl<'a> Deref for Lowering<'_, 'a> {
    type Target = Rewriter<'a>;

    fn deref(&self) -> &Rewriter<'a> {
        self.rw
    }
}

impl<'a> DerefMut for Lowering<'_, 'a> {
    fn deref_mut(&mut self) -> &mut Rewriter<'a> {
        self.rw
    }
}

impl<'r, 'a> Lowering<'r, 'a> {
    /// Starts to lower the root of `rw`.
    pub fn new(rw: &'r mut Rewriter<'a>, target: &'static LoweringTarget) -> Self {
        Self {
            rw,
            target,
            tracer: Tracer::default(),
            written: FxHashMap::default(),
            depth: 0,
            has_given_up: false,
        }
    }

    /// The term that [stands for](Tracer::trace) `value`.
    pub fn trace(&mut self, value: Value) -> tensor::Result<Term> {
        self.tracer.trace(self.rw, value)
    }

    /// Traces the definition of `op`, with the term that `operand` gives for each operand.
    pub fn define(
        &mut self,
        op: OpId,
        mut operand: impl FnMut(&mut Self, Value) -> tensor::Result<Term>,
    ) -> Result<Vec<Term>, Declined> {
        let needed = Vec::from_iter(self.needed_by(op));
        for &value in needed.iter().chain(self.results(op)) {
            require!(self.ty(value).quantization().is_none(), "quantized values are not supported");
        }
        let mut terms = FxHashMap::default();
        for value in needed {
            if !self.ty(value).is_none() {
                terms.insert(value, operand(self, value)?);
            }
        }
        Ok(self.evaluate_with(op, Some(&self.tracer.symbols), |value| Ok(terms[&value].clone()))?)
    }

    /// Replaces the root by its definition.
    pub fn replace_by_definition(mut self) -> Rewrite {
        let results = self.define(self.root(), Self::trace)?;
        self.replace_by(&results)
    }

    /// Replaces the root's results with `terms`. Those at the end that nothing uses are not written.
    pub fn replace_by(mut self, terms: &[Term]) -> Rewrite {
        let last = self.results(self.root()).iter().rposition(|&result| !self.is_unused(result));
        let used = terms.iter().take(last.unwrap_or(0) + 1);
        let values = used.map(|term| self.write(term)).collect::<Result<Vec<_>, _>>()?;
        self.replace_all(&values)
    }

    /// Writes the ops that compute `term`.
    pub fn write(&mut self, term: &Term) -> Result<Value, Declined> {
        for (step, recipe) in term.schedule(|id| self.written.contains_key(&id))? {
            let id = step.id().matched()?;
            if !self.written.contains_key(&id) {
                self.has_given_up |= self.depth == MAX_DEPTH;
                require!(!self.has_given_up, "no kernel takes its sizes and types");
                self.depth += 1;
                let value = self.write_recipe(&step, recipe);
                self.depth -= 1;
                self.written.insert(id, (step, value?));
            }
        }
        Ok(self.written[&term.id().matched()?].1)
    }

    fn write_recipe(&mut self, result: &Term, recipe: Recipe) -> Result<Value, Declined> {
        match recipe {
            Recipe::Input(number) => Ok(self.tracer.input(number)),
            Recipe::Constant(tensor) => {
                let constant = self.rw.add_state((self.target.dialect.constant)(tensor.into()));
                Ok(self.result(constant))
            }
            Recipe::Size(dim) => {
                let size = self.size(dim)?.convert(result.dtype())?;
                self.write(&size)
            }
            Recipe::Step(primitive, operands) => {
                let step = Step { primitive: &primitive, operands: &operands, result };
                (self.target.step)(self, step).or_else(|declined| {
                    match primitive.expand(&operands) {
                        Ok(expansion) => self.write(&expansion),
                        Err(cause) => Err(declined.or_because(cause)),
                    }
                })
            }
            _ => Err(Declined::NO_MATCH),
        }
    }

    /// `dim` as a scalar of `i32`.
    fn size(&mut self, dim: Dim) -> Result<Term, Declined> {
        let (factor, symbols) =
            dim.factors().ok_or(tensor::Error::Unknown("the size of an axis"))?;
        let mut product = (factor != 1).then(|| Term::of_size(DType::I32, Dim::new(factor)));
        for number in symbols {
            let size = match self.tracer.symbols.get(number) {
                Symbol::Axis(value, axis) => {
                    let size = (self.target.size)(self, value, axis)?;
                    self.trace(size)?
                }
                Symbol::StepAxis(step, axis) => {
                    let value = self.write(&step)?;
                    let size = (self.target.size)(self, value, axis)?;
                    self.trace(size)?
                }
                Symbol::Computed(count) => count.convert(DType::I32)?,
                Symbol::Element(list, at) => {
                    let mut element = self.trace(list)?;
                    if element.rank()? > 0 {
                        element = element.slice_axis(0, tensor::Span::at(at, 1))?.reshape(&[])?;
                    }
                    element.convert(DType::I32)?
                }
            };
            product = Some(product.map_or(Ok(size.clone()), |so_far| size.mul(&so_far))?);
        }
        Ok(product.unwrap_or_else(|| Term::of_size(DType::I32, Dim::ONE)))
    }

    /// Writes `dims` as a vector of `i32`.
    pub fn write_sizes(&mut self, dims: &[Dim]) -> Result<Value, Declined> {
        let fits = dims.iter().all(|dim| i32::try_from(dim.signed()).is_ok());
        require!(fits, "the sizes {dims:?} do not fit in 32 bits");
        let lists_them =
            |input: &&Term| input.rank() == Ok(1) && input.to_dims().as_deref() == Ok(dims);
        let given = self.tracer.inputs.iter().map(|(_, input)| input).find(lists_them);
        let vector = match given.filter(|_| !dims.contains(&Dim::UNKNOWN)) {
            Some(list) => list.convert(DType::I32)?,
            None => {
                Term::unknown(DType::I32, Shape::new(dims.iter().copied())).shape_vector(DType::I32)
            }
        };
        self.write(&vector)
    }

    /// `term` with a symbol for each unknown size, so that later steps can compute with it.
    pub fn resolved(&mut self, term: &Term) -> Result<Term, Declined> {
        if !term.dims()?.contains(&Dim::UNKNOWN) {
            return Ok(term.clone());
        }
        let value = self.write(term)?;
        let traced = self.trace(value)?;
        Ok(traced.with_shape(term.shape())?)
    }

    /// The scalar `count` as a size.
    pub fn as_size(&mut self, count: &Term) -> Result<Dim, Declined> {
        let value = self.write(&count.convert(DType::I32)?)?;
        self.trace(value)?.to_dims()?.first().copied().matched()
    }

    /// Slices `axis` of `x` as a [`Span`](tensor::Span) does, where the bounds or the size of the
    /// axis are only known at run time.
    pub fn span(
        &mut self,
        x: &Term,
        axis: usize,
        bounds: [Option<Term>; 2],
        step: i64,
    ) -> Result<Term, Declined> {
        let x = self.resolved(x)?;
        let as_size = |count: &Term| Ok(self.tracer.symbols.add(Symbol::Computed(count.clone())));
        Ok(x.slice_between(axis, bounds, step, as_size)?)
    }

    /// Whether `term` depends on constants alone.
    pub fn is_constant(&self, term: &Term) -> bool {
        let is_fixed = |(_, recipe): &(Term, Recipe)| match recipe {
            Recipe::Input(number) => self.constant(self.tracer.input(*number)).is_some(),
            Recipe::Size(_) => false,
            _ => true,
        };
        term.schedule(|_| false).is_ok_and(|steps| steps.iter().all(is_fixed))
    }
}
