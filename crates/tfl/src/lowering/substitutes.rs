//! Formulas for the kernels that LiteRT has today, but an older or a smaller runtime lacks.

use std::f64::consts::{FRAC_PI_2, PI};

use tensorkiln_ir::require;
use tensorkiln_ir::rewrite::{Declined, Lowering, Matched, Step};
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Dim, Result, Term, Unary};

use super::{Written, add, carriers, layout, write_all};
use crate::kernels::{MAX_JOINED_ON_MICRO, MAX_SUMMED_AXES};
use crate::target::views::lifted;
use crate::{Select, Tile};

/// The greatest exponent that is multiplied out.
const MAX_EXPONENT: f64 = 64.0;
/// The most elements of a scatter that holds every update against every row.
const MAX_PAIRS: usize = 1 << 20;

pub(super) fn write(l: &mut Lowering, step: Step) -> Written {
    let Step { primitive, operands, result, .. } = step;
    let formula = match (primitive, operands) {
        (Primitive::Unary(Unary::Sign), [x]) if x.dtype().is_float() => {
            let rest = x.is_below(0.0)?.select(&x.literal(-1.0), x)?;
            x.is_above(0.0)?.select(&x.literal(1.0), &rest)?
        }
        (Primitive::Binary(Binary::Pow), [x, y]) if x.dtype().is_float() => power(x, y)?,
        (Primitive::Binary(Binary::Atan2), [y, x]) if x.dtype() == DType::F32 => angle(y, x)?,
        (&Primitive::Scatter(p::Scatter(Some(function))), [x, rows, updates]) => {
            scatter(function, [x, rows, updates])?
        }
        (Primitive::Binary(Binary::FloorMod), [x, y]) if x.dtype() == DType::I32 => {
            x.sub(&x.binary(Binary::FloorDiv, y)?.mul(y)?)?
        }
        (Primitive::Binary(Binary::Sub), [x, y]) if x.dtype() == DType::I32 => {
            x.add(&y.mul(&y.integer(-1))?)?
        }
        (Primitive::Reduce(p::Reduce { function, axes }), [x]) if axes.len() > MAX_SUMMED_AXES => {
            let mut axes = axes.clone();
            axes.sort_unstable();
            let mut stages = axes.rchunks(MAX_SUMMED_AXES);
            stages.try_fold(x.clone(), |x, axes| x.reduce(*function, axes, false))?
        }
        (Primitive::Convert(_), [x]) if result.dtype() == DType::Bool => {
            x.compare(Comparison::NotEqual, &x.literal(0.0))?
        }
        (Primitive::Select(_), [condition, x, y]) => return select(l, [condition, x, y], result),
        (Primitive::Broadcast(_), [x]) => {
            return tile(l, x, result).or_else(|_| broadcast_by_axis(l, x, result));
        }
        (&Primitive::Concat(p::Concat(axis)), parts) if parts.len() > MAX_JOINED_ON_MICRO => {
            let join = |parts: &[Term]| Term::concat(parts, axis as i64);
            join(&parts.chunks(MAX_JOINED_ON_MICRO).map(join).collect::<Result<Vec<_>>>()?)?
        }
        (Primitive::Convolution(p::Convolution(windows)), [x, filter]) if windows.len() == 2 => {
            let [.., channels] = x.dims_array::<4>()?;
            let [.., depth, _] = filter.dims_array::<4>()?;
            let groups = channels.divide(depth.known()?)?.known()?;
            require!(groups > 1);
            let parts = x.split_evenly(3, groups)?.into_iter().zip(filter.split_evenly(3, groups)?);
            let parts = parts.map(|(x, filter)| x.convolve(&filter, windows));
            Term::concat(&parts.collect::<Result<Vec<_>>>()?, 3)?
        }
        (Primitive::Binary(_) | Primitive::Comparison(_), [x, y])
            if x.rank()? > 4 && x.shape() == y.shape() =>
        {
            let flat = [Dim::product(x.dims()?)];
            primitive.apply(&[x.reshape(&flat)?, y.reshape(&flat)?])?.reshape(result.dims()?)?
        }
        // Each half of the bits travels as a float.
        (Primitive::Gather(_) | Primitive::Transpose(_), [x, rest @ ..])
            if x.dtype() == DType::I32 =>
        {
            let moved = |half: &Term| {
                let carried = [&[half.convert(DType::F32)?], rest].concat();
                primitive.apply(&carried)?.convert(DType::I32)
            };
            let base = x.integer(1 << 16);
            let high = x.div(&base)?;
            moved(&high)?.mul(&base)?.add(&moved(&x.sub(&high.mul(&base)?)?)?)?
        }
        // Floats hold these exactly, and every kernel that moves elements takes floats.
        (_, [x, ..]) if carriers::only_moves(primitive) && x.dtype().bits() <= 16 => {
            require!(!x.dtype().is_float());
            let data = if matches!(primitive, Primitive::Gather(_)) { 1 } else { operands.len() };
            let mut carried = operands.to_vec();
            for operand in &mut carried[..data] {
                *operand = operand.convert(DType::F32)?;
            }
            primitive.apply(&carried)?.convert(x.dtype())?
        }
        _ => return Err(Declined::NO_MATCH),
    };
    l.write(&formula)
}

/// Only a known exponent or a known positive base settles the sign of the result.
fn power(x: &Term, y: &Term) -> Result<Term, Declined> {
    let number =
        |term: &Term| term.tensor().ok()?.uniform_value().filter(|value| value.is_finite());
    let by_logarithm = || x.unary(Unary::Log)?.mul(y)?.unary(Unary::Exp);
    match number(y) {
        Some(exponent) if exponent.fract() != 0.0 => Ok(by_logarithm()?),
        Some(exponent) => {
            require!((1.0..=MAX_EXPONENT).contains(&exponent.abs()));
            let count = exponent.abs() as u32;
            let mut product = x.clone();
            for bit in (0..count.ilog2()).rev() {
                product = product.square()?;
                if count >> bit & 1 == 1 {
                    product = product.mul(x)?;
                }
            }
            let product = if exponent < 0.0 { x.literal(1.0).div(&product)? } else { product };
            Ok(product.broadcast_to(x.shape().broadcast(y.shape())?.dims()?)?)
        }
        None => {
            require!(number(x).is_some_and(|base| base > 0.0 && base != 1.0));
            Ok(by_logarithm()?)
        }
    }
}

/// The angle of the point, from that of its mirror image in the first octant.
fn angle(y: &Term, x: &Term) -> Result<Term> {
    let number = |value| x.literal(value);
    let rise = y.unary(Unary::Abs)?;
    let run = x.unary(Unary::Abs)?;
    let is_steep = rise.compare(Comparison::Greater, &run)?;
    let ratio = is_steep.select(&run.div(&rise)?, &rise.div(&run)?)?;
    let on_diagonal = run.equals(0.0)?.select(&number(0.0), &number(1.0))?;
    let tangent = rise.compare(Comparison::Equal, &run)?.select(&on_diagonal, &ratio)?;
    // At a quarter of the angle, five terms of the series are exact to the last bit.
    let halved = |t: Term| t.div(&t.square()?.offset(1.0)?.unary(Unary::Sqrt)?.offset(1.0)?);
    let small = halved(halved(tangent)?)?;
    let series = [1.0, -3.0, 5.0, -7.0, 9.0].map(|divisor| 4.0 / divisor);
    let angle = small.square()?.polynomial(&series)?.mul(&small)?;
    // Only its reciprocal shows the sign of a zero.
    let is_negative =
        |term: &Term| term.is_below(0.0)?.or(&number(1.0).div(term)?.is_below(0.0)?);
    let angle = is_steep.select(&number(FRAC_PI_2).sub(&angle)?, &angle)?;
    let angle = is_negative(x)?.select(&number(PI).sub(&angle)?, &angle)?;
    is_negative(y)?.select(&angle.unary(Unary::Neg)?, &angle)
}

fn scatter(function: Binary, [x, rows, updates]: [&Term; 3]) -> Result<Term, Declined> {
    let count = x.dim(0)?;
    let rank = updates.rank()? + 1;
    let pairs = updates.shape().element_count().matched()?.checked_mul(count.known()?);
    require!(pairs.is_some_and(|pairs| pairs <= MAX_PAIRS));
    let targets = rows.convert(DType::I32)?.spread(&[1], rank)?;
    let arrives =
        Term::positions(DType::I32, count, 0, rank)?.compare(Comparison::Equal, &targets)?;
    let arriving = arrives.select(updates, &function.identity(x.dtype())?.into())?;
    Ok(x.binary(function, &arriving.reduce(function, &[1], false)?)?)
}

fn select(l: &mut Lowering, [condition, x, y]: [&Term; 3], result: &Term) -> Written {
    if x.dtype() == DType::Bool {
        return l.write(&condition.and(x)?.or(&condition.unary(Unary::Not)?.and(y)?)?);
    }
    // The first kernel for this does not broadcast.
    let mut unbroadcast = || {
        let dims = result.dims()?;
        let spread = [condition.broadcast_to(dims)?, x.broadcast_to(dims)?, y.broadcast_to(dims)?];
        let [condition, x, y] = write_all(l, spread.each_ref())?;
        add(l, Select { condition, x, y }, result)
    };
    unbroadcast().or_else(|_| {
        require!(x.dtype() == DType::I32);
        let chosen = condition.convert(DType::I32)?;
        l.write(&chosen.mul(x)?.add(&chosen.integer(1).sub(&chosen)?.mul(y)?)?)
    })
}

/// `x` with as many axes as `like`.
fn raised(x: &Term, like: &Term) -> Result<Term> {
    x.reshape(&lifted(x.dims()?, Dim::ONE, like.rank()?))
}

fn tile(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    let x = raised(x, result)?;
    let repeats = |(&from, &to): (&Dim, &Dim)| match from {
        Dim::ONE => Some(to),
        _ => (from == to && to != Dim::UNKNOWN).then_some(Dim::ONE),
    };
    let repeats: Option<Vec<Dim>> = x.dims()?.iter().zip(result.dims()?).map(repeats).collect();
    let input = l.write(&x)?;
    let multiples = l.write_sizes(&repeats.matched()?)?;
    add(l, Tile { input, multiples }, result)
}

fn broadcast_by_axis(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    require!(result.rank()? > 3 && result.shape().sizes().is_some());
    let x = raised(x, result)?;
    let to = result.dims()?;
    let from = x.dims()?;
    let grown =
        layout::axis_by_axis(&x, (0..to.len()).filter(|&at| from[at] != to[at]), |x, at| {
            let [before, _, after] = x.dims_array()?;
            x.broadcast_to(&[before, to[at], after])
        })?;
    l.write(&grown)
}
