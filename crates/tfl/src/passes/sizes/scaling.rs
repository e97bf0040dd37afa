//! Computes a list of sizes from a shape as a whole, instead of one element at a time.

use std::iter::zip;

use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::sizes::Polynomial;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, Value};

use crate::{Add, Mul, Slice, build};

/// The list `shape[start..] * factors + offsets`.
pub(super) struct Scaled {
    shape: Value,
    start: Option<usize>,
    factors: Vec<i64>,
    offsets: Vec<i64>,
}

impl Scaled {
    /// The ways to get `wanted` from `shape`, whose elements are `sizes`.
    pub(super) fn all(shape: Value, sizes: &[Polynomial], wanted: &[Polynomial]) -> Vec<Self> {
        let line = |(size, wanted): (&Polynomial, &Polynomial)| {
            let multiple = || Some((wanted.over(size)?.constant()?, 0));
            let shifted = || Some((1, wanted.minus(size)?.constant()?));
            multiple().or_else(shifted).or_else(|| Some((0, wanted.constant()?)))
        };
        let from = |(start, run): (usize, &[Polynomial])| {
            let (factors, offsets) = zip(run, wanted).map(line).collect::<Option<_>>()?;
            let start = (wanted.len() < sizes.len()).then_some(start);
            Some(Self { shape, start, factors, offsets })
        };
        sizes.windows(wanted.len()).enumerate().filter_map(from).collect()
    }

    fn steps(&self) -> [bool; 3] {
        let differs = |list: &[i64], idle| list.iter().any(|&entry| entry != idle);
        [self.start.is_some(), differs(&self.factors, 1), differs(&self.offsets, 0)]
    }

    pub(super) fn op_count(&self) -> usize {
        self.steps().into_iter().filter(|&is_needed| is_needed).count()
    }

    pub(super) fn build(self, rw: &mut Rewriter) -> Result<Value, Declined> {
        let [_, scales, shifts] = self.steps();
        let mut list = self.shape;
        let dtype = rw.ty(list).dtype().matched()?;
        if let Some(start) = self.start {
            let begin = build::axes(rw, &[start])?;
            let size = build::axes(rw, &[self.factors.len()])?;
            list = rw.add(Slice { input: list, begin, size })?;
        }
        if scales {
            let factors = rw.add_constant(Tensor::vector(dtype, self.factors));
            list = rw.add(Mul::of(list, factors))?;
        }
        if shifts {
            let offsets = rw.add_constant(Tensor::vector(dtype, self.offsets));
            list = rw.add(Add::of(list, offsets))?;
        }
        Ok(list)
    }
}

/// How many ops serve `list` alone, up to `depth` steps back. Those that read shapes do not count.
pub(super) fn own_op_count(ir: &Ir, list: Value, depth: usize) -> usize {
    let computes = |&op: &_| ir.constant(list).is_none() && !ir.is::<crate::Shape>(op);
    let Some(op) = ir.defining_op(list).filter(computes).filter(|_| depth > 0) else { return 0 };
    let own = ir.operands(op).iter().filter(|&&operand| ir.has_one_use(operand));
    1 + own.map(|&operand| own_op_count(ir, operand, depth - 1)).sum::<usize>()
}
