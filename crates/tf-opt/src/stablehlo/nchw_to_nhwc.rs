//! Transposes convolutions from the layout that PyTorch exports.

use tensorkiln_stablehlo::passes::to_channels_last;

use super::prelude::*;

/// Wraps each two-dimensional convolution on floats that has its channels first in transpositions.
pub static NCHW_TO_NHWC: Pass = Pass::new(
    "tf-stablehlo-nchw-convolution-to-nhwc",
    Anchor::Function,
    "Transpose NCHW convolutions to NHWC",
    |ir, function, _| {
        Driver::new(rules![from_nchw]).without_folding().run(ir, function)?;
        Ok(())
    },
);

/// `convolution(x, w)` in NCHW and OIHW becomes one in NHWC and HWIO, between transposes.
fn from_nchw(rw: &mut Rewriter, conv: Convolution) -> Rewrite {
    require!(conv.dimension_numbers.orders()? == [[0, 2, 3, 1], [2, 3, 1, 0], [0, 2, 3, 1]]);
    to_channels_last(rw, conv)
}
