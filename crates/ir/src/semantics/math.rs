//! The context in which an op's definition runs: its operands, its declared results and its regions.

use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::rewrite::{Symbol, Symbols};
use crate::tensor::{DType, Dim, Error, Result, Shape, Span, Term, ensure};
use crate::{BlockId, Ir, OpId, Traits, Type, Value};

/// The context of [`Semantics::define`](super::Semantics::define). `m[value]` is the term of an
/// operand.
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
    /// The context of `op`, with the term that `operand` gives for each value that it needs.
    pub(super) fn of(
        ir: &'a Ir,
        op: OpId,
        symbols: Option<&'a Symbols>,
        mut operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Self> {
        let present = ir.needed_by(op).filter(|&value| !ir.ty(value).is_none());
        Ok(Self {
            ir,
            operands: present.map(|value| Ok((value, operand(value)?))).collect::<Result<_>>()?,
            missing: Term::unknown(DType::String, Shape::UNRANKED),
            declared: ir.types(ir.results(op)),
            symbols,
        })
    }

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

    /// The declared type of the first result as a term without elements, for ops such as reshapes.
    /// A quantized type counts as its float type.
    pub fn declared(&self) -> Result<Term> {
        self.declared_at(0)
    }

    /// Like [`declared`](Self::declared), for result `index`.
    pub fn declared_at(&self, index: usize) -> Result<Term> {
        self.declared.get(index).ok_or(Error::Unknown("the result type"))?.expressed().term()
    }

    /// The declared type of the first result.
    pub fn result_type(&self) -> Result<Type> {
        self.declared.first().copied().ok_or(Error::Unknown("the result type"))
    }

    /// The scalar `count` as the size of an axis. If it is not known, a lowering gives it a symbol
    /// and computes it at run time.
    pub fn size(&self, count: &Term) -> Result<Dim> {
        let listed = count.with_rank(0)?.to_dims()?[0];
        Ok(match self.symbols {
            Some(symbols) if listed == Dim::UNKNOWN && !count.is_opaque() => {
                symbols.add(Symbol::Computed(count.clone()))
            }
            _ => listed,
        })
    }

    /// `x` with a symbol for each unknown size, so that a lowering can use sizes that no shape rule
    /// gives, as after a slice of a dynamic axis. Outside a lowering it is `x` itself.
    pub fn resolved(&self, x: &Term) -> Result<Term> {
        let Some(symbols) = self.symbols.filter(|_| !x.is_opaque()) else { return Ok(x.clone()) };
        let named = x.dims()?.iter().enumerate().map(|(axis, &dim)| match dim {
            Dim::UNKNOWN => symbols.add(Symbol::StepAxis(x.clone(), axis)),
            dim => dim,
        });
        x.with_shape(&Shape::new(named))
    }

    /// `indices`, with a bounds check against `0..size`. Use it where no primitive checks them, as
    /// for the parts of a flat position. The interpreter and machine code check, but a lowering
    /// does not, since that would add ops.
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

    /// Maps `body`, a block on scalars, over `arguments`, which broadcast. It returns a tensor for
    /// each of the `wanted` values of that block, which are usually those that it yields.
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
