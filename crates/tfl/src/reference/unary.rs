//! Functions of one element, and changes of scale. Tables are filled by the C library's functions
//! where Rust has them, as LiteRT's are.

use std::f32::consts::FRAC_1_SQRT_2;
use std::f64::consts::FRAC_2_PI;

use tensorkiln_ir::tensor::DType::{F32, I16};
use tensorkiln_ir::tensor::primitive::Requantize;
use tensorkiln_ir::tensor::{Result, Term, Unary, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::fixed_point::{Fixed16, shift_right};
use super::formula::Formula;
use super::multiplier::{Multiplier, Multipliers, store, truncate};
use super::tables::{self, tabulated};
use crate::builtin::Opcode;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Term>> {
    let (x, result) = call.input_and_result()?;
    let ratio = Multiplier::new(x.encoding.ratio_to(result));
    let clamped = |low: f32, high: f32| x.rescaled(result.between(low, high)).0;
    Some(match call.code {
        Opcode::Relu => clamped(0.0, f32::INFINITY),
        Opcode::Relu6 => clamped(0.0, 6.0),
        Opcode::ReluN1To1 => clamped(-1.0, 1.0),
        Opcode::Relu0To1 => clamped(0.0, 1.0),
        Opcode::Abs => ratio.times(&x.steps().abs(), result).0,
        Opcode::LeakyRelu => leaky_relu(&x, call.attr("alpha")?, result).0,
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
        Opcode::Sqrt => checked_root(&x, sqrt(&x, result)),
        Opcode::Rsqrt => checked_root(&x, rsqrt(&x, result)),
        _ => return None,
    })
}

fn gelu_by_tanh(x: f32) -> f32 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() as f32 * (x + 0.044715 * x * x * x)).tanh())
}

fn leaky_relu(x: &Quantized, alpha: f32, result: Encoding) -> Formula {
    let slope = Multiplier::new(x.encoding.ratio_to(result) * f64::from(alpha.abs()));
    x.map(|x| {
        let below = match alpha < 0.0 {
            true => store(&-&slope.times(&x.steps(), Requantize::PLAIN), result),
            false => slope.times(&x.steps(), result),
        };
        x.rescaled(result).unless(&x.is_negative(), below)
    })
}

/// All in 16 bits: the input times a gate, which rises from 0 to 1 between -3 and 3.
fn hard_swish(x: &Quantized, result: Encoding) -> Result<Term> {
    let fine_scale = x.encoding.scale / 128.0;
    let to_result = Multiplier::new(fine_scale / result.scale);
    let to_thirds = Multiplier::new(fine_scale / (3.0 / 32768.0));
    ensure!(to_result.exponent <= 0, "LiteRT needs a result's scale above 1/128 of the input's");
    let formula = |x: &Quantized| {
        let fine = Fixed16::new(x.steps() << 7);
        let early_shift = (to_thirds.exponent - 1).max(0);
        let thirds = fine.shifted(early_shift) * Fixed16::new(to_thirds.short_fraction());
        let gate = (thirds.shifted(to_thirds.exponent - early_shift).raw() + (1 << 15)) >> 1;
        let scaled = fine * Fixed16::new(to_result.short_fraction());
        store(&shift_right(&(gate * scaled.raw() / (1 << 15)), -to_result.exponent), result)
    };
    x.map(formula).0
}

fn checked_root(x: &Quantized, root: Result<Term>) -> Result<Term> {
    // Such an encoding has no negative numbers.
    if x.encoding.zero == x.encoding.least {
        return root;
    }
    Formula(root).failing_on(&x.is_negative(), "LiteRT's kernel fails on a negative number")
}

/// The kernel computes in floats, and rounds down.
fn sqrt(x: &Quantized, result: Encoding) -> Result<Term> {
    let formula = |x: &Quantized| {
        let numbers = x.steps().max(0).to(F32) * f64::from(x.encoding.scale);
        store(&truncate(&(numbers.unary(Unary::Sqrt) / f64::from(result.scale))), result)
    };
    x.map(formula).0
}

fn rsqrt(x: &Quantized, result: Encoding) -> Result<Term> {
    const FRACTION_BITS: i32 = 20;
    if result.dtype == I16 {
        let greatest = result.number(result.greatest);
        return tabulated(x, result, |x| if x > 0.0 { x.sqrt().recip() } else { greatest });
    }
    let ratio =
        Multiplier::new((f64::from(x.encoding.scale).sqrt() * f64::from(result.scale)).recip());
    let formula = |x: &Quantized| {
        let steps = x.steps();
        let reciprocal = Multipliers::reciprocal_root(&steps).shifted(FRACTION_BITS);
        let root = reciprocal.times(&1.into(), Requantize::PLAIN);
        let stored = ratio.shifted(-FRACTION_BITS).times(&root, result);
        stored.unless(&steps.is_below(1), result.greatest)
    };
    x.map(formula).0
}
