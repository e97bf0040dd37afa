//! Merges and drops reshapes and bitcasts.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{OpState, Value, require, rules};

use super::dims;
use crate::build::{self, is_describable};
use crate::{Bitcast, ExpandDims, FullyConnected, Gather, Reshape, Squeeze};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        drop_idle_reshape,
        merge_reshapes,
        make_shape_constant,
        fuse_reshape_into_reduction,
        fuse_expand_dims_into_reduction,
        fuse_reshapes_into_dense_layer,
        leave_flattening_to_dense_layer,
        gather_as_reshape,
        squeeze_as_reshape,
        expand_dims_as_reshape,
        cancel_bitcasts,
    ]
}

/// Whether tensors of these shapes that have equally many elements have the same shape.
pub(super) fn must_match(a: &[Dim], b: &[Dim]) -> bool {
    a == b && is_describable(a)
}

/// `reshape(x)` to the shape of `x` becomes `x`.
fn drop_idle_reshape(rw: &mut Rewriter, reshape: Reshape) -> Rewrite {
    require!(must_match(dims(rw, reshape.input)?, dims(rw, rw.output())?));
    rw.replace(reshape.input)
}

/// `reshape(reshape(x))` becomes `reshape(x)`.
fn merge_reshapes(rw: &mut Rewriter, outer: Reshape) -> Rewrite {
    let inner: Reshape = rw.producer(outer.input)?;
    rw.replace_with(Reshape { input: inner.input, ..outer })
}

pub(super) fn replace_with_reshape(rw: &mut Rewriter, input: Value) -> Rewrite {
    let sizes = dims(rw, rw.output())?;
    require!(is_describable(sizes));
    let shape = build::shape(rw, sizes)?;
    rw.replace_with(Reshape { input, shape })
}

/// `reshape(x, computed)` becomes `reshape(x, constant)` if at most one size, such as the batch, is unknown.
fn make_shape_constant(rw: &mut Rewriter, reshape: Reshape) -> Rewrite {
    require!(rw.constant(reshape.shape).is_none());
    replace_with_reshape(rw, reshape.input)
}

/// `gather(x, iota)` becomes `reshape(x)`: each batch picks all positions of the axis, in their order.
fn gather_as_reshape(rw: &mut Rewriter, gather: Gather) -> Rewrite {
    let like = rw.ty(gather.params).term()?;
    let length = like.dim(gather.axis.into())?.known()?;
    let indices = rw.constant(gather.indices).matched()?;
    let per_batch =
        usize::try_from(gather.batch_dims).ok().and_then(|batch| indices.sizes().get(batch..));
    require!(length > 0 && per_batch.matched()?.iter().product::<usize>() == length);
    require!(
        indices
            .to_vec::<i64>()
            .into_iter()
            .enumerate()
            .all(|(at, index)| index == (at % length) as i64)
    );
    replace_with_reshape(rw, gather.params)
}

/// `squeeze(x)` becomes `reshape(x)`, which merges with its neighbours.
fn squeeze_as_reshape(rw: &mut Rewriter, squeeze: Squeeze) -> Rewrite {
    replace_with_reshape(rw, squeeze.input)
}

/// `expand_dims(x)` becomes `reshape(x)`, likewise.
fn expand_dims_as_reshape(rw: &mut Rewriter, expand: ExpandDims) -> Rewrite {
    replace_with_reshape(rw, expand.input)
}

const KEEP_DIMS: &str = "keep_dims";

/// The reduction that gives `value` to its only user, with the other setting of `keep_dims`.
fn flipped_reduction(rw: &Rewriter, value: Value) -> Result<OpState, Declined> {
    let mut state = rw.state(rw.defining_op(value).matched()?);
    require!(
        state.def.is_in(&crate::DIALECT)
            && state.def.declares_attr(KEEP_DIMS)
            && rw.has_one_use(value)
    );
    state.attrs.set(KEEP_DIMS, state.attrs.get(KEEP_DIMS) == Some(false));
    Ok(state)
}

/// `expand_dims(reduce(x, axis), axis)` becomes `reduce(x, axis, keep_dims)`. Unlike the rule for a reshape, this needs
/// no known sizes.
fn fuse_expand_dims_into_reduction(rw: &mut Rewriter, expand: ExpandDims) -> Rewrite {
    let flipped = flipped_reduction(rw, expand.input)?;
    let axes = |list| {
        Ok::<_, Declined>(rw.ty(flipped.operands[0]).term()?.axes(&rw.known(list)?.ints()?)?)
    };
    require!(
        flipped.attrs.get(KEEP_DIMS) == Some(true)
            && axes(flipped.operands[1])? == axes(expand.dim)?
    );
    rw.replace_with_state(flipped)
}

/// `reshape(reduce(x))` becomes `reduce(x)` with `keep_dims` flipped, if it adds or removes just the reduced axes.
fn fuse_reshape_into_reduction(rw: &mut Rewriter, reshape: Reshape) -> Rewrite {
    let flipped = flipped_reduction(rw, reshape.input)?;
    let flipped = rw.add_state(flipped.returning(&[rw.ty(rw.output())]));
    let inferred = rw.infer_types(flipped)?[0].shape().matched()?.dims()?;
    require!(must_match(inferred, dims(rw, rw.output())?));
    rw.replace(rw.result(flipped))
}

/// `reshape(dense(reshape(x)))` becomes `dense(x, keep_num_dims)`, with `x` reshaped to the result's leading axes.
fn fuse_reshapes_into_dense_layer(rw: &mut Rewriter, restore: Reshape) -> Rewrite {
    let dense: FullyConnected = rw.single_use_producer(restore.input)?;
    let Reshape { input, .. } = rw.producer(dense.input)?;
    let [channels, depth] = rw.ty(dense.filter).term()?.dims_array()?;
    let (&last, rows) = dims(rw, rw.output())?.split_last().matched()?;
    require!(last == channels && depth.is_known() && channels.is_known());
    let wanted = [rows, &[depth]].concat();
    require!(rw.has_one_use(dense.input) && rows.len() < 4 || dims(rw, input)? == wanted);
    let input = build::reshape(rw, input, &wanted)?;
    rw.replace_with(FullyConnected { input, keep_num_dims: true, ..dense })
}

/// `dense(reshape(x))` becomes `dense(x)` for an `x` of shape `[n, 1, 1, depth]`, which the kernel flattens itself.
fn leave_flattening_to_dense_layer(rw: &mut Rewriter, dense: FullyConnected) -> Rewrite {
    let Reshape { input, .. } = rw.single_use_producer(dense.input)?;
    let [_, depth] = rw.ty(dense.filter).term()?.dims_array()?;
    // Delegates for GPUs take no more than this.
    let is_one_pixel = matches!(*dims(rw, input)?, [_, Dim::ONE, Dim::ONE, last] if last == depth);
    require!(is_one_pixel && depth.is_known() && dims(rw, rw.output())?.len() == 2);
    rw.replace_with(FullyConnected { input, keep_num_dims: false, ..dense })
}

/// `bitcast(bitcast(x))` back to the type of `x` becomes `x`.
fn cancel_bitcasts(rw: &mut Rewriter, outer: Bitcast) -> Rewrite {
    let inner: Bitcast = rw.producer(outer.input)?;
    require!(rw.ty(inner.input) == rw.ty(rw.output()));
    rw.replace(inner.input)
}
