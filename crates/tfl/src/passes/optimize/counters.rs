//! Bounds-check elimination, by the range of a loop's induction variable.

use std::ops::RangeInclusive;

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Value, require, rules};

use super::{dims, keeps_shape};
use crate::{Activation, Add, Gather, Less, LogicalAnd, Maximum, Minimum, Reshape};

pub(super) fn rules() -> Vec<Rule> {
    rules![drop_repeated_test, drop_upper_bound, drop_lower_bound, gather_at_scalar]
}

fn integer(rw: &Rewriter, value: Value) -> Result<i64, Declined> {
    let is_integer = |dtype| matches!(dtype, DType::I32 | DType::I64);
    let constant =
        rw.constant(value).filter(|tensor| tensor.len() == 1 && is_integer(tensor.dtype()));
    Ok(constant.matched()?.to_vec()[0])
}

/// The values of `counter` in the body of a loop that counts up by one, while it is below a limit.
fn range(rw: &Rewriter, counter: Value) -> Result<RangeInclusive<i64>, Declined> {
    let block = rw.defining_block(counter).filter(|_| rw.defining_op(counter).is_none());
    let op = rw.block_owner(block.matched()?).matched()?;
    let [cond, body] = rw.as_loop(op).matched()?;
    let index = rw.arguments(body).iter().position(|&argument| argument == counter).matched()?;
    let test: Less = rw.producer(rw.yielded(cond)[0])?;
    let next: Add = rw.producer(rw.yielded(body)[index])?;
    require!(test.lhs == rw.arguments(cond)[index] && dims(rw, rw.yielded(cond)[0])?.is_empty());
    require!(next.lhs == counter && next.activation == Activation::None);
    require!(integer(rw, next.rhs)? == 1);
    let last = integer(rw, test.rhs).map_or(i64::MAX, |limit| limit.saturating_sub(1));
    Ok(integer(rw, rw.operands(op)[index])?..=last)
}

/// The operand that is no constant, and the number that the other is.
fn bounded(rw: &Rewriter, lhs: Value, rhs: Value) -> Result<(Value, i64), Declined> {
    let (x, bound) = if rw.constant(lhs).is_some() { (rhs, lhs) } else { (lhs, rhs) };
    require!(keeps_shape(rw, x, bound));
    Ok((x, integer(rw, bound)?))
}

/// `a && a` becomes `a`. Merging a loop's two counters leaves such a condition.
fn drop_repeated_test(rw: &mut Rewriter, LogicalAnd { lhs, rhs }: LogicalAnd) -> Rewrite {
    require!(lhs == rhs);
    rw.replace(lhs)
}

/// `minimum(i, c)` becomes `i`, if the induction variable `i` never exceeds `c`.
fn drop_upper_bound(rw: &mut Rewriter, Minimum { lhs, rhs }: Minimum) -> Rewrite {
    let (counter, bound) = bounded(rw, lhs, rhs)?;
    require!(*range(rw, counter)?.end() <= bound);
    rw.replace(counter)
}

/// `maximum(i, c)` becomes `i`, if the induction variable `i` starts at `c` or above.
fn drop_lower_bound(rw: &mut Rewriter, Maximum { lhs, rhs }: Maximum) -> Rewrite {
    let (counter, bound) = bounded(rw, lhs, rhs)?;
    require!(*range(rw, counter)?.start() >= bound);
    rw.replace(counter)
}

/// `reshape(gather(x, reshape(i)))` becomes `gather(x, i)` for a scalar `i`, which drops the axis by itself.
fn gather_at_scalar(rw: &mut Rewriter, reshape: Reshape) -> Rewrite {
    let gather: Gather = rw.single_use_producer(reshape.input)?;
    let Reshape { input: indices, .. } = rw.producer(gather.indices)?;
    require!(gather.batch_dims == 0 && dims(rw, indices)?.is_empty());
    let row = rw.add(Gather { indices, ..gather })?;
    require!(super::reshapes::must_match(dims(rw, row)?, dims(rw, rw.output())?));
    rw.replace(row)
}
