//! The operands and attributes that refer to axes, and how they follow a change of layout.

use tensorkiln_ir::layout::Permutation;
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{Dim, Tensor};
use tensorkiln_ir::{Ir, OpId, OpState, Value};

use super::dims;
use crate::target::views::lifted;
use crate::{Concatenation, Gather, StridedSlice, build};

/// The first field of a variant that is about an operand is its position.
pub(super) enum Parameter {
    /// A constant that lists these axes.
    AxisList(usize, Vec<usize>),
    /// The attribute `axis`, which names this axis.
    AxisAttribute(usize),
    /// The attribute `squeeze_dims`, which lists these axes.
    SqueezedAxes(Vec<usize>),
    /// An operand with a row for each axis.
    PerAxis(usize),
    /// The bounds and masks of a strided slice, with the entry that is about each axis.
    Subscripts(Vec<Option<usize>>),
    /// An operand that broadcasts along leading axes that it lacks.
    LowerRank(usize),
    /// The second operand of a reshape.
    ResultShape,
    /// The attribute `qtype`.
    ResultType,
}

impl Parameter {
    /// How many ops [`reorder`](Self::reorder) adds that will not fold.
    pub(super) fn added_ops(&self, ir: &Ir, op: OpId) -> usize {
        let positions = match *self {
            Self::PerAxis(at) | Self::LowerRank(at) => at..at + 1,
            Self::Subscripts(_) => 1..4,
            _ => 0..0,
        };
        ir.operands(op)[positions].iter().filter(|&&operand| ir.constant(operand).is_none()).count()
    }

    /// Edits `state`, a copy of the root whose axes are reordered `by` a permutation.
    pub(super) fn reorder(
        &self,
        rw: &mut Rewriter<'_>,
        state: &mut OpState,
        by: &Permutation,
    ) -> Result<(), Declined> {
        let places = by.inverse();
        let moved =
            |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| places.axes()[axis] as i64));
        match self {
            Self::AxisList(at, axes) => {
                let old = rw.constant(state.operands[*at]).matched()?;
                let mut axes = moved(axes);
                axes.sort_unstable();
                let new = Tensor::from_values(old.dtype(), old.sizes(), axes)?;
                state.operands[*at] = rw.add_constant(new);
            }
            Self::AxisAttribute(axis) => state.attrs.set("axis", places.axes()[*axis] as i32),
            Self::SqueezedAxes(axes) => state.attrs.set("squeeze_dims", moved(axes)),
            Self::PerAxis(at) => state.operands[*at] = rows(rw, state.operands[*at], by.axes())?,
            Self::Subscripts(entries) => set_subscripts(rw, state, &by.apply(entries).matched()?)?,
            Self::LowerRank(at) => {
                let sizes = dims(rw, rw.operands(rw.root())[*at]).matched()?;
                let padded = lifted(sizes, Dim::ONE, by.axes().len());
                let spread = by.apply(&padded).matched()?;
                let first = spread.iter().take_while(|&&size| size == Dim::ONE).count();
                state.operands[*at] = build::reshape(rw, state.operands[*at], &spread[first..])?;
            }
            Self::ResultShape => {
                let sizes = state.result_types[0].shape().matched()?.dims()?;
                state.operands[1] = build::shape(rw, sizes)?;
            }
            Self::ResultType => state.attrs.set("qtype", state.result_types[0]),
        }
        Ok(())
    }
}

/// The rows of `params` at these positions.
pub(super) fn rows(
    rw: &mut Rewriter<'_>,
    params: Value,
    positions: &[usize],
) -> Result<Value, Declined> {
    let indices = build::axes(rw, positions)?;
    rw.add(Gather::rows(params, indices))
}

fn entry_count(ir: &Ir, begin: Value) -> Option<usize> {
    let &[count] = dims(ir, begin)? else { return None };
    count.get().filter(|&count| count < i32::BITS as usize)
}

/// Which entry of a slice is about each axis of its operand. An axis that has none is taken whole.
pub(super) fn subscripts(ir: &Ir, slice: &StridedSlice, rank: usize) -> Option<Vec<Option<usize>>> {
    let count = entry_count(ir, slice.begin).filter(|_| slice.new_axis_mask == 0)?;
    let is_ellipsis = |&entry: &usize| slice.ellipsis_mask >> entry & 1 == 1;
    let mut entries = Vec::from_iter((0..count).filter(|entry| !is_ellipsis(entry)).map(Some));
    let gap = (0..count).find(is_ellipsis).unwrap_or(count);
    let whole = rank.checked_sub(entries.len())?;
    entries.splice(gap..gap, vec![None; whole]);
    (slice.ellipsis_mask.count_ones() <= 1 && !slice.offset).then_some(entries)
}

/// Gives a strided slice one entry for each axis.
fn set_subscripts(
    rw: &mut Rewriter<'_>,
    state: &mut OpState,
    entries: &[Option<usize>],
) -> Result<(), Declined> {
    let count = entry_count(rw, state.operands[1]).matched()?;
    let positions = Vec::from_iter(entries.iter().map(|entry| entry.unwrap_or(count)));
    for (list, filler) in state.operands[1..].iter_mut().zip([0_i64, 0, 1]) {
        if entries.contains(&None) {
            let filler = Tensor::vector(rw.ty(*list).dtype().matched()?, vec![filler]);
            let values = vec![*list, rw.add_constant(filler)];
            *list = rw.add(Concatenation::of(values, 0))?;
        }
        *list = rows(rw, *list, &positions)?;
    }
    for (name, if_whole) in [("begin_mask", 1), ("end_mask", 1), ("shrink_axis_mask", 0)] {
        let old: i32 = state.attrs.get(name).matched()?;
        let bits = entries.iter().map(|entry| entry.map_or(if_whole, |entry| old >> entry & 1));
        state.attrs.set(name, bits.rev().fold(0, |mask, bit| mask << 1 | bit));
    }
    state.attrs.set("ellipsis_mask", 0);
    Ok(())
}
