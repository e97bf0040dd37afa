//! Slices and padding whose amounts are computed while the model runs.

use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::Span;

use super::is_source;
use super::prelude::*;

/// The most axes that the kernels take.
const MAX_RANK: usize = 5;

/// `real_dynamic_slice` becomes `strided_slice`.
pub(super) fn lower_slice(rw: &mut Rewriter, slice: hlo::RealDynamicSlice) -> Rewrite {
    require!(is_source(rw, rw.root()) && rw.ty(slice.operand).term()?.rank()? <= MAX_RANK);
    let [begin, end, strides] = [slice.start_indices, slice.limit_indices, slice.strides]
        .map(|list| tfl::build::narrow(rw, list));
    rw.replace_with(tfl::StridedSlice::of(slice.operand, [begin?, end?, strides?]))
}

/// `dynamic_pad` becomes `slice(pad(x))`: it pads by the positive amounts, and trims by the negative ones.
pub(super) fn lower_pad(rw: &mut Rewriter, pad: hlo::DynamicPad) -> Rewrite {
    require!(is_source(rw, rw.root()));
    let gaps = rw.term(pad.interior_padding)?.sizes()?;
    let ty = rw.ty(rw.output());
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let x = l.trace(pad.operand)?;
    let filler = l.trace(pad.padding_value)?;
    let spread =
        gaps.iter().enumerate().try_fold(x, |x, (axis, &gap)| x.dilate(axis, gap, &filler))?;
    let [low, high] = [pad.edge_padding_low, pad.edge_padding_high]
        .map(|list| l.trace(list)?.convert(DType::I32));
    let edges = Term::stack(&[low?, high?], 1)?;
    let added = edges.max(&edges.integer(0))?;
    let cut = edges.scale(-1.0)?.max(&edges.integer(0))?;
    let input = l.write(&spread)?;
    let padding = l.write(&added)?;
    let unknown = tensorkiln_ir::Type::tensor(
        tensorkiln_ir::tensor::Shape::of_rank(gaps.len()),
        ty.element(),
    );
    let padded =
        l.add_typed(tfl::PadV2 { input, padding, constant_values: pad.padding_value }, unknown);
    let kept = l.trace(padded)?.shape_vector(DType::I32).sub(&cut.reduce(
        tensorkiln_ir::tensor::Binary::Add,
        &[1],
        false,
    )?)?;
    let begin = l.write(&cut.slice_axis(1, Span::at(0, 1))?.squeeze(&[1])?)?;
    let size = l.write(&kept)?;
    rw.replace_with(tfl::Slice { input: padded, begin, size })
}
