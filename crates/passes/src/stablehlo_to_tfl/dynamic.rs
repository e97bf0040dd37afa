//! Slices and padding whose amounts are computed while the model runs.

use tensorkiln_ir::rewrite::Lowering;

use super::is_source;
use super::prelude::*;

/// `real_dynamic_slice` becomes `strided_slice`.
pub(super) fn lower_slice(rw: &mut Rewriter, slice: hlo::RealDynamicSlice) -> Rewrite {
    require!(
        is_source(rw, rw.root()) && rw.ty(slice.operand).term()?.rank()? <= tfl::Slice::MAX_RANK
    );
    let [begin, end, strides] = [slice.start_indices, slice.limit_indices, slice.strides]
        .map(|list| tfl::build::narrow(rw, list));
    rw.replace_with(tfl::StridedSlice::of(slice.operand, [begin?, end?, strides?]))
}

/// `dynamic_pad` becomes `slice(pad(x))`.
pub(super) fn lower_pad(rw: &mut Rewriter, pad: hlo::DynamicPad) -> Rewrite {
    require!(is_source(rw, rw.root()));
    let gaps = rw.term(pad.interior_padding)?.sizes()?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let x = l.trace(pad.operand)?;
    let filler = l.trace(pad.padding_value)?;
    let spread =
        gaps.iter().enumerate().try_fold(x, |x, (axis, &gap)| x.dilate(axis, gap, &filler))?;
    let [low, high] = [pad.edge_padding_low, pad.edge_padding_high]
        .map(|list| l.trace(list)?.convert(DType::I32));
    let edges = Term::stack(&[low?, high?], 1)?;
    let input = l.write(&spread)?;
    let padded = crate::to_tfl::pad_or_trim(&mut l, input, &edges, pad.padding_value)?;
    rw.replace(padded)
}
