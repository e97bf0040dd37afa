//! Convolutions of NDHWC volumes.

use tensorkiln_ir::tensor::Window;

use super::convolution::{DILATION_H, DILATION_W, PADDING, STRIDE_H, STRIDE_W, windows};
use super::linear::finish;
use super::prelude::*;
use super::{Activation, Padding};

pub(super) const OPS: OpList = ops![Conv3d, Conv3dTranspose];

const OPTIONS: &[Slot] = &[
    PADDING,
    Slot::Int("stride_d"),
    STRIDE_W,
    STRIDE_H,
    Activation::SLOT,
    Slot::IntOr("dilation_d_factor", 1),
    DILATION_W,
    DILATION_H,
];

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident $text:literal ($($operand:ident),*);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
        #[op(with = Builtin::new(Opcode::$name).options(OptionsTable::Conv3d, OPTIONS))]
        pub struct $name {
            $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)*
            /// How the edges are padded.
            pub padding: Padding,
            /// The step along the depth.
            pub stride_d: i32,
            /// The step along the height.
            pub stride_h: i32,
            /// The step along the width.
            pub stride_w: i32,
            /// The distance between the filter's taps along the depth.
            pub dilation_d_factor: i32,
            /// The distance between the filter's taps along the height.
            pub dilation_h_factor: i32,
            /// The distance between the filter's taps along the width.
            pub dilation_w_factor: i32,
            /// Applied to the result.
            #[op(name = "fused_activation_function")]
            pub activation: Activation,
        }

        impl $name {
            fn windows(&self) -> Result<[Window; 3]> {
                let dilations = [self.dilation_d_factor, self.dilation_h_factor, self.dilation_w_factor];
                windows(self.padding, [self.stride_d, self.stride_h, self.stride_w], dilations)
            }
        }
    )*};
}

convolutions! {
    /// A convolution with a filter of `[depth, height, width, in, out]`.
    Conv3d "conv_3d" (input, filter, bias);
    /// The transposed convolution, with a filter of `[depth, height, width, out, in]`.
    Conv3dTranspose "conv_3d_transpose" (output_shape, filter, input, bias);
}

impl Semantics for Conv3d {
    fn define(&self, m: &Math) -> Result<Terms> {
        let product = m[self.input].convolve(&m[self.filter], &self.windows()?)?;
        finish(product, m.optional(self.bias), self.activation)
    }
}

impl Semantics for Conv3dTranspose {
    fn define(&self, m: &Math) -> Result<Terms> {
        let output = m[self.output_shape].to_dims()?;
        let product =
            m[self.input].convolve_transposed(&m[self.filter], &self.windows()?, &output)?;
        finish(product, m.optional(self.bias), self.activation)
    }
}
