//! Ops that slide a window over an NHWC image, or resample it.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{self, Dim, Interpolation, Sampling, Window};

use super::linear::{BIAS_TYPE, finish};
use super::prelude::*;
use super::{Activation, Weighted};

pub(super) const OPS: OpList = ops![
    Conv2d,
    DepthwiseConv2d,
    TransposeConv,
    MaxPool2d,
    AveragePool2d,
    L2Pool2d,
    ResizeBilinear,
    ResizeNearestNeighbor,
];

string_enum! {
    /// How far a window reaches past the edges.
    pub enum Padding { Same = "SAME", Valid = "VALID" }
}

pub(super) const PADDING: Slot = Slot::Choice("padding", &["SAME", "VALID"]);
pub(super) const STRIDE_W: Slot = Slot::Int("stride_w");
pub(super) const STRIDE_H: Slot = Slot::Int("stride_h");
pub(super) const DILATION_W: Slot = Slot::IntOr("dilation_w_factor", 1);
pub(super) const DILATION_H: Slot = Slot::IntOr("dilation_h_factor", 1);

/// From a filter of `[out, height, width, in]` to one of `[height, width, in, out]`.
const OUT_CHANNELS_LAST: [usize; 4] = [1, 2, 3, 0];

pub(crate) fn windows<const N: usize>(
    padding: Padding,
    strides: [i32; N],
    dilations: [i32; N],
) -> Result<[Window; N]> {
    let padding =
        if padding == Padding::Same { tensor::Padding::Same } else { tensor::Padding::Valid };
    let window = |axis: usize| Window::new(strides[axis].into(), dilations[axis].into(), padding);
    let windows = (0..N).map(window).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|axis| windows[axis]))
}

/// A convolution with a filter of `[out, height, width, in]`. It is grouped if the input has a
/// multiple of the filter's channels.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.conv_2d", pure, implements(Semantics), with = Weighted::USUAL)]
#[op(with = Builtin::new(Opcode::Conv2d)
    .options(OptionsTable::Conv2d, &[
        PADDING, STRIDE_W, STRIDE_H, Activation::SLOT, DILATION_W, DILATION_H, BIAS_TYPE,
    ]))]
pub struct Conv2d {
    /// The input.
    pub input: Value,
    /// The weights.
    pub filter: Value,
    /// One number per output channel, or a value of type `none`.
    pub bias: Value,
    /// How the edges are padded.
    pub padding: Padding,
    /// The step along the height.
    pub stride_h: i32,
    /// The step along the width.
    pub stride_w: i32,
    /// The distance between the filter's taps along the height.
    pub dilation_h_factor: i32,
    /// The distance between the filter's taps along the width.
    pub dilation_w_factor: i32,
    /// Applied to the result.
    #[op(name = "fused_activation_function")]
    pub activation: Activation,
}

/// A convolution of each channel apart, with a filter of `[1, height, width, out]`.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.depthwise_conv_2d", pure, implements(Semantics))]
#[op(with = Weighted { channel_axis: 3, ..Weighted::USUAL })]
#[op(with = Builtin::new(Opcode::DepthwiseConv2d)
    .options(OptionsTable::DepthwiseConv2d, &[
        PADDING, STRIDE_W, STRIDE_H, Slot::Int("depth_multiplier"), Activation::SLOT,
        DILATION_W, DILATION_H,
    ]))]
pub struct DepthwiseConv2d {
    /// The input.
    pub input: Value,
    /// The weights.
    pub filter: Value,
    /// One number per output channel, or a value of type `none`.
    pub bias: Value,
    /// How the edges are padded.
    pub padding: Padding,
    /// The step along the height.
    pub stride_h: i32,
    /// The step along the width.
    pub stride_w: i32,
    /// The distance between the filter's taps along the height.
    pub dilation_h_factor: i32,
    /// The distance between the filter's taps along the width.
    pub dilation_w_factor: i32,
    /// The number of output channels per input channel.
    pub depth_multiplier: i32,
    /// Applied to the result.
    #[op(name = "fused_activation_function")]
    pub activation: Activation,
}

impl Conv2d {
    /// A convolution without strides, dilation, padding or an activation.
    pub fn plain(input: Value, filter: Value, bias: Value) -> Self {
        Self {
            input,
            filter,
            bias,
            padding: Padding::Valid,
            stride_h: 1,
            stride_w: 1,
            dilation_h_factor: 1,
            dilation_w_factor: 1,
            activation: Activation::None,
        }
    }

    /// The same op with these windows. Each pair is for the height and the width.
    pub fn with_windows(
        self,
        padding: Padding,
        [stride_h, stride_w]: [i32; 2],
        [dilation_h_factor, dilation_w_factor]: [i32; 2],
    ) -> Self {
        Self { padding, stride_h, stride_w, dilation_h_factor, dilation_w_factor, ..self }
    }

    /// The depthwise convolution with the same operands and options.
    pub fn depthwise(self, depth_multiplier: i32) -> DepthwiseConv2d {
        DepthwiseConv2d {
            input: self.input,
            filter: self.filter,
            bias: self.bias,
            padding: self.padding,
            stride_h: self.stride_h,
            stride_w: self.stride_w,
            dilation_h_factor: self.dilation_h_factor,
            dilation_w_factor: self.dilation_w_factor,
            depth_multiplier,
            activation: self.activation,
        }
    }
}

macro_rules! convolutions {
    ($($name:ident: $to_hwio:expr),*) => {$(
        impl $name {
            /// How the filter moves along the height and the width.
            pub(crate) fn windows(&self) -> Result<[Window; 2]> {
                let dilations = [self.dilation_h_factor, self.dilation_w_factor];
                windows(self.padding, [self.stride_h, self.stride_w], dilations)
            }
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let filter = m[self.filter].transpose(&$to_hwio)?;
                let product = m[self.input].convolve(&filter, &self.windows()?)?;
                finish(product, m.optional(self.bias), self.activation)
            }
        }
    )*};
}

convolutions!(Conv2d: OUT_CHANNELS_LAST, DepthwiseConv2d: [1, 2, 0, 3]);

/// The transposed convolution, with weights of `[out, height, width, in]`.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.transpose_conv", pure, implements(Semantics))]
#[op(with = Weighted { input: 2, bias: 3, ..Weighted::USUAL })]
#[op(with = Builtin::new(Opcode::TransposeConv)
    .options(OptionsTable::TransposeConv, &[PADDING, STRIDE_W, STRIDE_H, Activation::SLOT, BIAS_TYPE]))]
pub struct TransposeConv {
    /// The result's sizes.
    pub output_shape: Value,
    /// The filter.
    pub weights: Value,
    /// The input.
    pub input: Value,
    /// One number per output channel, or a value of type `none`.
    pub bias: Value,
    /// How the edges are padded.
    pub padding: Padding,
    /// The step along the height.
    pub stride_h: i32,
    /// The step along the width.
    pub stride_w: i32,
    /// Applied to the result.
    #[op(name = "fused_activation_function")]
    pub activation: Activation,
}

impl Semantics for TransposeConv {
    fn define(&self, m: &Math) -> Result<Terms> {
        self.with_sizes(m, &m[self.output_shape].to_dims()?)
    }
}

impl TransposeConv {
    /// Its result, if that has these `sizes`.
    pub(super) fn with_sizes(&self, m: &Math, sizes: &[Dim]) -> Result<Terms> {
        let windows = windows(self.padding, [self.stride_h, self.stride_w], [1, 1])?;
        let forward_filter = m[self.weights].transpose(&[1, 2, 0, 3])?;
        let product = m[self.input].convolve_transposed(&forward_filter, &windows, sizes)?;
        finish(product, m.optional(self.bias), self.activation)
    }
}

macro_rules! pools {
    ($($(#[$doc:meta])* $name:ident $text:literal = $formula:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
        #[op(with = Builtin::new(Opcode::$name).options(OptionsTable::Pool2d, &[
            PADDING, STRIDE_W, STRIDE_H, Slot::Int("filter_width"), Slot::Int("filter_height"),
            Activation::SLOT,
        ]))]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// How the edges are padded.
            pub padding: Padding,
            /// The step along the height.
            pub stride_h: i32,
            /// The step along the width.
            pub stride_w: i32,
            /// The window's height.
            pub filter_height: i32,
            /// The window's width.
            pub filter_width: i32,
            /// Applied to the result.
            #[op(name = "fused_activation_function")]
            pub activation: Activation,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                ensure!(self.filter_height > 0 && self.filter_width > 0, "a window must not be empty");
                let [down, across] = windows(self.padding, [self.stride_h, self.stride_w], [1, 1])?;
                let windows = [(self.filter_height as usize, down), (self.filter_width as usize, across)];
                self.activation.apply($formula(&m[self.input], &windows)?)
            }
        }
    )*};
}

fn root_mean_square(x: &Term, windows: &[(usize, Window)]) -> Result<Term> {
    x.square()?.average_pool(windows)?.unary(tensor::Unary::Sqrt)
}

pools! {
    /// The greatest element under a window.
    MaxPool2d "max_pool_2d" = Term::max_pool;
    /// The mean under a window, not counting padding.
    AveragePool2d "average_pool_2d" = Term::average_pool;
    /// The root of the mean square under a window.
    L2Pool2d "l2_pool_2d" = root_mean_square;
}

const ALIGN_CORNERS: Slot = Slot::Bool("align_corners");
const HALF_PIXEL_CENTERS: Slot = Slot::Bool("half_pixel_centers");

macro_rules! resizes {
    ($($(#[$doc:meta])* $name:ident $text:literal = $interpolation:ident, $builtin:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.", $text), pure, implements(Semantics), with = $builtin)]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// The new height and width.
            pub size: Value,
            /// Whether the centers of the corner pixels stay in place.
            pub align_corners: bool,
            /// Whether a pixel's position is that of its center.
            #[op(default)]
            pub half_pixel_centers: bool,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let sampling = Sampling::from_flags(self.align_corners, self.half_pixel_centers)?;
                Ok(m[self.input].resize(&m[self.size], Interpolation::$interpolation, sampling)?.into())
            }
        }
    )*};
}

resizes! {
    /// Resizes by blending pixels.
    ResizeBilinear "resize_bilinear" = Bilinear, Builtin::new(Opcode::ResizeBilinear)
        .options(OptionsTable::ResizeBilinear, &[
            Slot::Unused, Slot::Unused, ALIGN_CORNERS, HALF_PIXEL_CENTERS,
        ]);
    /// Resizes by copying pixels.
    ResizeNearestNeighbor "resize_nearest_neighbor" = Nearest, Builtin::new(Opcode::ResizeNearestNeighbor)
        .options(OptionsTable::ResizeNearestNeighbor, &[ALIGN_CORNERS, HALF_PIXEL_CENTERS]);
}
