//! A dot product or convolution with constant weights, its bias and its activation, as one fused op.
//!
//! StableHLO spells such a layer in several ops, but its integers must be chosen together: the bias is added
//! before the sums are rounded, and the range of the result is that after the activation. So [`FUSE`] makes each a
//! [`Layer`] for the quantizer, and [`EXPAND`] spells it out again in whatever types it has got.

mod absorb;
mod expand;
mod fuse;

pub use expand::EXPAND;
pub use fuse::FUSE;

use tensorkiln_ir::tensor::Contraction;
use tensorkiln_ir::{Attrs, Dialect, Ir};

use crate::Convolution;
use crate::ops::prelude::*;
use crate::quantized::{Bounds, as_broadcast};

/// The `fused` dialect.
pub static DIALECT: Dialect =
    Dialect { ops: &[ops![Layer]], passes: &[&FUSE, &EXPAND], ..Dialect::named("fused") };

/// A convolution or a dense layer, whose input and result have their channels last.
#[derive(Clone, Debug, Op)]
#[op(name = "fused.layer", dialect = DIALECT, pure, implements(Semantics))]
pub struct Layer {
    /// What the weights multiply.
    pub input: Value,
    /// Their output channels come first and their input channels last. Those of a depthwise convolution have
    /// just output channels, last.
    pub weights: Value,
    /// What is added to each output channel.
    pub bias: Value,
    /// The attributes of the `convolution` or the `dot_general`.
    pub product: Attrs,
    /// The least element of the result, which is at most 0.
    pub low: f64,
    /// The greatest element of the result, which is at least 0.
    pub high: f64,
}

impl Layer {
    /// Its product, unless it is a dense layer.
    pub fn convolution(&self) -> Option<Convolution> {
        let attrs = &self.product;
        Some(Convolution {
            lhs: self.input,
            rhs: self.weights,
            window_strides: attrs.get("window_strides"),
            padding: attrs.get("padding"),
            lhs_dilation: attrs.get("lhs_dilation"),
            rhs_dilation: attrs.get("rhs_dilation"),
            window_reversal: attrs.get("window_reversal"),
            dimension_numbers: attrs.get("dimension_numbers")?,
            feature_group_count: attrs.get("feature_group_count")?,
            batch_group_count: 1,
            precision_config: attrs.get("precision_config"),
        })
    }

    /// The axis of the weights along which the output channels run.
    pub fn channel_axis(&self) -> usize {
        let dims = self.product.get::<ConvDims>("dimension_numbers");
        dims.map_or(0, |dims| dims.kernel_output_feature_dimension as usize)
    }

    /// Its activation.
    pub fn bounds(&self) -> Bounds {
        Bounds { low: self.low, high: self.high }
    }
}

impl Semantics for Layer {
    fn define(&self, m: &Math) -> Result<Terms> {
        let input = &m[self.input];
        let product = match self.convolution() {
            Some(convolution) => convolution.apply(m)?,
            None => {
                let summed = vec![[input.axis(-1)?, 1]];
                input.dot(
                    &m[self.weights].with_rank(2)?,
                    Contraction { batch: Vec::new(), summed },
                )?
            }
        };
        let sums = product.add(&m[self.bias].with_rank(1)?)?;
        Ok(if self.bounds() == Bounds::NONE { sums } else { sums.clamp(self.low, self.high)? }
            .into())
    }
}

/// The constant `f32` that `value` is or is a broadcast of, with a size of 1 along each axis where it repeats.
fn distinct_floats(ir: &Ir, mut value: Value) -> Option<Term> {
    let mut broadcasts = Vec::new();
    while let Some((operand, places)) = as_broadcast(ir, value) {
        broadcasts.push((places, ir.ty(value).shape()?.rank()?));
        value = operand;
    }
    let source = Term::from(
        ir.constant(value).filter(|constant| constant.dtype() == DType::F32)?.unrepeated(),
    );
    broadcasts
        .into_iter()
        .try_rfold(source, |x, (places, rank)| x.spread(&places.axes(rank)?, rank))
        .ok()
}
