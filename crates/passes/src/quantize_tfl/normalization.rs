//! Layer norms. As written, they round squares and a reciprocal, whose ranges integers cover poorly.
//! These rules bring each spelling to `l2_normalization(x - mean) * scale + shift`, whose kernel keeps
//! the sum of squares exact, and move the last two steps into the layers that follow.

use tensorkiln_ir::tensor::{Contraction, Tensor, Term};
use tensorkiln_quantize::RangeOf;

use super::Rule;
use super::prelude::*;

pub(super) const RULES: &[Rule] = &[
    &multiply_by_reciprocal_root,
    &center_before_squaring,
    &keep_reduced_axes,
    &center_before_scaling,
    &scale_last,
    &normalize_by_length,
    &merge_factors,
    &move_shift_into_bias,
    &move_scale_into_weights,
];

fn product(rw: &Rewriter, value: Value) -> Result<[Value; 2], Declined> {
    let tfl::Mul { lhs, rhs, activation } = rw.producer(value)?;
    require!(activation == Activation::None);
    Ok([lhs, rhs])
}

/// What `value` is the square of.
pub(super) fn root_of_square(rw: &Rewriter, value: Value) -> Option<Value> {
    let of_product = || product(rw, value).ok().filter(|[lhs, rhs]| lhs == rhs).map(|[x, _]| x);
    rw.producer(value).ok().map(|tfl::Square { x }| x).or_else(of_product)
}

/// `x / sqrt(y)`.
fn multiply_by_reciprocal_root(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let tfl::Div { lhs, rhs, activation } = integer_root(rw, scheme)?;
    let tfl::Sqrt { x } = rw.producer(rhs)?;
    let rhs = rw.add(tfl::Rsqrt { x })?;
    finish(rw, tfl::Mul { lhs, rhs, activation })
}

/// `mean(x²) - mean(x)²` is a small difference of large numbers.
fn center_before_squaring(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let tfl::Sub { lhs, rhs, activation } = integer_root(rw, scheme)?;
    let center = root_of_square(rw, rhs).matched()?;
    let squares: tfl::Mean = rw.producer(lhs)?;
    let plain: tfl::Mean = rw.producer(center)?;
    require!(
        matches!(activation, Activation::None | Activation::Relu)
            && plain.keep_dims == squares.keep_dims
    );
    require!(
        root_of_square(rw, squares.input) == Some(plain.input)
            && axes(rw, &squares)? == axes(rw, &plain)?
    );
    let rhs = rw.add(tfl::Mean { keep_dims: true, ..plain })?;
    let input = rw.add(tfl::SquaredDifference { lhs: plain.input, rhs })?;
    finish(rw, tfl::Mean { input, ..squares })
}

/// A reshape that only brings back the axes of a mean.
fn keep_reduced_axes(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let reshape: tfl::Reshape = integer_root(rw, scheme)?;
    let kept = rw.add(tfl::Mean { keep_dims: true, ..rw.producer(reshape.input)? })?;
    require!(
        rw.ty(kept) == rw.ty(rw.output()) && build::is_describable(rw.ty(kept).term()?.dims()?)
    );
    Ok(kept)
}

fn axes(rw: &Rewriter, mean: &tfl::Mean) -> Result<Vec<usize>, Declined> {
    Ok(rw.ty(mean.input).term()?.axes(&rw.term(mean.axes)?.ints()?)?)
}

/// So is `x * k + (shift - mean * k)`.
fn center_before_scaling(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let add: tfl::Add = integer_root(rw, scheme)?;
    let rest: tfl::Sub = rw.single_use_producer(add.rhs)?;
    let [x, factor] = product(rw, add.lhs)?;
    let [center, same] = product(rw, rest.rhs)?;
    require!(
        factor == same
            && rest.activation == Activation::None
            && rw.producer::<tfl::Mean>(center).is_ok()
    );
    let centered = rw.add(tfl::Sub::of(x, center))?;
    let lhs = rw.add(tfl::Mul::of(centered, factor))?;
    finish(rw, tfl::Add { lhs, rhs: rest.lhs, ..add })
}

/// `x * (rsqrt(y) * scale)`.
fn scale_last(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let outer: tfl::Mul = integer_root(rw, scheme)?;
    let [reciprocal, scale] = product(rw, outer.rhs)?;
    require!(rw.constant(scale).is_some() && rw.producer::<tfl::Rsqrt>(reciprocal).is_ok());
    let lhs = rw.add(tfl::Mul::of(outer.lhs, reciprocal))?;
    finish(rw, tfl::Mul { lhs, rhs: scale, ..outer })
}

/// `x * rsqrt(mean(x²) + epsilon)` along the last axis. One more element adds `epsilon` to the length.
fn normalize_by_length(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let tfl::Mul { lhs: x, rhs, activation } = integer_root(rw, scheme)?;
    let padded: tfl::Add = rw.producer(rw.producer::<tfl::Rsqrt>(rhs)?.x)?;
    let mean = rw.producer::<tfl::Mean>(padded.lhs)?;
    let epsilon = number(rw, padded.rhs).matched()?;
    let is_difference = |it: tfl::SquaredDifference| {
        rw.producer(x).is_ok_and(|own: tfl::Sub| {
            (own.lhs, own.rhs, own.activation) == (it.lhs, it.rhs, Activation::None)
        })
    };
    require!(
        root_of_square(rw, mean.input) == Some(x)
            || rw.producer(mean.input).is_ok_and(is_difference)
    );
    let dims = rw.ty(x).term()?.dims()?.to_vec();
    let rank = dims.len();
    let length = dims.last().matched()?.known()?;
    require!(rank <= 4 && mean.keep_dims && axes(rw, &mean)? == [rank - 1]);
    require!(
        epsilon > 0.0
            && padded.activation == Activation::None
            && rw.ty(rw.output()).shape().and_then(|it| it.rank()) == Some(rank)
    );

    let amounts = (0..2 * rank).map(|at| i64::from(at == 2 * rank - 1)).collect();
    let padding = rw.add_constant(Tensor::from_values(DType::I32, &[rank, 2], amounts)?);
    let constant_values = build::scalar(rw, x, (epsilon * length as f64).sqrt())?;
    let input = rw.add(tfl::PadV2 { input: x, padding, constant_values })?;
    let input = rw.add(tfl::L2Normalization { input })?;
    let begin = build::ints(rw, vec![0; rank])?;
    let size =
        build::ints(rw, (0..rank).map(|axis| if axis + 1 == rank { length as i64 } else { -1 }))?;
    let lhs = rw.add_typed(tfl::Slice { input, begin, size }, rw.ty(x));
    let rhs = build::scalar(rw, x, (length as f64).sqrt())?;
    finish(rw, tfl::Mul { lhs, rhs, activation })
}

/// The element that stands for `epsilon` does nothing if it rounds to 0.
pub(super) fn drop_negligible_epsilon(rw: &mut Rewriter, range: RangeOf) -> Replaced {
    let slice: tfl::Slice = rw.get(rw.root()).matched()?;
    let tfl::L2Normalization { input: padded } = rw.single_use_producer(slice.input)?;
    let tfl::PadV2 { input, padding, constant_values } = rw.producer(padded)?;
    let is_zero = |values: Vec<i64>| values.iter().all(|&it| it == 0);
    require!(
        is_zero(rw.term(slice.begin)?.ints()?)
            && rw.known(padding)?.to_paddings()?.iter().all(|[before, _]| *before == 0)
    );
    require!(
        rw.ty(input) == rw.ty(rw.output())
            && rw.term(slice.size)?.ints()?.iter().rev().skip(1).all(|&it| it == -1)
    );
    let step = range(rw, padded).matched()?.width() / 255.0;
    require!(number(rw, constant_values).is_some_and(|it| it.abs() < step / 4.0));
    finish(rw, tfl::L2Normalization { input })
}

fn merge_factors(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let outer: tfl::Mul = integer_root(rw, scheme)?;
    let [lhs, factor] = product(rw, outer.lhs)?;
    require!(rw.has_one_use(outer.lhs) && rw.ty(lhs) == rw.ty(outer.lhs));
    let merged = rw.known(outer.rhs)?.scale(number(rw, factor).matched()?)?;
    let rhs = rw.add_known(&merged)?;
    finish(rw, tfl::Mul { lhs, rhs, ..outer })
}

/// The root, its weights, and `constant` as a number for each of their columns. Only such layers take the
/// root's input, so the op that gives it goes away.
fn sole_consumer(
    rw: &Rewriter,
    dense: &tfl::FullyConnected,
    [x, constant]: [Value; 2],
) -> Result<[Term; 2], Declined> {
    let is_dense = |op| {
        rw.get(op).is_some_and(|it: tfl::FullyConnected| {
            it.input == dense.input && rw.constant(it.filter).is_some()
        })
    };
    require!(
        rw.users(dense.input).all(is_dense)
            && rw.has_one_use(dense.filter)
            && rw.ty(x) == rw.ty(dense.input)
    );
    let weights = rw.known(dense.filter)?;
    let constant = rw.known(constant)?;
    let [_, depth] = weights.dims_array()?;
    let count = Dim::product(constant.dims()?);
    require!(count == Dim::ONE || count == depth && constant.dims()?.last() == Some(&depth));
    Ok([weights, constant.reshape(&[count])?.broadcast_to(&[depth])?])
}

fn move_shift_into_bias(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let dense: tfl::FullyConnected = integer_root(rw, scheme)?;
    let add: tfl::Add = rw.producer(dense.input)?;
    require!(add.activation == Activation::None);
    let [weights, shift] = sole_consumer(rw, &dense, [add.lhs, add.rhs])?;
    let moved = weights.dot(&shift, Contraction { batch: Vec::new(), summed: vec![[1, 0]] })?;
    let bias =
        if rw.ty(dense.bias).is_none() { moved } else { moved.add(&rw.known(dense.bias)?)? };
    let bias = rw.add_known(&bias.computed())?;
    finish(rw, tfl::FullyConnected { input: add.lhs, bias, ..dense })
}

fn move_scale_into_weights(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let dense: tfl::FullyConnected = integer_root(rw, scheme)?;
    let [input, scale] = product(rw, dense.input)?;
    // Such factors even out raw features, which would otherwise be rounded as they are.
    require!(
        !super::features::are_raw(rw, input) || rw.constant(scale).is_some_and(build::are_alike)
    );
    let [weights, scale] = sole_consumer(rw, &dense, [input, scale])?;
    let filter = rw.add_known(&weights.mul(&scale)?)?;
    finish(rw, tfl::FullyConnected { input, filter, ..dense })
}
