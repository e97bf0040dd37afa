//! Activation functions.

use super::prelude::*;

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

operators! { OPS, "aten.", op, m, #[op(pure, elementwise)];
    #[op(with = Role::Exact)] Relu "relu"(x: Num) = x.clamp(0.0, f64::INFINITY);
    #[op(with = Role::Exact)] Relu6 "relu6"(x: Num) = x.clamp(0.0, 6.0);
    Hardtanh "hardtanh"(x: Num) { min_val: Real = Real(-1.0), max_val: Real = Real(1.0) } = x.clamp(min_val.0, max_val.0);
    LeakyRelu "leaky_relu"(x: Num) { negative_slope: Real = Real(0.01) } = x.leaky_relu(&x.literal(negative_slope.0));
    Elu "elu"(x: Num) { alpha: Real = Real(1.0), scale: Real = Real(1.0), input_scale: Real = Real(1.0) } =
        elu(x, alpha.0, scale.0, input_scale.0);
    Selu "selu"(x: Num) = elu(x, SELU_ALPHA, SELU_SCALE, 1.0);
    Celu "celu"(x: Num) { alpha: Real = Real(1.0) } = elu(x, alpha.0, 1.0, alpha.0.recip());
    Gelu "gelu"(x: Num) { approximate: Approximation = Approximation::None } = x.gelu(approximate == Approximation::Tanh);
    Sigmoid "sigmoid"(x: Num) = x.unary(Unary::Logistic);
    Silu "silu"(x: Num) = x.mul(&x.unary(Unary::Logistic)?);
    Mish "mish"(x: Num) = mish(x);
    Softplus "softplus"(x: Num) { beta: Real = Real(1.0), threshold: Real = Real(20.0) } = {
        let beta = Some(x.literal(beta.0));
        let scaled = x.times(&beta)?;
        let inverse = beta.map(|beta| x.literal(1.0).div(&beta)).transpose()?;
        scaled.is_above(threshold.0)?.select(x, &softplus(&scaled)?.times(&inverse)?)
    };
    LogSigmoid "log_sigmoid"(x: Num) = softplus(&x.neg()?)?.neg();
    Hardsigmoid "hardsigmoid"(x: Num) = x.offset(3.0)?.clamp(0.0, 6.0)?.scale(1.0 / 6.0);
    Hardswish "hardswish"(x: Num) = x.hard_swish();
    Hardshrink "hardshrink"(x: Num) { lambd: Real = Real(0.5) } =
        x.abs()?.compare(Comparison::LessEqual, &x.literal(lambd.0))?.select(&x.literal(0.0), x);
    Softshrink "softshrink"(x: Num) { lambd: Real = Real(0.5) } = x.sub(&x.clamp(-lambd.0, lambd.0)?);
    Threshold "threshold"(x: Num, threshold: Num, value: Num) = x.compare(Comparison::LessEqual, threshold)?.select(value, x);
}

operators! { ALONG_AXES, "aten.", op, m, #[op(pure)];
    Prelu "prelu"(x: Num, weight: Num) = x.leaky_relu(&Prelu::slopes(x, weight)?);
    Glu "glu"(x: Num) { dim: i64 = -1 } = {
        let halves = x.split_evenly(dim, 2)?;
        halves[0].mul(&halves[1].unary(Unary::Logistic)?)
    };
    Softmax "softmax"(x: Num) { dim: i64 } = x.along(dim)?.0.softmax(dim)?.ranked_like(x);
    LogSoftmax "log_softmax"(x: Num) { dim: i64 } = x.along(dim)?.0.log_softmax(dim)?.ranked_like(x);
    /// A row that is all `-inf` gives zeros.
    SafeSoftmax "safe_softmax"(x: Num) { dim: i64 } = {
        let is_hidden = x.equals(f64::NEG_INFINITY)?.reduce(Binary::And, &[x.axis(dim)?], true)?;
        is_hidden.select(&x.literal(0.0), &x.softmax(dim)?)
    };
}

impl Prelu {
    /// `weight` in a shape that broadcasts to `x`, whose channels it runs along.
    pub fn slopes(x: &Term, weight: &Term) -> Result<Term> {
        if x.rank()? < 2 { weight.reshape(&[]) } else { weight.flat()?.spread(&[1], x.rank()?) }
    }
}
