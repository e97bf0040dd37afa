//! Ops that read a shape, or give the same elements another one.

use std::ops::Range;

use tensorkiln_ir::tensor;

use super::prelude::*;

string_enum! {
    /// The order in which channels hold the depth and the rows and columns of a block.
    pub enum BlockOrder { DepthLast = "DCR", DepthFirst = "CRD" }
}

operators! { OPS, "onnx.", op, m, #[op(pure)];
    #[op(with = Role::ShapeQuery, with = INDICES)] Shape(x) { start: i64 = 0, end: Option<i64> } = {
        let dims = x.dims()?[op.axes(x.rank()?)].iter().copied();
        Ok(Term::unknown(x.dtype(), tensor::Shape::new(dims)).shape_vector(m.result_dtype().unwrap_or(DType::I64)))
    };
    #[op(with = Role::ShapeQuery, with = INDICES)] Size(x) =
        Ok(Term::of_size(m.result_dtype().unwrap_or(DType::I64), Dim::product(x.dims()?)));
    /// Without `allowzero`, a 0 in `shape` keeps the size of that axis.
    #[op(with = Role::Exact)] Reshape(x, shape) { allowzero: bool = false } =
        if allowzero { x.reshape_by(shape) } else { keeping_zeros(m, x, shape) };
    #[op(with = Role::Exact)] Flatten(x) { axis: i64 = 1 } = {
        let (rows, columns) = x.dims()?.split_at(if axis == x.rank()? as i64 { x.rank()? } else { x.axis(axis)? });
        x.reshape(&[Dim::product(rows), Dim::product(columns)])
    };
    #[op(with = Role::Exact)] Squeeze(x, axes: Option<Plain>) = x.squeeze(&axes.as_ref().map_or(Ok(Vec::new()), Term::ints)?);
    #[op(with = Role::Exact)] Unsqueeze(x, axes) = {
        let added = axes.ints()?;
        let rank = x.rank()? + added.len();
        let added = listed_axes(&Term::unknown(x.dtype(), tensor::Shape::of_rank(rank)), Some(&added), added.len())?;
        let mut dims = x.dims()?.iter().copied();
        x.reshape(&Vec::from_iter((0..rank).filter_map(|axis| if added.contains(&axis) { Some(Dim::ONE) } else { dims.next() })))
    };
    #[op(with = Role::Exact)] Transpose(x) { perm: Option<Vec<i64>> } = x.transpose(&match &perm {
        Some(perm) => listed_axes(&x.with_rank(perm.len())?, Some(perm), perm.len())?,
        None => (0..x.rank()?).rev().collect(),
    });
    /// Both the tensor and `shape` broadcast.
    #[op(with = Role::Exact)] Expand(x, shape) = expanded(m, x, shape);
    #[op(with = Role::Exact)] Tile(x, repeats) = {
        let repeats = repeats.to_dims()?;
        tile(&x.with_rank(repeats.len())?, repeats)
    };
    #[op(with = Role::Exact)] DepthToSpace(x) { blocksize: i64, mode: BlockOrder = BlockOrder::DepthLast } = {
        let [batch, channels, height, width] = x.dims_array()?;
        let side = Dim::new(positive(blocksize)?);
        let depth = channels.divide((side * side).known()?)?;
        let blocks = match mode {
            BlockOrder::DepthLast => x.regrouped(1..2, &[side, side, depth])?.transpose(&[0, 3, 4, 1, 5, 2])?,
            BlockOrder::DepthFirst => x.regrouped(1..2, &[depth, side, side])?.transpose(&[0, 1, 4, 2, 5, 3])?,
        };
        blocks.reshape(&[batch, depth, height * side, width * side])
    };
    #[op(with = Role::Exact)] SpaceToDepth(x) { blocksize: i64, mode: BlockOrder = BlockOrder::DepthLast } = {
        let [.., height, width] = x.dims_array::<4>()?;
        let side = Dim::new(positive(blocksize)?);
        let count = |size| m.size(&Term::of_size(DType::I32, size).div(&Term::of_size(DType::I32, side))?);
        let order = if mode == BlockOrder::DepthLast { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        x.regrouped(2..4, &[count(height)?, side, count(width)?, side])?.transpose(&order)?.merged(1..4)
    };
    /// `x`, if the one boolean `condition` is as `expected`. Otherwise the model fails, as its source would.
    #[op(with = Role::Exact)] Guard "guard"(x, condition) { expected: bool } = {
        let is_broken = if expected { scalar(condition)?.not()? } else { scalar(condition)? };
        x.expand_dims(0)?.gather(&is_broken.convert(DType::I32)?, 0, 0)
    };
}

impl Shape {
    /// The axes whose sizes it lists, of a tensor of `rank`.
    pub fn axes(&self, rank: usize) -> Range<usize> {
        let (first, count) = Span { begin: Some(self.start), end: self.end, step: 1 }.resolve(rank);
        let first = (first.max(0) as usize).min(rank);
        first..first + count
    }
}

fn keeping_zeros(m: &Math, x: &Term, shape: &Term) -> Result<Term> {
    let known = shape.partial_ints()?;
    let rest = Vec::from_iter(known.iter().flatten().filter(|&&size| size < 0));
    ensure!(matches!(rest[..], [] | [-1]), "a shape may have one -1 and no other negative size");
    let size = |(axis, entry): (usize, Term)| match (known[axis], x.dim(axis as i64)) {
        (Some(0), Err(Error::Unknown(_))) => Ok(Dim::UNKNOWN),
        (Some(0), own) => own,
        (Some(size), _) => Ok(Dim::from_signed(size)),
        (None, Ok(own)) => {
            m.size(&entry.equals(0.0)?.select(&Term::of_size(entry.dtype(), own), &entry)?)
        }
        (None, Err(_)) => m.size(&entry),
    };
    x.reshape(
        &entries(&shape.flat()?)?.into_iter().enumerate().map(size).collect::<Result<Vec<_>>>()?,
    )
}

fn expanded(m: &Math, x: &Term, shape: &Term) -> Result<Term> {
    let mut dims = shape.to_dims()?;
    dims.splice(..0, vec![Dim::ONE; x.rank()?.saturating_sub(dims.len())]);
    for (dim, &own) in dims.iter_mut().rev().zip(x.dims()?.iter().rev()) {
        *dim = broadcast_size(m, own, *dim)?;
    }
    x.broadcast_to(&dims)
}

/// The size that two broadcast to. Of two open ones, either may turn out to be 1.
pub(super) fn broadcast_size(m: &Math, first: Dim, second: Dim) -> Result<Dim> {
    match (first, second) {
        (Dim::ONE, other) | (other, Dim::ONE) => Ok(other),
        _ if first == second || first.is_known() || second.is_known() => first.unify(second),
        _ => {
            let [first, second] = [first, second].map(|size| Term::of_size(DType::I32, size));
            m.size(&second.equals(1.0)?.select(&first, &second)?)
        }
    }
}
