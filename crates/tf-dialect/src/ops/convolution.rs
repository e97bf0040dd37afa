//! Ops that slide a window over an image, or resample it.

use tensorkiln_ir::layout::Relayout;
use tensorkiln_ir::tensor::{Dim, Interpolation, Sampling, Window};

use super::prelude::*;
use super::{DataFormat, Padding};

pub(super) const OPS: OpList = ops![
    Conv2D,
    DepthwiseConv2dNative,
    Conv2DBackpropInput,
    Conv2DBackpropFilter,
    MaxPool,
    AvgPool,
    ResizeBilinear,
    ResizeNearestNeighbor,
];

/// The entries for height and width.
fn planar<T>(entries: Vec<T>) -> Result<[T; 2]> {
    entries.try_into().map_err(|_| Error::Invalid("an image has four axes".into()))
}

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident($($operand:ident),*);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics, Relayout))]
        pub struct $name {
            $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)*
            /// The step along each axis.
            pub strides: Vec<i64>,
            /// How the edges are padded.
            pub padding: Padding,
            /// For explicit padding, the amounts before and after each axis.
            #[op(default)]
            pub explicit_paddings: Vec<i64>,
            /// Where the channels are.
            #[op(default = DataFormat::Nhwc)]
            pub data_format: DataFormat,
            /// The distance between the filter's taps along each axis.
            #[op(default = vec![1; 4])]
            pub dilations: Vec<i64>,
        }

        impl $name {
            /// How the filter moves along the height and the width.
            pub fn windows(&self) -> Result<[Window; 2]> {
                let Self { strides, dilations, explicit_paddings, .. } = self;
                planar(self.data_format.windows(strides, dilations, self.padding, explicit_paddings)?)
            }
        }
    )*};
}

convolutions! {
    /// A convolution with a filter of `[height, width, in, out]`. It is grouped if the input has a
    /// multiple of the filter's channels.
    Conv2D(input, filter);
    /// A convolution of each channel apart, with a filter of `[height, width, in, multiplier]`.
    DepthwiseConv2dNative(input, filter);
    /// The transposed convolution: the gradient of [`Conv2D`] for its input.
    Conv2DBackpropInput(input_sizes, filter, out_backprop);
    /// The gradient of [`Conv2D`] for its filter.
    Conv2DBackpropFilter(input, filter_sizes, out_backprop);
}

impl Semantics for Conv2D {
    fn define(&self, m: &Math) -> Result<Terms> {
        self.data_format
            .channels_last(&m[self.input], |x| x.convolve(&m[self.filter], &self.windows()?))
            .map(Terms::from)
    }
}

impl Semantics for DepthwiseConv2dNative {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [height, width, channels, multiplier] = m[self.filter].dims_array()?;
        let filter = m[self.filter].reshape(&[height, width, Dim::ONE, channels * multiplier])?;
        self.data_format
            .channels_last(&m[self.input], |x| {
                x.dims_array::<4>()?[3].unify(channels)?;
                x.convolve(&filter, &self.windows()?)
            })
            .map(Terms::from)
    }
}

impl Semantics for Conv2DBackpropInput {
    fn define(&self, m: &Math) -> Result<Terms> {
        let sizes = m[self.input_sizes].to_dims()?;
        let output = match sizes.as_slice() {
            &[height, width] => vec![Dim::UNKNOWN, height, width, Dim::UNKNOWN],
            sizes => self.data_format.to_channels_last(sizes),
        };
        let mut filter = m[self.filter].with_rank(4)?;
        let [.., depth, outputs] = filter.dims_array::<4>()?;
        let channels = output.last().and_then(|channels| channels.get());
        let groups = channels.zip(depth.get()).and_then(|(all, each)| all.checked_div(each));
        // With groups, there are more channels than the filter has.
        if let Some(groups @ 2..) = groups {
            let by_group = filter.regrouped(3..4, &[Dim::new(groups), outputs.divide(groups)?])?;
            filter = by_group.swapped(2, 3)?.merged(2..4)?;
        }
        self.data_format
            .channels_last(&m[self.out_backprop], |x| {
                x.convolve_transposed(&filter, &self.windows()?, &output)
            })
            .map(Terms::from)
    }
}

impl Semantics for Conv2DBackpropFilter {
    fn define(&self, m: &Math) -> Result<Terms> {
        let sizes = m[self.filter_sizes].to_dims()?;
        let [x, gradient] = [&m[self.input], &m[self.out_backprop]];
        Ok(self.data_format.filter_gradient(x, gradient, &sizes, &self.windows()?)?.into())
    }
}

macro_rules! pools {
    ($($(#[$doc:meta])* $name:ident = $method:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics, Relayout))]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// The window's size along each axis.
            pub ksize: Vec<i64>,
            /// The step along each axis.
            pub strides: Vec<i64>,
            /// How the edges are padded.
            pub padding: Padding,
            /// For explicit padding, the amounts before and after each axis.
            pub explicit_paddings: Option<Vec<i64>>,
            /// Where the channels are.
            #[op(default = DataFormat::Nhwc)]
            pub data_format: DataFormat,
        }

        impl $name {
            /// The window's size and movement along the height and the width.
            pub fn windows(&self) -> Result<[(usize, Window); 2]> {
                let explicit = self.explicit_paddings.as_deref().unwrap_or_default();
                let [down, across] =
                    planar(self.data_format.windows(&self.strides, &[], self.padding, explicit)?)?;
                let [height, width] = planar(self.data_format.spatial("pooling", &self.ksize)?)?;
                ensure!(height > 0 && width > 0, "a window must not be empty");
                Ok([(height as usize, down), (width as usize, across)])
            }
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let [sizes, strides] = [&self.ksize, &self.strides]
                    .map(|list| self.data_format.to_channels_last(list));
                let pooled = self.data_format.channels_last(&m[self.input], |x| match (&sizes[..], &strides[..]) {
                    // Groups of channels, which trade places with the width for this.
                    (&[1, 1, 1, group @ (2..)], &[1, 1, 1, stride]) => {
                        let moves = DataFormat::Nhwc.windows(&[1, 1, stride, 1], &[], self.padding, &[])?;
                        let windows = [(1, moves[0]), (group as usize, moves[1])];
                        x.move_axis(3, 2)?.$method(&windows)?.move_axis(2, 3)
                    }
                    _ => x.$method(&self.windows()?),
                });
                pooled.map(Terms::from)
            }
        }
    )*};
}

pools! {
    /// The greatest element under a window.
    MaxPool = max_pool;
    /// The mean under a window, not counting padding.
    AvgPool = average_pool;
}

/// Resizes an NHWC image by blending pixels. The result is always `f32`.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ResizeBilinear", pure, implements(Semantics))]
#[op(with = Outputs(&[Output::only(Element::Fixed(DType::F32))]))]
pub struct ResizeBilinear {
    /// The batch to resize.
    pub images: Value,
    /// The new height and width.
    pub size: Value,
    /// Whether the centers of the corner pixels stay in place.
    #[op(default)]
    pub align_corners: bool,
    /// Whether a pixel's position is that of its center.
    #[op(default)]
    pub half_pixel_centers: bool,
}

impl Semantics for ResizeBilinear {
    fn define(&self, m: &Math) -> Result<Terms> {
        let sampling = Sampling::from_flags(self.align_corners, self.half_pixel_centers)?;
        let images = m[self.images].convert(DType::F32)?;
        Ok(images.resize(&m[self.size], Interpolation::Bilinear, sampling)?.into())
    }
}

/// Resizes an NHWC image by copying pixels.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ResizeNearestNeighbor", pure, implements(Semantics))]
pub struct ResizeNearestNeighbor {
    /// The batch to resize.
    pub images: Value,
    /// The new height and width.
    pub size: Value,
    /// Whether the centers of the corner pixels stay in place.
    #[op(default)]
    pub align_corners: bool,
    /// Whether a pixel's position is that of its center.
    #[op(default)]
    pub half_pixel_centers: bool,
}

impl Semantics for ResizeNearestNeighbor {
    fn define(&self, m: &Math) -> Result<Terms> {
        let sampling = Sampling::from_flags(self.align_corners, self.half_pixel_centers)?;
        Ok(m[self.images].resize(&m[self.size], Interpolation::Nearest, sampling)?.into())
    }
}
