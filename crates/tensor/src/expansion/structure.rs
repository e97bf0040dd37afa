//! Reductions, windows and products from slices and elementwise steps.

use crate::primitive::{ArgReduce, Reduce, Slide};
use crate::{Binary, Comparison, Contraction, DType, Dim, Extreme, Result, Span, Term, Window};

fn pairwise(function: Binary) -> impl Fn(&[Term], &[Term]) -> Result<Vec<Term>> {
    move |left, right| Ok(vec![left[0].binary(function, &right[0])?])
}

pub(super) fn reduce(Reduce { function, axes }: &Reduce, x: &Term) -> Result<Term> {
    let identity = [function.identity(x.dtype())?.into()];
    Ok(Term::fold(std::slice::from_ref(x), axes, &identity, &pairwise(*function))?.remove(0))
}

/// The least position that holds the extreme. As in the kernel, a NaN wins only if it comes first.
pub(super) fn arg_reduce(search: &ArgReduce, x: &Term) -> Result<Term> {
    let axis = search.axis;
    let length = x.dims()?[search.axis];
    let function = if search.extreme == Extreme::Max { Binary::Max } else { Binary::Min };
    let positions = Term::positions(DType::I32, length, axis, x.rank()?)?;
    let equals_extreme_of =
        |all: &Term| x.compare(Comparison::Equal, &all.reduce(function, &[axis], true)?);
    let is_extreme = if x.dtype().is_float() {
        let is_nan = x.is_nan()?;
        let numbers = is_nan.select(&function.identity(x.dtype())?.into(), x)?;
        equals_extreme_of(&numbers)?.or(&is_nan.and(&positions.equals(0.0)?)?)?
    } else {
        equals_extreme_of(x)?
    };
    let candidates = is_extreme.select(&positions, &positions.integer(i32::MAX.into()))?;
    candidates.reduce(Binary::Min, &[axis], false)?.convert(search.dtype)
}

pub(super) fn ranking(count: Dim, x: &Term) -> Result<Term> {
    let last = x.axis(-1)?;
    let keys = std::slice::from_ref(x);
    let sorted = Term::sort(keys, last, |a, b| a[0].compare(Comparison::Greater, &b[0]))?;
    sorted[1].slice_axis(last, Span::at(0, count.known()?))
}

pub(super) fn slide(&Slide { function, axis, taps, window }: &Slide, x: &Term) -> Result<Term> {
    let padded = x.padded_for(axis, taps, window, &function.identity(x.dtype())?.into())?;
    Ok(Term::fold_window(&[padded], (axis, taps, window.unpadded()), &pairwise(function))?
        .remove(0))
}

/// Spells out every product, and then sums.
pub(super) fn dot(contraction: &Contraction, x: &Term, y: &Term) -> Result<Term> {
    let mut sides = Vec::new();
    for (side, operand) in [x, y].into_iter().enumerate() {
        let groups = contraction.axes(side, operand.rank()?);
        let sizes = groups.clone().map(|axes| {
            axes.iter().map(|&axis| operand.dims().unwrap_or_default()[axis]).collect::<Vec<_>>()
        });
        sides.push((operand.transpose(&groups.concat())?, sizes));
    }
    let [(x, [batch, rows, summed]), (y, [_, columns, _])] = &sides[..] else { unreachable!() };
    let [count, height, width, depth] =
        [batch, rows, columns, summed].map(|dims| Dim::product(dims));
    let products = x.reshape(&[count, height, Dim::ONE, depth])?.mul(&y.reshape(&[
        count,
        Dim::ONE,
        width,
        depth,
    ])?)?;
    products.reduce(Binary::Add, &[3], false)?.reshape(&[&batch[..], rows, columns].concat())
}

/// A sum over the taps of the first spatial axis. Each is a convolution with that axis in the batch.
pub(super) fn convolve(windows: &[Window], x: &Term, filter: &Term) -> Result<Term> {
    let Some((&window, inner)) = windows.split_first() else {
        let [batch, channels] = x.dims_array()?;
        let [depth, outputs] = filter.dims_array()?;
        let groups = channels.divide(depth.known()?)?;
        let x = x.reshape(&[batch, groups, depth])?;
        let filter = filter.reshape(&[depth, groups, outputs.divide(groups.known()?)?])?;
        let product = x.dot(&filter, Contraction { batch: vec![[1, 1]], summed: vec![[2, 0]] })?;
        return product.transpose(&[1, 0, 2])?.reshape(&[batch, outputs]);
    };
    let dims = x.dims()?;
    let taps = filter.dim(0)?.known()?;
    let padded = x.padded_for(1, taps, window, &x.literal(0.0))?;
    let positions = window.unpadded().positions(padded.dim(1)?, Dim::new(taps))?;
    let term = |tap: usize| {
        let span = window.span_of(tap, taps);
        let images =
            padded.slice_axis(1, span)?.reshape(&[&[dims[0] * positions], &dims[2..]].concat())?;
        images.convolve(&filter.slice_axis(0, Span::at(tap, 1))?.squeeze(&[0])?, inner)
    };
    let sum = (1..taps).try_fold(term(0)?, |sum, tap| sum.add(&term(tap)?))?;
    sum.reshape(&[&[dims[0], positions], &sum.dims()?[1..]].concat())
}

/// Finds the last update of each row, and gathers that.
pub(super) fn replace_rows(x: &Term, rows: &Term, updates: &Term) -> Result<Term> {
    let numbers = Term::iota(DType::I32, updates.dim(0)?)?;
    let last = numbers.integer(-1).broadcast_to(&x.dims()?[..1])?.scatter(
        rows,
        &numbers,
        Some(Binary::Max),
    )?;
    // The rows that keep their contents read an update too, so there must be one.
    let mut spare = vec![[0, 0]; x.rank()?];
    spare[0][1] = usize::from(updates.dim(0)?.get().is_none_or(|count| count == 0));
    let replaced =
        updates.pad(&spare, &updates.literal(0.0))?.gather(&last.max(&last.integer(0))?, 0, 0)?;
    last.is_below(0.0)?.spread(&[0], x.rank()?)?.select(x, &replaced)
}

/// Stretches the block over the whole tensor, and picks it where it belongs.
pub(super) fn dynamic_update_slice(x: &Term, block: &Term, start: &Term) -> Result<Term> {
    let mut stretched = block.clone();
    let mut inside = start.integer(0).equals(0.0)?;
    for (axis, (&size, &length)) in x.dims()?.iter().zip(block.dims()?).enumerate() {
        let first = start.slice_axis(0, Span::at(axis, 1))?.reshape(&[])?.fitted(length, size)?;
        let offsets = Term::iota(first.dtype(), size)?.sub(&first)?;
        let nearest = offsets.fitted(Dim::ONE, length)?;
        stretched = stretched.gather(&nearest, axis, 0)?;
        inside = inside
            .and(&offsets.compare(Comparison::Equal, &nearest)?.spread(&[axis], x.rank()?)?)?;
    }
    inside.select(&stretched, x)
}
