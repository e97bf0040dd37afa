//! Sequences whose length is only known as the model runs.
//!
//! Such a list is a tensor of `rows`, each padded to the size of the largest item, and a matrix of `i32` that has the
//! `sizes` of each item. `ragged` names the axes along which items may differ.

use super::prelude::*;

const LIST: Gives = Gives(&[Element::Like(0), Element::Is(DType::I32)]);

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Exact)];
    /// Without a `position`, it appends.
    #[op(with = LIST)] ListInsert "list_insert"(rows, sizes, item, position: Option<Plain>) { ragged: Vec<i64> } = {
        let row = item.expand_dims(0)?.with_rank(rows.rank()?)?;
        let mut dims = row.dims()?.to_vec();
        for axis in item.axes(&ragged)? {
            dims[axis + 1] = m.size(&rows.size(axis + 1)?.max(&row.size(axis + 1)?)?)?;
        }
        let own = item.shape_vector(DType::I32).expand_dims(0)?;
        let appended = [Term::concat(&[enlarged(rows, &dims)?, enlarged(&row, &dims)?], 0)?, Term::concat(&[sizes.clone(), own], 0)?];
        let Some(position) = position else { return Ok(Vec::from(appended).into()) };
        let last = Term::of_size(DType::I32, rows.dim(0)?);
        let position = scalar(position)?.convert(DType::I32)?.wrapped(rows.dim(0)?)?;
        let places = Term::iota(DType::I32, m.size(&last.offset(1.0)?)?)?;
        let shifted = places.sub(&places.compare(Comparison::Greater, &position)?.convert(DType::I32)?)?;
        let order = places.compare(Comparison::Equal, &position)?.select(&last, &shifted)?;
        appended.iter().map(|each| each.gather(&order, 0, 0)).collect::<Result<Vec<_>>>()
    };
    #[op(with = LIST)] ListErase "list_erase"(rows, sizes, position) = {
        let position = scalar(position)?.convert(DType::I32)?.wrapped(rows.dim(0)?)?;
        let places = Term::iota(DType::I32, m.size(&rows.size(0)?.offset(-1.0)?)?)?;
        let order = places.add(&places.compare(Comparison::GreaterEqual, &position)?.convert(DType::I32)?)?;
        Ok([rows.gather(&order, 0, 0)?, sizes.gather(&order, 0, 0)?])
    };
    ListItem "list_item"(rows, sizes, position) { ragged: Vec<i64> } = {
        let position = scalar(position)?.wrapped(rows.dim(0)?)?;
        let row = rows.gather(&position, 0, 0)?;
        trimmed(m, &row, &sizes.gather(&position, 0, 0)?, &row.axes(&ragged)?, 0)
    };
    /// Joins the items along `axis`, or stacks them along a new one.
    ListConcat "list_concat"(rows, sizes) { axis: i64, new_axis: bool, ragged: Vec<i64> } = {
        let row = rows.reduce(Binary::Max, &[0], false).map(|row| Term::unknown(row.dtype(), row.shape().clone()))?;
        let axis = if new_axis { rows.axis(axis)? } else { row.axis(axis)? };
        let ragged = row.axes(&ragged)?;
        let equal = Vec::from_iter(ragged.iter().copied().filter(|&other| new_axis || other != axis));
        let moved = trimmed(m, rows, &sizes.reduce(Binary::Max, &[0], false)?, &equal, 1)?.move_axis(0, axis)?;
        if new_axis {
            Ok(moved)
        } else if ragged.contains(&axis) {
            let lengths = sizes.slice_axis(1, Span::at(axis, 1))?;
            let is_item = Term::iota(DType::I32, rows.dim(axis as i64 + 1)?)?.compare(Comparison::Less, &lengths)?;
            moved.merged(axis..axis + 2)?.gather(&m.resolved(&m.resolved(&is_item)?.flat()?.true_positions()?)?, axis, 0)
        } else {
            moved.merged(axis..axis + 2)
        }
    };
    /// Cuts `axis` into parts of the vector `split`, or of the scalar `split` but for a shorter last one. Without
    /// that, each position is an item, which does not have the axis.
    #[op(with = LIST)] ListSplit "list_split"(x, split: Option<Plain>) { axis: i64 } = {
        let axis = x.axis(axis)?;
        let Some(split) = split else {
            let rows = x.move_axis(axis, 0)?;
            let own = rows.shape_vector(DType::I32).slice_axis(0, Span::at(1, x.rank()? - 1))?;
            return Ok(vec![rows.clone(), own.broadcast_to(&[rows.dim(0)?, own.dim(0)?])?].into());
        };
        let split = split.convert(DType::I32)?;
        let total = Term::of_size(DType::I32, x.dims()?[axis]);
        let (starts, lengths) = if split.rank()? == 0 {
            let starts = arange(m, &total.integer(0), &total, &split)?;
            (starts.clone(), total.sub(&starts)?.min(&split)?)
        } else {
            let numbers = Term::iota(DType::I32, split.dim(0)?)?;
            let is_earlier = numbers.compare(Comparison::Less, &numbers.expand_dims(1)?)?;
            (is_earlier.select(&split, &total.integer(0))?.sum(&[1], false)?, split)
        };
        let longest = m.size(&lengths.reduce(Binary::Max, &[0], false)?.max(&total.integer(0))?)?;
        let places = starts.expand_dims(1)?.add(&Term::iota(DType::I32, longest)?)?.min(&total.offset(-1.0)?)?;
        let is_cut = Term::iota(DType::I32, Dim::new(x.rank()?))?.equals(axis as f64)?;
        Ok([x.gather(&places, axis, 0)?.move_axis(axis, 0)?, is_cut.select(&lengths.expand_dims(1)?, &x.shape_vector(DType::I32))?])
    };
}

/// `rows`, padded with zeros to the sizes in `dims` but its first.
fn enlarged(rows: &Term, dims: &[Dim]) -> Result<Term> {
    let own = rows.dims()?;
    let dims = [&own[..1], &dims[1..]].concat();
    if own == dims && !dims.contains(&Dim::UNKNOWN) {
        return Ok(rows.clone());
    }
    let corner = ints(vec![0; dims.len()]);
    rows.literal(0.0).broadcast_to(&dims)?.dynamic_update_slice(rows, &corner)
}

/// `x` with the `axes` of an item cut to `sizes`. Those start at its axis `first`.
fn trimmed(m: &Math, x: &Term, sizes: &Term, axes: &[usize], first: usize) -> Result<Term> {
    axes.iter().try_fold(x.clone(), |x, &axis| {
        let size = sizes.gather(&index(axis as i64), 0, 0)?.max(&sizes.integer(0))?;
        x.gather(&Term::iota(DType::I32, m.size(&size)?)?, first + axis, 0)
    })
}
