//! Legalizes slices, splits, gathers and other indexing ops.

use tensorkiln_ir::ops;
use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::sizes::Magnitude;
use tensorkiln_ir::tensor::{Binary, Span, Subscript, Tensor};
use tensorkiln_tfl::Movement;

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    rules![
        lower_slice,
        lower_strided_slice,
        lower_split,
        lower_split_v,
        lower_unpack,
        lower_gather,
        lower_gather_v2,
        lower_one_hot,
        lower_band_part,
    ]
}

/// A bound on the integers of `value`, as far as the last `depth` ops show. Sizes and positions are small.
fn magnitude(rw: &Rewriter, value: Value, depth: usize) -> Magnitude {
    if let Some(known) = rw.constant(value) {
        return Magnitude::of(known);
    }
    let by_type = if is_narrow(rw, value) { Magnitude::I32 } else { Magnitude::UNBOUNDED };
    let is_index = matches!(rw.ty(value).dtype(), Some(DType::I32 | DType::I64));
    let Some(op) = rw.defining_op(value).filter(|_| is_index && depth > 0) else { return by_type };
    let function = match Movement::of(rw, op) {
        Some(Movement::Concatenate | Movement::Reshape | Movement::Gather | Movement::Slice) => {
            Binary::Max
        }
        _ if rw.is::<tfl::Cast>(op) => Binary::Max,
        _ if rw.is_any(op, ops![tfl::Add, tfl::Sub]) => Binary::Add,
        _ if rw.is_any(op, ops![tfl::Shape, tfl::Where, tfl::ArgMax, tfl::ArgMin]) => {
            return Magnitude::LENGTH;
        }
        _ => return by_type,
    };
    let operands = rw.operands(op).iter().map(|&operand| magnitude(rw, operand, depth - 1));
    operands
        .reduce(|all, next| all.combined(function, next))
        .filter(|own| own.fits_i32())
        .unwrap_or(by_type)
}

fn is_narrow(rw: &Rewriter, value: Value) -> bool {
    rw.ty(value)
        .dtype()
        .is_some_and(|dtype| dtype == DType::I32 || dtype.is_integer() && dtype.bits() < 32)
}

fn may_wrap(rw: &Rewriter, indices: Value) -> bool {
    const MAX_DEPTH: usize = 5;
    !is_narrow(rw, indices) && !magnitude(rw, indices, MAX_DEPTH).fits_i32()
}

/// `bounds` as `i32`. One that does not fit stays beyond every axis.
fn saturated(rw: &mut Rewriter, bounds: Value) -> Result<Value, Declined> {
    if !may_wrap(rw, bounds) {
        return build::narrow(rw, bounds);
    }
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let narrow = l.trace(bounds)?.to_narrow_index()?;
    l.write(&narrow)
}

fn lower_slice(rw: &mut Rewriter, slice: tf::Slice) -> Rewrite {
    let begin = saturated(rw, slice.begin)?;
    let size = saturated(rw, slice.size)?;
    rw.replace_with(tfl::Slice { input: slice.input, begin, size })
}

/// `StridedSlice` becomes a `strided_slice` with one entry per axis and no ellipsis, then an `expand_dims` for each new
/// axis. The entries are gathered from the op's own vectors, so they need not be constant.
fn lower_strided_slice(rw: &mut Rewriter, slice: tf::StridedSlice) -> Rewrite {
    check_root(rw)?;
    let input = rw.term(slice.input)?;
    let begin = rw.term(slice.begin)?;
    let end = rw.term(slice.end)?;
    let strides = rw.term(slice.strides)?;
    let subscripts = slice.subscripts([&input, &begin, &end, &strides])?;
    let entries = entries_per_axis(&slice, begin.partial_ints()?.len(), input.rank()?);

    let mut result = slice.input;
    let per_axis = || subscripts.iter().filter(|&&subscript| subscript != Subscript::NewAxis);
    if per_axis().any(|&subscript| subscript != Subscript::Span(Some(Span::ALL))) {
        let mask = |flags: i64, absent: bool| {
            let is_set =
                |entry: &Option<usize>| entry.map_or(absent, |entry| flags >> entry & 1 == 1);
            entries.iter().rev().fold(0, |mask, entry| mask << 1 | i32::from(is_set(entry)))
        };
        let shrink_axis_mask = mask(slice.shrink_axis_mask, false);
        let begin = spread(rw, slice.begin, &entries, 0)?;
        let end = spread(rw, slice.end, &entries, 0)?;
        let strides = spread(rw, slice.strides, &entries, 1)?;
        result = rw.add(tfl::StridedSlice {
            // TensorFlow ignores these masks for an axis that it drops, and LiteRT does not.
            begin_mask: mask(slice.begin_mask, true) & !shrink_axis_mask,
            end_mask: mask(slice.end_mask, true) & !shrink_axis_mask,
            shrink_axis_mask,
            ..tfl::StridedSlice::of(result, [begin, end, strides])
        })?;
    }
    let kept = subscripts.iter().filter(|subscript| !matches!(subscript, Subscript::Index(_)));
    for (axis, _) in kept.enumerate().filter(|(_, subscript)| **subscript == Subscript::NewAxis) {
        let dim = build::axes(rw, &[axis])?;
        result = rw.add(tfl::ExpandDims { input: result, dim })?;
    }
    rw.replace(result)
}

/// For each axis of the input, which of the `count` entries is about it, if any is.
fn entries_per_axis(slice: &tf::StridedSlice, count: usize, rank: usize) -> Vec<Option<usize>> {
    let is_set = |mask: i64, entry: usize| mask >> entry & 1 == 1;
    let ellipsis = (0..count).find(|&entry| is_set(slice.ellipsis_mask, entry)).unwrap_or(count);
    let real = |range: std::ops::Range<usize>| {
        range.filter(|&entry| !is_set(slice.new_axis_mask, entry)).map(Some)
    };
    let mut entries: Vec<_> = real(0..ellipsis).collect();
    entries.resize(rank - real(ellipsis + 1..count).count(), None);
    entries.extend(real(ellipsis + 1..count));
    entries
}

/// The elements of `vector` at `entries`, and `filler` where there is none.
fn spread(
    rw: &mut Rewriter,
    vector: Value,
    entries: &[Option<usize>],
    filler: i64,
) -> Result<Value, Declined> {
    let known = rw.term(vector)?.partial_ints()?;
    let picked = entries.iter().map(|entry| entry.map_or(Some(filler), |entry| known[entry]));
    if let Some(picked) = picked.collect::<Option<Vec<i64>>>() {
        // Bounds are clamped to the axis anyway.
        let limit = i64::from(i32::MAX);
        return build::ints(rw, picked.into_iter().map(|bound| bound.clamp(-limit, limit)));
    }
    let vector = saturated(rw, vector)?;
    if entries.iter().copied().eq((0..known.len()).map(Some)) {
        return Ok(vector);
    }
    let values = vec![vector, build::ints(rw, [filler])?];
    let params = rw.add(tfl::Concatenation::of(values, 0))?;
    let indices = build::axes(
        rw,
        &entries.iter().map(|entry| entry.unwrap_or(known.len())).collect::<Vec<_>>(),
    )?;
    rw.add(tfl::Gather::rows(params, indices))
}

/// The axis of `value` that the constant `axis` names, as the constant that kernels read.
fn axis_operand(rw: &mut Rewriter, value: Value, axis: Value) -> Result<Value, Declined> {
    let axis = rw.ty(value).term()?.axis(rw.term(axis)?.int()?)?;
    Ok(build::axis(rw, axis))
}

fn lower_split(rw: &mut Rewriter, tf::Split { split_dim, value }: tf::Split) -> Rewrite {
    let split_dim = axis_operand(rw, value, split_dim)?;
    rw.replace_with(tfl::Split {
        split_dim,
        value,
        num_splits: int32(rw.results(rw.root()).len())?,
    })
}

fn lower_split_v(rw: &mut Rewriter, split: tf::SplitV) -> Rewrite {
    let split_dim = axis_operand(rw, split.value, split.split_dim)?;
    let size_splits = build::narrow(rw, split.size_splits)?;
    let num_splits = int32(rw.results(rw.root()).len())?;
    rw.replace_with(tfl::SplitV { value: split.value, size_splits, split_dim, num_splits })
}

/// `Unpack` becomes `unpack`, or one `strided_slice` per result if those are few and may be empty.
fn lower_unpack(rw: &mut Rewriter, tf::Unpack { value, axis }: tf::Unpack) -> Rewrite {
    /// More parts are the steps of an unrolled loop, and not the fields of a row.
    const MAX_FIELDS: usize = 16;

    let input = rw.ty(value).term()?;
    let axis = input.axis(axis)?;
    let count = rw.results(rw.root()).len();
    let rank = input.rank()?;
    let may_be_empty = check_root(rw)?.iter().any(|part| part.shape().sizes().is_none());
    if !may_be_empty || count > MAX_FIELDS || rank > tfl::Slice::MAX_RANK {
        return rw.replace_with(tfl::Unpack {
            input: value,
            num: int32(count)?,
            axis: int32(axis)?,
        });
    }
    // That kernel fails on a tensor without elements, such as the boxes of an empty image.
    let shrink_axis_mask = 1 << axis;
    let whole = ((1 << rank) - 1) & !shrink_axis_mask;
    let field = |at: i64| {
        let bounds = [
            build::ints(rw, vec![at; rank])?,
            build::ints(rw, vec![at + 1; rank])?,
            build::ints(rw, vec![1; rank])?,
        ];
        let all = tfl::StridedSlice::of(value, bounds);
        rw.add(tfl::StridedSlice { begin_mask: whole, end_mask: whole, shrink_axis_mask, ..all })
    };
    let fields = (0..count as i64).map(field).collect::<Result<Vec<_>, _>>()?;
    rw.replace_all(&fields)
}

/// `indices` in a type that kernels read.
fn wide_indices(rw: &mut Rewriter, indices: Value) -> Result<Value, Declined> {
    if rw.ty(indices).dtype() == Some(DType::I64) {
        Ok(indices)
    } else {
        build::cast(rw, indices, DType::I32)
    }
}

fn lower_gather(rw: &mut Rewriter, tf::Gather { params, indices }: tf::Gather) -> Rewrite {
    let indices = wide_indices(rw, indices)?;
    rw.replace_with(tfl::Gather::rows(params, indices))
}

fn lower_gather_v2(rw: &mut Rewriter, gather: tf::GatherV2) -> Rewrite {
    check_root(rw)?;
    let axis = int32(rw.ty(gather.params).term()?.axis(rw.term(gather.axis)?.int()?)?)?;
    let from_end =
        if gather.batch_dims < 0 { rw.ty(gather.indices).term()?.rank()? as i64 } else { 0 };
    let indices = wide_indices(rw, gather.indices)?;
    rw.replace_with(tfl::Gather {
        params: gather.params,
        indices,
        axis,
        batch_dims: int32(gather.batch_dims + from_end)?,
    })
}

fn lower_one_hot(rw: &mut Rewriter, op: tf::OneHot) -> Rewrite {
    let tf::OneHot { indices, depth, on_value, off_value, axis } = op;
    // The kernel takes 64 bits, but compares only the lower 32.
    let indices =
        if may_wrap(rw, indices) { saturated(rw, indices)? } else { wide_indices(rw, indices)? };
    rw.replace_with(tfl::OneHot { indices, depth, on_value, off_value, axis: int32(axis)? })
}

/// `MatrixBandPart(x)` becomes `select(in_band(row, column), x, 0)`. For static sizes the mask folds to a constant.
fn lower_band_part(rw: &mut Rewriter, band: tf::MatrixBandPart) -> Rewrite {
    let rank = check_root(rw)?[0].rank()?;
    let params = rw.add(tfl::Shape { input: band.input })?;
    let mut positions = |axis: usize| {
        let [indices, start, delta] =
            [axis as i64, 0, 1].map(|number| rw.add_constant(Tensor::scalar(DType::I32, number)));
        let limit = rw.add(tfl::Gather::rows(params, indices))?;
        rw.add(tfl::Range { start, limit, delta })
    };
    let row = positions(rank - 2)?;
    let column = positions(rank - 1)?;
    let row = build::reshape(rw, row, &[Dim::UNKNOWN, Dim::ONE])?;
    let mut kept = band.input;
    let zero = build::scalar(rw, band.input, 0.0)?;
    for (far, near, width) in [(row, column, band.num_lower), (column, row, band.num_upper)] {
        if rw.term(width)?.int()? >= 0 {
            let width = build::narrow(rw, width)?;
            let limit = rw.add(tfl::Add::of(near, width))?;
            let condition = rw.add(tfl::LessEqual { lhs: far, rhs: limit })?;
            kept = rw.add(tfl::SelectV2 { condition, x: kept, y: zero })?;
        }
    }
    rw.replace(kept)
}
