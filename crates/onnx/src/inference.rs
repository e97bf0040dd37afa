//! Type inference that follows unknown sizes as symbols. Exporters spell out shape arithmetic, in which sizes cancel:
//! a reshape of `[batch, length, 768]` to `[batch, length, -1, 64]` has 12 heads.

use std::iter::zip;

use tensorkiln_ir::sizes::{Polynomial, Sizes, lengths, listed};
use tensorkiln_ir::tensor::{self, DType, Dim, Error, Result, Tensor, Term};
use tensorkiln_ir::{Constants, Ir, OpId, Traits, Type, Value, ops};

use crate::*;

/// What is known of the values of the ops that have been visited.
#[derive(Default)]
pub struct Inference {
    pub(crate) sizes: Sizes,
    /// The small results of which all elements are known.
    known: Constants,
}

impl Inference {
    /// What is known of `value`.
    pub fn term(&mut self, ir: &Ir, value: Value) -> Result<Term> {
        if let Some(known) = ir.constant(value).or(self.known.get(&value)) {
            return Ok(known.clone().into());
        }
        let declared = ir.ty(value).term()?;
        let Some(elements) = self.sizes.elements(ir, value) else { return Ok(declared) };
        let known = Vec::from_iter(elements.iter().map(Polynomial::constant));
        Term::from_ints(declared.dtype(), &known).reshape(declared.dims()?)
    }

    /// Refines the types of the results of `op`, whose operands' ops must have come first. It fails if the op cannot
    /// run on any operands of their types.
    pub fn visit(&mut self, ir: &mut Ir, op: OpId) -> Result<()> {
        let results = ir.results(op).to_vec();
        let terms = match ir.evaluate(op, |operand| self.term(ir, operand)) {
            Err(error @ Error::Invalid(_)) => return Err(error),
            _ if ir.has(op, Traits::CONSTANT) => return Ok(()),
            terms => terms.unwrap_or_default(),
        };
        for (&result, term) in zip(&results, &terms) {
            refine(ir, result, term.shape().clone());
        }
        if results
            .iter()
            .any(|&result| ir.ty(result).shape().is_some_and(|shape| shape.sizes().is_none()))
        {
            for (&result, found) in zip(&results, self.shapes(ir, op).unwrap_or_default()) {
                let size = |size: &Option<Polynomial>| {
                    size.as_ref()
                        .and_then(Polynomial::constant)
                        .map_or(Dim::UNKNOWN, Dim::from_signed)
                };
                // An empty list also stands for an unknown rank.
                if !found.is_empty() {
                    refine(ir, result, tensor::Shape::new(found.iter().map(size)));
                }
                self.sizes.describe(ir, result, &found);
            }
        }
        let mut lists = self.elements(ir, op).unwrap_or_default().into_iter();
        for (at, &result) in results.iter().enumerate() {
            self.record(ir, result, terms.get(at), lists.next());
        }
        if let Some(truths) = self.compared(ir, op) {
            self.known.insert(results[0], truths);
        }
        Ok(())
    }

    fn record(
        &mut self,
        ir: &Ir,
        result: Value,
        term: Option<&Term>,
        list: Option<Vec<Option<Polynomial>>>,
    ) {
        let Some(count) = listed(ir, result) else {
            let known = term
                .and_then(|term| term.tensor().ok())
                .filter(|known| known.len() <= Term::MAX_PARTIAL);
            self.known.extend(known.map(|known| (result, known.computed())));
            return;
        };
        let mut list = list.unwrap_or_default();
        list.resize(count, None);
        for (element, known) in
            zip(&mut list, term.and_then(|term| term.partial_ints().ok()).unwrap_or_default())
        {
            *element = known.map(Polynomial::from).or(element.take());
        }
        self.sizes.list(ir, result, list);
    }

    fn shapes(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Vec<Option<Polynomial>>>> {
        let mut found = self.sizes.by_definition(ir, op).unwrap_or_default();
        if let Some(own) = self.shape(ir, op) {
            let defined = found
                .pop()
                .filter(|defined| defined.len() == own.len())
                .unwrap_or(vec![None; own.len()]);
            found = vec![zip(own, defined).map(|(own, defined)| own.or(defined)).collect()];
        }
        Some(found)
    }

    /// The sizes that shape rules do not carry through: those that are listed, broadcast or summed.
    fn shape(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Option<Polynomial>>> {
        let sizes = &mut self.sizes;
        let is = |size: &Polynomial, number: i64| size.constant() == Some(number);
        if let Some(Reshape { x, shape, allowzero }) = ir.get(op) {
            let mut wanted = sizes.elements(ir, shape)?;
            for (axis, size) in
                wanted.iter_mut().enumerate().filter(|(_, size)| !allowzero && is(size, 0))
            {
                *size = sizes.shape(ir, x)?.get(axis)?.clone();
            }
            Some(lengths(sizes.reshaped(ir, x, wanted)))
        } else if let Some(Expand { x, shape }) = ir.get(op) {
            let own = sizes.shape(ir, x)?;
            let wanted = sizes.elements(ir, shape)?;
            Some(sizes.broadcast(&[&own, &wanted]).into_iter().map(Some).collect())
        } else if let Some(MatMul { a, b }) = ir.get(op) {
            Some(lengths(sizes.batch_product(ir, [(a, false), (b, false)])?))
        } else if ir.has(op, Traits::ELEMENTWISE) {
            Some(sizes.elementwise(ir, op)?.into_iter().map(Some).collect())
        } else if ir.is_any(op, ops![ConstantOfShape, Uniform, Normal]) {
            Some(sizes.elements(ir, ir.operands(op)[0])?.into_iter().map(Some).collect())
        } else if let Some(Range { start, limit, delta }) = ir.get(op) {
            let counts_up = is(sizes.elements(ir, start)?.first()?, 0)
                && is(sizes.elements(ir, delta)?.first()?, 1);
            Some(lengths(sizes.elements(ir, limit).filter(|_| counts_up)?))
        } else if let Some(Concat { inputs, axis }) = ir.get(op) {
            let axis = ir.ty(ir.result(op)).term().ok()?.axis(axis).ok()?;
            let mut shape = vec![None; ir.ty(ir.result(op)).shape()?.rank()?];
            shape[axis] = inputs.iter().try_fold(Polynomial::from(0), |sum, &part| {
                sum.plus(sizes.shape(ir, part)?.get(axis)?)
            });
            Some(shape)
        } else if let Some(Pad { x, pads, axes: None, .. }) = ir.get(op) {
            let own = sizes.shape(ir, x)?;
            let amounts = sizes.elements(ir, pads)?;
            let padded = |(axis, size): (usize, &Polynomial)| {
                size.plus(amounts.get(axis)?)?.plus(amounts.get(own.len() + axis)?)
            };
            Some(own.iter().enumerate().map(padded).collect())
        } else {
            None
        }
    }

    /// The polynomial of each element of each result, if those are short lists of integers.
    fn elements(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Vec<Option<Polynomial>>>> {
        let (&first, _) = ir
            .operands(op)
            .split_first()
            .filter(|_| ir.results(op).iter().all(|&result| listed(ir, result).is_some()))?;
        let all = |list: Vec<Polynomial>| Vec::from_iter(list.into_iter().map(Some));
        if let Some(data) = moved_operands(ir, op) {
            return Some(self.sizes.moved(ir, op, data)?.into_iter().map(all).collect());
        }
        let sizes = &mut self.sizes;
        Some(vec![if let Some(query) = ir.get::<Shape>(op) {
            let shape = sizes.shape(ir, first)?;
            all(shape[query.axes(shape.len())].to_vec())
        } else if ir.is::<Size>(op) {
            vec![Polynomial::product(&sizes.shape(ir, first)?)]
        } else if ir.is::<ReduceProd>(op) && listed(ir, ir.result(op)) == Some(1) {
            vec![Polynomial::product(&sizes.elements(ir, first)?)]
        } else if ir.is::<Cast>(op) {
            let widens = ir.ty(ir.result(op)).dtype() == Some(DType::I64);
            if widens {
                all(sizes.elements(ir, first)?)
            } else {
                lengths(sizes.elements(ir, first)?)
            }
        } else if let Some(Where { condition, x, y }) = ir.get(op) {
            let truths = ir.constant(condition).or(self.known.get(&condition))?.to_vec::<i64>();
            let x = sizes.elements(ir, x)?;
            let y = sizes.elements(ir, y)?;
            let count = listed(ir, ir.result(op))
                .filter(|_| ir.ty(ir.result(op)).shape().and_then(tensor::Shape::rank) < Some(2))?;
            let pick = |at: usize| {
                if truths[at % truths.len()] == 0 { &y[at % y.len()] } else { &x[at % x.len()] }
            };
            all((0..count).map(pick).cloned().collect())
        } else {
            let functions: [(_, fn(&_, &_) -> _); _] = [
                (ir.is::<Add>(op), Polynomial::plus),
                (ir.is::<Sub>(op), Polynomial::minus),
                (ir.is::<Mul>(op), Polynomial::times),
                (ir.is::<Div>(op), Polynomial::over),
            ];
            sizes.combined(ir, op, functions.into_iter().find(|&(is_this, _)| is_this)?.1)?
        }])
    }

    /// The result of an [`Equal`] on sizes, if it follows from their polynomials. Exporters compare sizes with -1.
    fn compared(&mut self, ir: &Ir, op: OpId) -> Option<Tensor> {
        let Equal { a, b } = ir.get(op)?;
        let a = self.sizes.elements(ir, a)?;
        let b = self.sizes.elements(ir, b)?;
        let shape = ir.ty(ir.result(op)).shape()?.sizes().filter(|sizes| sizes.len() < 2)?;
        let exceeds =
            |a: &Polynomial, b: &Polynomial| Some(a.minus(b)?.minus(&1.into())?.is_length());
        let equal = |(a, b): (&Polynomial, &Polynomial)| {
            (a == b || exceeds(a, b)? || exceeds(b, a)?).then_some(i64::from(a == b))
        };
        let pairs = zip(a.iter().cycle(), b.iter().cycle()).take(shape.iter().product());
        Tensor::from_values(DType::Bool, &shape, pairs.map(equal).collect::<Option<_>>()?).ok()
    }
}

/// The operands whose elements `op` only moves, if it does nothing else.
pub(crate) fn moved_operands(ir: &Ir, op: OpId) -> Option<&[Value]> {
    match ir.is_any(
        op,
        ops![Gather, Slice, Split, Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Expand, Tile],
    ) {
        true => ir.operands(op).get(..1),
        false => ir.is::<Concat>(op).then(|| ir.operands(op)),
    }
}

fn refine(ir: &mut Ir, value: Value, shape: tensor::Shape) {
    let declared = ir.ty(value);
    let ty = Type::tensor(shape.without_symbols(), declared.element()).unify(declared);
    if let Some(ty) = ty.filter(|&ty| ty != declared) {
        ir.refine_type(value, ty, &DIALECT, Ir::accepts_refinement);
    }
}
