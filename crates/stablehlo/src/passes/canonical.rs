//! The rules of `canonicalize`: no-ops are removed, and dynamic ops become static ones where they
//! can.

use super::prelude::*;
use crate::lowering::TARGET;

pub(crate) fn rules() -> Vec<Rule> {
    let mut rules = rules![
        drop_idle_reshape,
        drop_idle_convert,
        drop_idle_broadcast,
        drop_idle_transpose,
        merge_reshapes,
        take_from_tuple,
    ];
    rules.extend(to_static_rules());
    rules.extend(super::sorted::rules());
    rules
}

pub(super) fn to_static_rules() -> Vec<Rule> {
    rules![
        make_static::<DynamicReshape>,
        make_static::<DynamicIota>,
        make_broadcast_static,
        make_slice_static,
        make_pad_static,
        make_gather_static,
        make_convolution_static,
    ]
}

fn is_static(rw: &Rewriter, value: Value) -> bool {
    rw.ty(value).shape().is_some_and(|shape| shape.element_count().is_some())
}

fn replace_if_same_type(rw: &mut Rewriter, operand: Value) -> Rewrite {
    require!(rw.ty(operand) == rw.ty(rw.output()));
    rw.replace(operand)
}

/// `reshape(x)` to the static shape that `x` has is `x`.
fn drop_idle_reshape(rw: &mut Rewriter, Reshape { operand }: Reshape) -> Rewrite {
    require!(is_static(rw, operand));
    replace_if_same_type(rw, operand)
}

/// `convert(x)` to the type that `x` has is `x`.
fn drop_idle_convert(rw: &mut Rewriter, Convert { operand }: Convert) -> Rewrite {
    replace_if_same_type(rw, operand)
}

/// `broadcast_in_dim(x, [0, 1, ..])` to the static shape that `x` has is `x`.
fn drop_idle_broadcast(rw: &mut Rewriter, broadcast: BroadcastInDim) -> Rewrite {
    require!(broadcast.broadcast_dimensions.is_sorted() && is_static(rw, broadcast.operand));
    replace_if_same_type(rw, broadcast.operand)
}

/// `transpose(x, [0, 1, ..])` is `x`.
fn drop_idle_transpose(rw: &mut Rewriter, transpose: Transpose) -> Rewrite {
    require!(transpose.permutation.is_sorted());
    replace_if_same_type(rw, transpose.operand)
}

/// `reshape(reshape(x))` becomes `reshape(x)`.
fn merge_reshapes(rw: &mut Rewriter, outer: Reshape) -> Rewrite {
    let inner: Reshape = rw.producer(outer.operand)?;
    rw.replace_with(inner)
}

/// `get_tuple_element(tuple(a, b, ..), 1)` is `b`.
fn take_from_tuple(rw: &mut Rewriter, get: GetTupleElement) -> Rewrite {
    let member = *rw.producer::<Tuple>(get.operand)?.val.get(get.index as usize).matched()?;
    rw.replace(member)
}

/// `dynamic_reshape` or `dynamic_iota` with static types becomes `reshape` or `iota`.
fn make_static<T>(rw: &mut Rewriter, _: T) -> Rewrite {
    require!(
        is_static(rw, rw.output())
            && rw.operands(rw.root()).iter().all(|&operand| is_static(rw, operand))
    );
    Lowering::new(rw, &TARGET).replace_by_definition()
}

/// `dynamic_broadcast_in_dim(x, sizes)` with static types becomes `broadcast_in_dim(x)`.
fn make_broadcast_static(rw: &mut Rewriter, broadcast: DynamicBroadcastInDim) -> Rewrite {
    let DynamicBroadcastInDim { operand, broadcast_dimensions, .. } = broadcast;
    require!(is_static(rw, rw.output()) && is_static(rw, operand));
    rw.replace_with(BroadcastInDim { operand, broadcast_dimensions })
}

fn known(rw: &Rewriter, list: Value) -> Result<Ints, Declined> {
    Ok(Ints(rw.term(list)?.ints().ok().matched()?))
}

/// `real_dynamic_slice(x, starts, limits, strides)` with known ranges becomes `slice(x)`.
fn make_slice_static(rw: &mut Rewriter, slice: RealDynamicSlice) -> Rewrite {
    let start_indices = known(rw, slice.start_indices)?;
    let limit_indices = known(rw, slice.limit_indices)?;
    rw.replace_with(Slice {
        operand: slice.operand,
        start_indices,
        limit_indices,
        strides: known(rw, slice.strides)?,
    })
}

/// `dynamic_pad(x, value, low, high, interior)` with known amounts becomes `pad(x, value)`.
fn make_pad_static(rw: &mut Rewriter, pad: DynamicPad) -> Rewrite {
    rw.replace_with(Pad {
        operand: pad.operand,
        padding_value: pad.padding_value,
        edge_padding_low: known(rw, pad.edge_padding_low)?,
        edge_padding_high: known(rw, pad.edge_padding_high)?,
        interior_padding: known(rw, pad.interior_padding)?,
    })
}

/// `dynamic_gather(x, starts, sizes)` with known sizes becomes `gather(x, starts)`.
fn make_gather_static(rw: &mut Rewriter, gather: DynamicGather) -> Rewrite {
    let DynamicGather {
        operand,
        start_indices,
        slice_sizes,
        dimension_numbers,
        indices_are_sorted,
    } = gather;
    let slice_sizes = known(rw, slice_sizes)?;
    rw.replace_with(Gather {
        operand,
        start_indices,
        dimension_numbers,
        slice_sizes,
        indices_are_sorted,
    })
}

/// `dynamic_conv(x, kernel, padding)` with known padding becomes `convolution(x, kernel)`.
fn make_convolution_static(rw: &mut Rewriter, conv: DynamicConv) -> Rewrite {
    let padding = Pairs(known(rw, conv.padding)?.as_chunks().0.to_vec());
    rw.replace_with(conv.with_padding(Some(padding)))
}
