//! Brings the many spellings of a normalization to one: the deviation from the mean, times a
//! factor, plus an offset.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{Value, require, rules};

use super::{dims, is_float};
use crate::{Activation, Add, Mean, Mul, Relu, Square, SquaredDifference, Sub};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        fuse_square_into_difference,
        drop_variance_correction,
        drop_relu_of_variance,
        take_variance_of_deviations,
        center_before_scaling,
    ]
}

fn axes(rw: &Rewriter, mean: &Mean) -> Result<Vec<usize>, Declined> {
    Ok(rw.ty(mean.input).term()?.axes(&rw.term(mean.axes)?.ints()?)?)
}

/// The tensor of which `value` is the square.
fn root_of(rw: &Rewriter, value: Value) -> Result<Value, Declined> {
    rw.producer(value).map(|square: Square| square.x).or_else(|_| {
        let Mul { lhs, rhs, activation } = rw.producer(value)?;
        (lhs == rhs && activation == Activation::None).then_some(lhs).matched()
    })
}

/// How many ops nearby compute `lhs - rhs`.
pub(super) fn differences(rw: &Rewriter, lhs: Value, rhs: Value) -> usize {
    let subs = rw.users(rhs).take(8).filter_map(|user| rw.get::<Sub>(user));
    subs.filter(|it| (it.lhs, it.rhs, it.activation) == (lhs, rhs, Activation::None)).count()
}

fn fuse_square_into_difference(rw: &mut Rewriter, square: Square) -> Rewrite {
    let Sub { lhs, rhs, activation } = rw.single_use_producer(square.x)?;
    require!(activation == Activation::None && dims(rw, square.x)?.len() <= 4);
    require!(differences(rw, lhs, rhs) == 1);
    rw.replace_with(SquaredDifference { lhs, rhs })
}

/// The mean of `x`, if `sub` is `mean(x²) - mean(x)²`, perhaps kept from falling below zero.
fn as_variance(rw: &Rewriter, sub: &Sub) -> Result<Mean, Declined> {
    let mean: Mean = rw.producer(root_of(rw, sub.rhs)?)?;
    let of_squares: Mean = rw.producer(sub.lhs)?;
    require!(
        is_float(rw, sub.lhs) && matches!(sub.activation, Activation::None | Activation::Relu)
    );
    require!(
        root_of(rw, of_squares.input)? == mean.input && mean.keep_dims == of_squares.keep_dims
    );
    require!(axes(rw, &mean)? == axes(rw, &of_squares)?);
    Ok(mean)
}

/// Keras takes that variance of `d = x - mean(x)`. The mean of `d` is only the rounding error of the
/// first mean, so its square is far below any other error.
fn drop_variance_correction(rw: &mut Rewriter, sub: Sub) -> Rewrite {
    let residual = as_variance(rw, &sub)?;
    let deviation: Sub = rw.producer(residual.input)?;
    let center: Mean = rw.producer(deviation.rhs)?;
    require!(deviation.activation == Activation::None && center.input == deviation.lhs);
    require!(center.keep_dims && axes(rw, &center)? == axes(rw, &residual)?);
    rw.replace(sub.lhs)
}

fn drop_relu_of_variance(rw: &mut Rewriter, Relu { x }: Relu) -> Rewrite {
    let squares = rw.defining_op(rw.producer::<Mean>(x)?.input).matched()?;
    require!(is_float(rw, x) && (rw.is::<Square>(squares) || rw.is::<SquaredDifference>(squares)));
    rw.replace(x)
}

/// Flax takes it of `x` itself. The deviations are needed anyway, and their squares do not cancel.
fn take_variance_of_deviations(rw: &mut Rewriter, sub: Sub) -> Rewrite {
    let mean = as_variance(rw, &sub)?;
    require!(rw.has_one_use(sub.lhs) && rw.has_one_use(sub.rhs));
    require!(rw.has_one_use(rw.producer::<Mean>(sub.lhs)?.input));
    let center = rw.add(Mean { keep_dims: true, ..mean })?;
    let x = rw.add(Sub::of(mean.input, center))?;
    let input = rw.add(Square { x })?;
    rw.replace_with(Mean { input, ..mean })
}

/// `x * s + (offset - mean * s)` is `(x - mean) * s + offset`.
fn center_before_scaling(rw: &mut Rewriter, add: Add) -> Rewrite {
    let plain_product = |value| {
        let mul: Mul = rw.single_use_producer(value)?;
        require!(mul.activation == Activation::None && is_float(rw, value));
        Ok(mul)
    };
    let scaled: Mul = plain_product(add.lhs)?;
    let shift: Sub = rw.single_use_producer(add.rhs)?;
    let scaled_mean = plain_product(shift.rhs)?;
    let mean: Mean = rw.producer(scaled_mean.lhs)?;
    require!(shift.activation == Activation::None && scaled.rhs == scaled_mean.rhs);
    require!(mean.input == scaled.lhs);
    let deviation = rw.add(Sub::of(scaled.lhs, scaled_mean.lhs))?;
    let lhs = rw.add(Mul::of(deviation, scaled.rhs))?;
    rw.replace_with(Add { lhs, rhs: shift.lhs, ..add })
}
