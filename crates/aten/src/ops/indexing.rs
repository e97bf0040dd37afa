//! Ops that read at given places.

use tensorkiln_ir::string_enum;

use super::prelude::*;

string_enum! {
    /// Whether a search ends before or after equal elements.
    pub enum Side { Left = "left", Right = "right" }
}

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Exact)];
    Embedding "embedding"(weight, indices) = weight.gather(indices, 0, 0);
    IndexSelect "index_select"(x, index) { dim: i64 } = {
        let (vector, axis) = x.along(dim)?;
        vector.gather(&index.flat()?, axis, 0)?.ranked_like(x)
    };
    Take "take"(x, index) = x.flat()?.gather(&index.wrapped(x.flat()?.dim(0)?)?, 0, 0);
    Gather "gather"(x, index) { dim: i64 } = {
        let (x, axis) = x.along(dim)?;
        let places = index.along(0)?.0;
        gather(&leading_block(&x, places.dims()?, Some(axis))?, &places, axis)?.ranked_like(index)
    };
    TakeAlongDim "take_along_dim"(x, indices) { dim: Option<i64> } = match dim {
        None => x.flat()?.gather(&indices.flat()?, 0, 0),
        Some(dim) => {
            let axis = x.axis(dim)?;
            let sized = |dims: &[Dim], size| [&dims[..axis], &[size], &dims[axis + 1..]].concat();
            let indices = indices.with_rank(x.rank()?)?.wrapped(x.dim(dim)?)?;
            let dims = Dim::common([&sized(x.dims()?, Dim::ONE)[..], indices.dims()?])?;
            gather(&x.expand(&sized(&dims, x.dim(dim)?))?, &indices.expand(&dims)?, axis)
        }
    };
    /// NumPy's advanced indexing. `indices_at` has the place of each index in the subscript, if there are gaps.
    Index "index"(x, indices: Vec<Plain>) { indices_at: Option<Ints> } = {
        let places = Places::of(m, x, indices, indices_at.as_deref())?;
        places.table.gather(&places.rows, places.axis, 0)
    };
    MaskedSelect "masked_select"(x, mask) = {
        let dims = Dim::common([x.dims()?, mask.dims()?])?;
        x.expand(&dims)?.flat()?.gather(&m.resolved(&mask.expand(&dims)?.flat()?.true_positions()?)?, 0, 0)
    };
    MaskedScatter "masked_scatter"(x, mask, source) = {
        let dims = Dim::common([x.dims()?, mask.dims()?])?;
        let mask = mask.expand(&dims)?;
        let earlier = running_sum(&mask.flat()?.convert(DType::I32)?, 0)?.offset(-1.0)?;
        let picked = source.flat()?.gather(&earlier.max(&earlier.integer(0))?, 0, 0)?;
        mask.select(&picked.reshape(&dims)?, x)
    };
    Nonzero "nonzero"(x) = x.nonzero();
    NonzeroNumpy "nonzero_numpy"(x) = {
        let x = x.along(0)?.0;
        m.resolved(&x.nonzero()?)?.unstack(1, x.rank()?)
    };
    NonzeroStatic "nonzero_static"(x, size) { fill_value: i64 = -1 } = nonzero_static(x, m.size(size)?, fill_value);
    #[op(with = crate::declaration::Compares)]
    Searchsorted "searchsorted"(sorted_sequence, x, sorter: Option<Plain>) { right: bool = false, side: Option<Side> } = {
        let last = sorted_sequence.axis(-1)?;
        let sorted = sorter.as_ref().map_or(Ok(sorted_sequence.clone()), |order| gather(sorted_sequence, order, last))?;
        sorted.search_sorted(x, right || side == Some(Side::Right))
    };
}

/// An advanced subscript as rows of a table.
pub(super) struct Places {
    /// The tensor, with the indexed axes as one.
    pub(super) table: Term,
    /// Which axis that is.
    pub(super) axis: usize,
    pub(super) rows: Term,
    /// How the tensor was transposed to bring the indexed axes together.
    pub(super) order: Vec<usize>,
}

impl Places {
    pub(super) fn of(m: &Math, x: &Term, indices: &[Term], places: Option<&[i64]>) -> Result<Self> {
        let mut axes = Vec::new();
        let mut positions = Vec::new();
        // A mask stands for as many indices as it has axes.
        let mut shift = 0;
        for (at, index) in indices.iter().enumerate() {
            let place = places.and_then(|places| places.get(at).copied()).unwrap_or(at as i64);
            let first = x.axis(place.saturating_add(shift))?;
            if matches!(index.dtype(), DType::Bool | DType::U8) {
                let rank = index.rank()?;
                ensure!(
                    rank > 0 && first + rank <= x.rank()?,
                    "a mask of shape {} does not fit",
                    index.shape()
                );
                positions.extend(m.resolved(&index.nonzero()?)?.unstack(1, rank)?);
                axes.extend(first..first + rank);
                shift += rank as i64 - 1;
            } else {
                let size = x.dims()?[first];
                positions.push(m.checked(&index.wrapped(size)?, size)?);
                axes.push(first);
            }
        }
        let (Some(&first), Some(&last)) = (axes.first(), axes.last()) else {
            return Err(Error::Invalid("a subscript needs an index".into()));
        };
        ensure!(axes.is_sorted_by(|a, b| a < b), "the indices must be in order");
        let mut rows = positions[0].clone();
        for (position, &axis) in positions.iter().zip(&axes).skip(1) {
            rows = rows
                .convert(DType::I64)?
                .mul(&x.size(axis)?)?
                .add(&position.convert(DType::I64)?)?;
        }
        let dims = Dim::common(positions.iter().map(Term::dims).collect::<Result<Vec<_>>>()?)?;
        let rows = rows.with_shape(&tensorkiln_ir::tensor::Shape::new(dims))?;
        // Indices with other axes between them put their own axes first.
        let axis = if last - first + 1 == axes.len() { first } else { 0 };
        let mut order = Vec::from_iter((0..x.rank()?).filter(|other| !axes.contains(other)));
        order.splice(axis..axis, axes.iter().copied());
        Ok(Self { table: x.transpose(&order)?.merged(axis..axis + axes.len())?, axis, rows, order })
    }
}

fn nonzero_static(x: &Term, size: Dim, filler: i64) -> Result<Term> {
    let counts = running_sum(&x.convert(DType::Bool)?.flat()?.convert(DType::I32)?, 0)?;
    let places = counts.search_sorted(&Term::iota(DType::I32, size)?, true)?.expand_dims(1)?;
    let sizes = x.shape_vector(DType::I32).ints()?;
    let strides = (0..sizes.len()).map(|axis| sizes[axis + 1..].iter().product());
    let positions =
        places.div(&ints(strides))?.binary(Binary::FloorMod, &ints(sizes.iter().copied()))?;
    let is_found = places.compare(Comparison::Less, &Term::of_size(DType::I32, counts.dim(0)?))?;
    is_found.select(&positions.convert(DType::I64)?, &index(filler))
}
