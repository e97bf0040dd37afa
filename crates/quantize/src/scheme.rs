//! Quantization schemes: the types in which a layer is stored and computed.

use std::fmt;

use tensorkiln_ir::dialects::quant::Storage;

/// Smaller weights save next to nothing, and cost accuracy.
const LEAST_WORTHWHILE: usize = 1024;

/// A [`Scheme`] that has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Constants are stored in `f16`.
    Float16,
    /// Weights have 8 bits, and kernels round their inputs as they run.
    DynamicInt8,
    /// Weights have 8 bits, and all arithmetic is on floats.
    WeightInt8,
    /// Weights have 4 bits, with a scale per block of 32.
    WeightInt4,
    /// Weights have 4 bits, with a scale per block of this many, or per channel for 0.
    BlockwiseInt4(usize),
    /// Weights and activations have 8 bits.
    Int8,
    /// Weights have 8 bits, and activations 16.
    Int16x8,
}

/// How a layer is stored and computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// It stays in `f32`.
    Float,
    /// Its constants are stored in `f16`.
    Half,
    /// Its weights are integers, and its activations floats.
    Weights {
        /// The format of those integers.
        format: WeightFormat,
        /// Whether the kernel takes them as they are, if it can. Otherwise they become floats first.
        is_hybrid: bool,
        /// Fewer weights stay floats.
        min_elements: usize,
    },
    /// It computes on integers.
    Integer {
        /// The width of the activations, 8 or 16.
        bits: u32,
        /// Whether their zero points are 0, as they always are in 16 bits.
        is_symmetric: bool,
        /// The integers of the weights.
        format: WeightFormat,
    },
}

/// The integers in which weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct WeightFormat {
    /// Their width: 2, 4 or 8.
    pub bits: u32,
    /// Which weights share a scale.
    pub granularity: Granularity,
    /// Whether the zero points are 0.
    pub is_symmetric: bool,
    /// How the weights are rounded.
    pub method: Method,
}

/// How weights are rounded. These are the algorithms that a recipe can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Against the samples if there are any and the weights have under 8 bits, and else to the nearest.
    Usual,
    /// Against the samples at any width.
    Gptq,
    /// Like [`Gptq`](Self::Gptq), which already weighs each column by its input as OSCAR does.
    Oscar,
    /// As usual, after a Hadamard rotation of at most this size has spread their outliers.
    Hadamard(usize),
}

/// Which weights share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Granularity {
    /// All weights of the tensor.
    Tensor,
    /// The weights of one output channel.
    Channel,
    /// This many neighbours, where the kernel allows it, and otherwise those of one channel.
    Block(usize),
}

/// The elements of a function's inputs or outputs that are floats in the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoType {
    /// They stay floats.
    #[default]
    Float32,
    /// Signed integers of 8 bits.
    Int8,
    /// Unsigned integers of 8 bits.
    Uint8,
    /// Signed integers of 16 bits, without a zero point.
    Int16,
}

impl IoType {
    pub(crate) fn storage(self) -> Option<Storage> {
        match self {
            Self::Float32 => None,
            Self::Int8 | Self::Uint8 => Some(Storage::full(8, self == Self::Int8)),
            Self::Int16 => Some(Storage::full(16, true)),
        }
    }
}

impl Method {
    /// Whether it asks for rounding against samples at any width.
    pub(crate) fn needs_samples(self) -> bool {
        matches!(self, Self::Gptq | Self::Oscar)
    }
}

impl WeightFormat {
    pub(crate) const INT8: Self = Self {
        bits: 8,
        granularity: Granularity::Channel,
        is_symmetric: true,
        method: Method::Usual,
    };

    /// The bits that store a weight, with its share of a block's 16-bit scale.
    pub(crate) fn bits_per_weight(self) -> f64 {
        f64::from(self.bits)
            + if let Granularity::Block(length) = self.granularity {
                16.0 / length as f64
            } else {
                0.0
            }
    }
}

impl From<Mode> for Scheme {
    fn from(mode: Mode) -> Self {
        let weights = |bits, granularity, is_hybrid| Self::Weights {
            format: WeightFormat { bits, granularity, ..WeightFormat::INT8 },
            is_hybrid,
            min_elements: LEAST_WORTHWHILE,
        };

        match mode {
            Mode::Float16 => Self::Half,
            Mode::DynamicInt8 => weights(8, Granularity::Channel, true),
            Mode::WeightInt8 => weights(8, Granularity::Channel, false),
            Mode::WeightInt4 => weights(4, Granularity::Block(32), false),
            Mode::BlockwiseInt4(0) => weights(4, Granularity::Channel, false),
            Mode::BlockwiseInt4(length) => weights(4, Granularity::Block(length), false),
            Mode::Int8 => Self::integer(8),
            Mode::Int16x8 => Self::integer(16),
        }
    }
}

impl Scheme {
    /// Activations of `bits` bits, with weights of 8 bits that have a scale per channel.
    pub(crate) fn integer(bits: u32) -> Self {
        Self::Integer { bits, is_symmetric: bits == 16, format: WeightFormat::INT8 }
    }

    /// The width of the activations, if they are integers.
    pub fn activation_bits(self) -> Option<u32> {
        if let Self::Integer { bits, .. } = self { Some(bits) } else { None }
    }

    /// Whether it has activations of floats, which the kernels that can round to 8 bits as they run.
    pub(crate) fn rounds_its_input(self) -> bool {
        let Self::Weights { format, is_hybrid, .. } = self else { return false };
        // Only such kernels read blocks.
        is_hybrid || matches!(format.granularity, Granularity::Block(_))
    }

    /// The format of its weights, if they are integers.
    pub(crate) fn format(self) -> Option<WeightFormat> {
        match self {
            Self::Weights { format, .. } | Self::Integer { format, .. } => Some(format),
            Self::Float | Self::Half => None,
        }
    }

    /// This scheme with its weights in `wanted`, if they are integers.
    pub(crate) fn with_format(mut self, wanted: WeightFormat) -> Self {
        if let Self::Weights { format, .. } | Self::Integer { format, .. } = &mut self {
            *format = wanted;
        }
        self
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Float => f.write_str("float32"),
            Self::Half => f.write_str("float16"),
            Self::Weights { format, is_hybrid: true, .. } => {
                write!(f, "dynamic-int{}", format.bits)
            }
            Self::Weights { format, .. } => write!(f, "weight-int{}", format.bits),
            Self::Integer { bits, format, .. } if bits == format.bits => write!(f, "int{bits}"),
            Self::Integer { bits, format, .. } => write!(f, "int{bits}x{}", format.bits),
        }
    }
}
