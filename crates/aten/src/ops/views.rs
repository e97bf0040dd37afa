//! Ops that give the same elements another shape, order or type.

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure)];
    #[op(with = Role::Exact, with = Aliases::Always)] View "view"(x, size) = x.reshape_by(size);
    #[op(with = Role::Exact, with = Aliases::IfViewable)] Reshape "reshape"(x, shape) = x.reshape_by(shape);
    #[op(with = Role::Exact, with = Aliases::IfViewable)] ReshapeAs "reshape_as"(x, other) = x.reshape(other.dims()?);
    #[op(with = Role::Exact, with = Aliases::IfViewable)] Flatten "flatten"(x) { start_dim: i64 = 0, end_dim: i64 = -1 } = {
        let (x, start) = x.along(start_dim)?;
        x.merged(start..x.axis(end_dim)? + 1)
    };
    #[op(with = Role::Exact, with = Aliases::Always)] Unflatten "unflatten"(x, sizes) { dim: i64 } = {
        let axis = x.axis(dim)?;
        let mut dims = listed(sizes)?;
        // The rest of the axis is known even if other axes are open.
        if let Some(open) = dims.iter().position(|&dim| dim == Dim::UNKNOWN) {
            dims[open] = Dim::ONE;
            dims[open] = Dim::product(&dims).get().map_or(Ok(Dim::UNKNOWN), |others| x.dims()?[axis].divide(others))?;
        }
        x.regrouped(axis..axis + 1, &dims)
    };
    #[op(with = Role::Exact, with = Aliases::Always)] Unsqueeze "unsqueeze"(x) { dim: i64 } = x.expand_dims(dim);
    /// Of the axes `dim`, those go that have size 1.
    #[op(with = Role::Exact, with = Aliases::Always)] Squeeze "squeeze"(x) { dim: Ints } = {
        let units = Vec::from_iter(dim.iter().copied().filter(|&axis| x.dim(axis) == Ok(Dim::ONE)));
        if units.is_empty() { Ok(x.clone()) } else { x.squeeze(&units) }
    };
    #[op(with = Role::Exact, with = Aliases::Always)] Atleast "atleast"(x: Vec<Plain>) { spatial: i64 } =
        x.iter().map(|x| at_least(x, spatial)).collect::<Result<Vec<_>>>();
    #[op(with = Role::Exact, with = Aliases::Always)] Permute "permute"(x) { dims: Ints } =
        x.transpose(&dims.iter().map(|&dim| x.axis(dim)).collect::<Result<Vec<_>>>()?);
    #[op(with = Role::Exact, with = Aliases::Always)] Transpose "transpose"(x) { dim0: i64, dim1: i64 } = x.swapped(dim0, dim1);
    /// Reverses the order of the axes.
    #[op(with = Role::Exact, with = Aliases::Always)] T "t"(x) = x.transpose(&Vec::from_iter((0..x.rank()?).rev()));
    #[op(with = Role::Exact, with = Aliases::Always)] Adjoint "adjoint"(x) = x.swapped(-2, -1)?.conjugate();
    #[op(with = Role::Exact, with = Aliases::Always)] Movedim "movedim"(x) { source: Ints, destination: Ints } =
        if x.rank()? == 0 { Ok(x.clone()) } else { moved(x, &source, &destination) };
    /// A size of -1 keeps that of the axis.
    #[op(with = Role::Exact, with = Aliases::Always)] Expand "expand"(x, size) = {
        let mut dims = listed(size)?;
        // A traced list has a symbol for each size that is computed.
        let is_kept = |at: usize, dim| if size.is_opaque() { size.partial_ints().is_ok_and(|sizes| sizes[at] == Some(-1)) } else { dim == Dim::UNKNOWN };
        for (at, &own) in (0..dims.len()).rev().zip(x.dims()?.iter().rev()) {
            if is_kept(at, dims[at]) {
                dims[at] = own;
            }
        }
        x.expand(&dims)
    };
    #[op(with = Role::Exact, with = Aliases::Always)] ExpandAs "expand_as"(x, other) = x.expand(other.dims()?);
    #[op(with = Role::Exact, with = Aliases::Always)] BroadcastTensors "broadcast_tensors"(tensors: Vec<Plain>) = {
        let dims = Dim::common(tensors.iter().map(Term::dims).collect::<Result<Vec<_>>>()?)?;
        tensors.iter().map(|x| x.expand(&dims)).collect::<Result<Vec<_>>>()
    };
    #[op(with = Role::Exact, with = Aliases::Always)] Meshgrid "meshgrid"(tensors: Vec<Plain>) { indexing: String = "ij".to_owned() } =
        meshgrid(tensors, indexing == "xy");
    /// `x` is the storage, as a vector.
    #[op(with = Role::Exact, with = Aliases::Always)] AsStrided "as_strided"(x, size, stride, storage_offset: Option<Plain>) =
        x.flat()?.gather(&strided_positions(size, stride, storage_offset)?, 0, 0);
    #[op(with = Role::Exact)] PixelShuffle "pixel_shuffle"(x) { upscale_factor: i64 } = {
        let (first, factor, [channels, height, width]) = blocks(x, upscale_factor)?;
        let depth = channels.divide((factor * factor).known()?)?;
        let order = Vec::from_iter((0..first).chain([0, 3, 1, 4, 2].map(|axis| first + axis)));
        let split = x.regrouped(first..first + 1, &[depth, factor, factor])?;
        split.transpose(&order)?.regrouped(first + 1..first + 5, &[height * factor, width * factor])
    };
    #[op(with = Role::Exact)] PixelUnshuffle "pixel_unshuffle"(x) { downscale_factor: i64 } = {
        let (first, factor, _) = blocks(x, downscale_factor)?;
        let count = |axis| m.size(&x.size(first + axis)?.div(&index(downscale_factor))?);
        let order = Vec::from_iter((0..first).chain([0, 2, 4, 1, 3].map(|axis| first + axis)));
        x.regrouped(first + 1..first + 3, &[count(1)?, factor, count(2)?, factor])?.transpose(&order)?.merged(first..first + 3)
    };
    #[op(with = Role::Exact)] ChannelShuffle "channel_shuffle"(x) { groups: i64 } = {
        let groups = Dim::from_signed(groups);
        x.regrouped(1..2, &[groups, x.dim(1)?.divide(groups.known()?)?])?.swapped(1, 2)?.merged(1..3)
    };
    /// Converts to the type of the result.
    #[op(elementwise, with = Role::Cast, with = Aliases::IfUnchanged)] To "to"(x) = Ok(x.clone());
    /// `view(dtype)`: the same bits in the type of the result.
    #[op(with = Aliases::Always)] Bitcast "bitcast"(x) = {
        let dtype = m.result_dtype()?;
        let last = || x.axis(-1);
        match dtype.bits().cmp(&x.dtype().bits()) {
            std::cmp::Ordering::Equal => x.bitcast(dtype),
            std::cmp::Ordering::Less => x.bitcast(dtype)?.merged(last()?..last()? + 2),
            std::cmp::Ordering::Greater => {
                let pieces = dtype.bits() / x.dtype().bits();
                x.regrouped(last()?..last()? + 1, &[x.dim(-1)?.divide(pieces)?, Dim::new(pieces)])?.bitcast(dtype)
            }
        }
    };
    /// `src` in the shape and the type of `x`.
    #[op(with = Role::Cast)] Copy "copy"(x, src) = fitted(src, x.dims()?);
    /// The only element.
    Item "item"(x) = x.reshape(&[]);
    #[op(with = Role::ShapeQuery)] SymSize "sym_size"(x) { dim: i64 } = x.size(x.axis(dim)?);
    #[op(with = Role::ShapeQuery)] SymNumel "sym_numel"(x) =
        (0..x.rank()?).try_fold(index(1), |count, axis| count.mul(&x.size(axis)?));
    #[op(with = Role::ShapeQuery)] ShapeAsTensor "shape_as_tensor"(x) = Ok(x.shape_vector(DType::I64));
}

/// A list of sizes, in which -1 is unknown.
fn listed(sizes: &Term) -> Result<Vec<Dim>> {
    sizes.to_dims().or_else(|_| {
        Ok(sizes.partial_ints()?.iter().map(|size| Dim::from_signed(size.unwrap_or(-1))).collect())
    })
}

/// `x` as it is assigned to a tensor of `dims`: it may have further axes of size 1 in front.
pub(super) fn fitted(x: &Term, dims: &[Dim]) -> Result<Term> {
    match x.rank()?.saturating_sub(dims.len()) {
        0 => x.expand(dims),
        extra => x.regrouped(0..extra, &[])?.expand(dims),
    }
}

pub(super) fn at_least(x: &Term, rank: i64) -> Result<Term> {
    match (x.dims()?, rank) {
        ([], 1..=3) => x.reshape(&vec![Dim::ONE; rank as usize]),
        ([_], 2) => x.expand_dims(0),
        (&[length], 3) => x.reshape(&[Dim::ONE, length, Dim::ONE]),
        ([_, _], 3) => x.expand_dims(2),
        _ => Ok(x.clone()),
    }
}

fn moved(x: &Term, sources: &[i64], destinations: &[i64]) -> Result<Term> {
    let mut order = vec![None; x.rank()?];
    for (&source, &destination) in sources.iter().zip(destinations) {
        order[x.axis(destination)?] = Some(x.axis(source)?);
    }
    let mut others = (0..order.len()).filter(|&axis| !order.contains(&Some(axis)));
    x.transpose(&Vec::from_iter(order.iter().filter_map(|axis| axis.or_else(|| others.next()))))
}

pub(super) fn meshgrid(vectors: &[Term], swaps_first_two: bool) -> Result<Vec<Term>> {
    let count = vectors.len();
    let place = |at: usize| if swaps_first_two && count > 1 && at < 2 { 1 - at } else { at };
    let dims =
        (0..count).map(|at| vectors[place(at)].flat()?.dim(0)).collect::<Result<Vec<_>>>()?;
    (0..count).map(|at| vectors[at].flat()?.spread(&[place(at)], count)?.expand(&dims)).collect()
}

/// Where in its storage each element of a strided view lies.
pub(super) fn strided_positions(size: &Term, stride: &Term, offset: &Option<Term>) -> Result<Term> {
    let dims = size.to_dims()?;
    let steps = stride.unstack(0, dims.len())?;
    let start = offset.clone().unwrap_or_else(|| index(0));
    dims.iter().zip(steps).enumerate().try_fold(start, |sum, (axis, (&dim, step))| {
        sum.add(&Term::positions(DType::I64, dim, axis, dims.len())?.mul(&step)?)
    })
}

/// The axis of the channels of an image, the side of a block, and the last three sizes.
fn blocks(x: &Term, factor: i64) -> Result<(usize, Dim, [Dim; 3])> {
    ensure!((1..=1 << 16).contains(&factor), "the factor {factor} is out of range");
    Ok((x.axis(-3)?, Dim::from_signed(factor), [x.dim(-3)?, x.dim(-2)?, x.dim(-1)?]))
}
