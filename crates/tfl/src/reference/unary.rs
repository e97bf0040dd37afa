//! Functions of one element, and changes of scale. Tables are filled by the C library's functions
//! where Rust has them, as LiteRT's are.

use std::f32::consts::FRAC_1_SQRT_2;
use std::f64::consts::FRAC_2_PI;

use tensorkiln_ir::tensor::DType::{F32, I16};
use tensorkiln_ir::tensor::{Result, Tensor, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized, tensor_of};
use super::fixed_point::{Fixed16, shift_right};
use super::multiplier::{Multiplier, truncate};
use super::tables::{self, tabulated};
use crate::builtin::Opcode;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Tensor>> {
    if call.code == Opcode::Quantize {
        return quantize(call);
    }
    let (x, result) = call.input_and_result()?;
    let ratio = Multiplier::new(x.encoding.ratio_to(result));
    let clamped = |low: f32, high: f32| rescale(&x, ratio, result.between(low, high));
    Some(match call.code {
        Opcode::Relu => clamped(0.0, f32::INFINITY),
        Opcode::Relu6 => clamped(0.0, 6.0),
        Opcode::ReluN1To1 => clamped(-1.0, 1.0),
        Opcode::Relu0To1 => clamped(0.0, 1.0),
        Opcode::Abs => x.map(result.dtype, |steps| result.store(ratio.times(steps.abs()))),
        Opcode::LeakyRelu => leaky_relu(&x, ratio, call.attr("alpha")?, result),
        Opcode::HardSwish if result.dtype != I16 => hard_swish(&x, result),
        Opcode::Logistic if result.dtype == I16 => tables::logistic(&x),
        Opcode::Logistic => tabulated(&x, result, |x| 1.0 / (1.0 + (-x).exp())),
        Opcode::Tanh if result.dtype == I16 => tables::tanh(&x),
        Opcode::Tanh => tabulated(&x, result, f32::tanh),
        Opcode::Elu => tabulated(&x, result, |x| if x < 0.0 { x.exp_m1() } else { x }),
        Opcode::Gelu if call.attr("approximate") == Some(true) => {
            tabulated(&x, result, gelu_by_tanh)
        }
        Opcode::Gelu => tabulated(&x, result, |x| 0.5 * x * libm::erfcf(x * -FRAC_1_SQRT_2)),
        Opcode::Exp => tabulated(&x, result, f32::exp),
        Opcode::Log => {
            let least = result.number(result.least - result.zero);
            tabulated(&x, result, |x| if x > 0.0 { x.ln() } else { least })
        }
        Opcode::Sqrt => sqrt(&x, result),
        Opcode::Rsqrt => rsqrt(&x, result),
        _ => return None,
    })
}

fn gelu_by_tanh(x: f32) -> f32 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() as f32 * (x + 0.044715 * x * x * x)).tanh())
}

fn quantize(call: &Call<'_>) -> Option<Result<Tensor>> {
    if let Some(x) = call.quantized(0) {
        let result = call.result()?;
        let ratio = Multiplier::new(x.encoding.ratio_to(result));
        return Some(rescale(&x, ratio, result));
    }
    let x = call.tensor(0).filter(|x| x.dtype() == F32)?;
    let uniform = call.result_type()?.quantization()?;
    let encodings = uniform.mappings.iter().map(|mapping| Encoding::new(uniform.storage, mapping));
    let encodings: Vec<_> = encodings.collect::<Option<_>>()?;
    let run = match uniform.axis.map(|axis| x.sizes().get(axis..)) {
        None => x.len(),
        Some(Some([size, inner @ ..])) if *size == encodings.len() => inner.iter().product(),
        _ => return None,
    };
    let numbers = x.to_vec();
    let runs = numbers.chunks(run).zip(encodings.iter().cycle());
    let stored = runs.flat_map(|(run, encoding)| run.iter().map(|&x| encoding.quantize(x)));
    Some(tensor_of(uniform.storage.dtype(), x.sizes(), stored))
}

fn rescale(x: &Quantized, ratio: Multiplier, result: Encoding) -> Result<Tensor> {
    x.map(result.dtype, |steps| result.store(ratio.times(steps)))
}

fn leaky_relu(x: &Quantized, ratio: Multiplier, alpha: f32, result: Encoding) -> Result<Tensor> {
    let slope = Multiplier::new(x.encoding.ratio_to(result) * f64::from(alpha.abs()));
    x.map(result.dtype, |steps| {
        result.store(match steps {
            0.. => ratio.times(steps),
            _ if alpha < 0.0 => slope.times(steps).wrapping_neg(),
            _ => slope.times(steps),
        })
    })
}

/// All in 16 bits: the input times a gate, which rises from 0 to 1 between -3 and 3.
fn hard_swish(x: &Quantized, result: Encoding) -> Result<Tensor> {
    let fine_scale = x.encoding.scale / 128.0;
    let to_result = Multiplier::new(fine_scale / result.scale);
    let to_thirds = Multiplier::new(fine_scale / (3.0 / 32768.0));
    ensure!(to_result.exponent <= 0, "LiteRT needs a result's scale above 1/128 of the input's");
    x.map(result.dtype, |steps| {
        let fine = Fixed16::new(steps << 7);
        let early_shift = (to_thirds.exponent - 1).max(0);
        let thirds = fine.shifted(early_shift) * Fixed16::new(to_thirds.short_fraction());
        let gate = (thirds.shifted(to_thirds.exponent - early_shift).raw() + (1 << 15)) >> 1;
        let scaled = fine * Fixed16::new(to_result.short_fraction());
        result.store(shift_right(gate * scaled.raw() / (1 << 15), -to_result.exponent))
    })
}

fn check_radicands(x: &Quantized) -> Result<()> {
    ensure!(x.steps().all(|steps| steps >= 0), "LiteRT's kernel fails on a negative number");
    Ok(())
}

/// The kernel rounds down.
fn sqrt(x: &Quantized, result: Encoding) -> Result<Tensor> {
    check_radicands(x)?;
    x.map(result.dtype, |steps| {
        result.store(truncate(x.encoding.number(steps).sqrt() / result.scale))
    })
}

fn rsqrt(x: &Quantized, result: Encoding) -> Result<Tensor> {
    const FRACTION_BITS: i32 = 20;
    check_radicands(x)?;
    if result.dtype == I16 {
        let greatest = result.number(result.greatest);
        return tabulated(x, result, |x| if x > 0.0 { x.sqrt().recip() } else { greatest });
    }
    let ratio =
        Multiplier::new((f64::from(x.encoding.scale).sqrt() * f64::from(result.scale)).recip());
    x.map(result.dtype, |steps| {
        let root = Multiplier::reciprocal_root(steps).shifted(FRACTION_BITS).times(1);
        match steps {
            0 => result.greatest,
            _ => result.store(ratio.shifted(-FRACTION_BITS).times(root)),
        }
    })
}
