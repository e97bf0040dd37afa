//! The gradients of pooling and resizing, and those for the filters of convolutions beyond the plain one.

use tensorkiln_ir::tensor::{Dim, Interpolation, Sampling, Shape, Window};

use super::prelude::*;
use super::{DataFormat, Padding};

fn max_pool(
    [input, pooled, gradient]: [&Term; 3],
    format: DataFormat,
    windows: &[(usize, Window)],
) -> Result<Term> {
    let [pooled, gradient] = [pooled, gradient].map(|image| format.with_channels_last(image));
    format.channels_last(input, |x| x.max_pool_gradient(&pooled?, &gradient?, windows))
}

fn average_pool(
    sizes: &Term,
    gradient: &Term,
    format: DataFormat,
    windows: &[(usize, Window)],
) -> Result<Term> {
    let input = format.to_channels_last(&sizes.to_dims()?);
    format.channels_last(gradient, |gradient| gradient.average_pool_gradient(&input, windows))
}

formulas! { OPS, "tf.", m;
    /// The gradient of [`MaxPool`](super::MaxPool). Of equal maxima, the first gets it.
    MaxPoolGrad(orig_input, orig_output, grad) {
        ksize: Vec<i64>,
        strides: Vec<i64>,
        padding: Padding,
        #[op(default)] explicit_paddings: Vec<i64>,
        #[op(default = DataFormat::Nhwc)] data_format: DataFormat,
    } = {
        let windows = data_format.sized_windows(&ksize, &strides, &[], padding, &explicit_paddings)?;
        max_pool([orig_input, orig_output, grad], data_format, &windows)
    };
    /// The gradient of [`MaxPoolV2`](super::MaxPoolV2).
    MaxPoolGradV2(orig_input, orig_output, grad, ksize, strides) {
        padding: Padding,
        #[op(default = DataFormat::Nhwc)] data_format: DataFormat,
    } = {
        let windows = data_format.sized_windows(&ksize.ints()?, &strides.ints()?, &[], padding, &[])?;
        max_pool([orig_input, orig_output, grad], data_format, &windows)
    };
    /// The gradient of [`MaxPool3D`](super::MaxPool3D).
    MaxPool3DGrad(orig_input, orig_output, grad) {
        ksize: Vec<i64>,
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Ndhwc)] data_format: DataFormat,
    } = {
        let windows = data_format.sized_windows(&ksize, &strides, &[], padding, &[])?;
        max_pool([orig_input, orig_output, grad], data_format, &windows)
    };
    /// The gradient of [`AvgPool`](super::AvgPool).
    AvgPoolGrad(orig_input_shape, grad) {
        ksize: Vec<i64>,
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Nhwc)] data_format: DataFormat,
    } = {
        let windows = data_format.sized_windows(&ksize, &strides, &[], padding, &[])?;
        average_pool(orig_input_shape, grad, data_format, &windows)
    };
    /// The gradient of [`AvgPool3D`](super::AvgPool3D).
    AvgPool3DGrad(orig_input_shape, grad) {
        ksize: Vec<i64>,
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Ndhwc)] data_format: DataFormat,
    } = {
        let windows = data_format.sized_windows(&ksize, &strides, &[], padding, &[])?;
        average_pool(orig_input_shape, grad, data_format, &windows)
    };
    /// The gradient of [`DepthwiseConv2dNative`](super::DepthwiseConv2dNative) for its filter.
    DepthwiseConv2dNativeBackpropFilter(input, filter_sizes, out_backprop) {
        strides: Vec<i64>,
        padding: Padding,
        #[op(default)] explicit_paddings: Vec<i64>,
        #[op(default = DataFormat::Nhwc)] data_format: DataFormat,
        #[op(default)] dilations: Vec<i64>,
    } = {
        let windows = data_format.windows(&strides, &dilations, padding, &explicit_paddings)?;
        let sizes = filter_sizes.with_shape(&Shape::of(&[4]))?.to_dims()?;
        let grouped = [sizes[0], sizes[1], Dim::ONE, sizes[2] * sizes[3]];
        data_format.filter_gradient(input, out_backprop, &grouped, &windows)?.reshape(&sizes)
    };
    /// The gradient of [`Conv3D`](super::Conv3D) for its filter.
    Conv3DBackpropFilterV2(input, filter_sizes, out_backprop) {
        strides: Vec<i64>,
        padding: Padding,
        #[op(default = DataFormat::Ndhwc)] data_format: DataFormat,
        #[op(default)] dilations: Vec<i64>,
    } = {
        let windows = data_format.windows(&strides, &dilations, padding, &[])?;
        data_format.filter_gradient(input, out_backprop, &filter_sizes.to_dims()?, &windows)
    };
    /// The gradient of [`ResizeBilinear`](super::ResizeBilinear).
    ResizeBilinearGrad(grads, original_image) {
        #[op(default)] align_corners: bool,
        #[op(default)] half_pixel_centers: bool,
    } = {
        let [_, height, width, _] = original_image.dims_array()?;
        let sampling = Sampling::from_flags(align_corners, half_pixel_centers)?;
        grads.resize_gradient([height, width], Interpolation::Bilinear, sampling)?.convert(original_image.dtype())
    };
    /// The gradient of [`ResizeNearestNeighbor`](super::ResizeNearestNeighbor).
    ResizeNearestNeighborGrad(grads, size) {
        #[op(default)] align_corners: bool,
        #[op(default)] half_pixel_centers: bool,
    } = {
        let plane = size.with_shape(&Shape::of(&[2]))?.to_dims()?;
        let sampling = Sampling::from_flags(align_corners, half_pixel_centers)?;
        grads.resize_gradient([plane[0], plane[1]], Interpolation::Nearest, sampling)
    };
}
