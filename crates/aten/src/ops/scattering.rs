//! Ops that write or add at given places.

use super::indexing::Places;
use super::prelude::*;
use super::views::{fitted, strided_positions};

const SUM: Option<Combination> = Some(Combination::By(Binary::Add));

operators! { OPS, "aten.", op, m, #[op(pure)];
    Scatter "scatter"(x: Num, index, src: Num) { dim: i64, reduce: Option<Combination>, include_self: bool = true } = {
        let (whole, axis) = x.along(dim)?;
        let index = index.along(0)?.0;
        let dims = index.dims()?;
        if dims.contains(&Dim::new(0)) {
            return Ok(x.clone().into());
        }
        let updates = if src.rank()? == 0 { src.expand(dims)? } else { leading_block(src, dims, None)? };
        let rows = flat_positions(m, &whole, &index, axis)?;
        scatter_reduce(&x.flat()?, &rows, &updates.flat()?, reduce, include_self)?.reshape(x.dims()?)
    };
    /// `index_copy`, `index_fill`, `index_add` and `index_reduce`.
    IndexReduce "index_reduce"(x: Num, index, source: Num, alpha: Option<Num>) {
        dim: i64, reduce: Option<Combination>, include_self: bool = true
    } = {
        let (whole, axis) = x.along(dim)?;
        let size = whole.dims()?[axis];
        let rows = m.checked(&index.flat()?.wrapped(size)?, size)?;
        let mut dims = whole.dims()?.to_vec();
        dims[axis] = rows.dim(0)?;
        let updates = source.times(alpha)?.expand(&dims)?.move_axis(axis, 0)?;
        scatter_reduce(&whole.move_axis(axis, 0)?, &rows, &updates, reduce, include_self)?.move_axis(0, axis)?.ranked_like(x)
    };
    IndexPut "index_put"(x: Num, indices: Vec<Plain>, values: Num) { indices_at: Option<Ints>, accumulate: bool = false } =
        match &indices[..] {
            [mask] if mask.dtype() == DType::Bool && values.shape().element_count() == Some(1) => {
                let first = indices_at.as_ref().and_then(|places| places.first()).map_or(Ok(0), |&place| x.axis(place))?;
                let mask = mask.spread(&Vec::from_iter(first..first + mask.rank()?), x.rank()?)?;
                let value = values.reshape(&[])?;
                mask.select(&if accumulate { x.add(&value)? } else { value }, x)
            }
            _ => index_put(x, &Places::of(m, x, indices, indices_at.as_deref())?, values, accumulate),
        };
    Put "put"(x: Num, index, source: Num) { accumulate: bool = false } = {
        let size = x.flat()?.dim(0)?;
        let rows = m.checked(&index.flat()?.wrapped(size)?, size)?;
        scatter_reduce(&x.flat()?, &rows, &source.flat()?, SUM.filter(|_| accumulate), true)?.reshape(x.dims()?)
    };
    /// `x` is the storage, in its own order.
    AsStridedScatter "as_strided_scatter"(x, src, size, stride, storage_offset: Option<Plain>) = {
        let rows = strided_positions(size, stride, storage_offset)?.flat()?;
        x.flat()?.scatter(&rows, &src.convert(x.dtype())?.flat()?, None)?.reshape(x.dims()?)
    };
    MaxUnpool "max_unpool"(x, indices, output_size) = {
        let sizes = output_size.to_dims()?;
        let first = x.axis(-(sizes.len() as i64))?;
        let planes = Dim::product(&x.dims()?[..first]);
        let area = Dim::product(&sizes);
        let starts = Term::positions(DType::I64, planes, 0, 2)?.mul(&Term::of_size(DType::I64, area))?;
        let rows = m.checked(indices, area)?.merged(first..x.rank()?)?.merged(0..first)?.add(&starts)?.flat()?;
        let table = x.literal(0.0).broadcast_to(&[planes * area])?;
        table.scatter(&rows, &x.flat()?, None)?.reshape(&[&x.dims()?[..first], &sizes].concat())
    };
    Bincount "bincount"(x, weights: Option<Wide>, minlength: Option<Plain>) = {
        let needed = x.convert(DType::I64)?.reduce(Binary::Max, &[0], false)?.max(&index(-1))?.offset(1.0)?;
        let length = m.size(&needed.max(minlength.as_ref().unwrap_or(&index(0)))?)?;
        bincount(&x.to_index()?, weights, length)
    };
    Histc "histc"(x: Wide) { bins: i64 = 100, min: Real = Real(0.0), max: Real = Real(0.0) } =
        histogram(x, &None, bins, (min != max).then_some([min.0, max.0]), 1.0).map(|[counts, _]| counts);
    Histogram "histogram"(x: Wide, weight: Option<Wide>) { bins: i64 = 100, range: Option<Vec<Real>>, density: bool = false } = {
        let range = range.and_then(|range| Some([range.first()?.0, range.get(1)?.0]));
        let [counts, edges] = histogram(x, weight, bins, range, 0.5)?;
        let width = edges.slice_axis(0, Span::at(1, 1))?.sub(&edges.slice_axis(0, Span::at(0, 1))?)?;
        Ok([if density { counts.div(&counts.sum(&[0], false)?.mul(&width)?)? } else { counts }, edges])
    };
    EmbeddingBag "embedding_bag"(weight: Num, indices, offsets, per_sample_weights: Option<Num>) {
        mode: i64 = 0, include_last_offset: bool = false, padding_idx: Option<i64>
    } = {
        let count = m.size(&offsets.size(0)?.offset(-f64::from(include_last_offset))?)?;
        // Each bag starts where the sum of the marks grows.
        let marks = bincount(&offsets.to_index()?, &None, m.size(&indices.size(0)?.offset(1.0)?)?)?;
        let bags = running_sum(&marks, 0)?.slice_from(0, &index(0), indices.dim(0)?)?.offset(-1.0)?;
        let mut is_left_out = bags.compare(Comparison::GreaterEqual, &Term::of_size(DType::I32, count))?;
        if let Some(padding) = padding_idx {
            let row = index(padding).wrapped(weight.dim(0)?)?.convert(indices.dtype())?;
            is_left_out = is_left_out.or(&indices.compare(Comparison::Equal, &row)?)?;
        }
        let factors = per_sample_weights.as_ref().map(|factors| factors.expand_dims(1)).transpose()?;
        let zeros = weight.literal(0.0).broadcast_to(&[count, weight.dim(1)?])?;
        let combination = match mode {
            0 => Combination::By(Binary::Add),
            1 => Combination::Mean,
            _ => Combination::By(Binary::Max),
        };
        let rows = is_left_out.select(&bags.integer(-1), &bags)?;
        scatter_reduce(&zeros, &rows, &weight.gather(indices, 0, 0)?.times(&factors)?, Some(combination), mode == 0)
    };
}

/// `x[places] = values`, or `+=` if it is to `accumulate`.
fn index_put(x: &Term, places: &Places, values: &Term, accumulate: bool) -> Result<Term> {
    let Places { table, axis, rows, order } = places;
    let (before, after) = table.dims()?.split_at(*axis);
    let updates = fitted(values, &[before, rows.dims()?, &after[1..]].concat())?;
    let updates = updates.merged(*axis..axis + rows.rank()?)?.move_axis(*axis, 0)?;
    let written = scatter_reduce(
        &table.move_axis(*axis, 0)?,
        &rows.flat()?,
        &updates,
        SUM.filter(|_| accumulate),
        true,
    )?;
    written.move_axis(0, *axis)?.reshape(x.transpose(order)?.dims()?)?.transpose_to(order)
}

/// The counts and the edges of equal bins. A range of one number grows by `margin` each way.
fn histogram(
    x: &Term,
    weights: &Option<Term>,
    bins: i64,
    range: Option<[f64; 2]>,
    margin: f64,
) -> Result<[Term; 2]> {
    ensure!((1..1 << 24).contains(&bins), "there cannot be {bins} bins");
    let x = x.flat()?;
    let [low, high] = match range {
        Some(range) => range.map(|end| x.literal(end)),
        None => [x.reduce(Binary::Min, &[0], false)?, x.reduce(Binary::Max, &[0], false)?],
    };
    let margin = low.compare(Comparison::Equal, &high)?.convert(x.dtype())?.scale(margin)?;
    let low = low.sub(&margin)?;
    let high = high.add(&margin)?;
    let width = high.sub(&low)?;
    let count = x.literal(bins as f64);
    let bin = x
        .sub(&low)?
        .mul(&count)?
        .div(&width)?
        .clamp(0.0, bins as f64 - 1.0)?
        .convert(DType::I32)?;
    let is_inside = x
        .compare(Comparison::GreaterEqual, &low)?
        .and(&x.compare(Comparison::LessEqual, &high)?)?;
    let weights = weights.as_ref().map(Term::flat).transpose()?;
    let counted =
        bincount(&is_inside.select(&bin, &bin.integer(-1))?, &weights, Dim::from_signed(bins))?;
    let edges =
        Term::iota(x.dtype(), Dim::from_signed(bins + 1))?.mul(&width.div(&count)?)?.add(&low)?;
    Ok([counted.convert(x.dtype())?, edges])
}
