//! Structured control flow: a view of loops and branches that is the same for every dialect. An op
//! opts in with `#[op(with = Loop)]` or `#[op(with = Branch::If)]`.

mod trip_count;

pub use trip_count::Known;

use crate::tensor::Tensor;
use crate::{BlockId, Ir, OpId, Value};

/// Marks a while loop. Its regions are the condition and the body, and both take the loop-carried
/// values as arguments. Its operands are their initial values, and its results their final ones.
#[derive(Clone, Copy, Debug)]
pub struct Loop;

/// Marks a conditional. Its one operand selects a region, which takes no arguments and yields the
/// op's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Branch {
    /// The first region if the operand [is true](is_true), and else the second.
    If,
    /// The region at the operand's position, or the last if there is none.
    Case,
}

impl Branch {
    /// The position of the region that runs, out of `count`.
    pub(crate) fn pick(self, selector: &Tensor, count: usize) -> usize {
        match self {
            Self::If => usize::from(!is_true(selector)),
            Self::Case => selector.to_vec::<i64>().first().map_or(usize::MAX, |&at| at as usize),
        }
        .min(count.saturating_sub(1))
    }
}

/// TensorFlow's truth value of a tensor. A single element is true unless it is zero or the empty
/// string. Any other tensor is true unless it is empty.
pub fn is_true(condition: &Tensor) -> bool {
    match (condition.len(), condition.to_strings()) {
        (1, Some(strings)) => !strings[0].is_empty(),
        (1, None) => condition.uniform_value() != Some(0.0),
        (count, _) => count > 0,
    }
}

impl Ir {
    /// The blocks of the condition and the body, if `op` is a well-formed [`Loop`].
    pub fn as_loop(&self, op: OpId) -> Option<[BlockId; 2]> {
        self.def(op).get::<Loop>()?;
        let [cond, body] = self.region_blocks(op)?[..] else { return None };
        let lists =
            [self.arguments(cond), self.arguments(body), self.yielded(body), self.results(op)];
        let fits = lists.iter().all(|list| list.len() == self.operands(op).len());
        (fits && self.yielded(cond).len() == 1).then_some([cond, body])
    }

    /// The kind of `op` and the block of each region, if it is a well-formed [`Branch`].
    pub fn as_branch(&self, op: OpId) -> Option<(Branch, Vec<BlockId>)> {
        let &kind = self.def(op).get::<Branch>()?;
        let blocks = self.region_blocks(op)?;
        let fits = |&block: &BlockId| {
            self.arguments(block).is_empty() && self.yielded(block).len() == self.results(op).len()
        };
        let counts = if kind == Branch::If { blocks.len() == 2 } else { !blocks.is_empty() };
        (counts && self.operands(op).len() == 1 && blocks.iter().all(fits))
            .then_some((kind, blocks))
    }

    fn region_blocks(&self, op: OpId) -> Option<Vec<BlockId>> {
        let only = |&region| match *self.blocks(region) {
            [block] if self.last_op(block).is_some() => Some(block),
            _ => None,
        };
        self.regions(op).iter().map(only).collect()
    }

    /// The data flow behind result `index` of a loop or branch, as `[sources, targets]`. Sources
    /// are the operand and the yielded values at that position. Targets are the block arguments
    /// that receive them, and last the result itself.
    pub fn flow_of(&self, op: OpId, index: usize) -> Option<[Vec<Value>; 2]> {
        let result = *self.results(op).get(index)?;
        if let Some([cond, body]) = self.as_loop(op) {
            let sources = vec![self.operands(op)[index], self.yielded(body)[index]];
            return Some([
                sources,
                vec![self.arguments(cond)[index], self.arguments(body)[index], result],
            ]);
        }
        let (_, blocks) = self.as_branch(op)?;
        Some([blocks.iter().map(|&block| self.yielded(block)[index]).collect(), vec![result]])
    }
}
