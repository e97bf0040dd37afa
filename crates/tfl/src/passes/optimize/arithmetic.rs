//! Brings arithmetic with a constant into the two forms `x + c` and `x * c`, which the other rules
//! look for, and simplifies it.

use tensorkiln_ir::layout::is_shared_weight;
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{Term, Unary};
use tensorkiln_ir::{Value, require, rules};

use super::{dims, is_float, keeps_shape};
use crate::{Activation, Add, Div, Mul, Pow, Square, SquaredDifference, Sub, Transpose};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        move_addend_right,
        move_factor_right,
        add_instead_of_subtracting,
        multiply_instead_of_dividing,
        drop_added_zero,
        drop_factor_one,
        merge_factors,
        merge_factors_across_transpose,
        multiply_instead_of_raising,
        fuse_square_into_difference,
    ]
}

/// `x ^ 2` becomes `square(x)`, and `x ^ 3` a further product. XNNPACK has no kernel for other powers.
fn multiply_instead_of_raising(rw: &mut Rewriter, Pow { lhs: x, rhs }: Pow) -> Rewrite {
    require!(is_float(rw, x) && keeps_shape(rw, x, rhs));
    match rw.constant(rhs).matched()?.uniform_value() {
        Some(1.0) => rw.replace(x),
        Some(2.0) => rw.replace_with(Square { x }),
        Some(3.0) => {
            let square = rw.add(Square { x })?;
            rw.replace_with(Mul::of(square, x))
        }
        _ => Err(Declined::NO_MATCH),
    }
}

/// How many ops nearby compute `lhs - rhs`.
pub(super) fn differences(rw: &Rewriter, lhs: Value, rhs: Value) -> usize {
    let subs = rw.users(rhs).take(8).filter_map(|user| rw.get::<Sub>(user));
    subs.filter(|sub| (sub.lhs, sub.rhs, sub.activation) == (lhs, rhs, Activation::None)).count()
}

/// `square(a - b)` becomes `squared_difference(a, b)`, unless another op computes `a - b` too.
fn fuse_square_into_difference(rw: &mut Rewriter, square: Square) -> Rewrite {
    let Sub { lhs, rhs, activation } = rw.single_use_producer(square.x)?;
    require!(activation == Activation::None && dims(rw, square.x)?.len() <= 4);
    require!(differences(rw, lhs, rhs) == 1);
    rw.replace_with(SquaredDifference { lhs, rhs })
}

/// `c + x` becomes `x + c`.
fn move_addend_right(rw: &mut Rewriter, add: Add) -> Rewrite {
    require!(rw.constant(add.lhs).is_some() && rw.constant(add.rhs).is_none());
    rw.replace_with(Add { lhs: add.rhs, rhs: add.lhs, ..add })
}

/// `c * x` becomes `x * c`.
fn move_factor_right(rw: &mut Rewriter, mul: Mul) -> Rewrite {
    require!(rw.constant(mul.lhs).is_some() && rw.constant(mul.rhs).is_none());
    rw.replace_with(Mul { lhs: mul.rhs, rhs: mul.lhs, ..mul })
}

/// The constant `value`, if a changed copy of it would not make the file larger.
pub(crate) fn replaceable(rw: &Rewriter, value: Value) -> Option<Term> {
    rw.constant(value).filter(|_| !is_shared_weight(rw, value)).cloned().map(Term::from)
}

/// Whether no element has overflowed or underflowed. A zero counts as one that has.
pub(super) fn is_normal(term: &Term) -> bool {
    term.tensor().is_ok_and(|tensor| {
        tensor.unrepeated().to_vec::<f32>().iter().all(|element| element.is_normal())
    })
}

/// `x - c` becomes `x + -c`.
fn add_instead_of_subtracting(rw: &mut Rewriter, sub: Sub) -> Rewrite {
    require!(is_float(rw, sub.rhs));
    let rhs = rw.add_known(&replaceable(rw, sub.rhs).matched()?.unary(Unary::Neg)?)?;
    rw.replace_with(Add { lhs: sub.lhs, rhs, activation: sub.activation })
}

/// `x / c` becomes `x * (1 / c)`. This changes the last bit, as TensorFlow does too when it runs a graph.
fn multiply_instead_of_dividing(rw: &mut Rewriter, div: Div) -> Rewrite {
    let divisor = replaceable(rw, div.rhs).filter(|_| is_float(rw, div.rhs)).matched()?;
    let reciprocal = divisor.literal(1.0).div(&divisor)?;
    require!(is_normal(&reciprocal));
    let rhs = rw.add_known(&reciprocal)?;
    rw.replace_with(Mul { lhs: div.lhs, rhs, activation: div.activation })
}

/// `x + 0` becomes `x`.
fn drop_added_zero(rw: &mut Rewriter, add: Add) -> Rewrite {
    require!(
        add.activation == Activation::None
            && rw.constant(add.rhs).matched()?.uniform_value() == Some(0.0)
    );
    require!(keeps_shape(rw, add.lhs, add.rhs));
    rw.replace(add.lhs)
}

/// `x * 1` becomes `x`.
fn drop_factor_one(rw: &mut Rewriter, mul: Mul) -> Rewrite {
    require!(
        mul.activation == Activation::None
            && rw.constant(mul.rhs).matched()?.uniform_value() == Some(1.0)
    );
    require!(keeps_shape(rw, mul.lhs, mul.rhs));
    rw.replace(mul.lhs)
}

/// `(x * a) * b` becomes `x * ab`, for constants `a` and `b`.
fn merge_factors(rw: &mut Rewriter, outer: Mul) -> Rewrite {
    let inner: Mul = rw.single_use_producer(outer.lhs)?;
    require!(inner.activation == Activation::None && is_float(rw, inner.lhs));
    let first = replaceable(rw, inner.rhs).matched()?;
    let second = replaceable(rw, outer.rhs).matched()?;
    require!(keeps_shape(rw, inner.rhs, outer.rhs) || keeps_shape(rw, outer.rhs, inner.rhs));
    let product = first.mul(&second)?;
    require!(is_normal(&product));
    let rhs = rw.add_known(&product)?;
    rw.replace_with(Mul { lhs: inner.lhs, rhs, ..outer })
}

/// `transpose(x * a) * b` becomes `transpose(x * a * b)` if `b` is one number, so that the factors meet.
fn merge_factors_across_transpose(rw: &mut Rewriter, outer: Mul) -> Rewrite {
    let transpose: Transpose = rw.single_use_producer(outer.lhs)?;
    let inner: Mul = rw.single_use_producer(transpose.input)?;
    require!(rw.constant(inner.rhs).is_some() && rw.constant(outer.rhs).is_some());
    require!(dims(rw, outer.rhs)?.is_empty());
    let input = rw.add(Mul { lhs: transpose.input, ..outer })?;
    rw.replace_with(Transpose { input, ..transpose })
}
