//! Reassociates constant factors, so that they fold into weights or into each other.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{Value, require, rules};

use super::arithmetic::{is_normal, replaceable};
use super::layer::Layer;
use super::{is_float, keeps_shape};
use crate::{Activation, Add, BatchMatMul, Mul, Reshape, Softmax, Transpose, halves};

pub(super) fn rules() -> Vec<Rule> {
    rules![scale_earlier, scale_later, merge_factors_across_shift, drop_shift_of_logits]
}

/// How many ops a factor is carried through.
const REACH: usize = 6;

/// The operand of the producer of `value` through which a factor can be hoisted into a layer's weights.
fn operand_towards_layer(rw: &Rewriter, value: Value, reach: usize) -> Option<usize> {
    let op = rw.defining_op(value).filter(|_| reach > 0 && rw.has_one_use(value))?;
    let moves = rw.is::<Reshape>(op) || rw.is::<Transpose>(op);
    let mut linear_operands = 0..if rw.is::<BatchMatMul>(op) { 2 } else { usize::from(moves) };
    linear_operands.find(|&index| {
        let operand = rw.operands(op)[index];
        let is_scalable = |layer: Layer| layer.is_linear() && layer.is_editable(rw);
        Layer::giving(rw, operand).is_ok_and(is_scalable)
            || operand_towards_layer(rw, operand, reach - 1).is_some()
    })
}

/// `op(x) * c` becomes `op(x * c)` for a matmul, reshape or transpose that follows a layer. This folds the scale of
/// attention scores into the query weights.
fn scale_earlier(rw: &mut Rewriter, mul: Mul) -> Rewrite {
    let factor = rw.constant(mul.rhs).filter(|factor| factor.len() == 1).matched()?.clone();
    require!(mul.activation == Activation::None && is_float(rw, mul.lhs));
    require!(keeps_shape(rw, mul.lhs, mul.rhs) && is_moderate(rw, mul.rhs));
    let index = operand_towards_layer(rw, mul.lhs, REACH).matched()?;
    let mut state = rw.state(rw.defining_op(mul.lhs).matched()?);
    let factor = rw.add_constant(factor.uniform().matched()?);
    state.operands[index] = rw.add(Mul::of(state.operands[index], factor))?;
    rw.replace_with_state(state)
}

/// Whether the constant is near enough to 1 that reassociating it is taken not to cause an overflow.
fn is_moderate(rw: &Rewriter, constant: Value) -> bool {
    let largest = |all: Vec<f64>| all.into_iter().map(f64::abs).fold(0.0, f64::max);
    halves::constant(rw, constant)
        .is_some_and(|tensor| (1e-4..1e4).contains(&largest(tensor.unrepeated().to_vec())))
}

/// The factors of `a * (b * c)`, where `c` is a constant.
pub(super) fn three_factors(rw: &Rewriter, outer: &Mul) -> Result<[Value; 3], Declined> {
    let side = |a: Value, inner: Value| {
        let Mul { lhs: b, rhs: c, activation } = rw.single_use_producer(inner)?;
        require!(activation == Activation::None && is_float(rw, a) && rw.constant(a).is_none());
        require!(is_moderate(rw, c) && (keeps_shape(rw, a, c) || keeps_shape(rw, b, c)));
        Ok([a, b, c])
    };
    side(outer.lhs, outer.rhs).or_else(|_: Declined| side(outer.rhs, outer.lhs))
}

/// Replaces the root with `(a * b) * c`.
pub(super) fn scale_last(rw: &mut Rewriter, outer: Mul, [a, b, c]: [Value; 3]) -> Rewrite {
    let lhs = rw.add(Mul::of(a, b))?;
    rw.replace_with(Mul { lhs, rhs: c, ..outer })
}

/// `a * (b * c)` becomes `(a * b) * c`, for a scalar `c` that the following layers can fold, such as the 1/6 of a hard
/// sigmoid.
fn scale_later(rw: &mut Rewriter, outer: Mul) -> Rewrite {
    let factors @ [.., c] = three_factors(rw, &outer)?;
    require!(
        outer.activation == Activation::None && rw.known(c)?.shape().element_count() == Some(1)
    );
    require!(rw.has_one_use(rw.output()));
    require!(
        Layer::all_taking(rw, rw.output())
            .is_some_and(|all| all.iter().all(|layer| layer.is_editable(rw)))
    );
    scale_last(rw, outer, factors)
}

/// `(x * a + b) * c` becomes `x * ac + bc`, for constants `a`, `b` and `c`.
fn merge_factors_across_shift(rw: &mut Rewriter, outer: Mul) -> Rewrite {
    let add: Add = rw.single_use_producer(outer.lhs)?;
    let inner: Mul = rw.single_use_producer(add.lhs)?;
    require!(
        [inner.activation, add.activation] == [Activation::None; 2] && is_float(rw, inner.lhs)
    );
    let small = |value| {
        replaceable(rw, value)
            .filter(|_| rw.constant(value).is_some_and(|tensor| tensor.is_small()))
    };
    let [a, b, c] = [inner.rhs, add.rhs, outer.rhs].map(small);
    let c = c.matched()?;
    let fits = |other| keeps_shape(rw, other, outer.rhs) || keeps_shape(rw, outer.rhs, other);
    // A large shift may be there to round, or may cancel.
    require!(
        fits(inner.rhs)
            && fits(add.rhs)
            && rw.known(add.rhs)?.tensor()?.to_vec::<f64>().iter().all(|shift| shift.abs() <= 16.0)
    );
    let factor = a.matched()?.mul(&c)?;
    let shift = b.matched()?.mul(&c)?;
    require!(is_normal(&factor) && is_moderate(rw, outer.rhs));
    let factor = rw.add_known(&factor)?;
    let rhs = rw.add_known(&shift)?;
    let lhs = rw.add(Mul::of(inner.lhs, factor))?;
    rw.replace_with(Add { lhs, rhs, activation: outer.activation })
}

/// `softmax(x + c)` becomes `softmax(x)` for a uniform `c`, unless that is large enough to round the logits.
fn drop_shift_of_logits(rw: &mut Rewriter, softmax: Softmax) -> Rewrite {
    let add: Add = rw.producer(softmax.input)?;
    let shift = rw.constant(add.rhs).matched()?.uniform_value().matched()?;
    require!(add.activation == Activation::None && is_float(rw, add.lhs));
    require!(shift.abs() <= 1.0 && keeps_shape(rw, add.lhs, add.rhs));
    rw.replace_with(Softmax { input: add.lhs, ..softmax })
}
