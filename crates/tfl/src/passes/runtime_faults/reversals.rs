//! `REVERSE_V2` takes an empty block after its axes for a single element, and copies past the end of its
//! tensors. Where that block has an unknown size, a slice that steps backwards takes its place.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::{Ir, OpId, Value, require};

use crate::target::in_force;
use crate::{ReverseV2, StridedSlice, build};

pub(super) fn slice_backwards(ir: &mut Ir, scope: OpId) {
    for op in ir.walk(scope) {
        if let Some(reverse) = ir.get::<ReverseV2>(op)
            && let Ok(sliced) = Rewriter::before(ir, op, |rw| as_slice(rw, &reverse))
        {
            ir.replace_op(op, &[sliced]);
        }
    }
}

fn as_slice(rw: &mut Rewriter, reverse: &ReverseV2) -> Result<Value, Declined> {
    let x = rw.ty(reverse.input).expressed().term()?;
    let axes = x.axes(&rw.known(reverse.axis)?.ints()?)?;
    let block = &x.dims()?[axes.last().matched()? + 1..];
    require!(block.iter().any(|dim| dim.get().is_none_or(|size| size == 0)));
    let rank = x.rank()?;
    let unused = build::ints(rw, vec![0; rank])?;
    let strides = build::ints(rw, (0..rank).map(|axis| if axes.contains(&axis) { -1 } else { 1 }))?;
    let whole = i32::try_from((1_u128 << rank) - 1).ok().matched()?;
    let slice = StridedSlice::of(reverse.input, [unused, unused, strides]);
    let slice = StridedSlice { begin_mask: whole, end_mask: whole, ..slice };
    let sliced = rw.add_typed(slice, rw.ty(rw.output()));
    require!(in_force::has_kernel(rw, rw.defining_op(sliced).matched()?));
    Ok(sliced)
}
