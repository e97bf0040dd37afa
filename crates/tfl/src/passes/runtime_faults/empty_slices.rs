//! XNNPACK reads an end of 0 as the end of the axis, so `x[:0]` gives all of `x`. That becomes `x[:0:2]`, which is as
//! empty, and whose stride XNNPACK leaves to LiteRT.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::{Ir, OpId, Use, Value, require};

use crate::{StridedSlice, build};

pub(super) fn keep_from_xnnpack(ir: &mut Ir, scope: OpId) {
    for op in ir.walk(scope) {
        if let Some(slice) = ir.get::<StridedSlice>(op)
            && let Ok(strides) = Rewriter::before(ir, op, |rw| longer_strides(rw, &slice))
        {
            ir.set_operand(Use::new(op, 3), strides);
        }
    }
}

fn longer_strides(rw: &mut Rewriter, slice: &StridedSlice) -> Result<Value, Declined> {
    require!(slice.ellipsis_mask | slice.new_axis_mask | slice.shrink_axis_mask == 0);
    require!(rw.ty(slice.input).expressed().term()?.dtype().is_float());
    let begin = rw.known(slice.begin)?;
    let end = rw.known(slice.end)?;
    let ends = if slice.offset { begin.add(&end)? } else { end }.ints()?;
    let mut strides = rw.known(slice.strides)?.ints()?;
    require!(strides.iter().all(|&stride| stride == 1) && ends.len() < i32::BITS as usize);
    let is_empty = |&axis: &usize| ends[axis] == 0 && slice.end_mask >> axis & 1 == 0;
    let axis = (0..ends.len()).find(is_empty).matched()?;
    *strides.get_mut(axis).matched()? = 2;
    build::ints(rw, strides)
}
