//! Affine quantization, with the integers held in floats.

use super::*;

/// Scales and zero points, in a shape that broadcasts to the tensor that they quantize.
#[derive(Clone, Debug)]
pub struct QuantParams {
    /// The distance between two neighbouring integers.
    pub scale: Term,
    /// The integer that stands for zero. The default is 0.
    pub zero_point: Option<Term>,
}

impl QuantParams {
    /// `fit` gives each of the two the type and the shape that the tensor needs.
    pub fn new(
        scale: &Term,
        zero_point: Option<&Term>,
        fit: impl Fn(&Term) -> Result<Term>,
    ) -> Result<Self> {
        Ok(Self { scale: fit(scale)?, zero_point: zero_point.map(fit).transpose()? })
    }

    /// `clamp(round(quotients) + zero_point)`. The caller divides by the scale, since frameworks round that differently.
    pub fn round(&self, quotients: &Term, least: f64, greatest: f64) -> Result<Term> {
        quotients.unary(Unary::Round)?.plus(&self.zero_point)?.clamp(least, greatest)
    }

    /// `(integers - zero_point) * scale`.
    pub fn dequantize(&self, integers: &Term) -> Result<Term> {
        match &self.zero_point {
            Some(zero_point) => integers.sub(zero_point)?.mul(&self.scale),
            None => integers.mul(&self.scale),
        }
    }
}
