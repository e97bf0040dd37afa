//! Recovers the ops that front ends write out as several.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Dim, Unary};
use tensorkiln_ir::{Op, Value, require, rules};

use super::{dims, keeps_shape};
use crate::{
    Activation, Add, Div, Exp, Log, LogSoftmax, Logistic, Mean, Mul, Neg, Prelu, ReduceMax, Relu,
    Softmax, Sub, Sum, build,
};

pub(super) fn rules() -> Vec<Rule> {
    rules![recover_softmax, recover_log_softmax, recover_logistic, recover_mean, recover_prelu]
}

/// The one axis that a reduction of `x` keeps with size 1.
fn kept_axis(rw: &Rewriter, x: Value, axes: Value, keep_dims: bool) -> Result<usize, Declined> {
    let like = rw.ty(x).term()?;
    require!(keep_dims && like.dtype() == DType::F32);
    let &[axis] = &like.axes(&rw.known(axes)?.ints()?)?[..] else { return Err(Declined::NO_MATCH) };
    Ok(axis)
}

/// If `total` is `sum(exp(shifted))` along an axis, with `shifted` being `x` less its maximum
/// along that axis, gives `x` and the axis.
fn logits(rw: &Rewriter, total: Value, shifted: Value) -> Result<(Value, usize), Declined> {
    let sum: Sum = rw.single_use_producer(total)?;
    let shift: Sub = rw.producer(shifted)?;
    let max: ReduceMax = rw.producer(shift.rhs)?;
    let axis = kept_axis(rw, sum.input, sum.axes, sum.keep_dims)?;
    require!(rw.producer::<Exp>(sum.input)?.x == shifted && shift.activation == Activation::None);
    require!(max.input == shift.lhs && kept_axis(rw, max.input, max.axes, max.keep_dims)? == axis);
    Ok((shift.lhs, axis))
}

/// Replaces the root with an op that works along the last axis.
fn along<T: Op>(
    rw: &mut Rewriter,
    (x, axis): (Value, usize),
    op: impl FnOnce(Value) -> T,
) -> Rewrite {
    let mut swapped: Vec<usize> = (0..dims(rw, x)?.len()).collect();
    let last = swapped.len() - 1;
    swapped.swap(axis, last);
    let input = build::transpose(rw, x, &swapped)?;
    let result = rw.add(op(input))?;
    let result = build::transpose(rw, result, &swapped)?;
    rw.replace(result)
}

fn recover_softmax(rw: &mut Rewriter, div: Div) -> Rewrite {
    let Exp { x: shifted } = rw.producer(div.lhs)?;
    require!(div.activation == Activation::None);
    along(rw, logits(rw, div.rhs, shifted)?, |input| Softmax { input, beta: 1.0 })
}

fn recover_log_softmax(rw: &mut Rewriter, sub: Sub) -> Rewrite {
    let Log { x: total } = rw.single_use_producer(sub.rhs)?;
    require!(sub.activation == Activation::None);
    along(rw, logits(rw, total, sub.lhs)?, |input| LogSoftmax { input })
}

/// `1 / (exp(-x) + 1)`
fn recover_logistic(rw: &mut Rewriter, div: Div) -> Rewrite {
    let add: Add = rw.single_use_producer(div.rhs)?;
    let Neg { x } = rw.producer(rw.single_use_producer::<Exp>(add.lhs)?.x)?;
    let is_one = |value| {
        rw.constant(value).and_then(|it| it.uniform_value()) == Some(1.0)
            && keeps_shape(rw, x, value)
    };
    require!(
        is_one(div.lhs)
            && is_one(add.rhs)
            && [div.activation, add.activation] == [Activation::None; 2]
    );
    rw.replace_with(Logistic { x })
}

fn recover_mean(rw: &mut Rewriter, mul: Mul) -> Rewrite {
    let Sum { input, axes, keep_dims } = rw.single_use_producer(mul.lhs)?;
    let like = rw.ty(input).term()?;
    let factor = rw.constant(mul.rhs).matched()?.uniform_value();
    let sizes = like.axes(&rw.known(axes)?.ints()?)?.into_iter().map(|axis| Ok(like.dims()?[axis]));
    let count = Dim::product(&sizes.collect::<Result<Vec<_>, Declined>>()?)
        .get()
        .filter(|&count| count > 0)
        .matched()?;
    require!(like.dtype() == DType::F32 && factor == Some((count as f32).recip().into()));
    require!(mul.activation == Activation::None && keeps_shape(rw, mul.lhs, mul.rhs));
    rw.replace_with(Mean { input, axes, keep_dims })
}

/// `relu(x) + relu(-x) * c`, where `c` varies only by channel.
fn recover_prelu(rw: &mut Rewriter, add: Add) -> Rewrite {
    let Relu { x } = rw.single_use_producer(add.lhs)?;
    let mul: Mul = rw.single_use_producer(add.rhs)?;
    let Neg { x: negated } = rw.single_use_producer(rw.single_use_producer::<Relu>(mul.lhs)?.x)?;
    require!(negated == x && [add.activation, mul.activation] == [Activation::None; 2]);
    let slopes = rw.known(mul.rhs)?;
    let sizes = dims(rw, x)?;
    require!(slopes.dtype() == DType::F32 && keeps_shape(rw, x, mul.rhs) && sizes.len() <= 4);
    let count = Dim::product(slopes.dims()?);
    require!(slopes.dims()?.last() == Some(&count) && sizes.last() == Some(&count));
    let alpha = rw.add_known(&slopes.unary(Unary::Neg)?.reshape(&[count])?)?;
    rw.replace_with(Prelu { input: x, alpha })
}
