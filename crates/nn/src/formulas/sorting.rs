//! Sorting, and distinct values.

use super::*;

/// Each column takes a sort of its own.
const MAX_COLUMNS: usize = 4096;

/// The first `count` elements along `dim` after a stable sort, or else all, and their positions.
pub fn top_k(x: &Term, dim: i64, count: Option<Dim>, descending: bool) -> Result<[Term; 2]> {
    let (vector, axis) = x.along(dim)?;
    let last = vector.axis(-1)?;
    let keys = match x.dtype() {
        DType::Bool => vector.convert(DType::I32)?,
        // A NaN is the greatest. `topk` follows whole networks, which a test for NaN would slow down.
        dtype if dtype.is_float() && count.is_none() => {
            vector.is_nan()?.select(&x.literal(f64::INFINITY), &vector)?
        }
        _ => vector.clone(),
    };
    let keys = match (descending, x.dtype().is_float()) {
        (true, _) => keys,
        (false, true) => keys.neg()?,
        (false, false) => keys.not()?,
    };
    let order =
        keys.move_axis(axis, last)?.ranking(count.unwrap_or(vector.dims()?[axis]))?.computed();
    let order = order.move_axis(last, axis)?;
    Ok([gather(&vector, &order, axis)?.ranked_like(x)?, order.ranked_like(x)?])
}

/// The distinct elements or slices along `dim`, the position of each element among those, their counts, and where
/// each first occurs. They ascend if it `sorts`, and otherwise only neighbours are merged.
pub fn unique(m: &Math, x: &Term, dim: Option<i64>, sorts: bool) -> Result<[Term; 4]> {
    let (whole, axis) = along_or_flat(x, dim)?;
    let rows = whole.move_axis(axis, 0)?.merged(1..whole.rank()?)?;
    let count = rows.dim(0)?;
    let mut order = Term::iota(DType::I32, count)?;
    // Stable sorts from the last column to the first give the order of a dictionary.
    let columns = if sorts { rows.dim(1)?.known()? } else { 0 };
    ensure!(columns <= MAX_COLUMNS, "slices of {columns} elements are too long to sort");
    for column in (0..columns).rev() {
        let keys = rows.slice_axis(1, Span::at(column, 1))?.flat()?.gather(&order, 0, 0)?;
        order = order.gather(&top_k(&keys, 0, None, false)?[1], 0, 0)?.computed();
    }
    let sorted = rows.gather(&order, 0, 0)?;
    let positions = Term::iota(DType::I32, count)?;
    let before = sorted.gather(&positions.offset(-1.0)?.max(&positions.integer(0))?, 0, 0)?;
    let differs = sorted.compare(Comparison::NotEqual, &before)?.reduce(Binary::Or, &[1], false)?;
    let is_first = differs.or(&positions.equals(0.0)?)?;
    let starts = m.resolved(&is_first.true_positions()?)?;
    let groups = running_sum(&is_first.convert(DType::I32)?, 0)?.offset(-1.0)?;
    let zeros = |length| groups.integer(0).broadcast_to(&[length]);
    let inverse = zeros(count)?.scatter(&order, &groups, Some(Binary::Add))?;
    let counts =
        zeros(starts.dim(0)?)?.scatter(&groups, &zeros(count)?.offset(1.0)?, Some(Binary::Add))?;
    let inverse = if dim.is_some() { inverse } else { inverse.reshape(x.dims()?)? };
    let firsts = order.gather(&starts, 0, 0)?;
    Ok([whole.gather(&firsts, axis, 0)?, inverse, counts, firsts])
}
