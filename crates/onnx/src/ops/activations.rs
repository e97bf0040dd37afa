//! Activation functions.

use tensorkiln_ir::tensor::Extreme;

use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure, elementwise)];
    #[op(with = Role::Exact)] Relu(x: Wide) = x.clamp(0.0, f64::INFINITY);
    LeakyRelu(x: Wide) { alpha: f64 = 0.01 } = x.leaky_relu(&x.literal(alpha));
    PRelu(x: Wide, slope: Wide) = x.leaky_relu(slope);
    ThresholdedRelu(x: Wide) { alpha: f64 = 1.0 } = x.is_above(alpha)?.select(x, &x.literal(0.0));
    Elu(x: Wide) { alpha: f64 = 1.0 } = elu(x, alpha, 1.0, 1.0);
    Selu(x: Wide) { alpha: f64 = 1.673_263_192_176_818_8, gamma: f64 = 1.050_701_022_148_132_3 } = elu(x, alpha, gamma, 1.0);
    Celu(x: Wide) { alpha: f64 = 1.0 } = elu(x, alpha, 1.0, alpha.recip());
    Gelu(x: Wide) { approximate: Approximation = Approximation::None } = x.gelu(approximate == Approximation::Tanh);
    Sigmoid(x: Wide) = x.unary(Unary::Logistic);
    Swish(x: Wide) { alpha: f64 = 1.0 } = x.mul(&scaled(x, alpha)?.unary(Unary::Logistic)?);
    HardSigmoid(x: Wide) { alpha: f64 = 0.2, beta: f64 = 0.5 } = match (alpha as f32, beta) {
        // In this form it ends in the activation that a convolution can fuse.
        (sixth, 0.5) if sixth == 1.0 / 6.0 => x.offset(3.0)?.clamp(0.0, 6.0)?.scale(alpha),
        _ => x.scale(alpha)?.offset(beta)?.clamp(0.0, 1.0),
    };
    HardSwish(x: Wide) = x.hard_swish();
    Mish(x: Wide) = mish(x);
    Softplus(x: Wide) = softplus(x);
    Softsign(x: Wide) = x.div(&x.abs()?.offset(1.0)?);
    Shrink(x: Wide) { bias: f64 = 0.0, lambd: f64 = 0.5 } = {
        let x = floats(x)?;
        x.is_below(-lambd)?.select(&x.offset(bias)?, &x.is_above(lambd)?.select(&x.offset(-bias)?, &x.literal(0.0))?)
    };
}

operators! { WHOLE, "onnx.", op, m, #[op(pure)];
    #[op(with = Role::Exact)] Clip(x: Wide, min: Option<Num>, max: Option<Num>) = {
        let raised = min.as_ref().map_or(Ok(x.clone()), |min| x.max(&scalar(min)?))?;
        max.as_ref().map_or(Ok(raised.clone()), |max| raised.min(&scalar(max)?))
    };
    Softmax(x: Wide) { axis: i64 = -1 } = x.softmax(axis);
    LogSoftmax(x: Wide) { axis: i64 = -1 } = x.log_softmax(axis);
    #[op(with = Role::Step)] Hardmax(x: Wide) { axis: i64 = -1 } =
        x.arg_reduce(Extreme::Max, x.axis(axis)?, DType::I32)?.one_hot(x.dim(axis)?, axis, &x.literal(1.0), &x.literal(0.0));
}
