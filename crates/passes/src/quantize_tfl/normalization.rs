//! Layer norms. As written, they round squares and a reciprocal, whose ranges integers cover poorly.
//! These rules bring each to `l2_normalization(x - mean) * scale + shift`, whose kernel keeps
//! the sum of squares exact, and move the last two steps into the layers that follow.

use tensorkiln_ir::tensor::{Contraction, Term};
use tensorkiln_quantize::RangeOf;
use tensorkiln_tfl::target::{Target, Targets};

use super::Rule;
use super::prelude::*;
use crate::to_tfl::norm::{Gain, center, spell};

pub(super) const RULES: &[Rule] = &[
    &lower_norm,
    &multiply_by_reciprocal_root,
    &merge_factors,
    &move_shift_into_bias,
    &move_scale_into_weights,
];

fn product(rw: &Rewriter, value: Value) -> Result<[Value; 2], Declined> {
    let tfl::Mul { lhs, rhs, activation } = rw.producer(value)?;
    require!(activation == Activation::None);
    Ok([lhs, rhs])
}

/// `x / sqrt(y)` becomes `x * rsqrt(y)`.
fn multiply_by_reciprocal_root(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let tfl::Div { lhs, rhs, activation } = integer_root(rw, scheme)?;
    let tfl::Sqrt { x } = rw.producer(rhs)?;
    let rhs = rw.add(tfl::Rsqrt { x })?;
    finish(rw, tfl::Mul { lhs, rhs, activation })
}

/// A norm along the last axis becomes `slice(l2_normalization(pad(x - mean))) * sqrt(n)`, where the padded element adds
/// `epsilon`. Any other is decomposed with its gain last, so that deviations are rounded before they are scaled.
fn lower_norm(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    require!(scheme.activation_bits().is_some());
    let norm = tensorkiln_nn::match_norm(rw)?;
    let like = rw.ty(norm.input).term()?;
    let rank = like.rank()?;
    let length = like.dim(-1)?.get().filter(|_| rank <= 4 && norm.axes == [rank as i64 - 1]);
    // An NPU lacks that kernel. What stands in for it takes many steps, which pay off only in 16 bits.
    let is_spelled =
        scheme.activation_bits() == Some(8) && Targets::of(rw).contains(&Target::EthosU);
    let Some(length) = length.filter(|_| !is_spelled) else { return spell(rw, &norm, Gain::Last) };
    let (.., x) = center(rw, &norm)?;

    let amounts = Vec::from_iter((0..rank).map(|axis| [0, usize::from(axis + 1 == rank)]));
    let padding = build::paddings(rw, &amounts)?;
    let constant_values = build::scalar(rw, x, (f64::from(norm.epsilon) * length as f64).sqrt())?;
    let input = rw.add(tfl::PadV2 { input: x, padding, constant_values })?;
    let input = rw.add(tfl::L2Normalization { input })?;
    let begin = build::ints(rw, vec![0; rank])?;
    let size =
        build::ints(rw, (0..rank).map(|axis| if axis + 1 == rank { length as i64 } else { -1 }))?;
    let unit = rw.add_typed(tfl::Slice { input, begin, size }, rw.ty(x));
    let root_of_length = build::scalar(rw, x, (length as f64).sqrt())?;
    let mut y = rw.add(tfl::Mul::of(unit, root_of_length))?;
    if let Some(gain) = norm.gain {
        y = rw.add(tfl::Mul::of(y, gain))?;
    }
    norm.offset.map_or(Ok(y), |offset| rw.add(tfl::Add::of(y, offset)))
}

/// `slice(l2_normalization(pad(x)))` becomes `l2_normalization(x)` if the element for `epsilon` rounds to 0.
pub(super) fn drop_negligible_epsilon(rw: &mut Rewriter, range: RangeOf) -> Replaced {
    let slice: tfl::Slice = rw.get(rw.root()).matched()?;
    let tfl::L2Normalization { input: padded } = rw.single_use_producer(slice.input)?;
    let tfl::PadV2 { input, padding, constant_values } = rw.producer(padded)?;
    let is_zero = |values: Vec<i64>| values.iter().all(|&value| value == 0);
    require!(
        is_zero(rw.term(slice.begin)?.ints()?)
            && rw.known(padding)?.to_paddings()?.iter().all(|[before, _]| *before == 0)
    );
    require!(
        rw.ty(input) == rw.ty(rw.output())
            && rw.term(slice.size)?.ints()?.iter().rev().skip(1).all(|&size| size == -1)
    );
    let step = range(rw, padded).matched()?.width() / 255.0;
    require!(number(rw, constant_values).is_some_and(|filler| filler.abs() < step / 4.0));
    finish(rw, tfl::L2Normalization { input })
}

/// `(x * a) * b` becomes `x * ab`, for a scalar `a` and a constant `b`.
fn merge_factors(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let outer: tfl::Mul = integer_root(rw, scheme)?;
    let [lhs, factor] = product(rw, outer.lhs)?;
    require!(rw.has_one_use(outer.lhs) && rw.ty(lhs) == rw.ty(outer.lhs));
    let merged = rw.known(outer.rhs)?.scale(number(rw, factor).matched()?)?;
    let rhs = rw.add_known(&merged)?;
    finish(rw, tfl::Mul { lhs, rhs, ..outer })
}

/// The weights of `dense`, and `constant` as one number per column. Every user of the input must be such a layer, so
/// that the op which produces it becomes dead.
fn weights_and_column_vector(
    rw: &Rewriter,
    dense: &tfl::FullyConnected,
    [x, constant]: [Value; 2],
) -> Result<[Term; 2], Declined> {
    let is_dense = |op| {
        rw.get(op).is_some_and(|user: tfl::FullyConnected| {
            user.input == dense.input && rw.constant(user.filter).is_some()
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

/// `dense(x + c, w, b)` becomes `dense(x, w, b + w · c)`.
fn move_shift_into_bias(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let dense: tfl::FullyConnected = integer_root(rw, scheme)?;
    let add: tfl::Add = rw.producer(dense.input)?;
    require!(add.activation == Activation::None);
    let [weights, shift] = weights_and_column_vector(rw, &dense, [add.lhs, add.rhs])?;
    let moved = weights.dot(&shift, Contraction { batch: Vec::new(), summed: vec![[1, 0]] })?;
    let bias =
        if rw.ty(dense.bias).is_none() { moved } else { moved.add(&rw.known(dense.bias)?)? };
    let bias = rw.add_known(&bias.computed())?;
    finish(rw, tfl::FullyConnected { input: add.lhs, bias, ..dense })
}

/// `dense(x * s, w)` becomes `dense(x, w * s)`.
fn move_scale_into_weights(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let dense: tfl::FullyConnected = integer_root(rw, scheme)?;
    let [input, scale] = product(rw, dense.input)?;
    // Such factors even out raw features, which would otherwise be rounded as they are.
    require!(
        !super::features::are_raw(rw, input) || rw.constant(scale).is_some_and(build::are_alike)
    );
    let [weights, scale] = weights_and_column_vector(rw, &dense, [input, scale])?;
    let filter = rw.add_known(&weights.mul(&scale)?)?;
    finish(rw, tfl::FullyConnected { input, filter, ..dense })
}
