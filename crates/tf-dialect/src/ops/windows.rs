//! Convolutions, pooling and patches beyond the plain ones on images.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{Binary, Comparison, Dim, Extreme, Span, Window};

use super::prelude::*;
use super::{DataFormat, Padding};

string_enum! {
    /// Whether the channels come before the spatial axes.
    pub enum ChannelOrder { First = "CHANNELS_FIRST", Last = "CHANNELS_LAST" }
}

/// Windows without explicit padding.
fn sized(
    format: DataFormat,
    sizes: &[i64],
    strides: &[i64],
    rates: &[i64],
    padding: Padding,
) -> Result<Vec<(usize, Window)>> {
    format.sized_windows(sizes, strides, rates, padding, &[])
}

/// The elements under each position of a window, as channels in the order `[taps.., channel]`.
fn patches(image: &Term, windows: &[(usize, Window)], filler: &Term) -> Result<Term> {
    let mut x = image.with_rank(windows.len() + 2)?;
    for (before, &(taps, window)) in windows.iter().enumerate().rev() {
        let axis = before + 1;
        let last = windows.len() + 1;
        let positions = window.positions(x.dims()?[axis], Dim::new(taps))?;
        x = x.padded_for(axis, taps, window, filler)?;
        let mut dims = x.dims()?.to_vec();
        // Windows that tile the axis need no copy for each tap.
        if let Some(count) =
            positions.get().filter(|_| (window.stride, window.dilation) == (taps, 1))
        {
            let whole = x.slice_axis(axis, Span::at(0, count * taps))?;
            let grid = whole.reshape(
                &[&dims[..axis], &[positions, Dim::new(taps)], &dims[axis + 1..]].concat(),
            )?;
            (dims[axis], dims[last]) = (positions, dims[last] * Dim::new(taps));
            x = grid.move_axis(axis + 1, last)?.reshape(&dims)?;
        } else {
            let under = (0..taps).map(|tap| x.slice_axis(axis, window.span_of(tap, taps)));
            x = Term::concat(&under.collect::<Result<Vec<_>>>()?, -1)?;
        }
    }
    Ok(x)
}

/// [`patches`] that are padded with zeros. A convolution finds them in an image of any size.
fn image_patches(image: &Term, windows: &[(usize, Window)]) -> Result<Term> {
    let [_, height, width, channels] = image.dims_array()?;
    if height.is_known() && width.is_known() || !image.dtype().is_float() || windows.len() != 2 {
        return patches(image, windows, &image.literal(0.0));
    }
    let [(down, _), (across, _)] = [windows[0], windows[1]];
    let channels = channels.known()?;
    let taps = down * across;
    let tap = Dim::new(taps);
    let output = Dim::new(channels * taps);
    let own_tap = Term::iota(DType::I32, output)?
        .binary(Binary::FloorMod, &Term::of_size(DType::I32, tap))?;
    let filter = Term::positions(DType::I32, tap, 0, 2)?.compare(Comparison::Equal, &own_tap)?;
    let filter = filter.convert(image.dtype())?.reshape(&[
        Dim::new(down),
        Dim::new(across),
        Dim::ONE,
        output,
    ])?;
    let order =
        Term::iota(DType::I32, output)?.reshape(&[Dim::new(channels), tap])?.transpose(&[1, 0])?;
    image.convolve(&filter, &[windows[0].1, windows[1].1])?.gather(&order.reshape(&[output])?, 3, 0)
}

/// The [`patches`] of an image, as `[batch, height, width, taps, channel]`.
fn under_window(image: &Term, windows: &[(usize, Window)], filler: f64) -> Result<Term> {
    let all = patches(image, windows, &image.literal(filler))?;
    let taps = Dim::new(windows.iter().map(|along| along.0).product());
    all.reshape(&[&all.dims()?[..3], &[taps, image.dims_array::<4>()?[3]]].concat())
}

fn dilate(
    image: &Term,
    filter: &Term,
    strides: &[i64],
    rates: &[i64],
    padding: Padding,
) -> Result<Term> {
    if !image.dtype().is_float() {
        return Err(Error::Unsupported(format!("a dilation of {}", image.dtype())));
    }
    let [height, width, channels] = filter.dims_array()?;
    let windows =
        sized(DataFormat::Nhwc, &[1, height.signed(), width.signed(), 1], strides, rates, padding)?;
    let raised = under_window(image, &windows, f64::NEG_INFINITY)?
        .add(&filter.reshape(&[height * width, channels])?)?;
    raised.reduce(Binary::Max, &[3], false)
}

fn pool_with_positions(
    image: &Term,
    windows: &[(usize, Window)],
    counts_batch: bool,
    dtype: DType,
) -> Result<Vec<Term>> {
    let dims = image.dims_array::<4>()?;
    let counted = &dims[usize::from(!counts_batch)..];
    let offsets =
        Term::iota(DType::I32, Dim::product(counted))?.reshape(counted)?.broadcast_to(&dims)?;
    let best =
        under_window(image, windows, f64::NEG_INFINITY)?.arg_reduce(Extreme::Max, 3, DType::I32)?;
    let candidates = under_window(&offsets, windows, 0.0)?.move_axis(3, 4)?;
    Ok(vec![image.max_pool(windows)?, candidates.gather(&best, 4, 4)?.convert(dtype)?])
}

/// The leading axes of `input` are all batch.
fn convolve(input: &Term, filter: &Term, format: DataFormat, windows: &[Window]) -> Result<Term> {
    let (batch, rest) = input.dims()?.split_at(input.axis(-(windows.len() as i64) - 1)?);
    let merged = input.reshape(&[&[Dim::product(batch)], rest].concat())?;
    let result = format.channels_last(&merged, |x| x.convolve(filter, windows))?;
    result.reshape(&[batch, &result.dims()?[1..]].concat())
}

/// A depthwise convolution's transpose, in which each channel is a transposed convolution of its own.
fn scatter_depthwise(x: &Term, filter: &Term, windows: &[Window], output: &[Dim]) -> Result<Term> {
    let grouped = filter.transpose(&[0, 1, 3, 2])?.reverse(&[0, 1])?;
    let sizes = x.dims_array::<4>()?;
    let backward = |axis: usize| {
        windows[axis].transposed(output[axis + 1], grouped.dims()?[axis], sizes[axis + 1])
    };
    x.convolve(&grouped, &[backward(0)?, backward(1)?])
}

formulas! { OPS, "tf.", m;
    /// A convolution of volumes, with a filter of `[depth, height, width, in, out]`.
    Conv3D(input, filter) {
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Ndhwc)] data_format: DataFormat,
        #[op(default)] dilations: Vec<i64>,
    } = convolve(input, filter, data_format, &data_format.windows(&strides, &dilations, padding, &[])?);
    /// The gradient of [`Conv3D`] for its input.
    Conv3DBackpropInputV2(input_sizes, filter, out_backprop) {
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Ndhwc)] data_format: DataFormat,
        #[op(default)] dilations: Vec<i64>,
    } = {
        let windows = data_format.windows(&strides, &dilations, padding, &[])?;
        let output = data_format.to_channels_last(&input_sizes.to_dims()?);
        data_format.channels_last(out_backprop, |x| x.convolve_transposed(filter, &windows, &output))
    };
    /// The gradient of [`DepthwiseConv2dNative`](super::DepthwiseConv2dNative) for its input.
    DepthwiseConv2dNativeBackpropInput(input_sizes, filter, out_backprop) {
        strides: Vec<i64>,
        padding: Padding,
        #[op(default)] explicit_paddings: Vec<i64>,
        #[op(default = DataFormat::Nhwc)] data_format: DataFormat,
        #[op(default)] dilations: Vec<i64>,
    } = {
        let windows = data_format.windows(&strides, &dilations, padding, &explicit_paddings)?;
        let output = data_format.to_channels_last(&input_sizes.to_dims()?);
        ensure!(windows.len() == 2 && output.len() == 4, "an image has four axes");
        data_format.channels_last(out_backprop, |x| scatter_depthwise(x, filter, &windows, &output))
    };
    /// A convolution along any number of axes.
    Conv(input, filter) {
        strides: Vec<i64>,
        padding: Padding,
        #[op(default)] explicit_paddings: Vec<i64>,
        #[op(default = ChannelOrder::Last)] data_format: ChannelOrder,
        #[op(default)] dilations: Vec<i64>,
    } = {
        let format = if data_format == ChannelOrder::First { DataFormat::Nchw } else { DataFormat::Nhwc };
        convolve(input, filter, format, &format.windows(&strides, &dilations, padding, &explicit_paddings)?)
    };
    /// The greatest element under a window on volumes.
    MaxPool3D(input) {
        ksize: Vec<i64>,
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Ndhwc)] data_format: DataFormat,
    } = data_format.channels_last(input, |x| x.max_pool(&sized(data_format, &ksize, &strides, &[], padding)?));
    /// The mean under a window on volumes, not counting padding.
    AvgPool3D(input) {
        ksize: Vec<i64>,
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Ndhwc)] data_format: DataFormat,
    } = data_format.channels_last(input, |x| x.average_pool(&sized(data_format, &ksize, &strides, &[], padding)?));
    /// [`MaxPool`](super::MaxPool) with its window as operands.
    MaxPoolV2(input, ksize, strides) {
        padding: Padding,
        #[op(default = DataFormat::Nhwc)] data_format: DataFormat,
    } = {
        let windows = sized(data_format, &ksize.ints()?, &strides.ints()?, &[], padding)?;
        data_format.channels_last(input, |x| x.max_pool(&windows))
    };
    /// [`MaxPool`](super::MaxPool), and the offset of each maximum in its image or in the whole batch.
    #[op(results = 2)]
    #[op(with = Outputs(&[Output::named("output"), Output::named("argmax").of(Element::AttrOr("Targmax", DType::I64))]))]
    MaxPoolWithArgmax(input) {
        ksize: Vec<i64>,
        strides: Vec<i64>,
        padding: Padding,
        #[op(default)] include_batch_in_index: bool,
    } = {
        let windows = sized(DataFormat::Nhwc, &ksize, &strides, &[], padding)?;
        pool_with_positions(input, &windows, include_batch_in_index, m.result_dtype_at(1)?)
    };
    /// The greatest sum of a pixel and the filter's element above it.
    Dilation2D(input, filter) { strides: Vec<i64>, rates: Vec<i64>, padding: Padding } =
        dilate(input, filter, &strides, &rates, padding);
    /// The pixels under each position of a window, as channels.
    ExtractImagePatches(images) { ksizes: Vec<i64>, strides: Vec<i64>, rates: Vec<i64>, padding: Padding } =
        image_patches(images, &sized(DataFormat::Nhwc, &ksizes, &strides, &rates, padding)?);
    /// [`ExtractImagePatches`] of volumes.
    ExtractVolumePatches(input) { ksizes: Vec<i64>, strides: Vec<i64>, padding: Padding } =
        patches(input, &sized(DataFormat::Ndhwc, &ksizes, &strides, &[], padding)?, &input.literal(0.0));
}
