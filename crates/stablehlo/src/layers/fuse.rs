//! Turns each dot product or convolution with constant weights into a layer.

use tensorkiln_ir::Attrs;
use tensorkiln_ir::tensor::{DType, Dim, Tensor, Term};

use super::{Layer, absorb, distinct_floats};
use crate::passes::prelude::*;
use crate::passes::{canonical_rules, to_channels_last};
use crate::quantized::Bounds;

/// Replaces each product of `f32` that has constant weights with a [`Layer`], between the transpositions and
/// reshapes that its layout needs. The layer takes in a batch norm, a bias and an activation that follow it.
pub static FUSE: Pass = Pass::new(
    "stablehlo-fuse-layers",
    Anchor::Function,
    "Make each product with constant weights one op with its bias and activation, for the quantizer",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let mut rules = canonical_rules();
    rules.extend(rules![generalize_dot, fuse_convolution, fuse_dot, merge_transposes]);
    let driver = Driver::new(rules);
    driver.run(ir, function)?;
    for op in ir.walk(function) {
        if !ir.is_erased(op) && ir.is::<Layer>(op) {
            absorb::fuse_consumers(ir, op);
        }
    }
    driver.run(ir, function)?;
    Driver::new(rules![unfold_broadcast]).without_folding().run(ir, function)?;
    Ok(())
}

/// The `weights` of a product with `input`, if they are constant and all is in `f32`. They must be the same
/// throughout the `batch` axes, along which they get a size of 1.
fn weights_for(
    rw: &Rewriter,
    input: Value,
    weights: Value,
    batch: &[i64],
) -> Result<Term, Declined> {
    require!([input, rw.output()].iter().all(|&value| rw.ty(value).dtype() == Some(DType::F32)));
    let distinct = distinct_floats(rw, weights).matched()?;
    let mut dims = rw.ty(weights).term()?.dims()?.to_vec();
    batch.iter().for_each(|&axis| dims[axis as usize] = Dim::ONE);
    require!(Dim::product(&dims).get() > Some(0));
    Ok(distinct.broadcast_to(&dims)?)
}

fn add_floats(rw: &mut Rewriter, floats: &Tensor) -> Value {
    let constant = rw.add_state((DIALECT.constant)(floats.clone().into()));
    rw.result(constant)
}

/// A layer that has neither a bias nor an activation yet.
fn plain_layer(
    rw: &mut Rewriter,
    input: Value,
    weights: &Term,
    axis: usize,
    product: Attrs,
) -> Result<Layer, Declined> {
    let zeros = weights.literal(0.0).broadcast_to(&[weights.dims()?[axis]])?;
    let weights = add_floats(rw, weights.tensor()?);
    let bias = add_floats(rw, zeros.tensor()?);
    Ok(Layer { input, weights, bias, product, low: Bounds::NONE.low, high: Bounds::NONE.high })
}

/// `convolution(x, constant)` becomes `layer(x, weights, zeros)`, once it has its channels last.
fn fuse_convolution(rw: &mut Rewriter, conv: Convolution) -> Rewrite {
    let mut weights = weights_for(rw, conv.lhs, conv.rhs, &[])?;
    let mut dims = conv.dimension_numbers.clone();
    let spatial = dims.input_spatial_dimensions.len();
    require!(conv.batch_group_count == 1);
    if dims != ConvDims::channels_last(spatial) {
        return to_channels_last(rw, conv);
    }
    let is_depthwise = conv.feature_group_count > 1 && weights.dims()?[spatial] == Dim::ONE;
    if !is_depthwise {
        weights = weights.move_axis(spatial + 1, 0)?;
        dims.kernel_output_feature_dimension = 0;
        dims.kernel_spatial_dimensions = (1..=spatial).collect();
        dims.kernel_input_feature_dimension = spatial as i64 + 1;
    }
    let axis = dims.kernel_output_feature_dimension as usize;
    let product = rw.attrs(rw.root()).clone().with("dimension_numbers", dims);
    let layer = plain_layer(rw, conv.lhs, &weights, axis, product)?;
    rw.replace_with(layer)
}

/// `dot(a, b)` becomes `dot_general(a, b)`, which [`fuse_dot`] matches.
fn generalize_dot(rw: &mut Rewriter, Dot { lhs, rhs, precision_config }: Dot) -> Rewrite {
    let last = rw.ty(lhs).stored().term()?.axis(-1)?;
    let dot_dimension_numbers = DotDims::summing(last, 0);
    rw.replace_with(DotGeneral {
        lhs,
        rhs,
        dot_dimension_numbers,
        precision_config,
        algorithm: None,
    })
}

/// `dot_general(x, constant)` becomes `layer(x, weights, zeros)` between transposes and reshapes.
/// The weights may be either operand, and have any number of axes of each kind.
fn fuse_dot(rw: &mut Rewriter, dot: DotGeneral) -> Rewrite {
    require!(dot.algorithm.is_none());
    let dims = dot.dot_dimension_numbers;
    let mut sides = [
        (dot.lhs, dims.lhs_batching_dimensions, dims.lhs_contracting_dimensions),
        (dot.rhs, dims.rhs_batching_dimensions, dims.rhs_contracting_dimensions),
    ];
    let is_swapped = distinct_floats(rw, dot.rhs).is_none();
    sides.rotate_left(usize::from(is_swapped));
    let [(input, batch, summed), (weights, repeated, summed_weights)] = sides;
    let weights =
        summed_last(&weights_for(rw, input, weights, &repeated)?, &repeated, &summed_weights)?;
    let (&depth, channels) = weights.dims()?[batch.len()..].split_last().matched()?;
    let rows = weights.reshape(&[Dim::product(channels), depth])?;
    let mut product = rw.attrs(rw.root()).clone();
    product.remove("dot_dimension_numbers");

    let mut l = Lowering::new(rw, &TARGET);
    let input = summed_last(&l.trace(input)?, &batch, &summed)?;
    let leading = input.rank()? - 1;
    let input = l.write(&input)?;
    let layer = plain_layer(&mut l, input, &rows, 0, product)?;
    let result = l.add(layer)?;
    let result = l.trace(result)?;
    let result = result.reshape(&[&result.dims()?[..leading], channels].concat())?;
    let mut order: Vec<usize> = (0..result.rank()?).collect();
    order[batch.len()..].rotate_right(if is_swapped { channels.len() } else { 0 });
    l.replace_by(&[result.transpose(&order)?])
}

/// `x` with its `batch` axes first, and its `summed` axes as one at the end.
fn summed_last(x: &Term, batch: &Ints, summed: &Ints) -> Result<Term, Declined> {
    let batch = batch.axes(x.rank()?)?;
    let summed = summed.axes(x.rank()?)?;
    let free: Vec<_> =
        (0..x.rank()?).filter(|axis| !batch.contains(axis) && !summed.contains(axis)).collect();
    let moved = x.transpose(&[&batch[..], &free, &summed].concat())?;
    let (others, depth) = moved.dims()?.split_at(batch.len() + free.len());
    Ok(moved.reshape(&[others, &[Dim::product(depth)]].concat())?)
}

/// `transpose(transpose(x))` becomes one transpose. Between two layers whose channels came first,
/// they cancel.
fn merge_transposes(rw: &mut Rewriter, outer: Transpose) -> Rewrite {
    let inner: Transpose = rw.producer(outer.operand)?;
    let permutation =
        Ints(outer.permutation.iter().map(|&axis| inner.permutation[axis as usize]).collect());
    rw.replace_with(Transpose { operand: inner.operand, permutation })
}

/// A constant that repeats along some axes becomes `broadcast_in_dim(constant)`. Folding expands
/// small broadcasts, which together could outweigh the quantized weights.
fn unfold_broadcast(rw: &mut Rewriter, _: Constant) -> Rewrite {
    let spelled = rw
        .constant(rw.output())
        .filter(|constant| constant.dtype() == DType::F32 && !constant.is_splat())
        .matched()?;
    let distinct = spelled.unrepeated();
    let broadcast_dimensions = (0..spelled.sizes().len()).collect();
    require!(
        distinct.len() < spelled.len() && !rw.users(rw.output()).any(|user| rw.is::<Layer>(user))
    );
    let operand = add_floats(rw, &distinct);
    rw.replace_with(BroadcastInDim { operand, broadcast_dimensions })
}
