//! Sorting, order statistics and distinct values.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::Extreme;

use super::prelude::*;

string_enum! {
    /// What a quantile is that falls between two elements.
    pub enum Between { Linear = "linear", Lower = "lower", Higher = "higher", Midpoint = "midpoint", Nearest = "nearest" }
}

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Exact)];
    Sort "sort"(x) { dim: i64 = -1, descending: bool = false } = top_k(x, dim, None, descending);
    Argsort "argsort"(x) { dim: i64 = -1, descending: bool = false } = top_k(x, dim, None, descending).map(|[_, order]| order);
    Topk "topk"(x, k) { dim: i64 = -1, largest: bool = true } = top_k(x, dim, Some(m.size(k)?), largest);
    Kthvalue "kthvalue"(x) { k: i64, dim: i64 = -1, keepdim: bool = false } = ranked(x, dim, Dim::from_signed(k).known()?, keepdim);
    Median "median"(x) { dim: Option<i64>, keepdim: bool = false } =
        dim.map_or_else(|| median(&x.flat()?, 0, keepdim), |dim| median(x, dim, keepdim));
    Quantile "quantile"(x: Num, q: Num) { dim: Option<i64>, keepdim: bool = false, interpolation: Between = Between::Linear } = {
        let (vector, axis) = along_or_flat(x, dim)?;
        let [sorted, _] = top_k(&vector, axis as i64, None, false)?;
        let sorted = sorted.move_axis(axis, 0)?;
        let place = q.mul(&Term::of_size(x.dtype(), sorted.dim(0)?).offset(-1.0)?)?;
        let at = |rounding| sorted.gather(&place.unary(rounding)?.convert(DType::I32)?, 0, 0);
        let blend = |share: &Term| at(Unary::Ceil)?.sub(&at(Unary::Floor)?)?.mul(share)?.add(&at(Unary::Floor)?);
        let found = match interpolation {
            Between::Lower => at(Unary::Floor)?,
            Between::Higher => at(Unary::Ceil)?,
            Between::Nearest => at(Unary::Round)?,
            Between::Midpoint => blend(&x.literal(0.5))?,
            Between::Linear => {
                let share = place.sub(&place.unary(Unary::Floor)?)?;
                blend(&share.reshape(&[q.dims()?, &vec![Dim::ONE; sorted.rank()? - 1]].concat())?)?
            }
        };
        let has_nan = vector.is_nan()?.reduce(Binary::Or, &[axis], false)?;
        has_nan.select(&x.literal(f64::NAN), &found)?.reshape(&[q.dims()?, x.sum(&all_axes(x, dim.as_slice())?, keepdim)?.dims()?].concat())
    };
    /// The distinct elements or slices in ascending order, the position of each element among those, and their counts.
    Unique "unique"(x) { dim: Option<i64> } = unique(m, x, dim, true);
    /// Like [`Unique`], but it merges only neighbours.
    UniqueConsecutive "unique_consecutive"(x) { dim: Option<i64> } = unique(m, x, dim, false);
}

/// The `rank`th smallest element, counted from 1, and its position.
fn ranked(x: &Term, dim: i64, rank: usize, keep_axis: bool) -> Result<[Term; 2]> {
    let (vector, axis) = x.along(dim)?;
    let length = vector.dims()?[axis];
    ensure!(
        (1..=length.get().unwrap_or(rank)).contains(&rank),
        "{length} elements have none of rank {rank}"
    );
    let pick = |sorted: &Term| {
        let kept = sorted.slice_axis(axis, Span::at(rank - 1, 1))?;
        if keep_axis && x.rank()? > 0 { Ok(kept) } else { kept.squeeze(&[axis as i64]) }
    };
    let [values, positions] = top_k(&vector, dim, None, false)?;
    Ok([pick(&values)?, pick(&positions)?])
}

/// The lower of two middle elements or else the first NaN, and its position.
fn median(x: &Term, dim: i64, keep_axis: bool) -> Result<[Term; 2]> {
    let (vector, axis) = x.along(dim)?;
    let [middle, position] = ranked(x, dim, vector.dims()?[axis].known()?.div_ceil(2), keep_axis)?;
    if !x.dtype().is_float() {
        return Ok([middle, position]);
    }
    let is_nan = vector.is_nan()?;
    let has_nan = is_nan.reduce(Binary::Or, &[axis], false)?.reshape(middle.dims()?)?;
    let first_nan = is_nan.convert(DType::I32)?.arg_reduce(Extreme::Max, axis, position.dtype())?;
    Ok([
        has_nan.select(&x.literal(f64::NAN), &middle)?,
        has_nan.select(&first_nan.reshape(middle.dims()?)?, &position)?,
    ])
}
