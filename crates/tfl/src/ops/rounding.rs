//! How integer kernels round, where that is not to the nearest even step. Each function gives the numbers
//! of the kernel's result, and changes nothing unless that is quantized and known.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{Tensor, Unary};

use super::prelude::*;

fn result_mapping(m: &Math, y: &Term) -> Option<Mapping> {
    let uniform: &Uniform = m.result_type().ok()?.quantization()?;
    (uniform.axis.is_none() && y.tensor().is_ok()).then(|| uniform.mappings[0])
}

/// A kernel for 8 bits turns a sum of products of `factors`, divided by `count`, into steps of its result with
/// a fraction from 1/2 to 1 and then a shift. It rounds after each.
pub(super) fn rescaled(m: &Math, y: Term, factors: &[Value], count: usize) -> Result<Term> {
    let narrow =
        |&factor: &Value| m.ir().ty(factor).quantization().filter(|it| it.storage.bits <= 8);
    let (Some(Mapping { scale, .. }), Some(factors)) =
        (result_mapping(m, &y), factors.iter().map(narrow).collect::<Option<Vec<_>>>())
    else {
        return Ok(y);
    };
    let channels = factors.iter().map(|it| it.mappings.len()).max().unwrap_or(1);
    let shifted_out = |channel: usize| {
        let product: f64 =
            factors.iter().map(|it| it.mappings[channel % it.mappings.len()].scale).product();
        (-(product / scale).log2().floor() - 1.0 + f64::from(count.max(1).ilog2())).max(0.0).exp2()
    };
    let divisors = Term::from(Tensor::vector(F32, (0..channels).map(shifted_out).collect()));
    let divisors = if channels == 1 { divisors.reshape(&[])? } else { divisors };
    let fractions = y.mul(&divisors.scale(scale.recip())?)?.offset(0.5)?.unary(Unary::Floor)?;
    fractions.div(&divisors)?.unary(Unary::RoundAway)?.scale(scale)
}

/// `blend` of the stored integers of `x`, with ties rounded away from the integer 0.
pub(super) fn blended(m: &Math, x: &Term, blend: impl Fn(&Term) -> Result<Term>) -> Result<Term> {
    let Some(Mapping { scale, zero_point }) = result_mapping(m, x) else { return blend(x) };
    let stored = x.scale(scale.recip())?.unary(Unary::Round)?.offset(zero_point as f64)?;
    blend(&stored)?.unary(Unary::RoundAway)?.offset(-zero_point as f64)?.scale(scale)
}

/// `x` with ties rounded away from zero.
pub(super) fn nearest(m: &Math, x: Term) -> Result<Term> {
    let Some(Mapping { scale, .. }) = result_mapping(m, &x) else { return Ok(x) };
    x.div(&x.literal(scale))?.unary(Unary::RoundAway)?.scale(scale)
}
