//! Ops that slide a window over an image, or resample it.

use tensorkiln_ir::layout::Relayout;
use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{self, Dim, Interpolation, Sampling, Window};

use super::prelude::*;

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

    /// The entries of a list with one per axis, with that of the channels last.
    pub(crate) fn to_channels_last<T: Copy>(self, per_axis: &[T]) -> Vec<T> {
        let mut entries = per_axis.to_vec();
        if self.is_channels_first() && entries.len() > 1 {
            entries[1..].rotate_left(1);
        }
        entries
    }

    /// The spatial entries of a list such as `strides`, whose other two entries must be 1.
    pub(crate) fn spatial(self, what: &str, per_axis: &[i64]) -> Result<Vec<i64>> {
        match self.to_channels_last(per_axis)[..] {
            [1, ref spatial @ .., 1] => Ok(spatial.to_vec()),
            _ => Err(Error::Unsupported(format!("{what} across batch or channels"))),
        }
    }

    /// How a filter moves along each spatial axis. No `dilations` are dilations of 1.
    pub fn windows(
        self,
        strides: &[i64],
        dilations: &[i64],
        padding: Padding,
        explicit: &[i64],
    ) -> Result<Vec<Window>> {
        let strides = self.spatial("a stride", strides)?;
        let rank = strides.len();
        let dilations =
            if dilations.is_empty() { vec![1; rank] } else { self.spatial("dilation", dilations)? };
        let paddings = match (padding, &self.to_channels_last(explicit.as_chunks::<2>().0)[..]) {
            (Padding::Same, _) => vec![tensor::Padding::Same; rank],
            (Padding::Valid, _) => vec![tensor::Padding::Valid; rank],
            (_, [[0, 0], spatial @ .., [0, 0]]) if explicit.iter().all(|&amount| amount >= 0) => {
                spatial
                    .iter()
                    .map(|&[before, after]| tensor::Padding::Explicit(before, after))
                    .collect()
            }
            _ => return Err(Error::Invalid("padding must be spatial, and not negative".into())),
        };
        ensure!(
            dilations.len() == rank && paddings.len() == rank,
            "every list needs an entry per axis"
        );
        (0..rank).map(|axis| Window::new(strides[axis], dilations[axis], paddings[axis])).collect()
    }

    /// The size and movement of a window along each spatial axis.
    pub(super) fn sized_windows(
        self,
        sizes: &[i64],
        strides: &[i64],
        rates: &[i64],
        padding: Padding,
        explicit: &[i64],
    ) -> Result<Vec<(usize, Window)>> {
        let sizes = self.spatial("a window", sizes)?;
        let windows = self.windows(strides, rates, padding, explicit)?;
        ensure!(
            sizes.len() == windows.len() && sizes.iter().all(|&size| size > 0),
            "a window must not be empty"
        );
        Ok(sizes.into_iter().map(|size| size as usize).zip(windows).collect())
    }

    /// `image`, which is in this format, with its channels last.
    pub(super) fn with_channels_last(self, image: &Term) -> Result<Term> {
        if !self.is_channels_first() {
            return Ok(image.clone());
        }
        let image =
            if self == Self::Nchw && image.rank().is_err() { &image.with_rank(4)? } else { image };
        image.move_axis(image.axis(1)?, image.axis(-1)?)
    }

    /// Applies a formula that wants the channels last to `image`, which is in this format.
    pub(super) fn channels_last(
        self,
        image: &Term,
        formula: impl FnOnce(&Term) -> Result<Term>,
    ) -> Result<Term> {
        let result = formula(&self.with_channels_last(image)?)?;
        if self.is_channels_first() { result.move_axis(result.axis(-1)?, 1) } else { Ok(result) }
    }

    /// [`Term::filter_gradient`] for images in this format.
    pub(super) fn filter_gradient(
        self,
        input: &Term,
        gradient: &Term,
        filter: &[Dim],
        windows: &[Window],
    ) -> Result<Term> {
        self.with_channels_last(input)?.filter_gradient(
            &self.with_channels_last(gradient)?,
            filter,
            windows,
        )
    }
}

string_enum! {
    /// How far a window reaches past the edges.
    pub enum Padding { Same = "SAME", Valid = "VALID", Explicit = "EXPLICIT" }
}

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
