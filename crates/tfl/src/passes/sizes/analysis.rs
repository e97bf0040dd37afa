//! Symbolic shape analysis: a forward pass that gives each unknown size a symbol, and propagates polynomials in those
//! through ops and shape arithmetic. Sizes with equal polynomials are equal at run time.

use std::iter::zip;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::tensor::{DType, Dim, Shape, Tensor, Term};
use tensorkiln_ir::{Ir, OpId, Value};

use super::polynomial::{Polynomial, Symbol};
use crate::builtin::Opcode;
use crate::{self as tfl, Activation, Movement};

/// The most elements of a tensor that is followed as a list of sizes or paddings.
const MAX_LISTED: usize = 16;

/// What has been found so far. A value whose op was not visited has symbols of its own.
#[derive(Default)]
pub(crate) struct Sizes {
    shapes: FxHashMap<Value, Vec<Polynomial>>,
    elements: FxHashMap<Value, Vec<Polynomial>>,
    symbols: usize,
}

/// The number of elements, if `value` is a few integers.
fn listed(ir: &Ir, value: Value) -> Option<usize> {
    let ty = ir.ty(value);
    let is_index = matches!(ty.dtype(), Some(DType::I32 | DType::I64));
    ty.shape()?.element_count().filter(|count| is_index && (1..=MAX_LISTED).contains(count))
}

impl Sizes {
    /// Visits just the arithmetic that gives `lists`.
    pub(crate) fn behind(ir: &Ir, lists: &[Value]) -> Self {
        let mut sizes = Self::default();
        let mut seen = FxHashSet::default();
        let mut pending: Vec<_> = lists.iter().map(|&list| (list, false)).collect();
        while let Some((value, is_ready)) = pending.pop() {
            let Some(op) = listed(ir, value).and(ir.defining_op(value)) else { continue };
            if is_ready {
                sizes.visit(ir, op);
            } else if seen.insert(op) {
                pending.push((value, true));
                pending.extend(ir.operands(op).iter().map(|&operand| (operand, false)));
            }
        }
        sizes
    }

    fn fresh(&mut self, kind: fn(usize) -> Symbol) -> Polynomial {
        self.symbols += 1;
        kind(self.symbols).into()
    }

    /// The size of each axis, if `value` has a rank.
    pub(super) fn shape(&mut self, ir: &Ir, value: Value) -> Option<Vec<Polynomial>> {
        if !self.shapes.contains_key(&value) {
            self.describe(ir, value, &[]);
        }
        self.shapes.get(&value).cloned()
    }

    /// The elements, if `value` is a few integers.
    pub(crate) fn elements(&mut self, ir: &Ir, value: Value) -> Option<Vec<Polynomial>> {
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

    /// Finds what follows for the results of `op`. Its operands' ops must have come first.
    pub(super) fn visit(&mut self, ir: &Ir, op: OpId) {
        let results = ir.results(op);
        let is_open =
            |&result: &Value| ir.ty(result).shape().is_some_and(|shape| shape.sizes().is_none());
        if results.iter().any(is_open) {
            for (&result, found) in zip(results, self.result_shapes(ir, op).unwrap_or_default()) {
                self.describe(ir, result, &found);
            }
        } else if results.iter().all(|&result| listed(ir, result).is_some()) {
            let found = self.moved(ir, op).or_else(|| Some(vec![self.computed(ir, op)?]));
            let pairs = zip(results.iter().copied(), found.unwrap_or_default());
            self.elements
                .extend(pairs.filter(|(result, list)| listed(ir, *result) == Some(list.len())));
        }
    }

    /// Lets `new` stand for `old`.
    pub(super) fn equate(&mut self, old: Value, new: Value) {
        if let Some(shape) = self.shapes.get(&old).cloned() {
            self.shapes.entry(new).or_insert(shape);
        }
        if let Some(elements) = self.elements.get(&old).cloned() {
            self.elements.entry(new).or_insert(elements);
        }
    }

    /// Each size comes from the type, or else from `found`, or else is a new symbol.
    fn describe(&mut self, ir: &Ir, value: Value, found: &[Option<Polynomial>]) {
        let Some(dims) = ir.ty(value).shape().and_then(|shape| shape.dims().ok()) else { return };
        let size = |(axis, dim): (usize, &Dim)| match (dim.get(), found.get(axis)) {
            (Some(_), _) => dim.signed().into(),
            (None, Some(Some(size))) if found.len() == dims.len() => size.clone(),
            _ => self.fresh(Symbol::Length),
        };
        let shape = dims.iter().enumerate().map(size).collect();
        self.shapes.insert(value, shape);
    }

    fn result_shapes(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Vec<Option<Polynomial>>>> {
        let lengths = |list: Vec<Polynomial>| -> Vec<_> {
            list.into_iter().map(|size| size.is_length().then_some(size)).collect()
        };
        Some(vec![if let Some(tfl::Reshape { input, shape }) = ir.get(op) {
            let mut sizes = self.elements(ir, shape)?;
            if let Some(open) = sizes.iter().position(|size| size.constant() == Some(-1)) {
                let others = Polynomial::product(sizes[..open].iter().chain(&sizes[open + 1..]));
                let count = Polynomial::product(&self.shape(ir, input)?);
                if let Some(rest) =
                    count.zip(others).and_then(|(count, others)| count.over(&others))
                {
                    sizes[open] = rest;
                }
            }
            lengths(sizes)
        } else if let Some(tfl::Fill { dims, .. }) = ir.get(op) {
            lengths(self.elements(ir, dims)?)
        } else if let Some(tfl::BroadcastTo { shape, .. }) = ir.get(op) {
            lengths(self.elements(ir, shape)?)
        } else if let Some(tfl::Range { start, limit, delta }) = ir.get(op) {
            let is =
                |value, wanted| ir.constant(value).and_then(Tensor::uniform_value) == Some(wanted);
            lengths(self.elements(ir, limit).filter(|_| is(start, 0.0) && is(delta, 1.0))?)
        } else {
            return self.by_definition(ir, op);
        }])
    }

    /// Shape rules carry a symbol through where they keep a size, or multiply it.
    fn by_definition(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Vec<Option<Polynomial>>>> {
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

    /// An op that only moves elements is run on their positions in a table.
    fn moved(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Vec<Polynomial>>> {
        let operands = ir.operands(op);
        let data = match Movement::of(ir, op)? {
            Movement::Concatenate if is_plain(ir, op) => operands,
            Movement::Concatenate | Movement::Broadcast | Movement::Pad => return None,
            _ if ir.is::<tfl::Split>(op) => operands.get(1..)?,
            _ => operands.get(..1)?,
        };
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

    fn computed(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Polynomial>> {
        let &first = ir.operands(op).first()?;
        let function = match Opcode::of(ir, op)? {
            Opcode::Shape => return self.shape(ir, first),
            Opcode::Cast => {
                return self
                    .elements(ir, first)
                    .filter(|list| list.iter().all(Polynomial::is_length));
            }
            Opcode::ReduceProd if listed(ir, ir.result(op)) == Some(1) => {
                return Some(vec![Polynomial::product(&self.elements(ir, first)?)?]);
            }
            Opcode::Add => Polynomial::plus,
            Opcode::Sub => Polynomial::minus,
            Opcode::Mul => Polynomial::times,
            Opcode::FloorDiv => {
                |x: &Polynomial, by: &Polynomial| x.over(by).filter(|_| x.is_length())
            }
            _ => return None,
        };
        let lhs = self.elements(ir, first)?;
        let rhs = self.elements(ir, *ir.operands(op).get(1)?)?;
        let count = listed(ir, ir.result(op)).filter(|_| is_plain(ir, op))?;
        [&lhs, &rhs].iter().all(|side| [1, count].contains(&side.len())).then_some(())?;
        zip(lhs.iter().cycle(), rhs.iter().cycle())
            .take(count)
            .map(|(a, b)| function(a, b))
            .collect()
    }
}

fn is_plain(ir: &Ir, op: OpId) -> bool {
    matches!(ir.attrs(op).get(Activation::ATTRIBUTE), None | Some(Activation::None))
}
