//! Fits tiling, slicing and padding, which are separable by axis, to the GPU delegate.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Span};
use tensorkiln_ir::{OpId, OpState, Value, require, rules};

use super::kernels::{Misshapen, Unsupported};
use super::views::{RANK, View, axis_of};
use crate::target::views::{
    lifted, output_sized, replace_reshaped, reshaped, resized, root_state, sizes,
};
use crate::{
    BroadcastTo, Concatenation, MirrorPad, Pack, Pad, PadV2, Slice, StridedSlice, Tile, build,
};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        broadcast_as_tile,
        tile_in_four_axes,
        slice_in_four_axes,
        strided_slice_in_four_axes,
        pad_in_four_axes,
        pack_in_four_axes,
    ]
}

/// Applies to `x` an op that has a setting per axis, of which `idle` leaves an axis as it is. If
/// one op of four axes cannot hold all settings, several take turns.
fn axis_by_axis<S: Copy + PartialEq>(
    rw: &mut Rewriter,
    x: Value,
    (settings, idle): (&[S], S),
    wanted: &[usize],
    apply: impl Fn(&mut Rewriter, Value, &[S]) -> Result<OpState, Declined>,
) -> Result<Value, Declined> {
    let mut value = x;
    let mut own = sizes(rw, x)?;
    require!(settings.len() == own.len() && wanted.len() == own.len());
    let mut pending = Vec::from_iter((0..own.len()).filter(|&axis| settings[axis] != idle));
    while !pending.is_empty() {
        let view_for = |changed: &[usize]| {
            let kept = (0..own.len()).map(|at| if changed.contains(&at) { 0 } else { own[at] });
            View::new(&Vec::from_iter(kept), |a, b| !changed.contains(&a) && !changed.contains(&b))
        };
        let mut counts = (1..=pending.len()).rev();
        let count = counts.find(|&count| view_for(&pending[..count]).rank() <= RANK).matched()?;
        let view = view_for(&pending[..count]);
        let mut now = vec![idle; own.len()];
        let image = reshaped(rw, value, &view.sizes(&own))?;
        for axis in pending.drain(..count) {
            now[axis] = settings[axis];
            own[axis] = wanted[axis];
        }
        let op = apply(rw, image, &view.pick(&now, idle))?;
        let op = rw.add_state(op.returning(&[resized(rw, x, &view.sizes(&own))?]));
        value = rw.result(op);
    }
    reshaped(rw, value, wanted)
}

/// `x`, repeated along each axis until it has the sizes `wanted`. It gets new axes in front.
pub(super) fn repeated(rw: &mut Rewriter, x: Value, wanted: &[usize]) -> Result<Value, Declined> {
    let own = lifted(&sizes(rw, x)?, 1, wanted.len());
    if own != wanted && rw.ty(x).dtype() == Some(DType::Bool) && rw.constant(x).is_none() {
        let numbers = build::cast(rw, x, DType::F32)?;
        let all = repeated(rw, numbers, wanted)?;
        return build::cast(rw, all, DType::Bool);
    }
    let counts = own.iter().zip(wanted).map(|(&own, wanted)| wanted.checked_div(own));
    let counts = counts.collect::<Option<Vec<_>>>().matched()?;
    let x = reshaped(rw, x, &own)?;
    axis_by_axis(rw, x, (&counts, 1), wanted, |rw, input, counts| {
        Ok(OpState::of(Tile { input, multiples: build::axes(rw, counts)? }))
    })
}

fn replace_repeated(rw: &mut Rewriter, x: Value) -> Rewrite {
    let result = repeated(rw, x, &sizes(rw, rw.output())?)?;
    rw.replace(result)
}

/// `broadcast_to(x)` becomes `tile(reshape(x))`.
fn broadcast_as_tile(rw: &mut Rewriter, Unsupported(op): Unsupported<BroadcastTo>) -> Rewrite {
    replace_repeated(rw, op.input)
}

fn tile_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Tile>) -> Rewrite {
    replace_repeated(rw, op.input)
}

/// Replaces the root with what the forward `spans` keep of `x`.
fn replace_sliced(rw: &mut Rewriter, x: Value, spans: &[Span]) -> Rewrite {
    let range = |(span, size): (&Span, usize)| {
        let (first, count) = span.resolve(size);
        let step = if count > 1 { span.step } else { 1 };
        (count != size).then_some([first, first + (count as i64 - 1) * step + 1, step])
    };
    let ranges = Vec::from_iter(spans.iter().zip(sizes(rw, x)?).map(range));
    let wanted = sizes(rw, rw.output())?;
    let result = axis_by_axis(rw, x, (&ranges, None), &wanted, |rw, input, ranges| {
        let whole = sizes(rw, input)?.into_iter().map(|size| [0, size as i64, 1]);
        let ranges =
            Vec::from_iter(ranges.iter().zip(whole).map(|(range, all)| range.unwrap_or(all)));
        let mut list = |entry: fn(&[i64; 3]) -> i64| build::ints(rw, ranges.iter().map(entry));
        let begin = list(|range| range[0])?;
        if ranges.iter().all(|range| range[2] == 1) {
            return Ok(OpState::of(Slice {
                input,
                begin,
                size: list(|range| range[1] - range[0])?,
            }));
        }
        Ok(OpState::of(StridedSlice::of(
            input,
            [begin, list(|range| range[1])?, list(|range| range[2])?],
        )))
    })?;
    rw.replace(result)
}

fn slice_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Slice>) -> Rewrite {
    let blocks = rw.known(op.begin)?.sizes()?.into_iter().zip(sizes(rw, rw.output())?);
    replace_sliced(rw, op.input, &Vec::from_iter(blocks.map(|(at, size)| Span::at(at, size))))
}

fn strided_slice_in_four_axes(
    rw: &mut Rewriter,
    Misshapen(op): Misshapen<StridedSlice>,
) -> Rewrite {
    let begin = rw.known(op.begin)?.ints()?;
    let end = rw.known(op.end)?.ints()?;
    let bound = |list: &[i64], mask: i32, axis: usize| {
        list.get(axis).copied().filter(|_| mask.checked_shr(axis as u32).unwrap_or(0) & 1 == 0)
    };
    let span = |(axis, step)| Span {
        begin: bound(&begin, op.begin_mask, axis),
        end: bound(&end, op.end_mask, axis),
        step,
    };
    let spans = Vec::from_iter(rw.known(op.strides)?.ints()?.into_iter().enumerate().map(span));
    replace_sliced(rw, op.input, &spans)
}

fn pad_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<OpId>) -> Rewrite {
    require!(rw.is::<Pad>(op) || rw.is::<PadV2>(op) || rw.is::<MirrorPad>(op));
    let x = rw.operands(op)[0];
    let amounts = rw.known(rw.operands(op)[1])?.to_paddings()?;
    let wanted = sizes(rw, rw.output())?;
    let result = axis_by_axis(rw, x, (&amounts, [0, 0]), &wanted, |rw, input, amounts| {
        let mut state = root_state(rw);
        state.operands[0] = input;
        state.operands[1] = build::paddings(rw, amounts)?;
        Ok(state)
    })?;
    rw.replace(result)
}

fn pack_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Pack>) -> Rewrite {
    pack_as_concatenation(rw, op)
}

/// A rule: `pack(a, b)` becomes `reshape(concatenation(a, b))`. Sizes must be known.
pub fn pack_as_concatenation(rw: &mut Rewriter, Pack { mut values, axis, .. }: Pack) -> Rewrite {
    let mut joined = sizes(rw, *values.first().matched()?)?;
    let axis = axis_of(rw, rw.output(), axis.into())?;
    if axis == joined.len() {
        joined.push(1);
        values =
            values.iter().map(|&value| reshaped(rw, value, &joined)).collect::<Result<_, _>>()?;
    }
    *joined.get_mut(axis).matched()? *= values.len();
    let op = Concatenation::of(values, axis as i32);
    let joined = rw.add_typed(op, output_sized(rw, &joined));
    replace_reshaped(rw, joined)
}
