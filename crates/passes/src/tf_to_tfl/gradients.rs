//! The gradients whose axes or bounds TensorFlow computes as the model runs.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{Result, Shape, Tensor};

use super::prelude::*;

/// Where sizes are unknown, TensorFlow computes the axes along which an operand was broadcast. After this pass the axes
/// are fixed, and only sizes are computed. It runs before `tfl-legalize-tf`, which would take the pattern apart.
pub(crate) static SUM_BROADCAST_AXES: Pass = Pass::new(
    "tfl-sum-broadcast-axes",
    Anchor::Function,
    "Sum the gradients of broadcasting ops along fixed axes",
    |ir, function, context| context.convert(ir, function, rules![sum_broadcast_axes]),
);

/// `reshape(sum(gradient, broadcast_gradient_args(a, b) + first))`. The gradient's axes from `first` on have the
/// shape that `a` and `b` broadcast to. Only those of `Einsum` have a `first` other than 0.
fn sum_broadcast_axes(rw: &mut Rewriter, reshape: tf::Reshape) -> Rewrite {
    let sum: tf::Sum = rw.producer(reshape.tensor)?;
    let (first, axes) = match rw.producer(sum.reduction_indices) {
        Ok(tf::AddV2 { x, y }) => (rw.known(x)?.int()?, y),
        Err(_) => (0, sum.reduction_indices),
    };
    let tf::BroadcastGradientArgs { s0, s1 } = rw.producer(axes)?;
    let is_first = rw.result(rw.defining_op(axes).matched()?) == axes;
    let [own, other] = if is_first { [s0, s1] } else { [s1, s0] };
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let mut gradient = l.trace(sum.input)?;
    let own = l.trace(own)?.to_dims()?;
    let other = l.trace(other)?.to_dims()?;
    let rank = own.len().max(other.len());
    let first = if rank == 0 { 0 } else { gradient.axis(first)? };
    let [own, other] = [own, other].map(|dims| [vec![Dim::ONE; rank - dims.len()], dims].concat());
    let common = Shape::new(own.clone()).broadcast(&Shape::new(other.clone()))?;
    Shape::new(gradient.dims()?.get(first..first + rank).matched()?.to_vec()).unify(&common)?;
    let ones = Vec::from_iter((0..rank).filter(|&at| own[at] == Dim::ONE).map(|at| first + at));
    if !ones.is_empty() {
        gradient = gradient.sum(&ones, true)?;
    }
    for at in (0..rank).filter(|&at| !own[at].is_known() && other[at] != Dim::ONE) {
        gradient = sum_to_size(&gradient, first + at, own[at])?;
    }
    let tensor = l.write(&gradient)?;
    rw.replace_with(tf::Reshape { tensor, ..reshape })
}

/// `size` turns out to be either 1 or that of `axis`. So the axis splits into `[rest, size]`, and a sum over the
/// first part is right in both cases.
fn sum_to_size(gradient: &Term, axis: usize, size: Dim) -> Result<Term> {
    let mut dims = gradient.dims()?.to_vec();
    dims[axis] = size;
    let split = [Dim::product(&dims[..axis]), Dim::UNKNOWN, Dim::product(&dims[axis..])];
    gradient.reshape(&split)?.sum(&[1], false)?.reshape(&dims)
}

pub(super) fn rules() -> Vec<Rule> {
    rules![scatter_computed_slice]
}

/// The gradient of a slice with computed bounds: the same slice of the elements' positions says where it goes.
fn scatter_computed_slice(rw: &mut Rewriter, gradient: tf::StridedSliceGrad) -> Rewrite {
    let tf::StridedSliceGrad { shape, begin, end, strides, dy, .. } = gradient;
    require!([begin, end, strides].iter().any(|&bound| rw.known(bound).is_err()));
    let shape = build::narrow(rw, shape)?;
    let [start, delta] =
        [0_i64, 1].map(|number| rw.add_constant(Tensor::scalar(DType::I32, number)));
    let count = rw.add(tf::Prod { input: shape, reduction_indices: start, keep_dims: false })?;
    let tensor = rw.add(tf::Range { start, limit: count, delta })?;
    let input = rw.add(tf::Reshape { tensor, shape })?;
    let segment_ids = rw.add(tf::StridedSlice {
        input,
        begin,
        end,
        strides,
        begin_mask: gradient.begin_mask,
        end_mask: gradient.end_mask,
        ellipsis_mask: gradient.ellipsis_mask,
        new_axis_mask: gradient.new_axis_mask,
        shrink_axis_mask: gradient.shrink_axis_mask,
    })?;
    let tensor = rw.add(tf::UnsortedSegmentSum { data: dy, segment_ids, num_segments: count })?;
    rw.replace_with(tf::Reshape { tensor, shape })
}
