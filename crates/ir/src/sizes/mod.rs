//! Symbolic shape analysis: each unknown size gets a symbol, and polynomials in those pass through ops and shape
//! arithmetic. Sizes with equal polynomials are equal at run time.
//!
//! A dialect goes forward through its ops, and tells [`Sizes`] what follows for their results.

mod magnitude;
mod polynomial;

use std::collections::BTreeSet;
use std::iter::zip;

use rustc_hash::FxHashMap;

use crate::tensor::{DType, Dim, Shape, Tensor, Term};
use crate::{Ir, OpId, Value};
pub use magnitude::Magnitude;
pub use polynomial::Polynomial;
use polynomial::Symbol;

/// The most elements of a tensor that is followed as a list of sizes or paddings.
const MAX_LISTED: usize = 16;

/// The symbolic shapes and elements found so far. A value whose op was not visited gets fresh
/// symbols.
#[derive(Default)]
pub struct Sizes {
    shapes: FxHashMap<Value, Vec<Polynomial>>,
    elements: FxHashMap<Value, Vec<Polynomial>>,
    symbols: usize,
    /// The symbol for what some sizes broadcast to, and the other way round.
    broadcasts: FxHashMap<BTreeSet<Polynomial>, Polynomial>,
    sources: FxHashMap<Polynomial, BTreeSet<Polynomial>>,
}

/// The number of elements of `value`, if it is an integer tensor that is short enough to track,
/// such as a shape.
pub fn listed(ir: &Ir, value: Value) -> Option<usize> {
    let ty = ir.ty(value);
    let is_index = matches!(ty.dtype(), Some(DType::I32 | DType::I64));
    ty.shape()?.element_count().filter(|count| is_index && (1..=MAX_LISTED).contains(count))
}

impl Sizes {
    fn fresh(&mut self, kind: fn(usize) -> Symbol) -> Polynomial {
        self.symbols += 1;
        kind(self.symbols).into()
    }

    /// The size of each axis, if `value` has a rank.
    pub fn shape(&mut self, ir: &Ir, value: Value) -> Option<Vec<Polynomial>> {
        if !self.shapes.contains_key(&value) {
            self.describe(ir, value, &[]);
        }
        self.shapes.get(&value).cloned()
    }

    /// The symbolic elements of `value`, if it is [`listed`].
    pub fn elements(&mut self, ir: &Ir, value: Value) -> Option<Vec<Polynomial>> {
        let count = listed(ir, value)?;
        if let Some(known) = ir.constant(value) {
            return Some(known.to_vec::<i64>().into_iter().map(Polynomial::from).collect());
        }
        if !self.elements.contains_key(&value) {
            let own = (0..count).map(|_| self.fresh(Symbol::Integer)).collect();
            self.elements.insert(value, own);
        }
        self.elements.get(&value).cloned()
    }

    /// Records the elements of a list. One that is not `found` is a new symbol.
    pub fn list(&mut self, ir: &Ir, value: Value, found: Vec<Option<Polynomial>>) {
        if listed(ir, value) == Some(found.len()) {
            let elements = found
                .into_iter()
                .map(|known| known.unwrap_or_else(|| self.fresh(Symbol::Integer)))
                .collect();
            self.elements.insert(value, elements);
        }
    }

    /// Gives `new` the symbols of `old`, after a rewrite has replaced one with the other.
    pub fn equate(&mut self, old: Value, new: Value) {
        if let Some(shape) = self.shapes.get(&old).cloned() {
            self.shapes.entry(new).or_insert(shape);
        }
        if let Some(elements) = self.elements.get(&old).cloned() {
            self.elements.entry(new).or_insert(elements);
        }
    }

    /// Records the shape of `value`. Each size comes from the type, or else from `found`, or else is a new symbol.
    pub fn describe(&mut self, ir: &Ir, value: Value, found: &[Option<Polynomial>]) {
        let Some(dims) = ir.ty(value).shape().and_then(|shape| shape.dims().ok()) else { return };
        let size = |(axis, dim): (usize, &Dim)| match (dim.get(), found.get(axis)) {
            (Some(_), _) => dim.signed().into(),
            (None, Some(Some(size))) if found.len() == dims.len() => size.clone(),
            _ => self.fresh(Symbol::Length),
        };
        let shape = dims.iter().enumerate().map(size).collect();
        self.shapes.insert(value, shape);
    }

    /// `sizes` as the shape of a reshape of `input`, with a -1 worked out if it can be.
    pub fn reshaped(
        &mut self,
        ir: &Ir,
        input: Value,
        mut sizes: Vec<Polynomial>,
    ) -> Vec<Polynomial> {
        if let Some(open) = sizes.iter().position(|size| size.constant() == Some(-1)) {
            let others = Polynomial::product(sizes[..open].iter().chain(&sizes[open + 1..]));
            let count = self.shape(ir, input).and_then(|shape| Polynomial::product(&shape));
            if let Some(rest) = count.zip(others).and_then(|(count, others)| count.over(&others)) {
                sizes[open] = rest;
            }
        }
        sizes
    }

    /// The shape that tensors of these `shapes` broadcast to. Any unknown size may be 1, so
    /// different sizes give a new symbol. Broadcasting that symbol with one of its sources gives it
    /// again, as when each layer's batch meets that of one mask.
    pub fn broadcast(&mut self, shapes: &[&[Polynomial]]) -> Vec<Polynomial> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let size = |from_end: usize| {
            let sizes = shapes
                .iter()
                .filter_map(|shape| shape.iter().rev().nth(from_end))
                .filter(|size| size.constant() != Some(1));
            let sources =
                BTreeSet::from_iter(sizes.flat_map(|size| {
                    self.sources.get(size).cloned().unwrap_or([size.clone()].into())
                }));
            let settled =
                sources.iter().find(|size| size.constant().is_some() || sources.len() == 1);
            if let Some(size) = settled.or(self.broadcasts.get(&sources)) {
                return size.clone();
            } else if sources.is_empty() {
                return 1.into();
            }
            let size = self.fresh(Symbol::Length);
            if sources.len() <= MAX_LISTED {
                self.sources.insert(size.clone(), sources.clone());
                self.broadcasts.insert(sources, size.clone());
            }
            size
        };
        (0..rank).rev().map(size).collect()
    }

    /// The shape of the result of an elementwise op.
    pub fn elementwise(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Polynomial>> {
        let shapes = ir
            .operands(op)
            .iter()
            .map(|&operand| self.shape(ir, operand))
            .collect::<Option<Vec<_>>>()?;
        Some(self.broadcast(&Vec::from_iter(shapes.iter().map(Vec::as_slice))))
    }

    /// The shape of the product of two stacks of matrices, each transposed first if its flag says so.
    pub fn batch_product(
        &mut self,
        ir: &Ir,
        factors: [(Value, bool); 2],
    ) -> Option<Vec<Polynomial>> {
        let [left, right] = [self.shape(ir, factors[0].0)?, self.shape(ir, factors[1].0)?];
        let [(left, rows), (right, columns)] =
            [left.split_last_chunk::<2>()?, right.split_last_chunk::<2>()?];
        let matrix =
            [rows[usize::from(factors[0].1)].clone(), columns[usize::from(!factors[1].1)].clone()];
        Some([&self.broadcast(&[left, right])[..], &matrix].concat())
    }

    /// The shapes of the results of `op`, from its definition. A size is found where the shape rule
    /// keeps or multiplies those of the operands.
    pub fn by_definition(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Vec<Option<Polynomial>>>> {
        let mut named: Vec<Polynomial> = Vec::new();
        let results = ir.evaluate(op, |operand| {
            let known = ir.ty(operand).term()?;
            if known.shape().sizes().is_some() {
                return ir
                    .constant(operand)
                    .filter(|constant| constant.is_small())
                    .map_or(Ok(known), |constant| Ok(constant.clone().into()));
            }
            let Some(shape) = self.shape(ir, operand) else { return Ok(known) };
            let dims = shape.into_iter().map(|size| {
                size.constant().map(Dim::from_signed).unwrap_or_else(|| {
                    let number =
                        named.iter().position(|other| *other == size).unwrap_or(named.len());
                    named.extend((number == named.len()).then_some(size));
                    Dim::symbol(number)
                })
            });
            Ok(Term::unknown(known.dtype(), Shape::new(dims)))
        });
        let size = |dim: &Dim| {
            let (factor, symbols) = dim.factors()?;
            Polynomial::product(symbols.map(|number| &named[number]))?
                .times(&(factor as i64).into())
        };
        let shape = |result: &Term| result.dims().unwrap_or_default().iter().map(size).collect();
        Some(results.ok()?.iter().map(shape).collect())
    }

    /// The symbolic elements of the results of an op that only moves those of its `data` operands.
    /// The op is run on their indices, which are then looked up.
    pub fn moved(&mut self, ir: &Ir, op: OpId, data: &[Value]) -> Option<Vec<Vec<Polynomial>>> {
        let operands = ir.operands(op);
        let mut table = Vec::new();
        let mut positions = FxHashMap::default();
        for &value in data {
            let ty = ir.ty(value);
            let start = table.len() as i64;
            table.extend(self.elements(ir, value)?);
            let own = (start..table.len() as i64).collect();
            positions
                .insert(value, Tensor::from_values(ty.dtype()?, &ty.shape()?.sizes()?, own).ok()?);
        }
        // One value may be both the data and an index.
        if operands.iter().filter(|operand| positions.contains_key(operand)).count() != data.len() {
            return None;
        }
        let term = |value| {
            positions.get(&value).map_or_else(|| ir.term(value), |tensor| Ok(tensor.clone().into()))
        };
        let looked_up = |result: &Term| {
            result.sizes().ok()?.into_iter().map(|at| table.get(at).cloned()).collect()
        };
        ir.evaluate(op, term).ok()?.iter().map(looked_up).collect()
    }

    /// The elements of the result of an op that applies `function` to those of its two operands.
    pub fn combined(
        &mut self,
        ir: &Ir,
        op: OpId,
        function: fn(&Polynomial, &Polynomial) -> Option<Polynomial>,
    ) -> Option<Vec<Option<Polynomial>>> {
        let &[lhs, rhs] = ir.operands(op) else { return None };
        let [lhs, rhs] = [self.elements(ir, lhs)?, self.elements(ir, rhs)?];
        let count = listed(ir, ir.result(op))?;
        let is_aligned = lhs.len().min(rhs.len()) == 1 || lhs.len() == count && rhs.len() == count;
        let pairs = zip(lhs.iter().cycle(), rhs.iter().cycle()).take(count);
        is_aligned.then(|| pairs.map(|(a, b)| function(a, b)).collect())
    }
}

/// `list`, with `None` for each polynomial that is not known to be a valid size.
pub fn lengths(list: Vec<Polynomial>) -> Vec<Option<Polynomial>> {
    list.into_iter().map(|size| size.is_length().then_some(size)).collect()
}
