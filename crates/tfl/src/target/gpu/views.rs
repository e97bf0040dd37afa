//! Rank-4 views of tensors, as the GPU delegate needs them.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpState, Value, require, rules};

use super::kernels::Unsupported;
use crate::target::views::{lifted, merge_views, reshaped, resized, sizes};
use crate::{Reshape, Sum, build};

/// The delegate keeps every tensor as a batch of images.
pub const RANK: usize = 4;

pub(super) fn rules() -> Vec<Rule> {
    rules![merge_views, scalar_as_sum]
}

/// `reshape(x, [])` becomes `sum(reshape(x, [1]))`, since the delegate does not reshape to a scalar.
fn scalar_as_sum(rw: &mut Rewriter, Unsupported(op): Unsupported<Reshape>) -> Rewrite {
    require!(sizes(rw, rw.output())?.is_empty());
    let mut input = reshaped(rw, op.input, &[1])?;
    let axes = build::axes(rw, &[0])?;
    if rw.ty(input).dtype() != Some(DType::Bool) {
        return rw.replace_with(Sum { input, axes, keep_dims: false });
    }
    input = build::cast(rw, input, DType::F32)?;
    let number = rw.add(Sum { input, axes, keep_dims: false })?;
    let truth = build::cast(rw, number, DType::Bool)?;
    rw.replace(truth)
}

/// Runs of neighbouring axes, each of which becomes one axis of an image.
pub(super) struct View(Vec<Vec<usize>>);

impl View {
    /// Drops the axes that have size 1 in `sizes`. Then it joins neighbours for which `joins`
    /// holds, from the front, until the batch is 1 or no such neighbours are left.
    pub(super) fn new(sizes: &[usize], joins: impl Fn(usize, usize) -> bool) -> Self {
        let axes: Vec<usize> = (0..sizes.len()).filter(|&axis| sizes[axis] != 1).collect();
        let mut excess = axes.len().saturating_sub(RANK - 1);
        let runs = axes.chunk_by(|&a, &b| {
            let is_joined = excess > 0 && joins(a, b);
            excess -= usize::from(is_joined);
            is_joined
        });
        Self(runs.map(<[_]>::to_vec).collect())
    }

    /// A view in which `axis` stands alone, whatever its size, and that axis's place in it.
    pub(super) fn around(sizes: &[usize], axis: usize) -> Result<(Self, usize), Declined> {
        let mut kept = sizes.to_vec();
        *kept.get_mut(axis).matched()? = 0;
        let view = Self::new(&kept, |a, b| a != axis && b != axis);
        let place = view.leaders().iter().position(|&leader| leader == Some(axis)).matched()?;
        Ok((view, place))
    }

    /// How many axes it needs.
    pub(super) fn rank(&self) -> usize {
        self.0.len()
    }

    /// The first axis of each run, and `None` for each axis that is added in front.
    pub(super) fn leaders(&self) -> Vec<Option<usize>> {
        lifted(&Vec::from_iter(self.0.iter().map(|run| Some(run[0]))), None, RANK)
    }

    /// What `each` has for the first axis of each run.
    pub(super) fn pick<T: Copy>(&self, each: &[T], added: T) -> Vec<T> {
        self.leaders().into_iter().map(|axis| axis.map_or(added, |axis| each[axis])).collect()
    }

    pub(super) fn sizes(&self, sizes: &[usize]) -> Vec<usize> {
        let merged = self.0.iter().map(|run| run.iter().map(|&axis| sizes[axis]).product());
        lifted(&Vec::from_iter(merged), 1, RANK)
    }

    pub(super) fn of(&self, rw: &mut Rewriter, value: Value) -> Result<Value, Declined> {
        reshaped(rw, value, &self.sizes(&sizes(rw, value)?))
    }
}

/// Replaces the root with `op`, whose results hold the same elements under the sizes `viewed`.
pub(super) fn replace_viewed(rw: &mut Rewriter, op: OpState, viewed: &[Vec<usize>]) -> Rewrite {
    let old = rw.results(rw.root()).to_vec();
    let types = old.iter().zip(viewed).map(|(&result, sizes)| resized(rw, result, sizes));
    let op = rw.add_state(op.returning(&types.collect::<Result<Vec<_>, _>>()?));
    let new = rw.results(op).to_vec();
    let restored = old.iter().zip(new).map(|(&old, new)| reshaped(rw, new, &sizes(rw, old)?));
    let restored = restored.collect::<Result<Vec<_>, _>>()?;
    rw.replace_all(&restored)
}

/// The place among the axes of `value` that `axis` means, which may count from the end.
pub(super) fn axis_of(ir: &Ir, value: Value, axis: i64) -> Result<usize, Declined> {
    Ok(ir.ty(value).stored().term()?.axis(axis)?)
}
