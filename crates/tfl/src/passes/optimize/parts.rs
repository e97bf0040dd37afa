//! Simplifies slices, splits, concatenations and pads.

use std::iter::zip;

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{OpId, OpState, Value, require, rules};

use super::dims;
use crate::kernels;
use crate::{Activation, Broadcasts, Concatenation, Pad, Slice, Split, SplitV, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        drop_split_into_one,
        drop_concatenation_of_one,
        split_instead_of_slicing,
        split_after_combining,
        merge_paddings
    ]
}

/// `split(x)` into one part becomes `x`.
fn drop_split_into_one(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let whole = rw
        .get(op)
        .map(|split: Split| split.value)
        .or_else(|| rw.get(op).map(|split: SplitV| split.value));
    let whole = whole.filter(|_| rw.results(op).len() == 1).matched()?;
    rw.replace(whole)
}

/// `concatenation([x])` becomes `x`.
fn drop_concatenation_of_one(rw: &mut Rewriter, concat: Concatenation) -> Rewrite {
    require!(concat.values.len() == 1 && concat.activation == Activation::None);
    rw.replace(concat.values[0])
}

/// One of equal parts along an axis.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    axis: usize,
    count: usize,
    index: usize,
}

fn part(rw: &Rewriter, slice: &Slice) -> Result<Part, Declined> {
    let whole = rw.ty(slice.input).shape().matched()?.sizes().matched()?;
    let begin = rw.known(slice.begin)?.sizes()?;
    let size = rw.known(slice.size)?.sizes()?;
    require!(begin.len() == whole.len() && size.len() == whole.len());
    let mut cut = (0..whole.len()).filter(|&axis| (begin[axis], size[axis]) != (0, whole[axis]));
    let (Some(axis), None) = (cut.next(), cut.next()) else { return Err(Declined::NO_MATCH) };
    let length = size[axis];
    require!(
        length > 0
            && whole[axis] % length == 0
            && begin[axis] % length == 0
            && begin[axis] < whole[axis]
    );
    Ok(Part { axis, count: whole[axis] / length, index: begin[axis] / length })
}

/// Slices that cut `x` into equal parts become `split(x)`. Each gets a split of its own, and CSE merges those.
fn split_instead_of_slicing(rw: &mut Rewriter, slice: Slice) -> Rewrite {
    /// The most that XNNPACK takes.
    const MAX_PARTS: usize = 4;
    let own @ Part { axis, count, index } = part(rw, &slice)?;
    require!(count <= MAX_PARTS && dims(rw, slice.input)?.len() <= 4);
    let users = rw.users(slice.input).take(4 * MAX_PARTS);
    let neighbours: Vec<OpId> =
        users.filter(|&user| rw.parent_block(user) == rw.parent_block(rw.root())).collect();
    let is_sliced = |index| {
        neighbours.iter().any(|&user| {
            rw.get(user).is_some_and(|other| part(rw, &other).ok() == Some(Part { index, ..own }))
        })
    };
    let is_along =
        |dim: Value| rw.constant(dim).and_then(Tensor::uniform_value) == Some(axis as f64);
    let is_split = |&user: &OpId| {
        rw.get(user).is_some_and(|split: Split| {
            split.num_splits == count as i32 && is_along(split.split_dim)
        })
    };
    require!((0..count).all(is_sliced) || neighbours.iter().any(is_split));
    let split_dim = build::axis(rw, axis);
    let split = Split { split_dim, value: slice.input, num_splits: count as i32 };
    let split = rw.add_state(OpState::of(split).returning(&vec![rw.ty(rw.output()); count]));
    require!(kernels::exists_for(rw, split));
    rw.replace(rw.results(split)[index])
}

/// `op(split(a)[i], split(b)[i])` for every `i` becomes `split(op(a, b))[i]`, as in the gates of a recurrent cell. CSE
/// merges the copies.
fn split_after_combining(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).get::<Broadcasts>().is_some());
    let mut state = rw.state(op);
    let [left, right] = [0, 1].map(|side| state.operands[side]);
    let first: Split = rw.producer(left)?;
    let second: Split = rw.producer(right)?;
    let parts = |part| rw.defining_op(part).map_or(&[][..], |split| rw.results(split));
    let is_combined_alike = |(&a, &b): (&Value, &Value)| match rw.users(a).next() {
        None => rw.is_unused(b),
        Some(user) => {
            (rw.def(user), rw.attrs(user), rw.operands(user)) == (state.def, &state.attrs, &[a, b])
                && rw.has_one_use(a)
                && rw.has_one_use(b)
        }
    };
    let whole = rw.ty(first.value);
    let ty = rw.ty(rw.output());
    require!(
        whole == rw.ty(second.value) && whole.element() == ty.element() && ty.dtype().is_some()
    );
    require!(first.num_splits == second.num_splits);
    let axis =
        |split: &Split| Ok::<_, Declined>(whole.term()?.axis(rw.known(split.split_dim)?.int()?)?);
    // Parts of unknown sizes might broadcast where the wholes do not.
    require!(axis(&first)? == axis(&second)? && dims(rw, first.value)?[axis(&first)?].is_known());
    require!(zip(parts(left), parts(right)).all(is_combined_alike));
    let index = parts(left).iter().position(|&part| part == left).matched()?;
    let count = parts(left).len();
    state.operands = vec![first.value, second.value];
    let combined = rw.add_state(state.returning(&[whole]));
    let split = Split { value: rw.result(combined), ..first };
    let split = rw.add_state(OpState::of(split).returning(&vec![ty; count]));
    rw.replace(rw.results(split)[index])
}

/// `pad(pad(x, a), b)` becomes `pad(x, a + b)`.
fn merge_paddings(rw: &mut Rewriter, outer: Pad) -> Rewrite {
    let inner: Pad = rw.single_use_producer(outer.input)?;
    let first = rw.known(inner.padding)?;
    let second = rw.known(outer.padding)?;
    require!(first.to_paddings().is_ok() && second.to_paddings().is_ok());
    let padding = rw.add_known(&first.add(&second)?)?;
    rw.replace_with(Pad { input: inner.input, padding })
}
