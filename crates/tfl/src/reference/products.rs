//! Convolutions, dense layers and matrix products: of integers, and the hybrid ones, which round
//! their input of floats to 8 bits as they run.

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::DType::{F32, I16, I32, U8};
use tensorkiln_ir::tensor::{Dim, Result, Tensor, Term, ensure};

use super::Call;
use super::encoding::Encoding;
use super::multiplier::{Multiplier, truncate};
use super::sums::{Factor, Sums, by_matrix};
use crate::ops::windows;
use crate::{
    Activation, BatchMatMul, Conv2d, DepthwiseConv2d, FullyConnected, TransposeConv, Weighted,
    WeightsFormat,
};

pub(super) fn run(call: &Call<'_>) -> Option<Result<Tensor>> {
    let roles = call.ir.def(call.op).get::<Weighted>();
    let input = roles.map_or(0, |roles| roles.input);
    let uniform = call.ty(1)?.quantization()?;
    if uniform.blocks.is_some() || uniform.storage.bits > 16 {
        return None;
    }
    let encoding = Encoding::new(uniform.storage, uniform.mapping())?;
    let layer =
        Layer::of(call, call.tensor(input)?.clone().into(), call.tensor(1)?.clone().into())?;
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
        bias: roles.and_then(|roles| call.tensor(roles.bias)),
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
    let bias_type = product.bias.map(Tensor::dtype).or(declared);
    Some(product.integer(x, x.dtype == I16 && bias_type != Some(I32), result))
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Convolution,
    Depthwise,
    Transposed,
    Dense,
    Batched,
}

impl Kind {
    fn is_matrix(self) -> bool {
        matches!(self, Self::Dense | Self::Batched)
    }
}

type Multiply = Box<dyn Fn(&Term, &Term) -> Result<Term>>;

/// An op's operands in the layout that [`Sums::of`] takes. Channels are last.
struct Layer {
    kind: Kind,
    x: Term,
    weights: Term,
    /// Where the weights had their channels.
    channel_axis: usize,
    multiply: Multiply,
}

impl Layer {
    /// Gives `None` for shapes that do not fit too, since the op's definition says what is wrong.
    fn of(call: &Call<'_>, x: Term, weights: Term) -> Option<Self> {
        let Call { ir, op, .. } = *call;
        let layer = |kind, x, order: &[usize], multiply: Multiply| {
            let weights = weights.transpose(order).ok()?;
            Some(Self { kind, x, weights, channel_axis: *order.last()?, multiply })
        };
        let convolve =
            |windows: [_; 2]| Box::new(move |x: &Term, filter: &Term| x.convolve(filter, &windows));
        if let Some(conv) = ir.get::<Conv2d>(op) {
            layer(Kind::Convolution, x, &[1, 2, 3, 0], convolve(conv.windows().ok()?))
        } else if let Some(conv) = ir.get::<DepthwiseConv2d>(op) {
            layer(Kind::Depthwise, x, &[1, 2, 0, 3], convolve(conv.windows().ok()?))
        } else if let Some(conv) = ir.get::<TransposeConv>(op) {
            let windows = windows(conv.padding, [conv.stride_h, conv.stride_w], [1, 1]).ok()?;
            let dims = Term::from(call.tensor(0)?.clone()).to_dims().ok()?;
            let multiply = move |x: &Term, weights: &Term| {
                x.convolve_transposed(&weights.move_axis(2, 3)?, &windows, &dims)
            };
            layer(Kind::Transposed, x, &[1, 2, 3, 0], Box::new(multiply))
        } else if let Some(dense) = ir.get::<FullyConnected>(op) {
            let rows = match dense.keep_num_dims {
                _ if dense.weights_format != WeightsFormat::Default => return None,
                true => x,
                false => x.reshape(&[Dim::UNKNOWN, weights.dim(-1).ok()?]).ok()?,
            };
            layer(Kind::Dense, rows, &[1, 0], Box::new(by_matrix))
        } else {
            let product = ir.get::<BatchMatMul>(op)?;
            let order = |matrices: &Term, is_transposed: bool| {
                let mut order = Vec::from_iter(0..matrices.rank().ok()?);
                order.last_chunk_mut::<2>()?.rotate_left(is_transposed.into());
                Some(order)
            };
            let rows = x.transpose(&order(&x, product.adj_x)?).ok()?;
            let multiply = |x: &Term, y: &Term| x.matmul(y, [false; 2]);
            layer(Kind::Batched, rows, &order(&weights, product.adj_y)?, Box::new(multiply))
        }
    }
}

struct Product<'a> {
    layer: Layer,
    weights: Factor,
    /// Of the weights: one, or one per channel.
    scales: Vec<f32>,
    bias: Option<&'a Tensor>,
}

impl Product<'_> {
    fn sums(&self, x: &Factor) -> Result<Sums> {
        let taps = match self.layer.kind.is_matrix() {
            true => 1,
            false => Dim::product(&self.weights.stored.dims()?[..2]).known()?,
        };
        let sums = Sums::of(x, &self.weights, taps, &self.layer.multiply)?;
        let channels = sums.channels();
        let scales = self.scales.len();
        ensure!(
            scales == 1 || scales == channels,
            "{scales} scales do not fit {channels} channels"
        );
        let biases = self.bias.map_or(channels, Tensor::len);
        ensure!(biases == channels, "{biases} biases do not fit {channels} channels");
        Ok(sums)
    }

    /// The accumulator has 64 bits if it `is_wide`, and otherwise wraps around at 32.
    fn integer(&self, x: Encoding, is_wide: bool, result: Encoding) -> Result<Tensor> {
        let sums = self.sums(&Factor::new(self.layer.x.clone(), x))?;
        let kind = self.layer.kind;
        let ratio = |&scale: &f32| f64::from(x.scale) * f64::from(scale) / f64::from(result.scale);
        let ratios = self.scales.iter().cycle().take(sums.channels()).map(ratio);
        // This kernel alone scales in floats.
        if kind == Kind::Dense && self.weights.stored.dtype() != I16 {
            return self.finish(sums, ratios.collect(), result, |sum, ratio: f64| {
                let sum = if is_wide { sum } else { (sum as i32).into() };
                truncate((sum as f64 * ratio).round())
            });
        }
        let multipliers = ratios.map(Multiplier::new).collect();
        if is_wide || (kind.is_matrix() && x.dtype == I16) {
            self.finish(sums, multipliers, result, |sum, ratio: Multiplier| ratio.times_wide(sum))
        } else {
            self.finish(sums, multipliers, result, |sum, ratio: Multiplier| ratio.times(sum as i32))
        }
    }

    /// Adds the bias, and lets `rescale` turn each sum into steps with its channel's ratio.
    fn finish<Ratio: Copy>(
        &self,
        Sums { sizes, mut values }: Sums,
        ratios: Vec<Ratio>,
        result: Encoding,
        rescale: impl Fn(i64, Ratio) -> i32,
    ) -> Result<Tensor> {
        let biases = self.bias.map_or_else(|| vec![0; ratios.len()], Tensor::to_vec);
        for row in values.chunks_mut(ratios.len()) {
            for ((sum, &bias), &ratio) in row.iter_mut().zip(&biases).zip(&ratios) {
                *sum = result.store(rescale(sum.wrapping_add(bias), ratio)).into();
            }
        }
        Tensor::from_values(result.dtype, &sizes, values)
    }

    /// Each row of a matrix, or each image, is rounded with a scale of its own.
    fn hybrid(&self, is_asked_asymmetric: bool, activation: Activation) -> Result<Tensor> {
        let x = self.layer.x.tensor()?;
        let kind = self.layer.kind;
        let is_asymmetric = match kind {
            Kind::Convolution => {
                let is_grouped = self.layer.x.dim(-1)? != self.weights.stored.dim(-2)?;
                is_grouped || self.scales.iter().any(|&scale| scale != self.scales[0])
            }
            Kind::Depthwise | Kind::Transposed => true,
            Kind::Dense | Kind::Batched => is_asked_asymmetric,
        };
        let shared_axes = if kind.is_matrix() { 1 } else { 3 };
        let (factor, steps) = rounded(x, shared_axes, is_asymmetric)?;
        let Sums { sizes, values } = self.sums(&factor)?;
        let scales = steps.mul(&Tensor::vector(F32, self.scales.clone()).into())?;
        let mut y = Term::from(Tensor::from_values(F32, &sizes, values)?).mul(&scales)?;
        if let Some(bias) = self.bias {
            y = y.add(&Term::from(bias.clone()).reshape(&[Dim::UNKNOWN])?)?;
        }
        activation.of(y)?.tensor().cloned()
    }
}

/// `x` in steps of 8 bits, and their sizes. The elements along the last `shared_axes` share one.
fn rounded(x: &Tensor, shared_axes: usize, is_asymmetric: bool) -> Result<(Factor, Term)> {
    let mut sizes = x.sizes().to_vec();
    let shared = sizes.iter_mut().rev().take(shared_axes);
    let length: usize = shared.map(|size| std::mem::replace(size, 1)).product();
    let mut values = x.to_vec::<f32>();
    let round_part = |part: &mut [f32]| {
        let low = part.iter().copied().fold(0.0, f32::min);
        let high = part.iter().copied().fold(0.0, f32::max);
        let (scale, steps_per_unit, zero) = match high.max(-low) {
            0.0 => (1.0, 1.0, 0.0),
            _ if is_asymmetric => {
                let scale = (f64::from(high) - f64::from(low)) / 255.0;
                let zero = (-128.0 - f64::from(low) / scale).round();
                (scale as f32, (scale as f32).recip(), zero as f32)
            }
            magnitude => (magnitude / 127.0, 127.0 / magnitude, 0.0),
        };
        for value in part {
            *value = f32::from((zero + (*value * steps_per_unit).round()) as i8) - zero;
        }
        scale
    };
    let scales = values.chunks_mut(length).map(round_part).collect();
    let stored = Tensor::from_values(F32, x.sizes(), values)?.into();
    Ok((Factor { stored, zero: 0, reach: 255 }, Tensor::from_values(F32, &sizes, scales)?.into()))
}
