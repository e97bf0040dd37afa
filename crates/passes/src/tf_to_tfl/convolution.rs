//! Convolutions, pooling and resizing.

use tensorkiln_ir::Op;
use tensorkiln_ir::tensor::{Padding, Tensor, Window};
use tensorkiln_tf_dialect::DataFormat;

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    rules![
        lower_conv,
        lower_depthwise_conv,
        lower_transposed_conv,
        lower_transposed_volume,
        lower_max_pool,
        lower_average_pool,
        lower_resize_bilinear,
        lower_resize_nearest,
    ]
}

/// Replaces the root with `op`, which is for NHWC images, transposing around it if need be.
pub(super) fn in_nhwc(
    rw: &mut Rewriter,
    format: DataFormat,
    image: Value,
    op: impl FnOnce(&mut Rewriter, Value) -> Result<Value, Declined>,
) -> Rewrite {
    check_root(rw)?;
    let [there, back] = if format.is_channels_first() {
        [DataFormat::TO_NHWC, DataFormat::TO_NCHW]
    } else {
        [[0, 1, 2, 3]; 2]
    };
    let image = build::transpose(rw, image, &there)?;
    let result = op(rw, image)?;
    let result = build::transpose(rw, result, &back)?;
    rw.replace(result)
}

/// An image with windows on it, in the terms of LiteRT's attributes.
struct Sliding {
    input: Value,
    padding: tfl::Padding,
    strides: [i32; 2],
    dilations: [i32; 2],
}

impl Sliding {
    /// Explicit padding becomes an op of its own, which pads with `filler`.
    fn new(
        rw: &mut Rewriter,
        mut input: Value,
        [down, across]: [Window; 2],
        filler: f64,
    ) -> Result<Self, Declined> {
        if let (Padding::Explicit(top, bottom), Padding::Explicit(left, right)) =
            (down.padding, across.padding)
        {
            let amounts = Tensor::from_values(
                DType::I64,
                &[4, 2],
                vec![0, 0, top, bottom, left, right, 0, 0],
            )?;
            let paddings = rw.add_constant(amounts);
            let constant_values = build::scalar(rw, input, filler)?;
            input = rw.add(tf::PadV2 { input, paddings, constant_values })?;
        }
        Ok(Self {
            input,
            padding: if down.padding == Padding::Same {
                tfl::Padding::Same
            } else {
                tfl::Padding::Valid
            },
            strides: [int32(down.stride)?, int32(across.stride)?],
            dilations: [int32(down.dilation)?, int32(across.dilation)?],
        })
    }

    fn conv(&self, filter: Value, bias: Value) -> tfl::Conv2d {
        tfl::Conv2d::plain(self.input, filter, bias).with_windows(
            self.padding,
            self.strides,
            self.dilations,
        )
    }
}

/// The kernels of convolutions need a bias.
fn zero_bias(rw: &mut Rewriter, filter: &Term, channels: Dim) -> Result<Value, Declined> {
    rw.add_known(&filter.literal(0.0).broadcast_to(&[channels])?)
}

/// `Conv2D` becomes `conv_2d` with an OHWI filter, or `depthwise_conv_2d` if each group has one input channel.
fn lower_conv(rw: &mut Rewriter, conv: tf::Conv2D) -> Rewrite {
    in_nhwc(rw, conv.data_format, conv.input, |rw, image| {
        let sliding = Sliding::new(rw, image, conv.windows()?, 0.0)?;
        let taps = rw.ty(conv.filter).term()?;
        let [.., channels] = rw.ty(image).term()?.dims_array::<4>()?;
        let [.., per_group, outputs] = taps.dims_array::<4>()?;
        if per_group == Dim::ONE && channels.get().is_some_and(|channels| channels > 1) {
            return depthwise(rw, sliding, conv.filter, channels);
        }

        let filter = build::transpose(rw, conv.filter, &[3, 0, 1, 2])?;
        let bias = zero_bias(rw, &taps, outputs)?;
        rw.add(sliding.conv(filter, bias))
    })
}

fn lower_depthwise_conv(rw: &mut Rewriter, conv: tf::DepthwiseConv2dNative) -> Rewrite {
    in_nhwc(rw, conv.data_format, conv.input, |rw, image| {
        let [.., channels, _] = rw.ty(conv.filter).term()?.dims_array::<4>()?;
        let sliding = Sliding::new(rw, image, conv.windows()?, 0.0)?;
        depthwise(rw, sliding, conv.filter, channels)
    })
}

/// The last two axes of `filter` together run along the result's channels.
fn depthwise(
    rw: &mut Rewriter,
    sliding: Sliding,
    filter: Value,
    channels: Dim,
) -> Result<Value, Declined> {
    let taps = rw.ty(filter).term()?;
    let [height, width, outer, inner] = taps.dims_array()?;
    let outputs = outer * inner;

    let filter = build::reshape(rw, filter, &[Dim::ONE, height, width, outputs])?;
    let bias = zero_bias(rw, &taps, outputs)?;
    let multiplier = int32(outputs.divide(channels.known()?)?.known()?)?;
    rw.add(sliding.conv(filter, bias).depthwise(multiplier))
}

fn lower_transposed_conv(rw: &mut Rewriter, conv: tf::Conv2DBackpropInput) -> Rewrite {
    require!(
        conv.padding != tf::Padding::Explicit,
        "LiteRT's transposed convolution pads only as SAME or VALID"
    );
    require!(
        rw.term(conv.input_sizes)?.to_dims()?.len() == 4,
        "LiteRT needs all four sizes of the result"
    );
    in_nhwc(rw, conv.data_format, conv.out_backprop, |rw, image| {
        let Sliding { input, padding, strides: [stride_h, stride_w], dilations } =
            Sliding::new(rw, image, conv.windows()?, 0.0)?;
        require!(dilations == [1, 1], "LiteRT's transposed convolution has no dilation");
        let channels = check_root(rw)?[0].dims()?[conv.data_format.channel_axis(4)];
        // The kernel has no groups.
        channels.unify(rw.ty(conv.filter).term()?.dim(2)?)?;
        let mut output_shape = conv.input_sizes;
        if conv.data_format.is_channels_first() {
            let indices = build::axes(rw, &DataFormat::TO_NHWC)?;
            output_shape = rw.add(tfl::Gather::rows(output_shape, indices))?;
        }
        let weights = build::transpose(rw, conv.filter, &[2, 0, 1, 3])?;
        let bias = build::no_value(rw);
        rw.add(tfl::TransposeConv {
            output_shape,
            weights,
            input,
            bias,
            padding,
            stride_h,
            stride_w,
            activation: Activation::None,
        })
    })
}

fn lower_transposed_volume(rw: &mut Rewriter, conv: tf::Conv3DBackpropInputV2) -> Rewrite {
    check_root(rw)?;
    let windows = conv.data_format.windows(&conv.strides, &conv.dilations, conv.padding, &[])?;
    let ([depth, down, across], false) = (&windows[..], conv.data_format.is_channels_first())
    else {
        return Err(Declined::NO_MATCH);
    };
    let output_shape = build::narrow(rw, conv.input_sizes)?;
    let bias = build::no_value(rw);
    rw.replace_with(tfl::Conv3dTranspose {
        output_shape,
        filter: conv.filter,
        input: conv.out_backprop,
        bias,
        padding: if conv.padding == tf::Padding::Same {
            tfl::Padding::Same
        } else {
            tfl::Padding::Valid
        },
        stride_d: int32(depth.stride)?,
        stride_h: int32(down.stride)?,
        stride_w: int32(across.stride)?,
        dilation_d_factor: int32(depth.dilation)?,
        dilation_h_factor: int32(down.dilation)?,
        dilation_w_factor: int32(across.dilation)?,
        activation: Activation::None,
    })
}

macro_rules! pools {
    ($($rule:ident: $source:ident => $target:ident, pads with $filler:expr;)*) => {$(
        fn $rule(rw: &mut Rewriter, pool: tf::$source) -> Rewrite {
            let filler: Option<f64> = $filler;
            let can_pad = filler.is_some() || pool.padding != tf::Padding::Explicit;
            require!(can_pad, "LiteRT pads only as SAME or VALID");
            in_nhwc(rw, pool.data_format, pool.input, |rw, image| {
                let [(height, down), (width, across)] = pool.windows()?;
                let Sliding { input, padding, strides: [stride_h, stride_w], .. } =
                    Sliding::new(rw, image, [down, across], filler.unwrap_or_default())?;
                let filter_height = int32(height)?;
                let filter_width = int32(width)?;
                let activation = Activation::None;
                rw.add(tfl::$target {
                    input, padding, stride_h, stride_w, filter_height, filter_width, activation,
                })
            })
        }
    )*};
}

pools! {
    lower_max_pool: MaxPool => MaxPool2d, pads with Some(f32::MIN.into());
    lower_average_pool: AvgPool => AveragePool2d, pads with None;
}

fn lower_resize_bilinear(rw: &mut Rewriter, resize: tf::ResizeBilinear) -> Rewrite {
    let tf::ResizeBilinear { images, size, align_corners, half_pixel_centers } = resize;
    let input = build::cast(rw, images, DType::F32)?;
    replace_with_resize(rw, tfl::ResizeBilinear { input, size, align_corners, half_pixel_centers })
}

fn lower_resize_nearest(rw: &mut Rewriter, resize: tf::ResizeNearestNeighbor) -> Rewrite {
    let tf::ResizeNearestNeighbor { images, size, align_corners, half_pixel_centers } = resize;
    replace_with_resize(
        rw,
        tfl::ResizeNearestNeighbor { input: images, size, align_corners, half_pixel_centers },
    )
}

/// Replaces the root with `resize`, or with its input if the size stays: that is the identity in any sampling mode.
fn replace_with_resize(rw: &mut Rewriter, resize: impl Op) -> Rewrite {
    let resized = rw.add(resize)?;
    let input = rw.operands(rw.defining_op(resized).matched()?)[0];
    let before = rw.ty(input).term()?.dims_array::<4>()?;
    let after = rw.ty(resized).term()?.dims_array::<4>()?;
    let is_idle = before == after && before[1..3].iter().all(|size| size.get().is_some());
    rw.replace(if is_idle { input } else { resized })
}
