//! Lowers the primitives that rearrange, broadcast, slice, concatenate and pad.

use tensorkiln_ir::Value;
use tensorkiln_ir::rewrite::{Declined, Lowering, Matched};
use tensorkiln_ir::tensor::{DType, Dim, Span, Tensor, Term};

use super::{Written, add, int32};
use crate::*;

/// `newest`, unless a target is in force. The kernels of every runtime take four axes.
fn max_rank(l: &Lowering, newest: usize) -> usize {
    if crate::target::in_force::is_any(l) { 4 } else { newest }
}

pub(super) fn reshape(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    let input = l.write(x)?;
    let dims = result.dims()?.to_vec();
    if x.dims()? == dims && (build::is_describable(&dims) || !dims.contains(&Dim::UNKNOWN)) {
        return Ok(input);
    }
    if build::is_describable(&dims) {
        let shape = build::shape(l, &dims)?;
        return add(l, Reshape { input, shape }, result);
    }
    if let Some(value) = by_unit_axes(l, input, x.dims()?, &dims)? {
        return Ok(value);
    }
    let shape = if dims.iter().filter(|&&dim| dim == Dim::UNKNOWN).count() == 1 {
        let size = |&dim: &Dim| {
            if dim == Dim::UNKNOWN {
                Tensor::scalar(DType::I32, -1_i64).into()
            } else {
                Term::of_size(DType::I32, dim)
            }
        };
        l.write(&Term::stack(&dims.iter().map(size).collect::<Vec<_>>(), 0)?)?
    } else {
        l.write_sizes(&dims)?
    };
    add(l, Reshape { input, shape }, result)
}

/// Where only axes of size 1 come and go, no op needs to know the other sizes.
fn by_unit_axes(
    l: &mut Lowering,
    mut input: Value,
    from: &[Dim],
    to: &[Dim],
) -> Result<Option<Value>, Declined> {
    let real =
        |dims: &[Dim]| dims.iter().copied().filter(|&dim| dim != Dim::ONE).collect::<Vec<_>>();
    if real(from) != real(to) {
        return Ok(None);
    }
    let mut squeeze_dims = Vec::new();
    let mut added = Vec::new();
    let mut axis = 0;
    for (place, &dim) in to.iter().enumerate() {
        while dim != Dim::ONE && from[axis] == Dim::ONE {
            squeeze_dims.push(axis as i64);
            axis += 1;
        }
        if from.get(axis) == Some(&dim) { axis += 1 } else { added.push(place) }
    }
    squeeze_dims.extend(axis as i64..from.len() as i64);
    if !squeeze_dims.is_empty() {
        input = l.add(Squeeze { input, squeeze_dims })?;
    }
    for place in added {
        let dim = build::axes(l, &[place])?;
        input = l.add(ExpandDims { input, dim })?;
    }
    Ok(Some(input))
}

pub(super) fn transpose(l: &mut Lowering, x: &Term, order: &[usize], result: &Term) -> Written {
    if order.is_sorted() {
        return l.write(x);
    }
    if order.len() <= max_rank(l, Transpose::MAX_RANK) {
        let input = l.write(x)?;
        let perm = build::axes(l, order)?;
        return add(l, Transpose { input, perm }, result);
    }
    // Axes that stay neighbours move as one. If too many are left, one moves at a time.
    let dims = x.dims()?;
    let runs = order.chunk_by(|a, b| a + 1 == *b).collect::<Vec<_>>();
    if runs.len() > max_rank(l, Transpose::MAX_RANK) {
        let mut placed: Vec<usize> = (0..order.len()).collect();
        let moved = order.iter().enumerate().try_fold(x.clone(), |x, (to, axis)| {
            let from = placed.iter().position(|own| own == axis).unwrap_or(to);
            placed[to..=from].rotate_right(1);
            x.move_axis(from, to)
        })?;
        return l.write(&moved);
    }
    let mut sorted = runs.clone();
    sorted.sort();
    let merged: Vec<Dim> =
        sorted.iter().map(|run| Dim::product(&dims[run[0]..][..run.len()])).collect();
    let order: Vec<usize> =
        runs.iter().filter_map(|run| sorted.iter().position(|own| own == run)).collect();
    l.write(&x.reshape(&merged)?.transpose(&order)?.reshape(result.dims()?)?)
}

pub(super) fn broadcast(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    let from = x.dims()?;
    let dims = result.dims()?;
    if dims.strip_suffix(from).is_some_and(|added| added.iter().all(|&dim| dim == Dim::ONE)) {
        return l.write(&x.reshape(dims)?);
    }
    let input = l.write(x)?;
    let shape = l.write_sizes(dims)?;
    add(l, BroadcastTo { input, shape }, result)
}

/// Applies `change` to one axis after another, each as the middle one of three.
pub(super) fn axis_by_axis(
    x: &Term,
    axes: impl Iterator<Item = usize>,
    change: impl Fn(&Term, usize) -> tensorkiln_ir::tensor::Result<Term>,
) -> Result<Term, Declined> {
    let mut x = x.clone();
    for axis in axes {
        let mut dims = x.dims()?.to_vec();
        let changed = change(
            &x.reshape(&[
                Dim::product(&dims[..axis]),
                dims[axis],
                Dim::product(&dims[axis + 1..]),
            ])?,
            axis,
        )?;
        dims[axis] = changed.dim(1)?;
        x = changed.reshape(&dims)?;
    }
    Ok(x)
}

pub(super) fn slice(l: &mut Lowering, x: &Term, spans: &[Span], result: &Term) -> Written {
    let dims = x.dims()?;
    let is_whole = |axis: usize| {
        spans[axis] == Span::ALL
            || spans[axis].step == 1
                && dims[axis].get().is_some_and(|size| spans[axis].resolve(size) == (0, size))
    };
    if (0..spans.len()).all(is_whole) {
        return l.write(x);
    }
    if spans.len() > max_rank(l, Slice::MAX_RANK) {
        let cut = axis_by_axis(x, (0..spans.len()).filter(|&axis| !is_whole(axis)), |x, axis| {
            x.slice_axis(1, spans[axis])
        })?;
        return l.write(&cut);
    }
    let input = l.write(x)?;
    let block = |(span, dim): (&Span, &Dim)| match dim.get() {
        Some(size) if span.step == 1 => Some((span.resolve(size).0, span.resolve(size).1 as i64)),
        _ => (*span == Span::ALL).then_some((0, -1)),
    };
    if let Some((begin, size)) =
        spans.iter().zip(dims).map(block).collect::<Option<(Vec<_>, Vec<_>)>>()
    {
        let begin = build::ints(l, begin)?;
        let size = build::ints(l, size)?;
        return add(l, Slice { input, begin, size }, result);
    }
    let mut bounds = |bound: fn(&Span) -> Option<i64>| {
        let mask = spans
            .iter()
            .enumerate()
            .map(|(axis, span)| i32::from(bound(span).is_none()) << axis)
            .sum();
        build::ints(l, spans.iter().map(|span| bound(span).unwrap_or(0))).map(|list| (list, mask))
    };
    // A bound that is too large for 32 bits stays beyond every axis.
    const FAR: i64 = i32::MAX as i64;
    let (begin, begin_mask) = bounds(|span| Some(span.begin?.clamp(-FAR, FAR)))?;
    let (end, end_mask) = bounds(|span| Some(span.end?.clamp(-FAR, FAR)))?;
    let (strides, _) = bounds(|span| Some(span.step))?;
    add(
        l,
        StridedSlice { begin_mask, end_mask, ..StridedSlice::of(input, [begin, end, strides]) },
        result,
    )
}

pub(super) fn pad(
    l: &mut Lowering,
    x: &Term,
    amounts: &[[usize; 2]],
    filler: &Term,
    result: &Term,
) -> Written {
    let changed = || (0..amounts.len()).filter(|&axis| amounts[axis] != [0, 0]);
    if changed().next().is_none() {
        return l.write(x);
    }
    if x.shape().element_count() == Some(0) {
        return l.write(&filler.broadcast_to(result.dims()?)?);
    }
    if amounts.len() > max_rank(l, Pad::MAX_RANK) {
        let padded =
            axis_by_axis(x, changed(), |x, axis| x.pad(&[[0, 0], amounts[axis], [0, 0]], filler))?;
        return l.write(&padded);
    }
    let input = l.write(x)?;
    let padding = build::paddings(l, amounts)?;
    if filler.tensor().is_ok_and(|known| known.to_bytes().iter().all(|&byte| byte == 0)) {
        return add(l, Pad { input, padding }, result);
    }
    let constant_values = l.write(filler)?;
    add(l, PadV2 { input, padding, constant_values }, result)
}

pub(super) fn concat(l: &mut Lowering, parts: &[Term], axis: usize, result: &Term) -> Written {
    let filled = parts.iter().filter(|part| part.shape().element_count() != Some(0));
    let values = filled.map(|part| l.write(part)).collect::<Result<Vec<_>, _>>()?;
    if values.len() < 2 {
        return values.first().copied().matched();
    }
    add(l, Concatenation::of(values, int32(axis)?), result)
}
