//! Parts of an axis, and repetitions of it.

use super::*;

/// Splits a list of sizes or positions into scalars. Those that are known become constants.
pub fn entries(list: &Term) -> Result<Vec<Term>> {
    let known = list.partial_ints()?;
    let computed = list.unstack(0, known.len())?;
    Ok(known
        .into_iter()
        .zip(computed)
        .map(|(known, entry)| known.map_or(entry, |known| list.integer(known)))
        .collect())
}

/// What Python's `start:end:step` keeps of `axis`. The bounds are scalars.
pub fn slice(
    m: &Math,
    x: &Term,
    axis: usize,
    bounds: [Option<Term>; 2],
    step: i64,
) -> Result<Term> {
    let [start, end] = bounds;
    let is_past = |bound: f64| bound * step.signum() as f64 >= i32::MAX.into();
    let start = start.filter(|start| step < 0 || start.number() != Some(0.0));
    let end = end.filter(|end| !end.number().is_some_and(is_past));
    let known = |bound: &Option<Term>| bound.as_ref().map(Term::int).transpose();
    match (known(&start), known(&end)) {
        (Ok(begin), Ok(end)) => m.resolved(&x.slice_axis(axis, Span { begin, end, step })?),
        _ => x.slice_between(axis, [start, end], step, |length| m.size(length)),
    }
}

/// Cuts the axis `dim` into parts of the scalar `sizes`.
pub fn split(m: &Math, x: &Term, dim: i64, sizes: Vec<Term>) -> Result<Vec<Term>> {
    let mut start = index(0);
    let part = |size: Term| {
        let end = start.add(&size.convert(DType::I64)?)?;
        slice(m, x, x.axis(dim)?, [Some(std::mem::replace(&mut start, end.clone())), Some(end)], 1)
    };
    sizes.into_iter().map(part).collect()
}

/// Sliding windows: replaces `axis` with two, for the position of a window and for its taps.
pub fn windows(
    m: &Math,
    x: &Term,
    axis: usize,
    [taps, stride, dilation]: [i64; 3],
) -> Result<Term> {
    let fits = [taps.saturating_add(1), stride, dilation]
        .iter()
        .all(|number| (1..1 << 24).contains(number));
    ensure!(
        fits,
        "a window cannot have {taps} taps, the step {stride} and the dilation {dilation}"
    );
    let length = Term::of_size(DType::I32, x.dims()?[axis]);
    let room = length.sub(&length.integer((taps - 1) * dilation + 1))?;
    let count = m.size(&room.div(&length.integer(stride))?.offset(1.0)?)?;
    let taps = Dim::from_signed(taps);
    if (Dim::from_signed(stride), dilation) == (taps, 1) && count.is_known() {
        let whole = x.slice_axis(axis, Span::at(0, (count * taps).known()?))?;
        return whole.regrouped(axis..axis + 1, &[count, taps]);
    }
    let starts = Term::positions(DType::I32, count, 0, 2)?.scale(stride as f64)?;
    x.gather(&starts.add(&Term::iota(DType::I32, taps)?.scale(dilation as f64)?)?, axis, 0)
}

/// Repeats `x` along each of its last axes, and along new ones before them.
pub fn tile(x: &Term, mut repeats: Vec<Dim>) -> Result<Term> {
    let rank = repeats.len().max(x.rank()?);
    repeats.splice(..0, vec![Dim::ONE; rank - repeats.len()]);
    let mut x = x.regrouped(0..0, &vec![Dim::ONE; rank - x.rank()?])?;
    // An axis at a time, since kernels take few axes.
    for (axis, &count) in repeats.iter().enumerate().rev().filter(|(_, count)| **count != Dim::ONE)
    {
        let mut dims = x.dims()?.to_vec();
        x = if dims[axis] == Dim::ONE {
            dims[axis] = count;
            x.expand(&dims)?
        } else {
            dims.insert(axis, count);
            x.expand_dims(axis as i64)?.expand(&dims)?.merged(axis..axis + 2)?
        };
    }
    Ok(x)
}

/// `x` with its axis `dim`. Without a `dim`, all its elements as a vector.
pub fn along_or_flat(x: &Term, dim: Option<i64>) -> Result<(Term, usize)> {
    match dim {
        Some(dim) => x.along(dim),
        None => Ok((x.flat()?, 0)),
    }
}

/// `ceil(size / count)`: the size of each but the last of `count` parts of the axis `dim`, as a scalar of `i64`.
pub fn chunk_size(x: &Term, dim: i64, count: i64) -> Result<Term> {
    let length = Term::of_size(DType::I32, x.dim(dim)?);
    length.add(&length.integer(count - 1))?.div(&length.integer(count))?.convert(DType::I64)
}
