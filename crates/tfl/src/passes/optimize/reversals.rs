//! Reversals, as the backward half of a recurrent layer has them. XNNPACK has no kernel for one, and
//! `STRIDED_SLICE` copies element by element.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{Value, require, rules};

use super::dims;
use crate::{ReverseV2, Slice, StridedSlice, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![slice_before_reversing]
}

/// What `value` is the reversal of, and for each axis whether it is reversed.
fn reversal(rw: &Rewriter, value: Value) -> Result<(Value, Vec<bool>), Declined> {
    if let Ok(ReverseV2 { input, axis }) = rw.producer(value) {
        let like = rw.ty(input).term()?;
        let axes = like.axes(&rw.known(axis)?.ints()?)?;
        return Ok((input, (0..like.rank()?).map(|axis| axes.contains(&axis)).collect()));
    }
    let slice: StridedSlice = rw.producer(value)?;
    let steps = rw.known(slice.strides)?.ints()?;
    require!([slice.ellipsis_mask, slice.new_axis_mask, slice.shrink_axis_mask] == [0; 3]);
    // With these steps, only a slice of everything keeps the sizes.
    require!(steps.iter().all(|step| step.abs() == 1) && steps.len() == dims(rw, value)?.len());
    require!(
        rw.ty(slice.input) == rw.ty(value) && dims(rw, value)?.iter().all(|size| size.is_known())
    );
    Ok((slice.input, steps.into_iter().map(|step| step < 0).collect()))
}

/// `slice(reverse(x))` becomes `slice(x)` from the other end, if it takes one position of each reversed axis.
fn slice_before_reversing(rw: &mut Rewriter, slice: Slice) -> Rewrite {
    let (input, is_reversed) = reversal(rw, slice.input)?;
    let mut starts = rw.known(slice.begin)?.ints()?;
    let sizes = rw.known(slice.size)?.ints()?;
    require!(starts.len() == is_reversed.len() && sizes.len() == starts.len());
    for axis in (0..starts.len()).filter(|&axis| is_reversed[axis]) {
        require!(sizes[axis] == 1);
        starts[axis] = dims(rw, input)?[axis].get().matched()? as i64 - 1 - starts[axis];
    }
    let begin = build::ints(rw, starts)?;
    let size = build::ints(rw, sizes)?;
    rw.replace_with(Slice { input, begin, size })
}
