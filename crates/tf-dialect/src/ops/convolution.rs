//! Ops that slide a window over an image, or resample it.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{self, Dim, Interpolation, Sampling, Window};

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    Conv2D,
    DepthwiseConv2dNative,
    Conv2DBackpropInput,
    MaxPool,
    AvgPool,
    ResizeBilinear,
    ResizeNearestNeighbor,
];

string_enum! {
    /// The order of an image's axes.
    pub enum DataFormat { Nhwc = "NHWC", Nchw = "NCHW", Ndhwc = "NDHWC", Ncdhw = "NCDHW" }
}

impl DataFormat {
    /// The transposition from NCHW to NHWC.
    pub const TO_NHWC: [usize; 4] = [0, 2, 3, 1];
    /// The transposition from NHWC to NCHW.
    pub const TO_NCHW: [usize; 4] = [0, 3, 1, 2];

    /// Whether the channels come right after the batch.
    pub fn is_channels_first(self) -> bool {
        matches!(self, Self::Nchw | Self::Ncdhw)
    }

    /// The position of the channels in a tensor of `rank`.
    pub fn channel_axis(self, rank: usize) -> usize {
        if self.is_channels_first() && rank > 1 { 1 } else { rank.saturating_sub(1) }
    }

    /// The entries of a list with one per axis, in NHWC order.
    pub fn to_nhwc<T: Copy>(self, per_axis: &[T]) -> Result<[T; 4]> {
        ensure!(per_axis.len() == 4, "a list has {} entries for 4 axes", per_axis.len());
        let order = if self.is_channels_first() { Self::TO_NHWC } else { [0, 1, 2, 3] };
        Ok(order.map(|axis| per_axis[axis]))
    }

    /// The height and width in a list such as `strides`, whose other two entries must be 1.
    pub fn spatial(self, what: &str, per_axis: &[i64]) -> Result<[i64; 2]> {
        match self.to_nhwc(per_axis)? {
            [1, height, width, 1] => Ok([height, width]),
            _ => Err(tensor::Error::Unsupported(format!("{what} across batch or channels"))),
        }
    }

    /// Applies a formula for NHWC images to `image`, which is in this format.
    pub(super) fn channels_last(
        self,
        image: &Term,
        formula: impl FnOnce(&Term) -> Result<Term>,
    ) -> Result<Terms> {
        if !self.is_channels_first() {
            return Ok(formula(image)?.into());
        }
        Ok(formula(&image.transpose(&Self::TO_NHWC)?)?.transpose(&Self::TO_NCHW)?.into())
    }
}

string_enum! {
    /// How far a window reaches past the edges.
    pub enum Padding { Same = "SAME", Valid = "VALID", Explicit = "EXPLICIT" }
}

fn windows(
    format: DataFormat,
    strides: &[i64],
    dilations: &[i64],
    padding: Padding,
    explicit: &[i64],
) -> Result<[Window; 2]> {
    let paddings = match padding {
        Padding::Same => [tensor::Padding::Same; 2],
        Padding::Valid => [tensor::Padding::Valid; 2],
        Padding::Explicit => {
            let pairs: Vec<&[i64]> = explicit.chunks(2).collect();
            let [[0, 0], &[top, bottom], &[left, right], [0, 0]] = format.to_nhwc(&pairs)? else {
                return Err(tensor::Error::Invalid("only height and width can be padded".into()));
            };
            ensure!(explicit.iter().all(|&amount| amount >= 0), "padding must not be negative");
            [tensor::Padding::Explicit(top, bottom), tensor::Padding::Explicit(left, right)]
        }
    };
    let (strides, dilations) =
        (format.spatial("a stride", strides)?, format.spatial("dilation", dilations)?);
    let window = |axis: usize| Window::new(strides[axis], dilations[axis], paddings[axis]);
    Ok([window(0)?, window(1)?])
}

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident($($operand:ident),*);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics))]
        pub struct $name {
            $(pub $operand: Value,)*
            pub strides: Vec<i64>,
            pub padding: Padding,
            #[op(default)]
            pub explicit_paddings: Vec<i64>,
            #[op(default = DataFormat::Nhwc)]
            pub data_format: DataFormat,
            #[op(default = vec![1; 4])]
            pub dilations: Vec<i64>,
        }

        impl $name {
            /// How the filter moves along the height and the width.
            pub fn windows(&self) -> Result<[Window; 2]> {
                let Self { strides, dilations, explicit_paddings, .. } = self;
                windows(self.data_format, strides, dilations, self.padding, explicit_paddings)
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
}

impl Semantics for Conv2D {
    fn define(&self, m: &Math) -> Result<Terms> {
        self.data_format
            .channels_last(&m[self.input], |x| x.convolve(&m[self.filter], &self.windows()?))
    }
}

impl Semantics for DepthwiseConv2dNative {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [height, width, channels, multiplier] = m[self.filter].dims_array()?;
        let filter = m[self.filter].reshape(&[height, width, Dim::ONE, channels * multiplier])?;
        self.data_format.channels_last(&m[self.input], |x| {
            x.dims_array::<4>()?[3].unify(channels)?;
            x.convolve(&filter, &self.windows()?)
        })
    }
}

impl Semantics for Conv2DBackpropInput {
    fn define(&self, m: &Math) -> Result<Terms> {
        let output = match m[self.input_sizes].to_dims()?.as_slice() {
            &[height, width] => [Dim::UNKNOWN, height, width, Dim::UNKNOWN],
            sizes => self.data_format.to_nhwc(sizes)?,
        };
        self.data_format.channels_last(&m[self.out_backprop], |x| {
            x.convolve_transposed(&m[self.filter], &self.windows()?, &output)
        })
    }
}

macro_rules! pools {
    ($($(#[$doc:meta])* $name:ident = $method:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics))]
        pub struct $name {
            pub input: Value,
            pub ksize: Vec<i64>,
            pub strides: Vec<i64>,
            pub padding: Padding,
            pub explicit_paddings: Option<Vec<i64>>,
            #[op(default = DataFormat::Nhwc)]
            pub data_format: DataFormat,
        }

        impl $name {
            /// The window's size and movement along the height and the width.
            pub fn windows(&self) -> Result<[(usize, Window); 2]> {
                let explicit = self.explicit_paddings.as_deref().unwrap_or_default();
                let [down, across] =
                    windows(self.data_format, &self.strides, &[1; 4], self.padding, explicit)?;
                let [height, width] = self.data_format.spatial("pooling", &self.ksize)?;
                ensure!(height > 0 && width > 0, "a window must not be empty");
                Ok([(height as usize, down), (width as usize, across)])
            }
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                self.data_format.channels_last(&m[self.input], |x| x.$method(&self.windows()?))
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
    pub images: Value,
    pub size: Value,
    #[op(default)]
    pub align_corners: bool,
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
    pub images: Value,
    pub size: Value,
    #[op(default)]
    pub align_corners: bool,
    #[op(default)]
    pub half_pixel_centers: bool,
}

impl Semantics for ResizeNearestNeighbor {
    fn define(&self, m: &Math) -> Result<Terms> {
        let sampling = Sampling::from_flags(self.align_corners, self.half_pixel_centers)?;
        Ok(m[self.images].resize(&m[self.size], Interpolation::Nearest, sampling)?.into())
    }
}
