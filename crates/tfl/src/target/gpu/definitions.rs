//! Replaces an op by its definition, in the primitives that the delegate has.

use tensorkiln_ir::rewrite::{Declined, Lowering, LoweringTarget, Rewrite, Rewriter, Rule, Step};
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{
    self, Binary, Comparison, DType, Dim, Extreme, Span, Tensor, Term, Unary, ensure,
};
use tensorkiln_ir::{OpId, Traits, Value, require, rules};

use super::forms::is_filler;
use super::kernels::{Unsupported, check, has_kernel};
use crate::target::in_force::only_adding;
use crate::{BroadcastTo, TARGET};

/// A constant that the file would spell out may not take more.
const MAX_PRECOMPUTED_BYTES: usize = 64 << 20;

/// Like [`TARGET`], without the kernels that only the CPU has. It leaves axes to the other rules.
pub(super) static GPU: LoweringTarget = LoweringTarget {
    dialect: &crate::DIALECT,
    step,
    size: |rw, x, axis| (TARGET.size)(rw, x, axis),
};

pub(super) fn rules() -> Vec<Rule> {
    rules![precompute, replace_by_definition]
}

fn is_all_constant(rw: &Rewriter, op: OpId) -> bool {
    rw.operands(op)
        .iter()
        .all(|&operand| rw.constant(operand).is_some() || rw.ty(operand).is_none())
}

/// An op of constants becomes its result. Constant folding leaves the ops that grow a constant, but the delegate runs
/// none without an input.
fn precompute(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.has(op, Traits::PURE) && is_all_constant(rw, op) && check(rw, op).is_err());
    let mut values = rw.operands(op).iter().chain(rw.results(op));
    require!(values.all(|&value| rw.ty(value).quantization().is_none()));
    let terms = rw.evaluate(op, |operand| rw.term(operand))?;
    let is_affordable =
        |term: &Term| term.tensor().is_ok_and(|tensor| tensor.byte_len() <= MAX_PRECOMPUTED_BYTES);
    require!(terms.iter().all(is_affordable));
    let constants = terms.iter().map(|term| rw.add_known(term)).collect::<Result<Vec<_>, _>>()?;
    rw.replace_all(&constants)
}

/// An op that the delegate lacks becomes its definition, if the delegate has a kernel for each op of that.
fn replace_by_definition(rw: &mut Rewriter, Unsupported(op): Unsupported<OpId>) -> Rewrite {
    require!(rw.has(op, Traits::PURE) && !is_all_constant(rw, op));
    let is_progress = |rw: &Rewriter, new: OpId| {
        let is_same = rw.def(new) == rw.def(op) && check(rw, new) == check(rw, op);
        let can_fit = has_kernel(rw, new) || rw.is::<BroadcastTo>(new) || is_all_constant(rw, new);
        can_fit && !is_same
    };
    only_adding(rw, |rw| Lowering::new(rw, &GPU).replace_by_definition(), is_progress)
}

/// Lowers a primitive. One that is declined gets expanded into simpler ones.
fn step(l: &mut Lowering, step: Step) -> Result<Value, Declined> {
    let is_expanded = match (step.primitive, step.operands) {
        (Primitive::DynamicUpdateSlice(_), _) => true,
        (Primitive::Convolution(p::Convolution(windows)), _) => windows.len() > 2,
        (Primitive::Contraction(axes), [x, y]) => {
            !axes.batch.is_empty() && (l.is_constant(x) || l.is_constant(y))
        }
        (
            Primitive::Unary(Unary::Abs) | Primitive::Binary(Binary::Pow) | Primitive::Slide(_),
            [x, ..],
        ) => x.dtype() == DType::I32,
        _ => false,
    };
    require!(!is_expanded);
    if let (Primitive::Binary(Binary::And | Binary::Min), [x, y]) = (step.primitive, step.operands)
        && x.dtype() == DType::Bool
        && (l.is_constant(x) || l.is_constant(y))
    {
        let product = x.convert(DType::F32)?.mul(&y.convert(DType::F32)?)?;
        return l.write(&product.convert(DType::Bool)?);
    }
    match detour(step)? {
        Some(term) => l.write(&term),
        None => (TARGET.step)(l, step),
    }
}

/// The same result from other primitives, if the delegate lacks this one.
fn detour(Step { primitive, operands, result, .. }: Step) -> tensor::Result<Option<Term>> {
    let float = |x: &Term| x.convert(DType::F32);
    let term = match (primitive, operands) {
        (Primitive::Unary(Unary::Ceil), [x]) => {
            x.unary(Unary::Neg)?.unary(Unary::Floor)?.unary(Unary::Neg)
        }
        (Primitive::Unary(Unary::Round), [x]) => nearest_even(x),
        (Primitive::Unary(Unary::Not), [x]) if x.dtype() == DType::Bool => float(x)?.equals(0.0),
        (Primitive::Binary(Binary::Or | Binary::Max), [x, y]) if x.dtype() == DType::Bool => {
            float(x)?.add(&float(y)?)?.convert(DType::Bool)
        }
        (Primitive::Binary(Binary::Xor), [x, y]) if x.dtype() == DType::Bool => {
            x.compare(Comparison::NotEqual, y)
        }
        (Primitive::Comparison(_), [x, y]) if x.dtype() == DType::Bool => {
            primitive.apply(&[float(x)?, float(y)?])
        }
        (Primitive::ArgReduce(search), [x]) => first_extreme(x, search)?.convert(result.dtype()),
        (Primitive::Reduce(reduce), [x]) if x.dtype() == DType::Bool => {
            let all = matches!(reduce.function, Binary::And | Binary::Min);
            let any = matches!(reduce.function, Binary::Or | Binary::Max);
            if !all && !any {
                return Ok(None);
            }
            let extreme = if all { Binary::Min } else { Binary::Max };
            float(x)?.reduce(extreme, &reduce.axes, false)?.convert(DType::Bool)
        }
        (Primitive::Convert(_), [x])
            if [[DType::Bool, DType::I32], [DType::I32, DType::Bool]]
                .contains(&[x.dtype(), result.dtype()]) =>
        {
            float(x)?.convert(result.dtype())
        }
        (Primitive::Select(_), [condition, x, y]) if x.dtype() == DType::Bool => {
            condition.select(&float(x)?, &float(y)?)?.convert(DType::Bool)
        }
        // Floats would round the larger integers.
        (Primitive::Select(_), [condition, x, y]) if x.dtype() == DType::I32 => {
            let weight = condition.convert(DType::I32)?;
            x.mul(&weight)?.add(&y.mul(&weight.integer(1).sub(&weight)?)?)
        }
        (Primitive::Pad(p::Pad(amounts)), [x, filler]) if !filler.tensor().is_ok_and(is_filler) => {
            pad_by_joining(x, amounts, filler)
        }
        (Primitive::Slice(p::Slice(spans)), [x]) if spans.iter().any(|span| span.step < 0) => {
            slice_by_gathering(x, spans)
        }
        (Primitive::Slice(p::Slice(spans)), [x])
            if x.dtype() == DType::Bool && spans.iter().any(|span| span.step > 1) =>
        {
            float(x)?.slice(spans)?.convert(DType::Bool)
        }
        (Primitive::Gather(gather), [x, indices]) if x.dtype() == DType::Bool => {
            float(x)?.gather(indices, gather.axis, gather.batch_axes)?.convert(DType::Bool)
        }
        // An index that is valid fits in 32 bits.
        (Primitive::Gather(gather), [x, indices]) if indices.dtype() == DType::I64 => {
            x.gather(&indices.convert(DType::I32)?, gather.axis, gather.batch_axes)
        }
        (Primitive::Gather(gather), [x, indices]) if gather.batch_axes > 0 => {
            gather_rows(x, indices, gather)?.reshape(result.dims()?)
        }
        _ => return Ok(None),
    };
    term.map(Some)
}

/// Rounds halves to the even neighbour. The distance to the floor is exact wherever it is near a half.
fn nearest_even(x: &Term) -> tensor::Result<Term> {
    let below = x.unary(Unary::Floor)?;
    let rest = x.sub(&below)?;
    let half = x.literal(0.5);
    let parity = below.sub(&below.scale(0.5)?.unary(Unary::Floor)?.scale(2.0)?)?;
    let is_past = rest.compare(Comparison::Greater, &half)?.convert(x.dtype())?;
    below.add(&rest.equals(0.5)?.select(&parity, &is_past)?)
}

/// The position of the first extreme along an axis, counted in floats.
fn first_extreme(x: &Term, search: &p::ArgReduce) -> tensor::Result<Term> {
    let axis = search.axis;
    let length = x.dims()?[search.axis];
    ensure!(length.known()? <= 1 << f32::MANTISSA_DIGITS, "the axis is too long");
    let function = if search.extreme == Extreme::Max { Binary::Max } else { Binary::Min };
    let x = if x.dtype() == DType::Bool { x.convert(DType::F32)? } else { x.clone() };
    let is_extreme = x.compare(Comparison::Equal, &x.reduce(function, &[axis], true)?)?;
    let positions = Term::positions(DType::F32, length, axis, x.rank()?)?;
    let last = positions.literal(length.signed() as f64 - 1.0);
    is_extreme.select(&positions, &last)?.reduce(Binary::Min, &[axis], false)
}

fn pad_by_joining(x: &Term, amounts: &[[usize; 2]], filler: &Term) -> tensor::Result<Term> {
    amounts.iter().enumerate().try_fold(x.clone(), |x, (axis, &[before, after])| {
        let margin = |amount| {
            let mut dims = x.dims()?.to_vec();
            dims[axis] = Dim::new(amount);
            filler.broadcast_to(&dims)
        };
        Term::concat(&[margin(before)?, x.clone(), margin(after)?], axis as i64)
    })
}

fn slice_by_gathering(x: &Term, spans: &[Span]) -> tensor::Result<Term> {
    let forward = spans.iter().map(|&span| if span.step < 0 { Span::ALL } else { span });
    let mut backward = spans.iter().enumerate().filter(|(_, span)| span.step < 0);
    backward.try_fold(x.slice(&Vec::from_iter(forward))?, |x, (axis, span)| {
        let (first, count) = span.resolve(x.dims()?[axis].known()?);
        let positions = (0..count as i64).map(|at| first + at * span.step).collect();
        x.gather(&Tensor::vector(DType::I32, positions).into(), axis, 0)
    })
}

/// Gathers from one table that holds all of the batch, one after another.
fn gather_rows(x: &Term, indices: &Term, gather: &p::Gather) -> tensor::Result<Term> {
    let (before, rest) = x.dims()?.split_at(gather.axis);
    let tables = Dim::product(before);
    let batch = Dim::product(&before[..gather.batch_axes]);
    let starts = Term::iota(DType::I32, tables)?.mul(&Term::of_size(DType::I32, rest[0]))?;
    let starts = starts.reshape(&[batch, Dim::product(&before[gather.batch_axes..]), Dim::ONE])?;
    let picks = Dim::product(&indices.dims()?[gather.batch_axes..]);
    let rows = indices.to_index()?.reshape(&[batch, Dim::ONE, picks])?.add(&starts)?;
    x.reshape(&[tables * rest[0], Dim::product(&rest[1..])])?.gather(&rows, 0, 0)
}
