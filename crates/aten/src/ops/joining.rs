//! Ops that join or repeat tensors.

use super::prelude::*;
use super::views::{at_least, meshgrid};

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Exact)];
    Cat "cat"(tensors: Vec<Plain>) { dim: i64 = 0 } = join(m, tensors, dim, |x| Ok(x.clone()));
    Stack "stack"(tensors: Vec<Plain>) { dim: i64 = 0 } = join(m, tensors, dim, |x| x.expand_dims(dim));
    Hstack "hstack"(tensors: Vec<Plain>) = {
        let has_rows = tensors.first().is_some_and(|first| first.rank().is_ok_and(|rank| rank > 1));
        join(m, tensors, has_rows.into(), |x| at_least(x, 1))
    };
    Vstack "vstack"(tensors: Vec<Plain>) = join(m, tensors, 0, |x| at_least(x, 2));
    Dstack "dstack"(tensors: Vec<Plain>) = join(m, tensors, 2, |x| at_least(x, 3));
    ColumnStack "column_stack"(tensors: Vec<Plain>) =
        join(m, tensors, 1, |x| if x.rank()? < 2 { x.flat()?.expand_dims(1) } else { Ok(x.clone()) });
    CartesianProd "cartesian_prod"(tensors: Vec<Plain>) = match &tensors[..] {
        [only] => Ok(only.clone()),
        _ => join(m, &meshgrid(tensors, false)?, 1, |x| x.flat()?.expand_dims(1)),
    };
    Combinations "combinations"(x) { r: i64 = 2, with_replacement: bool = false } = {
        let picks = combinations(x.dim(0)?.known()?, Dim::from_signed(r).known()?, with_replacement)?;
        x.gather(&picks, 0, 0)
    };
    Repeat "repeat"(x, repeats) = tile(x, repeats.to_dims()?);
    RepeatInterleave "repeat_interleave"(x, repeats, output_size: Option<Plain>) { dim: Option<i64> } = {
        let (x, axis) = along_or_flat(x, dim)?;
        if repeats.shape().element_count() == Some(1) {
            let count = if repeats.rank()? == 0 { m.size(repeats)? } else { m.size(&repeats.reshape(&[])?)? };
            let mut dims = x.dims()?.to_vec();
            dims.insert(axis + 1, count);
            x.expand_dims(axis as i64 + 1)?.expand(&dims)?.merged(axis..axis + 2)
        } else {
            x.gather(&repeated_positions(m, repeats, output_size)?, axis, 0)
        }
    };
    /// `repeat_interleave` of the positions themselves.
    RepeatPositions "repeat_positions"(repeats, output_size: Option<Plain>) = repeated_positions(m, repeats, output_size);
}

/// The tables of combinations are built eagerly.
const MAX_COMBINATIONS: usize = 1 << 22;
const MAX_POSITIONS: usize = 1 << 24;

fn join(
    m: &Math,
    parts: &[Term],
    dim: i64,
    shaped: impl Fn(&Term) -> Result<Term>,
) -> Result<Term> {
    let part = |x: &Term| shaped(&x.convert(m.result_dtype().unwrap_or(x.dtype()))?);
    let mut parts = parts.iter().map(part).collect::<Result<Vec<_>>>()?;
    // An empty vector joins tensors of any shape.
    let is_empty = |x: &Term| x.dims() == Ok(&[Dim::new(0)]);
    if !parts.iter().all(is_empty) {
        parts.retain(|part| !is_empty(part));
    }
    Term::concat(&parts, dim)
}

fn repeated_positions(m: &Math, repeats: &Term, total: &Option<Term>) -> Result<Term> {
    let repeats = repeats.convert(DType::I32)?;
    let total = m.size(&total.clone().map_or_else(|| repeats.sum(&[0], false), Ok)?)?;
    let ends = repeats.cumulative(Binary::Add, 0, false, false)?;
    let is_past =
        Term::positions(DType::I32, total, 0, 2)?.compare(Comparison::GreaterEqual, &ends)?;
    is_past.convert(DType::I32)?.sum(&[1], false)
}

/// Each ascending choice of `length` positions below `count`, as a row.
pub(super) fn combinations(count: usize, length: usize, may_repeat: bool) -> Result<Term> {
    ensure!(length <= 64, "combinations of {length} elements are too long");
    let most = MAX_COMBINATIONS.min(MAX_POSITIONS / length.max(1));
    let mut rows = vec![Vec::new()];
    for later in (0..length).rev() {
        // Each row leaves room for its later positions, so that no round has more rows than the last.
        let end = if may_repeat { count } else { count.saturating_sub(later) };
        let mut longer = Vec::new();
        for row in rows {
            let first = row.last().map_or(0, |last| last + i64::from(!may_repeat));
            ensure!(longer.len() + count <= most, "there are too many combinations");
            longer.extend((first..end as i64).map(|next| [&row[..], &[next]].concat()));
        }
        rows = longer;
    }
    Ok(Tensor::from_values(DType::I32, &[rows.len(), length], rows.concat())?.into())
}
