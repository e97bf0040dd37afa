//! The gradient of a broadcasting op, where sizes are unknown. TensorFlow sums it along axes that it computes as the
//! model runs, so a rank could change. Here the axes are fixed, and only sizes are computed.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{Result, Shape};

use super::prelude::*;

/// Runs before `tfl-legalize-tf`, which would take the pattern apart.
pub static SUM_BROADCAST_AXES: Pass = Pass::new(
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
