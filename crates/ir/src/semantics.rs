//! What ops mean. One definition per op serves for type inference, folding and interpretation.

use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::interfaces::Overwrites;
use crate::rewrite::{Symbol, Symbols};
use crate::tensor::{self, DType, Dim, Error, Result, Shape, Span, Tensor, Term, ensure};
use crate::{Attr, BlockId, Ir, OpId, Traits, Type, Value};

/// An op whose results are a function of its operands and attributes.
pub trait Semantics {
    /// The results, written in the operations of [`Term`]. They say as much as the operands
    /// allow: at least a type, and at most every element.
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
    /// The same results, with the next values of the operands that the op [`Overwrites`].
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

/// What is known while one op is being defined. `m[value]` is the term of an operand.
pub struct Math<'a> {
    ir: &'a Ir,
    /// Includes the values that regions capture. An operand of type `none` has no entry.
    operands: FxHashMap<Value, Term>,
    /// Stands in for a required operand that was left out. No number has its type.
    missing: Term,
    declared: Vec<Type>,
    /// Present while the op is being lowered.
    symbols: Option<&'a Symbols>,
}

impl<'a> Math<'a> {
    /// The program that the op is in.
    pub fn ir(&self) -> &'a Ir {
        self.ir
    }

    /// The term of an operand that may be left out.
    pub fn optional(&self, operand: Value) -> Option<&Term> {
        self.operands.get(&operand)
    }

    /// The terms of several operands.
    pub fn all(&self, operands: &[Value]) -> Vec<Term> {
        operands.iter().map(|&operand| self[operand].clone()).collect()
    }

    /// How many results the op is declared to have.
    pub fn result_count(&self) -> usize {
        self.declared.len()
    }

    /// The declared element type of the first result, for ops such as casts.
    pub fn result_dtype(&self) -> Result<DType> {
        Ok(self.declared()?.dtype())
    }

    /// The declared element type of result `index`.
    pub fn result_dtype_at(&self, index: usize) -> Result<DType> {
        self.declared.get(index).and_then(|ty| ty.dtype()).ok_or(Error::Unknown("the result type"))
    }

    /// What the declared type of the first result says, for ops such as reshapes.
    pub fn declared(&self) -> Result<Term> {
        self.declared_at(0)
    }

    /// What the declared type of result `index` says.
    pub fn declared_at(&self, index: usize) -> Result<Term> {
        self.declared.get(index).ok_or(Error::Unknown("the result type"))?.expressed().term()
    }

    /// The declared type of the first result.
    pub fn result_type(&self) -> Result<Type> {
        self.declared.first().copied().ok_or(Error::Unknown("the result type"))
    }

    /// The scalar `count` as the size of an axis. A lowering computes it as the model runs.
    pub fn size(&self, count: &Term) -> Result<Dim> {
        let listed = count.with_rank(0)?.to_dims()?[0];
        Ok(match self.symbols {
            Some(symbols) if listed == Dim::UNKNOWN && !count.is_opaque() => {
                symbols.add(Symbol::Computed(count.clone()))
            }
            _ => listed,
        })
    }

    /// `x`, whose sizes later steps can use even where no shape rule gives them, as after a slice of an open axis.
    pub fn resolved(&self, x: &Term) -> Result<Term> {
        let Some(symbols) = self.symbols.filter(|_| !x.is_opaque()) else { return Ok(x.clone()) };
        let named = x.dims()?.iter().enumerate().map(|(axis, &dim)| match dim {
            Dim::UNKNOWN => symbols.add(Symbol::StepAxis(x.clone(), axis)),
            dim => dim,
        });
        x.with_shape(&Shape::new(named))
    }

    /// `indices`, which are an error unless they lie below `size` and are not negative. It is for those that no
    /// primitive checks, such as the parts of a flat position. Only running and compiling check them: a lowering
    /// would have to spend ops on that.
    pub fn checked(&self, indices: &Term, size: Dim) -> Result<Term> {
        if self.symbols.is_some() || indices.is_opaque() || !size.is_known() {
            return Ok(indices.clone());
        }
        indices.add(&indices.integer(0).broadcast_to(&[size])?.gather(indices, 0, 0)?)
    }

    /// Like [`checked`](Self::checked), for vectors along the last axis that index the first of `sizes`.
    pub fn checked_vectors(&self, indices: &Term, sizes: &[Dim]) -> Result<Term> {
        let is_checked = self.symbols.is_none() && !indices.is_opaque();
        let depth = indices.dim(-1).ok().and_then(Dim::get);
        let Some(depth) = depth.filter(|depth| is_checked && (1..=sizes.len()).contains(depth))
        else {
            return Ok(indices.clone());
        };
        let parts = indices.unstack(-1, depth)?;
        let parts = parts.iter().zip(sizes).map(|(part, &size)| self.checked(part, size));
        Term::stack(&parts.collect::<Result<Vec<_>>>()?, -1)
    }

    /// Applies `body`, a block on scalars, to each position of `arguments`, which broadcast. It
    /// gives the `wanted` values of that block, such as those that it yields.
    pub fn apply(&self, body: BlockId, arguments: &[Term], wanted: &[Value]) -> Result<Vec<Term>> {
        let shape =
            arguments.iter().try_fold(Shape::of(&[]), |all, next| all.broadcast(next.shape()))?;
        let dims = shape.dims()?;
        let arguments = arguments.iter().map(|argument| argument.broadcast_to(dims));
        let ir = self.ir;
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let is_uniform = |op| ir.operands(op).iter().all(|&value| ir.constant(value).is_some());
        let is_elementwise = |op| {
            ir.has(op, Traits::ELEMENTWISE) || ir.has(op, Traits::TERMINATOR) || is_uniform(op)
        };
        if dims.is_empty() || ir.ops(body).all(is_elementwise) {
            let results = self.run(body, &arguments, wanted)?;
            return results.iter().map(|result| result.broadcast_to(dims)).collect();
        }
        let one_by_one = || Error::Unsupported("a body that is not elementwise".into());
        let known = arguments.iter().map(|x| x.tensor().map(|_| x.reshape(&[Dim::product(dims)])));
        let flat = known.collect::<Result<Result<Vec<_>>>>().map_err(|_| one_by_one())??;
        let mut results = Vec::new();
        for &value in wanted {
            results.push(vec![
                ir.ty(value).expressed().term()?.literal(0.0).broadcast_to(&[Dim::new(0)])?,
            ]);
        }
        for at in 0..Dim::product(dims).known()? {
            let scalars = flat.iter().map(|x| x.slice_axis(0, Span::at(at, 1))?.reshape(&[]));
            let scalars = self.run(body, &scalars.collect::<Result<Vec<_>>>()?, wanted)?;
            for (so_far, scalar) in results.iter_mut().zip(scalars) {
                so_far.push(scalar.reshape(&[Dim::ONE])?);
            }
        }
        results.iter().map(|parts| Term::concat(parts, 0)?.reshape(dims)).collect()
    }

    fn run(&self, body: BlockId, arguments: &[Term], wanted: &[Value]) -> Result<Vec<Term>> {
        let ir = self.ir;
        let mut stored = FxHashMap::default();
        ensure!(
            ir.arguments(body).len() == arguments.len(),
            "the body must take {} arguments",
            arguments.len()
        );
        for (&argument, term) in ir.arguments(body).iter().zip(arguments) {
            stored.insert(argument, ir.ty(argument).quantize(term.clone())?);
        }
        let look_up = |stored: &FxHashMap<_, Term>, value| match stored.get(&value) {
            Some(term) => Ok(term.clone()),
            None => ir.ty(value).quantize(self[value].clone()),
        };
        for op in ir.ops(body).filter(|&op| !ir.has(op, Traits::TERMINATOR)) {
            let terms = ir.evaluate_fully(op, |value| look_up(&stored, value))?;
            stored.extend(ir.results(op).iter().copied().zip(terms.iter().map(Term::computed)));
        }
        wanted.iter().map(|&value| ir.ty(value).dequantize(look_up(&stored, value)?)).collect()
    }
}

impl Index<Value> for Math<'_> {
    type Output = Term;

    fn index(&self, operand: Value) -> &Term {
        self.optional(operand).unwrap_or(&self.missing)
    }
}

/// The elements of values that no constant op defines, as an analysis has found them.
pub type Constants = FxHashMap<Value, Tensor>;

/// Bounds the work of one [`Ir::term`] query, which keeps inference linear in the program's size.
const OPS_PER_QUERY: usize = 96;
/// Sizes pass through floats too, as when an image is scaled by a factor, but only through a few
/// ops. Most floats are data, so an op on them counts as many.
const MAX_FLOAT_SIZES: usize = 4;
const COST_OF_FLOAT_OP: usize = 16;

impl Ir {
    /// The elements of `value`, if a constant op defines it.
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        let op = self.defining_op(value).filter(|&op| self.has(op, Traits::CONSTANT))?;
        let Attr::Dense(dense) = self.attrs(op).attr("value")? else { return None };
        Some(dense.tensor())
    }

    /// What is known about `value` before the program runs. Beyond its type, that is the elements
    /// of a constant, and of a small tensor as far as they follow from shapes.
    pub fn term(&self, value: Value) -> Result<Term> {
        self.term_given(value, &Constants::default())
    }

    /// Like [`term`](Self::term), when more values are `known`.
    pub fn term_given(&self, value: Value, known: &Constants) -> Result<Term> {
        self.term_within(value, known, &mut { OPS_PER_QUERY })
    }

    fn term_within(&self, value: Value, known: &Constants, budget: &mut usize) -> Result<Term> {
        if let Some(tensor) = self.constant(value).or_else(|| known.get(&value)) {
            return Ok(tensor.clone().into());
        }
        let declared = self.ty(value).term()?;
        let (limit, cost) = if declared.dtype().is_float() {
            (MAX_FLOAT_SIZES, COST_OF_FLOAT_OP)
        } else {
            (Term::MAX_PARTIAL, 1)
        };
        let may_be_shape = declared.shape().element_count().is_some_and(|count| count <= limit);
        let crate::Owner::Result(op, index) = self.owner(value) else { return Ok(declared) };
        if !may_be_shape || *budget < cost {
            return Ok(declared);
        }
        *budget -= cost;
        let computed = self.evaluate(op, |operand| self.term_within(operand, known, budget));
        let computed = computed.ok().and_then(|terms| terms.into_iter().nth(index));
        let fits =
            |term: &Term| term.dtype() == declared.dtype() && term.shape() == declared.shape();
        Ok(computed.filter(fits).unwrap_or(declared))
    }

    /// What is known about the results of `op` before the program runs.
    pub fn result_terms(&self, op: OpId) -> Result<Vec<Term>> {
        self.evaluate(op, |operand| self.term(operand))
    }

    /// Runs the definition of `op` on the terms that `operand` supplies. Quantized values come and
    /// go as their stored integers, and the definition sees the numbers that those stand for. It
    /// computes [sparingly](tensor::sparingly).
    pub fn evaluate(
        &self,
        op: OpId,
        operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        tensor::sparingly(|| self.evaluate_fully(op, operand))
    }

    /// Like [`evaluate`](Self::evaluate), whatever the work: for running or tracing a program.
    pub fn evaluate_fully(
        &self,
        op: OpId,
        operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        self.evaluate_with(op, None, operand)
    }

    /// Runs or traces `op` as a runtime's kernel computes it, or gives `None` to leave it to the op's
    /// definition. An operand is `None` if it is left out or is no tensor. Quantized values come and
    /// go as their stored integers. After the results come the next values of what it [`Overwrites`].
    pub fn run_kernel(&self, op: OpId, operands: &[Option<Term>]) -> Option<Result<Vec<Term>>> {
        self.def(op).dialect()?.kernels?(self, op, operands)
    }

    /// Like [`evaluate_fully`](Self::evaluate_fully), for an op that [`Overwrites`] operands. Their next values
    /// come after the results.
    pub fn evaluate_overwriting(
        &self,
        op: OpId,
        mut operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        let numbers = |value| self.ty(value).dequantize(operand(value)?);
        let Terms { results, overwritten } = self.define(op, None, numbers)?;
        let values = self.results(op).iter().copied().chain(self.overwritten_by(op));
        let terms = values.zip(results.into_iter().chain(overwritten));
        terms.map(|(value, term)| self.ty(value).quantize(term)).collect()
    }

    /// The operands that `op` [`Overwrites`].
    pub fn overwritten_by(&self, op: OpId) -> Vec<Value> {
        let positions = self.def(op).get().map_or(&[][..], |Overwrites(positions)| positions);
        positions.iter().filter_map(|&at| self.operands(op).get(at).copied()).collect()
    }

    pub(crate) fn evaluate_with(
        &self,
        op: OpId,
        symbols: Option<&Symbols>,
        mut operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        if self.has(op, Traits::FORWARDS) {
            return self.operands(op).iter().map(|&value| operand(value)).collect();
        }
        if let Some(tensor) = self.results(op).first().and_then(|&result| self.constant(result)) {
            return Ok(vec![tensor.clone().into()]);
        }
        let numbers = |value| self.ty(value).dequantize(operand(value)?);
        let terms = self.define(op, symbols, numbers)?.results;
        // An op that is still being built has no results yet.
        if self.results(op).is_empty() {
            return Ok(terms);
        }
        let results = self.results(op).iter().zip(terms);
        results.map(|(&result, term)| self.ty(result).quantize(term)).collect()
    }

    /// Runs the definition of `op` on the stored integers of quantized values, and not on the numbers
    /// that they stand for. That is the kernel of an op that only moves elements.
    pub fn evaluate_stored(
        &self,
        op: OpId,
        operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        Ok(self.define(op, None, operand)?.results)
    }

    fn define(
        &self,
        op: OpId,
        symbols: Option<&Symbols>,
        mut operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Terms> {
        let undefined = || Error::Unsupported(format!("computing '{}'", self.name(op)));
        let semantics = self.interface::<dyn Semantics>(op).ok_or_else(undefined)?;
        let present = self.needed_by(op).filter(|&value| !self.ty(value).is_none());
        let math = Math {
            ir: self,
            operands: present.map(|value| Ok((value, operand(value)?))).collect::<Result<_>>()?,
            missing: Term::unknown(DType::String, Shape::UNRANKED),
            declared: self.types(self.results(op)),
            symbols,
        };
        let terms = semantics.define(&math)?;
        let defined = terms.results.len();
        let declared = math.result_count();
        ensure!(declared == 0 || defined == declared, "{declared} results, not {defined}");
        Ok(terms)
    }

    /// The types that the results of `op` must have, given its operands.
    pub fn infer_types(&self, op: OpId) -> Result<Vec<Type>> {
        self.infer_types_given(op, &Constants::default())
    }

    /// Like [`infer_types`](Self::infer_types), when more values are `known`.
    pub fn infer_types_given(&self, op: OpId, known: &Constants) -> Result<Vec<Type>> {
        if self.has(op, Traits::FORWARDS) {
            return Ok(self.types(self.operands(op)));
        }
        if let Some(inference) = self.interface::<dyn InferTypes>(op) {
            return inference.infer_types(self);
        }
        let typed = |(index, term): (usize, &Term)| {
            // Several element types share a `DType`, as `index` and `i64` do.
            let declared = self.results(op).get(index).map(|&result| self.ty(result).element());
            let element = declared.filter(|element| element.stored().dtype() == Some(term.dtype()));
            Type::tensor(term.shape().clone(), element.unwrap_or_else(|| term.dtype().into()))
        };
        let terms = self.evaluate(op, |operand| self.term_given(operand, known))?;
        Ok(terms.iter().enumerate().map(typed).collect())
    }
}
