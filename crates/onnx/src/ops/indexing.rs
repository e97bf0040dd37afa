//! Ops that read or write at given places. A negative index counts from the end.

use super::prelude::*;

string_enum! {
    /// Whether writes to a cache go on at its start when they reach its end.
    pub enum CacheMode { Linear = "linear", Circular = "circular" }
}

operators! { OPS, "onnx.", op, m, #[op(pure)];
    #[op(with = Role::Exact)] Gather(x, indices) { axis: i64 = 0 } = {
        let size = x.dim(axis)?;
        let axis = x.axis(axis)?;
        let indices = indices.wrapped(size)?;
        match (indices.tensor().ok().filter(|known| known.len() == 1).and(indices.sizes().ok()).as_deref(), size.get()) {
            (Some(&[at]), Some(size)) if at < size => x.slice_axis(axis, Span::at(at, 1))?.regrouped(axis..axis + 1, indices.dims()?),
            _ => x.gather(&indices, axis, 0),
        }
    };
    #[op(with = Role::Exact)] GatherElements(x, indices) { axis: i64 = 0 } = {
        let indices = indices.wrapped(x.dim(axis)?)?;
        // Only a gather along the whole of each other axis can do without positions of its own.
        let is_whole = |(own, (size, length)): (usize, (&Dim, &Dim))| Ok(own) == x.axis(axis) || size == length && size.is_known();
        if x.rank()? == indices.rank()? && x.dims()?.iter().zip(indices.dims()?).enumerate().all(is_whole) {
            gather(x, &indices, x.axis(axis)?)
        } else {
            x.flat()?.gather(&flat_positions(m, x, &indices, x.axis(axis)?)?, 0, 0)?.reshape(indices.dims()?)
        }
    };
    #[op(with = Role::Exact)] GatherND(x, indices) { batch_dims: i64 = 0 } = {
        let batch = Dim::from_signed(batch_dims).known()?;
        let (table, rows) = addressed(m, x, indices, batch)?;
        table.gather(&rows, batch, batch)
    };
    ScatterElements(x: Wide, indices, updates: Wide) { axis: i64 = 0, reduction: Option<Combination> } = {
        let rows = flat_positions(m, x, &indices.wrapped(x.dim(axis)?)?, x.axis(axis)?)?;
        scatter(&x.flat()?, &rows, updates, reduction)?.reshape(x.dims()?)
    };
    ScatterND(x: Wide, indices, updates: Wide) { reduction: Option<Combination> } = {
        let (table, rows) = addressed(m, x, indices, 0)?;
        scatter(&table, &rows.flat()?, updates, reduction)?.reshape(x.dims()?)
    };
    #[op(with = Role::Exact)] TensorScatter(cache, update, write_indices: Option<Plain>) {
        axis: i64 = -2, mode: CacheMode = CacheMode::Linear,
    } = {
        let axis = cache.axis(axis)?;
        ensure!(axis > 0, "the axis must not be that of the batch");
        let starts = write_indices.clone().unwrap_or(ints([0])).convert(DType::I32)?;
        if mode == CacheMode::Linear && starts.shape().element_count() == Some(1) {
            cache.dynamic_update_slice(update, &starts.pad(&[[axis, cache.rank()? - 1 - axis]], &starts.integer(0))?)
        } else {
            let room = Term::of_size(DType::I32, cache.dims()?[axis]);
            let places = starts.expand_dims(1)?.add(&Term::iota(DType::I32, update.dim(axis as i64)?)?)?.binary(Binary::FloorMod, &room)?;
            let rows = Term::positions(DType::I32, cache.dim(0)?, 0, 2)?.mul(&room)?.add(&places)?;
            let table = cache.move_axis(axis, 1)?;
            let updates = update.move_axis(axis, 1)?.merged(0..2)?;
            table.merged(0..2)?.scatter(&rows.reshape(&[updates.dim(0)?])?, &updates, None)?.reshape(table.dims()?)?.move_axis(1, axis)
        }
    };
    #[op(with = Role::Exact)] Compress(x, condition) { axis: Option<i64> } = {
        let (x, axis) = along_or_flat(x, axis)?;
        x.gather(&m.resolved(&condition.true_positions()?)?, axis, 0)
    };
    #[op(with = Role::Step, with = INDICES)] NonZero(x) = m.resolved(&x.along(0)?.0.nonzero()?)?.swapped(0, 1);
}

fn scatter(
    table: &Term,
    rows: &Term,
    updates: &Term,
    reduction: Option<Combination>,
) -> Result<Term> {
    scatter_reduce(
        table,
        rows,
        &updates.reshape(&[rows.dims()?, &table.dims()?[1..]].concat())?,
        reduction,
        true,
    )
}

/// Turns an N-dimensional index into a plain one. It gives `x` with the indexed axes, from `first` on, merged into one,
/// and the position along that of each vector of `indices`.
fn addressed(m: &Math, x: &Term, indices: &Term, first: usize) -> Result<(Term, Term)> {
    let depth = indices.dim(-1)?.known()?;
    let fits = first.saturating_add(depth) <= x.rank()? && first < indices.rank()?;
    ensure!(
        fits,
        "indices of shape {} do not fit a tensor of shape {}",
        indices.shape(),
        x.shape()
    );
    let dims = &x.dims()?[first..first + depth];
    let indices = indices.to_index()?;
    if depth == 0 {
        return Ok((x.expand_dims(first as i64)?, indices.sum(&[indices.axis(-1)?], false)?));
    }
    let vector = |each: &dyn Fn(usize) -> Dim| {
        Term::stack(
            &Vec::from_iter((0..depth).map(|axis| Term::of_size(indices.dtype(), each(axis)))),
            0,
        )
    };
    let places =
        indices.is_below(0.0)?.select(&indices.add(&vector(&|axis| dims[axis])?)?, &indices)?;
    let places = m.checked_vectors(&places, dims)?;
    let rows = match depth {
        1 => places.squeeze(&[-1])?,
        _ => places
            .mul(&vector(&|axis| Dim::product(&dims[axis + 1..]))?)?
            .sum(&[indices.axis(-1)?], false)?,
    };
    Ok((x.merged(first..first + depth)?, rows))
}
