//! Convolutions and pools with strides or padding that the NPU lacks.

use std::iter::zip;

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{OpId, OpState, Value, require, rules};

use super::{OnCpu, on_npu};
use crate::builtin::Opcode;
use crate::kernels::ethos_u::MAX_STRIDE;
use crate::ops::windows;
use crate::target::views::{output_sized, reshaped, resized, root_state, sizes};
use crate::{Concatenation, Conv2d, Pad, PadV2, Padding, StridedSlice, TransposeConv, build};

const STRIDES: [&str; 2] = ["stride_h", "stride_w"];
const DILATIONS: [&str; 2] = ["dilation_h_factor", "dilation_w_factor"];

pub(super) fn rules() -> Vec<Rule> {
    rules![pad_and_subsample, convolve_dilated_input]
}

/// `conv(x, SAME, stride 8)` becomes `conv(pad(x), VALID, stride 8)`. If the NPU lacks that too, it takes a divisor of
/// the stride, and a strided slice does the rest. Pools are alike.
fn pad_and_subsample(rw: &mut Rewriter, OnCpu(op): OnCpu<OpId>) -> Rewrite {
    let code = Opcode::of(rw, op).matched()?;
    let pair = |names: [&str; 2]| names.map(|name| rw.attrs(op).get(name).unwrap_or(1));
    let taps = match code {
        Opcode::Conv2d | Opcode::DepthwiseConv2d => {
            let [_, rows, columns, _] = image_sizes(rw, rw.operands(op)[1])?;
            [rows, columns]
        }
        Opcode::MaxPool2d | Opcode::AveragePool2d => {
            pair(["filter_height", "filter_width"]).map(|side: i32| side.max(1) as usize)
        }
        _ => return Err(Declined::NO_MATCH),
    };
    let sliding = windows(rw.attrs(op).get("padding").matched()?, pair(STRIDES), pair(DILATIONS))?;
    let mut state = root_state(rw);
    let [_, height, width, _] = image_sizes(rw, state.operands[0])?;
    let margins = [0, 1].map(|axis| {
        sliding[axis]
            .padding_amounts([height, width][axis], taps[axis])
            .map(|amount| amount as usize)
    });
    // An average leaves the padding out.
    require!(code != Opcode::AveragePool2d || margins == [[0; 2]; 2]);
    let amounts = [[0; 2], margins[0], margins[1], [0; 2]];
    let is_long = sliding.iter().any(|window| window.stride > MAX_STRIDE);
    state.operands[0] = match code {
        Opcode::Conv2d | Opcode::AveragePool2d if is_long => {
            padded_by_joining(rw, state.operands[0], amounts)?
        }
        _ => padded(rw, state.operands[0], &amounts, code == Opcode::MaxPool2d)?,
    };
    state.attrs.set("padding", Padding::Valid);
    let valid = rw.add_state(state.clone());
    if let Ok(result) = on_npu(rw, rw.result(valid)) {
        return rw.replace(result);
    }

    let strides = sliding.map(|window| window.stride);
    let own = strides.map(|stride| (1..=MAX_STRIDE).rfind(|&part| stride % part == 0).unwrap_or(1));
    let steps = [1, strides[0] / own[0], strides[1] / own[1], 1];
    let mut dense = image_sizes(rw, rw.output())?;
    let [_, height, width, _] = image_sizes(rw, state.operands[0])?;
    for (axis, size) in [height, width].into_iter().enumerate() {
        let reach = (taps[axis] - 1) * sliding[axis].dilation + 1;
        dense[axis + 1] = size.checked_sub(reach).matched()? / own[axis] + 1;
        state.attrs.set(STRIDES[axis], own[axis] as i32);
    }
    state.result_types = vec![output_sized(rw, &dense)];
    let op = rw.add_state(state);
    let input = on_npu(rw, rw.result(op))?;
    let bounds = [build::axes(rw, &[0; 4])?, build::axes(rw, &dense)?, build::axes(rw, &steps)?];
    let result = rw.add_typed(StridedSlice::of(input, bounds), rw.ty(rw.output()));
    rw.replace(result)
}

/// `transpose_conv(x, w)` becomes `conv(pad(dilate(x)), reverse(w))`, which is how the NPU runs a stride of 2.
fn convolve_dilated_input(rw: &mut Rewriter, OnCpu(layer): OnCpu<TransposeConv>) -> Rewrite {
    let sliding = windows(layer.padding, [layer.stride_h, layer.stride_w], [1, 1])?;
    let [batch, height, width, channels] = image_sizes(rw, layer.input)?;
    let taps = image_sizes(rw, layer.weights)?;
    let wanted = image_sizes(rw, rw.output())?;
    let [down, across] = sliding.map(|window| window.stride);

    // Each pixel is followed by zeros, first along the width and then along the height.
    let pixels = reshaped(rw, layer.input, &[batch * height * width, 1, channels])?;
    let pixels = padded(rw, pixels, &[[0; 2], [0, across - 1], [0; 2]], false)?;
    let rows = reshaped(rw, pixels, &[batch * height, 1, width * across, channels])?;
    let rows = padded(rw, rows, &[[0; 2], [0, down - 1], [0; 2], [0; 2]], false)?;
    let spread = [batch, height * down, width * across, channels];
    let mut input = reshaped(rw, rows, &spread)?;

    let mut amounts = [[0; 2]; 4];
    let mut kept = spread;
    for axis in [1, 2] {
        let [cropped, _] = sliding[axis - 1].padding_amounts(wanted[axis], taps[axis]);
        let before = (taps[axis] - 1).checked_sub(cropped as usize).matched()?;
        let rest = (wanted[axis] + taps[axis] - 1).checked_sub(before).matched()?;
        kept[axis] = spread[axis].min(rest);
        amounts[axis] = [before, rest - kept[axis]];
    }
    if kept != spread {
        let bounds =
            [build::axes(rw, &[0; 4])?, build::axes(rw, &kept)?, build::axes(rw, &[1; 4])?];
        input = rw.add_typed(StridedSlice::of(input, bounds), resized(rw, input, &kept)?);
    }
    let input = padded(rw, input, &amounts, false)?;
    let reversed = rw.known(layer.weights)?.reverse(&[1, 2])?;
    let filter = build::constant(rw, reversed.tensor()?.clone(), rw.ty(layer.weights).element());
    let bias = match rw.ty(layer.bias).is_none() {
        true => build::zero_bias(rw, input, filter)?,
        false => layer.bias,
    };
    let conv = Conv2d { activation: layer.activation, ..Conv2d::plain(input, filter, bias) };
    let result = rw.add_typed(conv, rw.ty(rw.output()));
    let result = on_npu(rw, result)?;
    rw.replace(result)
}

fn image_sizes(rw: &Rewriter, value: Value) -> Result<[usize; 4], Declined> {
    sizes(rw, value)?.try_into().ok().filter(|sizes: &[usize; 4]| !sizes.contains(&0)).matched()
}

/// `image` with a border of zeros that is no `PAD`, also for the border that it has from one. Vela would fold that into
/// a window with a long stride, and then fail.
fn padded_by_joining(
    rw: &mut Rewriter,
    mut image: Value,
    mut amounts: [[usize; 2]; 4],
) -> Result<Value, Declined> {
    if let Ok(Pad { input, padding }) = rw.producer(image) {
        let earlier = rw.known(padding)?.to_paddings()?;
        zip(amounts.as_flattened_mut(), earlier.as_flattened())
            .for_each(|(own, more)| *own += more);
        image = input;
    }
    let ty = rw.ty(image);
    let zero_point = ty.quantization().map_or(0, |uniform| uniform.mapping().zero_point);
    let zero = Tensor::scalar(ty.stored().dtype().matched()?, zero_point);
    for (axis, [before, after]) in
        amounts.into_iter().enumerate().filter(|(_, pair)| *pair != [0, 0])
    {
        let own = sizes(rw, image)?;
        let with_length = |length| [&own[..axis], &[length], &own[axis + 1..]].concat();
        let mut values = vec![image];
        for (at, length) in [(1, after), (0, before)].into_iter().filter(|&(_, length)| length > 0)
        {
            values.insert(at, build::constant(rw, zero.splat(&with_length(length))?, ty.element()));
        }
        let joined = resized(rw, image, &with_length(before + own[axis] + after))?;
        image = rw.add_typed(Concatenation::of(values, axis as i32), joined);
    }
    Ok(image)
}

/// `input` with a border of zeros, or of the least number that its type has.
fn padded(
    rw: &mut Rewriter,
    input: Value,
    amounts: &[[usize; 2]],
    with_least: bool,
) -> Result<Value, Declined> {
    if amounts.iter().all(|&pair| pair == [0, 0]) {
        return Ok(input);
    }
    let grown = sizes(rw, input)?
        .into_iter()
        .zip(amounts)
        .map(|(size, [before, after])| before + size + after);
    let ty = resized(rw, input, &Vec::from_iter(grown))?;
    let padding = build::paddings(rw, amounts)?;
    let state = if with_least {
        let stored = ty.stored().dtype().matched()?;
        let least =
            ty.quantization().map_or(f32::MIN.into(), |uniform| uniform.storage.range.0 as f64);
        let constant_values = build::constant(rw, Tensor::scalar(stored, least), ty.element());
        OpState::of(PadV2 { input, padding, constant_values })
    } else {
        OpState::of(Pad { input, padding })
    };
    let op = rw.add_state(state.returning(&[ty]));
    Ok(rw.result(op))
}
