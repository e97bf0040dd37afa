//! Convolutions and sliding reductions, on LiteRT's kernels for NHWC images.

use tensorkiln_ir::rewrite::{Declined, Lowering};
use tensorkiln_ir::tensor::primitive::{Primitive, Slide};
use tensorkiln_ir::tensor::{self, Binary, DType, Dim, Recipe, Term, Unary, Window};
use tensorkiln_ir::{OpState, require};

use super::{Written, add, add_state, int32, resume, write_all};
use crate::*;

/// The window of an axis along which nothing slides.
const IDLE: Window =
    Window { stride: 1, dilation: 1, input_dilation: 1, padding: tensor::Padding::Valid };

/// Whether `window` covers what `padding` would make it cover.
fn pads_like(window: Window, padding: tensor::Padding, size: Dim, taps: usize) -> bool {
    let other = Window { padding, ..window };
    // Only `Same` with a stride pads by amounts that depend on the size.
    let is_fixed =
        window.stride == 1 || ![padding, window.padding].contains(&tensor::Padding::Same);
    let size = size.get().or(is_fixed.then_some(taps * window.dilation * window.stride));
    window == other
        || size.is_some_and(|size| {
            let own = window.padding_amounts(size, taps);
            let theirs = other.padding_amounts(size, taps);
            own == theirs
        })
}

/// An image and how a kernel should pad it. Any other padding is added here, with `filler`.
fn padded<const N: usize>(
    x: &Term,
    windows: [(usize, Window); N],
    filler: &Term,
) -> Result<(Term, Padding), Declined> {
    let dims = x.dims()?;
    let all = |padding| {
        (0..N).all(|at| {
            windows[at].1.input_dilation == 1
                && pads_like(windows[at].1, padding, dims[at + 1], windows[at].0)
        })
    };
    if !all(tensor::Padding::Valid) && all(tensor::Padding::Same) {
        return Ok((x.clone(), Padding::Same));
    }
    let mut x = x.clone();
    let mut amounts = vec![[0, 0]; N + 2];
    for (axis, (taps, window)) in (1..).zip(windows) {
        amounts[axis] = window.amounts_for(dims[axis], taps)?;
        x = x.dilate(axis, window.input_dilation - 1, filler)?;
    }
    Ok((x.pad_or_trim(&amounts, filler)?, Padding::Valid))
}

pub(super) fn convolve(
    l: &mut Lowering,
    x: &Term,
    filter: &Term,
    windows: &[Window],
    result: &Term,
) -> Written {
    require!(x.dtype() == DType::F32);
    if let Ok(windows) = windows.try_into() {
        return convolve_volume(l, x, filter, windows, result);
    }
    let &[down, across] = windows else {
        require!(windows.len() == 1);
        let image = x.expand_dims(1)?.convolve(&filter.expand_dims(0)?, &[IDLE, windows[0]])?;
        return l.write(&image.squeeze(&[1])?);
    };
    let [.., channels] = x.dims_array::<4>()?;
    let [height, width, depth, outputs] = filter.dims_array()?;
    let windows = [(height.known()?, down), (width.known()?, across)];
    let is_spread = down.input_dilation > 1 || across.input_dilation > 1;
    if is_spread
        && channels == depth
        && [down, across].iter().all(|window| (window.stride, window.dilation) == (1, 1))
        && let Ok(value) = transposed(l, x, filter, windows, result)
    {
        return Ok(value);
    }
    let (image, padding) = padded(x, windows, &x.literal(0.0))?;
    let [input, bias] = write_all(l, [&image, &x.literal(0.0).broadcast_to(&[outputs])?])?;
    let strides = [int32(down.stride)?, int32(across.stride)?];
    let dilations = [int32(down.dilation)?, int32(across.dilation)?];
    let conv =
        |filter| Conv2d::plain(input, filter, bias).with_windows(padding, strides, dilations);
    if depth == Dim::ONE && channels.get() > Some(1) {
        let filter = l.write(&filter.reshape(&[Dim::ONE, height, width, outputs])?)?;
        let multiplier = int32(outputs.divide(channels.known()?)?.known()?)?;
        return add(l, conv(filter).depthwise(multiplier), result);
    }
    let filter = l.write(&filter.transpose(&[3, 0, 1, 2])?)?;
    add(l, conv(filter), result)
}

fn convolve_volume(
    l: &mut Lowering,
    x: &Term,
    filter: &Term,
    windows: [Window; 3],
    result: &Term,
) -> Written {
    let dims = x.dims_array::<5>()?;
    let taps = filter.dims_array::<5>()?;
    require!(dims[4] == taps[3]);
    let sized = [
        (taps[0].known()?, windows[0]),
        (taps[1].known()?, windows[1]),
        (taps[2].known()?, windows[2]),
    ];
    let (volume, padding) = padded(x, sized, &x.literal(0.0))?;
    let [input, filter] = write_all(l, [&volume, filter])?;
    let bias = build::no_value(l);
    let [stride_d, stride_h, stride_w] = windows.map(|window| window.stride as i32);
    let [dilation_d_factor, dilation_h_factor, dilation_w_factor] =
        windows.map(|window| window.dilation as i32);
    let activation = Activation::None;
    add(
        l,
        Conv3d {
            input,
            filter,
            bias,
            padding,
            stride_d,
            stride_h,
            stride_w,
            dilation_d_factor,
            dilation_h_factor,
            dilation_w_factor,
            activation,
        },
        result,
    )
}

/// A convolution of a dilated input is the transpose of a strided one with the reversed filter.
fn transposed(
    l: &mut Lowering,
    x: &Term,
    filter: &Term,
    windows: [(usize, Window); 2],
    result: &Term,
) -> Written {
    let dims = x.dims_array::<4>()?;
    let mut sizes = result.dims_array::<4>()?;
    // What is cut off the result that the widest padding would give.
    let mut crops = [[0, 0]; 4];
    let mut is_same = true;
    for (axis, (taps, window)) in (1..).zip(windows) {
        let spacing = window.input_dilation;
        crops[axis] = window.amounts_for(dims[axis], taps)?.map(|amount| taps as i64 - 1 - amount);
        let forward = Window { stride: spacing, padding: tensor::Padding::Same, ..IDLE };
        is_same &= match sizes[axis].get() {
            Some(output) => {
                forward.positions(sizes[axis], Dim::new(taps))? == dims[axis]
                    && forward.padding_amounts(output, taps)[0] == crops[axis][0]
            }
            None => {
                sizes[axis] = dims[axis] * Dim::new(spacing);
                taps >= spacing && forward.padding_amounts(spacing, taps) == crops[axis]
            }
        };
    }
    for (axis, (taps, window)) in (1..).zip(windows).filter(|_| !is_same) {
        let spread = Term::of_size(DType::I32, dims[axis] * Dim::new(window.input_dilation));
        let widest = spread.offset(taps as f64 - window.input_dilation as f64)?;
        sizes[axis] =
            if dims[axis].is_known() { widest.to_dims()?[0] } else { l.as_size(&widest)? };
    }
    let [input, weights] = write_all(l, [x, &filter.reverse(&[0, 1])?.transpose(&[3, 0, 1, 2])?])?;
    let output_shape = l.write_sizes(&sizes)?;
    let bias = build::no_value(l);
    let stride_h = int32(windows[0].1.input_dilation)?;
    let stride_w = int32(windows[1].1.input_dilation)?;
    let padding = if is_same { Padding::Same } else { Padding::Valid };
    let like = Term::unknown(x.dtype(), tensor::Shape::new(sizes));
    let value = add(
        l,
        TransposeConv {
            output_shape,
            weights,
            input,
            bias,
            padding,
            stride_h,
            stride_w,
            activation: Activation::None,
        },
        &like,
    )?;
    if is_same {
        return Ok(value);
    }
    let cropped = resume(l, value, &like)?
        .pad_or_trim(&crops.map(|pair| pair.map(|crop| -crop)), &x.literal(0.0))?;
    l.write(&cropped)
}

pub(super) fn slide(l: &mut Lowering, slide: &Slide, x: &Term, result: &Term) -> Written {
    if let Some(reverse) = running_direction(slide, x).filter(|_| slide.function == Binary::Add) {
        let input = l.write(x)?;
        let axis = build::axis(l, slide.axis);
        return add(l, Cumsum { input, axis, exclusive: false, reverse }, result);
    }
    require!(x.dtype() == DType::F32 && is_pool(slide) && running_direction(slide, x).is_none());
    // A slide along the axis before this one joins it in one op.
    let (x, first, down) = match x.recipe() {
        Some(Recipe::Step(Primitive::Slide(before), operands))
            if before.function == slide.function
                && before.axis + 1 == slide.axis
                && is_pool(&before) =>
        {
            (operands[0].clone(), before.axis, (before.taps, before.window))
        }
        _ => (x.expand_dims(slide.axis as i64)?, slide.axis, (1, IDLE)),
    };
    let x = l.resolved(&x)?;
    let dims = x.dims()?;
    let windows = [down, (slide.taps, slide.window)];
    // Kernels are fast along the channels, so an NCHW image is turned.
    let pooled = if first == 2 && dims.len() == 4 {
        pool(l, slide.function, &x.transpose(&[0, 2, 3, 1])?, windows)?.transpose(&[0, 3, 1, 2])?
    } else {
        let image = x.reshape(&[
            Dim::product(&dims[..first]),
            dims[first],
            dims[first + 1],
            Dim::product(&dims[first + 2..]),
        ])?;
        let pooled = pool(l, slide.function, &image, windows)?;
        if dims.len() == 4 && first == 1 {
            pooled
        } else {
            let pooled = l.resolved(&pooled)?;
            pooled.reshape(&[&dims[..first], &pooled.dims()?[1..3], &dims[first + 2..]].concat())?
        }
    };
    let is_expanded = dims.len() > result.rank()?;
    let pooled = if is_expanded { l.resolved(&pooled)?.squeeze(&[first as i64])? } else { pooled };
    l.write(&pooled)
}

fn is_pool(Slide { function, taps, window, .. }: &Slide) -> bool {
    matches!(function, Binary::Add | Binary::Max | Binary::Min)
        && *taps > 1
        && (window.dilation, window.input_dilation) == (1, 1)
}

/// If each result covers all elements up to its own, whether that is from the end.
fn running_direction(&Slide { axis, taps, window, .. }: &Slide, x: &Term) -> Option<bool> {
    let reach = taps as i64 - 1;
    let covers_all = (window.stride, window.dilation, window.input_dilation) == (1, 1, 1)
        && x.dims().ok()?[axis].get()? <= taps;
    match window.padding {
        tensor::Padding::Explicit(before, 0) if covers_all && before == reach => Some(false),
        tensor::Padding::Explicit(0, after) if covers_all && after == reach => Some(true),
        _ => None,
    }
}

fn pool(
    l: &mut Lowering,
    function: Binary,
    x: &Term,
    windows: [(usize, Window); 2],
) -> Result<Term, Declined> {
    if function == Binary::Min {
        return Ok(pool(l, Binary::Max, &x.unary(Unary::Neg)?, windows)?.unary(Unary::Neg)?);
    }
    let identity = Term::from(function.identity(x.dtype())?);
    let plane = &x.dims()?[1..3];
    let (mut image, mut padding) = padded(x, windows, &identity)?;
    let mut counts = x.literal((windows[0].0 * windows[1].0) as f64);
    // A mean leaves padding out, so making it a sum takes the count at each position.
    if function == Binary::Add && padding == Padding::Same {
        if plane.iter().all(|size| size.is_known()) {
            let ones = x.literal(1.0).broadcast_to(&[plane[0], plane[1], Dim::ONE])?;
            counts = (0..).zip(windows).try_fold(ones, |counts, (axis, (taps, window))| {
                counts.slide(function, axis, taps, window)
            })?;
        } else {
            image = (1..).zip(windows).try_fold(image, |image, (axis, (taps, window))| {
                image.padded_for(axis, taps, window, &identity)
            })?;
            padding = Padding::Valid;
        }
    }
    let input = l.write(&image)?;
    let [(height, down), (width, across)] = windows;
    let stride_h = int32(down.stride)?;
    let stride_w = int32(across.stride)?;
    let filter_height = int32(height)?;
    let filter_width = int32(width)?;
    let activation = Activation::None;
    let like = Term::unknown(x.dtype(), x.shape().clone()).max_pool(&windows)?;
    let state = match function {
        Binary::Max => OpState::of(MaxPool2d {
            input,
            padding,
            stride_h,
            stride_w,
            filter_height,
            filter_width,
            activation,
        }),
        _ => OpState::of(AveragePool2d {
            input,
            padding,
            stride_h,
            stride_w,
            filter_height,
            filter_width,
            activation,
        }),
    };
    let value = add_state(l, state, &like)?;
    let pooled = resume(l, value, &like)?;
    Ok(if function == Binary::Add { pooled.mul(&counts)? } else { pooled })
}
