//! What the gradients of broadcasting, concatenation, slicing and padding are made of.

use tensorkiln_ir::tensor::{Dim, Shape, SliceMasks, Span, Tensor};

use super::MirrorMode;
use super::prelude::*;

pub(super) const LISTS: OpList = ops![ConcatOffset];

const AXES: Outputs = {
    const INDEX: Element = Element::AttrOr("T", DType::I32);
    Outputs(&[Output::named("r0").of(INDEX), Output::named("r1").of(INDEX)])
};

/// For each of two shapes, the axes of their common shape along which it has size 1. Equal shapes have none.
fn broadcast_axes(shapes: [&Term; 2]) -> Result<Vec<Term>> {
    let dtype = shapes[0].dtype();
    let [Ok(first), Ok(second)] = shapes.map(Term::sizes) else {
        return Ok(vec![Term::unknown(dtype, Shape::of_rank(1)); 2]);
    };
    let rank = Shape::of(&first).broadcast(&Shape::of(&second))?.dims()?.len();
    let axes_of = |own: &[usize]| {
        let size = |axis: usize| (axis + own.len()).checked_sub(rank).map_or(1, |at| own[at]);
        let axes = (0..rank).filter(|&axis| first != second && size(axis) == 1);
        Tensor::vector(dtype, axes.map(|axis| axis as i64).collect()).into()
    };
    Ok(vec![axes_of(&first), axes_of(&second)])
}

/// Adds each mirrored margin to the elements that it is an image of.
fn fold_margins(gradient: &Term, amounts: &[[usize; 2]], mode: MirrorMode) -> Result<Term> {
    let skipped = usize::from(mode == MirrorMode::Reflect);
    let mut sums = gradient.with_rank(amounts.len())?;
    for (axis, &[before, after]) in amounts.iter().enumerate().filter(|(_, pair)| **pair != [0, 0])
    {
        let size = sums.dims()?[axis].known()?.saturating_sub(before + after);
        ensure!(before.max(after) + skipped <= size, "the margins are wider than what they mirror");
        let margin = |from, length, to| {
            sums.slice_axis(axis, Span::at(from, length))?
                .reverse(&[axis])?
                .placed(axis, to as i64, size)
        };
        let head = margin(0, before, skipped)?;
        let tail = margin(before + size, after, size - skipped - after)?;
        sums = sums.slice_axis(axis, Span::at(before, size))?.add(&head)?.add(&tail)?;
    }
    Ok(sums)
}

formulas! { OPS, "tf.", m;
    /// The axes along which the gradient for each operand of a broadcasting op is summed, from their shapes.
    #[op(results = 2, with = AXES)]
    BroadcastGradientArgs(s0, s1) = broadcast_axes([s0, s1]);
    /// The gradient of [`StridedSlice`](super::StridedSlice), whose input has the sizes `shape`.
    StridedSliceGrad(shape, begin, end, strides, dy) {
        #[op(default)] begin_mask: i64,
        #[op(default)] end_mask: i64,
        #[op(default)] ellipsis_mask: i64,
        #[op(default)] new_axis_mask: i64,
        #[op(default)] shrink_axis_mask: i64,
    } = {
        let masks = SliceMasks {
            begin: begin_mask,
            end: end_mask,
            ellipsis: ellipsis_mask,
            new_axis: new_axis_mask,
            shrink_axis: shrink_axis_mask,
        };
        let input = shape.to_dims()?;
        dy.subscript_gradient(&input, &masks.decode(input.len(), begin, end, strides)?)
    };
    /// The gradient of [`MirrorPad`](super::MirrorPad).
    MirrorPadGrad(input, paddings) { mode: MirrorMode } = fold_margins(input, &paddings.to_paddings()?, mode);
}

/// The corner at which each part of a concatenation starts, from the shapes of the parts.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ConcatOffset", variadic_results, pure, implements(Semantics))]
#[op(with = Outputs(&[Output::named("offset").of(Element::AttrOr("shape_type", DType::I32)).times("N")]))]
pub struct ConcatOffset {
    /// The axis along which they are joined.
    pub concat_dim: Value,
    /// The shape of each part.
    pub shape: Vec<Value>,
}

impl Semantics for ConcatOffset {
    fn define(&self, m: &Math) -> Result<Terms> {
        let shapes = m.all(&self.shape);
        let Some(first) = shapes.first() else { return Ok(shapes.into()) };
        let rank = first.dims_array::<1>()?[0].known()?;
        let axis = Term::unknown(first.dtype(), Shape::new(first.to_dims()?))
            .axis(m[self.concat_dim].int()?)?;
        let mut start = first.integer(0).reshape(&[Dim::ONE])?;
        let mut corners = Vec::new();
        for shape in &shapes {
            corners.push(start.placed(0, axis as i64, rank)?);
            start =
                start.add(&shape.with_shape(first.shape())?.slice_axis(0, Span::at(axis, 1))?)?;
        }
        Ok(corners.into())
    }
}
