//! Ops that take or replace parts of an axis.

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Exact)];
    #[op(with = Aliases::Always)] Slice "slice"(x, start: Option<Plain>, end: Option<Plain>) { dim: i64 = 0, step: i64 = 1 } =
        slice(m, x, x.axis(dim)?, [start.clone(), end.clone()], step);
    #[op(with = Aliases::Always)] Narrow "narrow"(x, start, length) { dim: i64 } =
        x.slice_from(x.axis(dim)?, &start.wrapped(x.dim(dim)?)?, m.size(length)?);
    #[op(with = Aliases::Always)] Select "select"(x, index) { dim: i64 } = {
        let axis = x.axis(dim)?;
        let index = index.wrapped(x.dim(dim)?)?;
        match index.sizes().as_deref() {
            Ok(&[at]) if x.dim(dim)?.is_known() => x.slice_axis(axis, Span::at(at, 1))?.squeeze(&[dim]),
            _ => x.gather(&index, axis, 0),
        }
    };
    #[op(with = Aliases::Always)] Unbind "unbind"(x) { dim: i64 = 0 } = {
        ensure!(m.result_count() == 0 || x.dim(dim)? == Dim::new(m.result_count()), "each position needs a result");
        x.unstack(dim, x.dim(dim)?.known()?)
    };
    /// `split_size` is one size for all parts, or a size for each.
    #[op(with = Aliases::Always)] Split "split"(x, split_size) { dim: i64 = 0 } = {
        let sizes = match split_size.rank()? {
            0 => vec![split_size.clone(); m.result_count()],
            _ => entries(split_size)?,
        };
        split(m, x, dim, sizes)
    };
    #[op(with = Aliases::Always)] Chunk "chunk"(x) { chunks: i64, dim: i64 = 0 } = {
        ensure!((1..=i32::MAX.into()).contains(&chunks), "there cannot be {chunks} chunks");
        split(m, x, dim, vec![chunk_size(x, dim, chunks)?; m.result_count()])
    };
    /// `indices` lists the places to cut at, or is the number of parts.
    #[op(with = Aliases::Always)] TensorSplit "tensor_split"(x, indices) { dim: i64 = 0 } = tensor_split(m, x, indices, dim);
    #[op(with = Aliases::Always)] Hsplit "hsplit"(x, indices) = tensor_split(m, x, indices, i64::from(x.rank()? > 1));
    #[op(with = Aliases::Always)] Unfold "unfold"(x) { dimension: i64, size: i64, step: i64 } = {
        let (vector, axis) = x.along(dimension)?;
        let windows = windows(m, &vector, axis, [size, step, 1])?;
        if x.rank()? == 0 { windows.flat() } else { windows.move_axis(axis + 1, x.rank()?) }
    };
    Flip "flip"(x) { dims: Ints } = if x.rank()? == 0 { Ok(x.clone()) } else { x.reverse(&x.axes(&dims)?) };
    Rot90 "rot90"(x) { k: i64 = 1, dims: Vec<i64> = vec![0, 1] } = {
        let &[first, second] = &dims[..] else { return unsupported("a rotation in other than two axes") };
        (0..k.rem_euclid(4)).try_fold(x.clone(), |x, _| x.reverse(&[x.axis(second)?])?.swapped(first, second))
    };
    Roll "roll"(x, shifts) { dims: Ints = Ints::default() } = {
        let shifts = entries(&shifts.flat()?)?;
        match (&shifts[..], dims.is_empty()) {
            ([shift], true) => roll(m, &x.flat()?, 0, shift)?.reshape(x.dims()?),
            _ => dims.iter().zip(&shifts).try_fold(x.clone(), |x, (&dim, shift)| roll(m, &x, x.axis(dim)?, shift)),
        }
    };
    SliceScatter "slice_scatter"(x, src, start: Option<Plain>, end: Option<Plain>) { dim: i64 = 0, step: i64 = 1 } = {
        let axis = x.axis(dim)?;
        let src = src.convert(x.dtype())?;
        let size = x.size(axis)?;
        let first = start.clone().unwrap_or(index(0)).wrapped(x.dim(dim)?)?.max(&index(0))?;
        let first = if first.number() == Some(0.0) { first } else { first.min(&size)? };
        if step == 1 {
            replace(x, axis, &first, &src)
        } else {
            let rows = Term::iota(DType::I64, src.dim(dim)?)?.mul(&index(step))?.add(&first)?;
            x.move_axis(axis, 0)?.scatter(&rows, &src.move_axis(axis, 0)?, None)?.move_axis(0, axis)
        }
    };
    SelectScatter "select_scatter"(x, src, index) { dim: i64 } = {
        let axis = x.axis(dim)?;
        replace(x, axis, &index.wrapped(x.dim(dim)?)?, &src.convert(x.dtype())?.expand_dims(axis as i64)?)
    };
}

fn tensor_split(m: &Math, x: &Term, indices: &Term, dim: i64) -> Result<Vec<Term>> {
    if indices.rank()? == 0 {
        let count = m.result_count().max(1);
        let length = x.dim(dim)?.known()?;
        let size = |at| index((length / count + usize::from(at < length % count)) as i64);
        return split(m, x, dim, (0..count).map(size).collect());
    }
    let cuts = entries(indices)?.into_iter().map(Some);
    let bounds = Vec::from_iter([None].into_iter().chain(cuts).chain([None]));
    bounds
        .windows(2)
        .map(|pair| slice(m, x, x.axis(dim)?, [pair[0].clone(), pair[1].clone()], 1))
        .collect()
}

pub(super) fn roll(m: &Math, x: &Term, axis: usize, shift: &Term) -> Result<Term> {
    let cut = shift.neg()?.binary(Binary::FloorMod, &x.size(axis)?.max(&index(1))?)?;
    let tail = slice(m, x, axis, [Some(cut.clone()), None], 1)?;
    Term::concat(&[tail, slice(m, x, axis, [None, Some(cut)], 1)?], axis as i64)?
        .with_shape(x.shape())
}

/// `x` with `block` from the position `first` of an axis on.
fn replace(x: &Term, axis: usize, first: &Term, block: &Term) -> Result<Term> {
    let sizes = [x, block].map(|whole| whole.dim(axis as i64).and_then(Dim::known));
    if let (Ok(&[first]), [Ok(size), Ok(length)]) = (first.sizes().as_deref(), sizes) {
        let rest = size.checked_sub(first.saturating_add(length));
        let rest = rest.ok_or_else(|| {
            Error::Invalid(format!("{length} elements do not fit from {first} on"))
        })?;
        let before = x.slice_axis(axis, Span::at(0, first))?;
        let after = x.slice_axis(axis, Span::at(first + length, rest))?;
        let parts = [(first, before), (1, block.clone()), (rest, after)]
            .into_iter()
            .filter(|part| part.0 > 0);
        return Term::concat(&Vec::from_iter(parts.map(|part| part.1)), axis as i64);
    }
    let first = first.convert(DType::I32)?;
    let corner = first.flat()?.pad(&[[axis, x.rank()? - 1 - axis]], &first.integer(0))?;
    x.dynamic_update_slice(block, &corner)
}
