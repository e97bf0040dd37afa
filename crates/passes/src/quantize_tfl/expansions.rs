//! Decomposes the ops that have no integer kernel into ops that have one.

use tensorkiln_quantize::RangeOf;

use tensorkiln_tfl::target::ethos_u::falls_back_to_cpu;

use super::Rule;

use super::prelude::*;

pub(super) const RULES: &[Rule] = &[&expand];

/// `2 * sqrt(2 / π)`.
const GELU_SLOPE: f64 = 1.595_769;
/// Beyond this, the gate of a GELU is as good as 0 or 1.
const GELU_REACH: f64 = 4.0;

/// Decomposes a float op that lacks an integer kernel: `square(x)` becomes `x * x`, for example.
fn expand(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let root = rw.root();
    let bits = scheme.activation_bits().matched()?;
    let lacks_kernel =
        tfl::target::integer_kernel(rw, root, bits).is_err() || falls_back_to_cpu(rw, root, bits);
    require!(lacks_kernel && rw.ty(rw.output()).dtype() == Some(DType::F32));
    let operands = rw.operands(root).to_vec();
    let code = Opcode::of(rw, root).matched()?;
    let x = *operands.first().matched()?;
    let times = |rw: &mut Rewriter, x, factor| {
        build::scalar(rw, x, factor).and_then(|rhs| rw.add(tfl::Mul::of(x, rhs)))
    };
    let clamp = |rw: &mut Rewriter, low, high| {
        let low = build::scalar(rw, x, low)?;
        let high = build::scalar(rw, x, high)?;
        let lhs = rw.add(tfl::Maximum { lhs: x, rhs: low })?;
        finish(rw, tfl::Minimum { lhs, rhs: high })
    };
    match code {
        Opcode::Square => finish(rw, tfl::Mul::of(x, x)),
        Opcode::Neg => times(rw, x, -1.0),
        Opcode::ZerosLike => times(rw, x, 0.0),
        Opcode::ReluN1To1 => clamp(rw, -1.0, 1.0),
        Opcode::Relu0To1 => clamp(rw, 0.0, 1.0),
        Opcode::AddN => {
            operands[1..].iter().try_fold(x, |sum, &next| finish(rw, tfl::Add::of(sum, next)))
        }
        Opcode::SquaredDifference => {
            let difference = finish(rw, tfl::Sub::of(x, operands[1]))?;
            finish(rw, tfl::Mul::of(difference, difference))
        }
        Opcode::Pow => {
            let exponent = number(rw, operands[1])
                .filter(|power| [2.0, 3.0, 4.0].contains(power))
                .matched()?;
            require!(rw.ty(x) == rw.ty(rw.output()));
            (1..exponent as u8).try_fold(x, |power, _| finish(rw, tfl::Mul::of(power, x)))
        }
        // A target may have spelled a mean out, after the pass that makes such quotients products.
        Opcode::Div => {
            let tfl::Div { lhs, rhs, activation } = rw.get(root).matched()?;
            let factor =
                number(rw, rhs).map(f64::recip).filter(|&factor| (factor as f32).is_normal());
            require!(rw.ty(lhs) == rw.ty(rw.output()));
            let rhs = build::scalar(rw, lhs, factor.matched()?)?;
            finish(rw, tfl::Mul { lhs, rhs, activation })
        }
        Opcode::HardSwish => {
            let rhs = build::scalar(rw, x, 3.0)?;
            let gate = finish(rw, tfl::Add { lhs: x, rhs, activation: Activation::Relu6 })?;
            let gate = times(rw, gate, 1.0 / 6.0)?;
            finish(rw, tfl::Mul::of(x, gate))
        }
        // Squares are taken once the greatest element is 1. An error in that factor cancels.
        Opcode::L2Normalization => {
            let axes = build::ints(rw, [-1])?;
            let magnitudes = finish(rw, tfl::Abs { x })?;
            let greatest = rw.add(tfl::ReduceMax { input: magnitudes, axes, keep_dims: true })?;
            let least = build::scalar(rw, x, 1e-6)?;
            let greatest = rw.add(tfl::Maximum { lhs: greatest, rhs: least })?;
            let root = rw.add(tfl::Rsqrt { x: greatest })?;
            let reciprocal = rw.add(tfl::Mul::of(root, root))?;
            let scaled = finish(rw, tfl::Mul::of(x, reciprocal))?;
            let squares = finish(rw, tfl::Mul::of(scaled, scaled))?;
            let sum = rw.add(tfl::Sum { input: squares, axes, keep_dims: true })?;
            let sum = rw.add(tfl::Maximum { lhs: sum, rhs: least })?;
            let factor = rw.add(tfl::Rsqrt { x: sum })?;
            finish(rw, tfl::Mul::of(scaled, factor))
        }
        Opcode::Prelu => {
            let zero = build::scalar(rw, x, 0.0)?;
            let below = rw.add(tfl::Minimum { lhs: x, rhs: zero })?;
            let below = finish(rw, tfl::Mul::of(below, operands[1]))?;
            let above = rw.add(tfl::Maximum { lhs: x, rhs: zero })?;
            finish(rw, tfl::Add::of(above, below))
        }
        // The approximations of Hendrycks and Gimpel (2016). The first is as good as 8 bits are.
        Opcode::Gelu => {
            let logit = if bits == 8 {
                times(rw, x, 1.702)?
            } else {
                // The cubic is cut off by an activation, since an old TFLite Micro has no extrema in 16 bits.
                let shrunk = tfl::Mul::of(x, build::scalar(rw, x, 1.0 / GELU_REACH)?);
                let near = rw.add(tfl::Mul { activation: tfl::Activation::ReluN1To1, ..shrunk })?;
                let square = finish(rw, tfl::Mul::of(near, near))?;
                let growth = times(rw, square, 0.044715 * GELU_SLOPE * GELU_REACH.powi(3))?;
                let slope = build::scalar(rw, x, GELU_SLOPE * GELU_REACH)?;
                let slope = finish(rw, tfl::Add::of(growth, slope))?;
                finish(rw, tfl::Mul::of(near, slope))?
            };
            let gate = finish(rw, tfl::Logistic { x: logit })?;
            finish(rw, tfl::Mul::of(x, gate))
        }
        Opcode::Elu => {
            let zero = build::scalar(rw, x, 0.0)?;
            let one = build::scalar(rw, x, -1.0)?;
            let below = finish(rw, tfl::Minimum { lhs: x, rhs: zero })?;
            let above = finish(rw, tfl::Relu { x })?;
            let curve = finish(rw, tfl::Exp { x: below })?;
            let curve = finish(rw, tfl::Add::of(curve, one))?;
            finish(rw, tfl::Add::of(above, curve))
        }
        _ => Err(Declined::NO_MATCH),
    }
}

/// `cast(x)` becomes `cast(narrow(clamp(x)))`. Integers that were small in calibration, such as those of a mask, are
/// their own quantized form.
pub(super) fn cast_small_integers(rw: &mut Rewriter, scheme: Scheme, range: RangeOf) -> Replaced {
    let tfl::Cast { input } = integer_root(rw, scheme)?;
    let bits = scheme.activation_bits().matched()?;
    let limit = f64::from((1 << (bits - 1)) - 1);
    let seen = range(rw, rw.output()).matched()?;
    require!(matches!(rw.ty(input).dtype(), Some(DType::I32 | DType::I64 | DType::U8)));
    require!(f64::from(seen.high.max(-seen.low)) <= limit);
    let wide = if rw.ty(input).dtype() == Some(DType::U8) {
        build::cast(rw, input, DType::I32)?
    } else {
        input
    };
    let low = build::scalar(rw, wide, -limit)?;
    let high = build::scalar(rw, wide, limit)?;
    let lhs = rw.add(tfl::Maximum { lhs: wide, rhs: low })?;
    let clamped = rw.add(tfl::Minimum { lhs, rhs: high })?;
    let input = build::cast(rw, clamped, if bits == 8 { DType::I8 } else { DType::I16 })?;
    finish(rw, tfl::Cast { input })
}
