//! Bounds-check elimination: which writes to a list need no check of their index.

use std::iter::zip;

use rustc_hash::FxHashSet;
use tensorkiln_ir::{BlockId, Ir, OpId, Owner, Traits, Value};

use super::action::{Action, ListOp};
use crate::{Add, AddV2, Cast, Less, LogicalAnd, Maximum, Minimum};

/// How many ops deep conditions and counts are followed.
const MAX_DEPTH: usize = 8;

/// The ops of one family that set an item whose index is certainly in range.
pub(super) fn safe_writes(ir: &Ir, ops: &[ListOp]) -> FxHashSet<OpId> {
    let lengths = least_lengths(ir, ops);
    let is_covered = |limit: Count| {
        let covers = |&length: &Count| length.covers(ir, limit, MAX_DEPTH);
        lengths.as_ref().is_some_and(|lengths| lengths.iter().all(covers))
    };
    let is_safe = |op: &&ListOp| match op.action {
        Action::Set { index: None, .. } => true,
        Action::Set { index: Some(index), grows, .. } => {
            limits(ir, index).is_some_and(|limits| grows || limits.into_iter().any(is_covered))
        }
        _ => false,
    };
    ops.iter().filter(is_safe).map(|op| op.op).collect()
}

#[derive(Clone, Copy)]
enum Count {
    Known(i64),
    Computed(Value),
}

impl Count {
    fn of(ir: &Ir, value: Value) -> Self {
        integer(ir, value).map_or(Self::Computed(uncast(ir, value)), Self::Known)
    }

    /// Whether each index from 0 to below `limit` is below this count too.
    fn covers(self, ir: &Ir, limit: Self, depth: usize) -> bool {
        let covers = |other| depth > 0 && self.covers(ir, Self::of(ir, other), depth - 1);
        match (self, limit) {
            (_, Self::Known(..=0)) => true,
            (Self::Known(count), Self::Known(limit)) => count >= limit,
            (Self::Computed(_), Self::Known(_)) => false,
            (Self::Computed(count), Self::Computed(limit)) if is_same(ir, count, limit, depth) => {
                true
            }
            (_, Self::Computed(limit)) => match (ir.producer(limit), ir.producer(limit)) {
                (Some(Minimum { x, y }), _) => covers(x) || covers(y),
                (_, Some(Maximum { x, y })) => covers(x) && covers(y),
                _ => false,
            },
        }
    }
}

/// The length with which each list starts, unless one may shrink.
fn least_lengths(ir: &Ir, ops: &[ListOp]) -> Option<Vec<Count>> {
    let mut lengths = Vec::new();
    for op in ops {
        match op.action {
            Action::Create { count, .. } => lengths.push(Count::of(ir, count?)),
            Action::FromTensor(rows) => {
                lengths.push(Count::Known(ir.ty(rows).term().ok()?.dim(0).ok()?.signed()));
            }
            Action::Pop | Action::Resize(_) => return None,
            _ => {}
        }
    }
    Some(lengths)
}

/// Counts that `index` stays below, if it is never negative.
fn limits(ir: &Ir, index: Value) -> Option<Vec<Count>> {
    if let Some(known) = integer(ir, index) {
        return (known >= 0).then(|| vec![Count::Known(known.saturating_add(1))]);
    }
    let Owner::Argument(block, position) = ir.owner(uncast(ir, index)) else { return None };
    let looping = ir.block_owner(block)?;
    let [cond, _] = ir.as_loop(looping).filter(|&[_, body]| body == block)?;
    let own =
        counter(ir, looping, block, position).filter(|&(start, step)| start >= 0 && step > 0)?;
    // Front ends test a counter of their own, which runs in step with the model's.
    let limit = |test: Value| {
        let Less { x, y } = ir.producer(test)?;
        let tested = ir.arguments(cond).iter().position(|&argument| argument == uncast(ir, x))?;
        (counter(ir, looping, block, tested)? == own).then(|| Count::of(ir, y))
    };
    Some(conjuncts(ir, ir.yielded(cond)[0], MAX_DEPTH).into_iter().filter_map(limit).collect())
}

/// The start and the step of the value that a loop carries at `position`.
fn counter(ir: &Ir, looping: OpId, body: BlockId, position: usize) -> Option<(i64, i64)> {
    let next = ir.defining_op(uncast(ir, ir.yielded(body)[position]))?;
    let &[current, step] = ir.operands(next) else { return None };
    let counts = (ir.is::<AddV2>(next) || ir.is::<Add>(next))
        && uncast(ir, current) == ir.arguments(body)[position];
    integer(ir, ir.operands(looping)[position]).zip(integer(ir, step)).filter(|_| counts)
}

fn conjuncts(ir: &Ir, condition: Value, depth: usize) -> Vec<Value> {
    match ir.producer(uncast(ir, condition)) {
        Some(LogicalAnd { x, y }) if depth > 0 => {
            [conjuncts(ir, x, depth - 1), conjuncts(ir, y, depth - 1)].concat()
        }
        _ => vec![uncast(ir, condition)],
    }
}

fn integer(ir: &Ir, value: Value) -> Option<i64> {
    ir.term(value).ok()?.int().ok()
}

/// `value` before a cast that only restates its shape.
fn uncast(ir: &Ir, value: Value) -> Value {
    let operand = ir.producer(value).map(|cast: Cast| cast.x);
    operand.filter(|&x| ir.ty(x).element() == ir.ty(value).element()).unwrap_or(value)
}

/// Whether the same pure ops compute both from the same values.
fn is_same(ir: &Ir, a: Value, b: Value, depth: usize) -> bool {
    let (Owner::Result(left, 0), Owner::Result(right, 0)) = (ir.owner(a), ir.owner(b)) else {
        return a == b;
    };
    a == b
        || depth > 0
            && ir.has(left, Traits::PURE)
            && ir.regions(left).is_empty()
            && ir.def(left) == ir.def(right)
            && ir.ty(a) == ir.ty(b)
            && ir.attrs(left) == ir.attrs(right)
            && ir.operands(left).len() == ir.operands(right).len()
            && zip(ir.operands(left), ir.operands(right))
                .all(|(&a, &b)| is_same(ir, a, b, depth - 1))
}
