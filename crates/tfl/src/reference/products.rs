//! The kernels of [layers](Layer): of integers, and the hybrid ones, which round their input of
//! floats to 8 bits as they run.

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::DType::{self, F32, F64, I8, I16, I32, I64, U8};
use tensorkiln_ir::tensor::{Binary, Result, Term, Unary, ensure};

use super::encoding::Encoding;
use super::formula::Formula;
use super::layer::{Kind, Layer};
use super::multiplier::{Multiplier, Multipliers, store, times_wide};
use super::sums::{Factor, sums};
use super::{Call, real_ratio};
use crate::{Activation, Weighted};

pub(super) fn run(call: &Call<'_>) -> Option<Result<Term>> {
    let roles = call.ir.def(call.op).get::<Weighted>();
    let input = roles.map_or(0, |roles| roles.input);
    let uniform = call.ty(1)?.quantization()?;
    if uniform.blocks.is_some() || uniform.storage.bits > 16 {
        return None;
    }
    let encoding = Encoding::new(uniform.storage, uniform.mapping())?;
    let layer = Layer::of(call, call.term(input)?.clone(), call.term(1)?)?;
    let is_per_channel = uniform.mappings.len() > 1;
    if is_per_channel && uniform.axis != Some(layer.channel_axis) {
        return None;
    }
    // Only these kernels read the zero point of their weights.
    let has_zero = encoding.dtype == U8 || (layer.kind.is_matrix() && !is_per_channel);
    let encoding = if has_zero { encoding } else { Encoding { zero: 0, ..encoding } };
    let product = Product {
        weights: Factor::new(layer.weights.clone(), encoding),
        scales: uniform.mappings.iter().map(|mapping| mapping.scale as f32).collect(),
        bias: roles.and_then(|roles| call.term(roles.bias)),
        layer,
    };
    if product.layer.x.dtype() == F32 {
        let is_hybrid = encoding.dtype.is_signed()
            && call.result_type()?.dtype() == Some(F32)
            && product.bias.is_none_or(|bias| bias.dtype() == F32);
        let is_asked = call.attr("asymmetric_quantize_inputs") == Some(true);
        return is_hybrid.then(|| product.hybrid(is_asked, call.activation()));
    }
    let x = call.quantized(input).filter(|x| matches!(x.encoding.dtype.bits(), 8 | 16))?.encoding;
    let result = call.result().filter(|result| matches!(result.dtype.bits(), 8 | 16))?;
    if product.bias.is_some_and(|bias| !bias.dtype().is_integer()) {
        return None;
    }
    let declared = call.attr("quantized_bias_type").and_then(Type::dtype);
    let bias_type = product.bias.map(Term::dtype).or(declared);
    Some(product.integer(x, x.dtype == I16 && bias_type != Some(I32), result))
}

struct Product<'a> {
    layer: Layer,
    weights: Factor,
    /// Of the weights: one, or one per channel.
    scales: Vec<f32>,
    bias: Option<&'a Term>,
}

impl Product<'_> {
    fn sums(&self, x: &Factor, accumulator: DType) -> Result<Formula> {
        let multiply = |x: &Term, weights: &Term| self.layer.multiply(x, weights);
        let sums = sums([x, &self.weights], self.layer.taps()?, accumulator, &multiply)?;
        let channels = sums.dim(-1)?.known()?;
        let scales = self.scales.len();
        ensure!(
            scales == 1 || scales == channels,
            "{scales} scales do not fit {channels} channels"
        );
        let biases = self.bias.and_then(|bias| bias.shape().element_count()).unwrap_or(channels);
        ensure!(biases == channels, "{biases} biases do not fit {channels} channels");
        Ok(Formula(Ok(sums)))
    }

    /// A bound on the magnitude of the sums, for an input of that `reach`.
    fn bound(&self, reach: u32) -> Result<f64> {
        let count = self.layer.taps()? * self.weights.stored.dim(-2)?.known()?;
        Ok(count as f64 * f64::from(reach) * f64::from(self.weights.reach))
    }

    fn biased(&self, sums: Formula) -> Formula {
        let Some(bias) = self.bias else { return sums };
        &sums + sums.then(|sums| bias.flat()?.convert(sums.dtype()))
    }

    /// The accumulator has 64 bits if it `is_wide`, and otherwise wraps around at 32.
    fn integer(&self, x: Encoding, is_wide: bool, result: Encoding) -> Result<Term> {
        let kind = self.layer.kind;
        // This kernel alone scales in floats.
        let is_real = kind == Kind::Dense && self.weights.stored.dtype() != I16;
        let is_wide = is_wide || (!is_real && kind.is_matrix() && x.dtype == I16);
        let accumulator = if is_wide { I64 } else { I32 };
        let sums = self.biased(self.sums(&Factor::new(self.layer.x.clone(), x), accumulator)?);
        let ratio = |&scale: &f32| f64::from(x.scale) * f64::from(scale) / f64::from(result.scale);
        let ratios = Vec::from_iter(self.scales.iter().map(ratio));
        if is_real {
            let of_bias = self.bias.map_or(0.0, |bias| match bias.tensor() {
                Ok(known) => known.to_vec().into_iter().map(f64::abs).fold(0.0, f64::max),
                Err(_) => 2_f64.powi(bias.dtype().bits() as i32),
            });
            let limit = 2_f64.powi(accumulator.bits() as i32 - 1);
            let bound = (self.bound(x.reach())? + of_bias).min(limit);
            return real_ratio::times(&sums, bound, &ratios, result).0;
        }
        let ratios = Vec::from_iter(ratios.into_iter().map(Multiplier::new));
        match is_wide {
            true => store(&times_wide(&sums, &ratios), result).0,
            false => Multipliers::of(&ratios).times(&sums, result).0,
        }
    }

    /// Each row of a matrix, or each image, is rounded with a scale of its own.
    fn hybrid(&self, is_asked_asymmetric: bool, activation: Activation) -> Result<Term> {
        const REACH: u32 = 255;
        let Layer { kind, ref x, .. } = self.layer;
        let is_asymmetric = match kind {
            Kind::Convolution => {
                let is_grouped = x.dim(-1)? != self.weights.stored.dim(-2)?;
                is_grouped || self.scales.iter().any(|&scale| scale != self.scales[0])
            }
            Kind::Depthwise | Kind::Transposed => true,
            Kind::Dense | Kind::Batched => is_asked_asymmetric,
        };
        let shared_axes = if kind.is_matrix() { 1 } else { 3 };
        let Rounded { stored, zero, scale } = Rounded::new(x, shared_axes, is_asymmetric)?;
        let accumulator = if self.bound(REACH)? <= i32::MAX.into() { I32 } else { I64 };
        let sums_of = |x: Formula| {
            self.sums(&Factor { stored: x.computed().0?, zero: 0, reach: REACH }, accumulator)
        };
        let sums = match zero {
            None => sums_of(stored)?,
            // A compiled product keeps both operands in 8 bits this way.
            Some(zero) if kind.is_matrix() && stored.known().is_none() => {
                let rank = self.weights.stored.rank()?;
                let totals = self.weights.widened(accumulator).0?.sum(&[rank - 2], rank > 2);
                sums_of(stored)? - zero.to(accumulator) * Formula(totals).computed()
            }
            Some(zero) => sums_of(stored.to(I16) - zero.to(I16))?,
        };
        let scales = scale * Formula::per_channel(F32, self.scales.iter().copied());
        activation.of(self.biased(sums.to(F32).computed() * scales).0?)
    }
}

/// Floats as integers of 8 bits.
struct Rounded {
    stored: Formula,
    zero: Option<Formula>,
    scale: Formula,
}

impl Rounded {
    /// The elements along the last `shared_axes` share a scale and a zero point.
    fn new(x: &Term, shared_axes: usize, is_asymmetric: bool) -> Result<Self> {
        let rank = x.rank()?;
        let axes = Vec::from_iter(rank.saturating_sub(shared_axes)..rank);
        let x = Formula::from(x).computed();
        let numbers = x.unless(&x.then(Term::is_nan), 0).computed();
        let extreme =
            |x: &Formula, function| x.then(|x| x.reduce(function, &axes, true)).computed();
        let steps = |steps_per_unit: Formula| (&x * steps_per_unit).unary(Unary::RoundAway);
        if !is_asymmetric {
            let magnitude = extreme(&numbers.abs(), Binary::Max);
            let magnitude = magnitude.unless(&magnitude.equals(0), 127);
            let stored = steps(x.like(127) / &magnitude).to(I8);
            return Ok(Self { stored, zero: None, scale: magnitude / 127 });
        }
        let low = extreme(&numbers, Binary::Min).min(0);
        let high = extreme(&numbers, Binary::Max).max(0);
        let is_blank = high.equals(&low);
        let exact = ((high - &low).to(F64) / 255).unless(&is_blank, 1);
        let low = low.to(F64);
        let zero = (low.like(-128) - &low / &exact).unary(Unary::RoundAway).to(F32);
        let zero = zero.unless(&is_blank, 0).computed();
        let scale = exact.to(F32).computed();
        let stored = (steps(x.like(1) / &scale) + &zero).to(I8);
        Ok(Self { stored, zero: Some(zero), scale })
    }
}
