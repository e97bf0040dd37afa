//! The fused steps of optimizers. Each is a pure op on the values of variables, of which TensorFlow has only the
//! form that updates them in place.

use tensorkiln_ir::OpDef;
use tensorkiln_ir::tensor::Unary;

use super::prelude::*;

/// `average` moved towards `sample`, keeping the share `decay` of itself.
fn moving_average(average: &Term, sample: &Term, decay: &Term) -> Result<Term> {
    average.add(&sample.sub(average)?.mul(&decay.literal(1.0).sub(decay)?)?)
}

/// The learning rate with Adam's correction for the bias of its averages.
fn unbiased_rate(lr: &Term, beta1_power: &Term, beta2_power: &Term) -> Result<Term> {
    let one = lr.literal(1.0);
    lr.mul(&one.sub(beta2_power)?.unary(Unary::Sqrt)?)?.div(&one.sub(beta1_power)?)
}

/// `var - rate * direction / (sqrt(squares) + epsilon)`.
fn descend_scaled(var: &Term, [rate, direction, squares, epsilon]: [&Term; 4]) -> Result<Term> {
    var.sub(&direction.mul(rate)?.div(&squares.unary(Unary::Sqrt)?.add(epsilon)?)?)
}

formulas! { FORMULAS, "tf.", math;
    /// Plain gradient descent.
    GradientDescentStep "_GradientDescentStep"(var, alpha, delta) = var.sub(&delta.mul(alpha)?);
    /// Momentum that accumulates gradients.
    #[op(results = 2)]
    MomentumStep "_MomentumStep"(var, accum, lr, grad, momentum) { #[op(default)] use_nesterov: bool } = {
        let accum = accum.mul(momentum)?.add(grad)?;
        let direction = if use_nesterov { accum.mul(momentum)?.add(grad)? } else { accum.clone() };
        Ok(vec![var.sub(&direction.mul(lr)?)?, accum])
    };
    /// Momentum that accumulates steps.
    #[op(results = 2)]
    KerasMomentumStep "_KerasMomentumStep"(var, accum, lr, grad, momentum) { #[op(default)] use_nesterov: bool } = {
        let descent = grad.mul(lr)?;
        let accum = accum.mul(momentum)?.sub(&descent)?;
        let step = if use_nesterov { accum.mul(momentum)?.sub(&descent)? } else { accum.clone() };
        Ok(vec![var.add(&step)?, accum])
    };
    /// Adam (Kingma and Ba, 2015).
    #[op(results = 3)]
    AdamStep "_AdamStep"(var, m, v, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad) {
        #[op(default)] use_nesterov: bool,
    } = {
        let m = moving_average(m, grad, beta1)?;
        let v = moving_average(v, &grad.square()?, beta2)?;
        let direction = if use_nesterov { moving_average(&m, grad, beta1)? } else { m.clone() };
        let rate = unbiased_rate(lr, beta1_power, beta2_power)?;
        Ok(vec![descend_scaled(var, [&rate, &direction, &v, epsilon])?, m, v])
    };
    /// Adam that divides by the greatest average of squares so far.
    #[op(results = 4)]
    AmsgradStep "_AmsgradStep"(var, m, v, vhat, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad) = {
        let m = moving_average(m, grad, beta1)?;
        let v = moving_average(v, &grad.square()?, beta2)?;
        let vhat = vhat.max(&v)?;
        let rate = unbiased_rate(lr, beta1_power, beta2_power)?;
        Ok(vec![descend_scaled(var, [&rate, &m, &vhat, epsilon])?, m, v, vhat])
    };
    /// Adagrad.
    #[op(results = 2)]
    AdagradStep "_AdagradStep"(var, accum, lr, epsilon, grad) { #[op(default = true)] update_slots: bool } = {
        let accum = if update_slots { accum.add(&grad.square()?)? } else { accum.clone() };
        Ok(vec![descend_scaled(var, [lr, grad, &accum, epsilon])?, accum])
    };
    /// RMSProp with momentum.
    #[op(results = 3)]
    RmsPropStep "_RMSPropStep"(var, ms, mom, lr, rho, momentum, epsilon, grad) = {
        let ms = moving_average(ms, &grad.square()?, rho)?;
        let mom = mom.mul(momentum)?.add(&grad.mul(lr)?.div(&ms.add(epsilon)?.unary(Unary::Sqrt)?)?)?;
        Ok(vec![var.sub(&mom)?, ms, mom])
    };
}

/// The op applies a pure op to the values of the variables that lead its operands, and stores a result in each.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Optimizer {
    /// The pure op.
    pub step: fn() -> &'static OpDef,
    /// For a sparse form, the position of the operand that names the rows to update. The pure op lacks it.
    pub indices: Option<usize>,
}

macro_rules! optimizers {
    ($($name:ident($($operand:ident),*) = $step:ident, $indices:expr;)*) => {
        pub(super) const OPS: OpList = ops![$($name),*];
        $(
            #[doc = concat!("[`", stringify!($step), "`] on variables.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("tf.", stringify!($name)), results = 0, with = Effect::Writes)]
            #[op(with = Optimizer { step: $step::def, indices: $indices })]
            pub struct $name {
                $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)*
            }
        )*
    };
}

optimizers! {
    ResourceApplyGradientDescent(var, alpha, delta) = GradientDescentStep, None;
    ResourceApplyMomentum(var, accum, lr, grad, momentum) = MomentumStep, None;
    ResourceApplyKerasMomentum(var, accum, lr, grad, momentum) = KerasMomentumStep, None;
    ResourceApplyAdam(var, m, v, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad) = AdamStep, None;
    ResourceApplyAdamWithAmsgrad(var, m, v, vhat, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad) =
        AmsgradStep, None;
    ResourceApplyAdagradV2(var, accum, lr, epsilon, grad) = AdagradStep, None;
    ResourceApplyRMSProp(var, ms, mom, lr, rho, momentum, epsilon, grad) = RmsPropStep, None;
    ResourceSparseApplyMomentum(var, accum, lr, grad, indices, momentum) = MomentumStep, Some(4);
    ResourceSparseApplyKerasMomentum(var, accum, lr, grad, indices, momentum) = KerasMomentumStep, Some(4);
    ResourceSparseApplyAdagradV2(var, accum, lr, epsilon, grad, indices) = AdagradStep, Some(5);
    ResourceSparseApplyRMSProp(var, ms, mom, lr, rho, momentum, epsilon, grad, indices) = RmsPropStep, Some(8);
}
