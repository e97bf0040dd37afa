//! The gradients of activations, of a bias and of batch normalization.

use tensorkiln_ir::layout::Relayout;
use tensorkiln_ir::tensor::{Dim, Shape, Unary};
use tensorkiln_ir::{InferTypes, Ir, Type};

use super::normalization::{count_along, other_axes, per_channel};
use super::prelude::*;
use super::{DataFormat, SELU_ALPHA, SELU_SCALE};

pub(super) const OPS: OpList = ops![FusedBatchNormGradV3];

/// The last two outputs are empty, and their names vary with the version of the op.
macro_rules! batch_norm_gradients {
    ($($reserved:literal),*) => {{
        const STATISTIC: Element = Element::AttrOr("U", DType::F32);
        Outputs(&[
            Output::named("x_backprop"),
            Output::named("scale_backprop").of(STATISTIC),
            Output::named("offset_backprop").of(STATISTIC),
            $(Output::named($reserved).of(STATISTIC)),*
        ])
    }};
}

formulas! { FORMULAS, "tf.", m;
    /// Passes `gradients` where `features` are positive.
    ReluGrad(gradients, features) = gradients.masked(&features.is_above(0.0)?);
    /// Passes `gradients` where `features` lie strictly between 0 and 6.
    Relu6Grad(gradients, features) = gradients.masked(&features.is_above(0.0)?)?.masked(&features.is_below(6.0)?);
    /// Scales `gradients` by `alpha` where `features` are not positive.
    LeakyReluGrad(gradients, features) { #[op(default = 0.2)] alpha: f32 } =
        features.is_above(0.0)?.select(gradients, &gradients.scale(alpha.into())?);
    /// The gradient of [`Elu`](super::Elu), from its result.
    EluGrad(gradients, outputs) =
        outputs.is_below(0.0)?.select(&gradients.mul(&outputs.offset(1.0)?)?, gradients);
    /// The gradient of [`Selu`](super::Selu), from its result.
    SeluGrad(gradients, outputs) = {
        let below_zero = gradients.mul(&outputs.offset(SELU_SCALE * SELU_ALPHA)?)?;
        outputs.is_below(0.0)?.select(&below_zero, &gradients.scale(SELU_SCALE)?)
    };
    /// The gradient of [`Softplus`](super::Softplus).
    SoftplusGrad(gradients, features) = gradients.mul(&features.unary(Unary::Logistic)?);
    /// The gradient of [`Softsign`](super::Softsign).
    SoftsignGrad(gradients, features) = gradients.div(&features.unary(Unary::Abs)?.offset(1.0)?.square()?);
    /// The gradient of [`Sigmoid`](super::Sigmoid), from its result.
    SigmoidGrad(y, dy) = dy.mul(&y.mul(&y.literal(1.0).sub(y)?)?.conjugate()?);
    /// The gradient of [`Tanh`](super::Tanh), from its result.
    TanhGrad(y, dy) = dy.mul(&y.literal(1.0).sub(&y.square()?)?.conjugate()?);
    /// The gradient of [`Sqrt`](super::Sqrt), from its result.
    SqrtGrad(y, dy) = dy.scale(0.5)?.div(&y.conjugate()?);
    /// The gradient of [`Rsqrt`](super::Rsqrt), from its result.
    RsqrtGrad(y, dy) = dy.scale(-0.5)?.mul(&y.square()?.mul(y)?.conjugate()?);
    /// The gradient of [`Reciprocal`](super::Reciprocal), from its result.
    ReciprocalGrad(y, dy) = dy.scale(-1.0)?.mul(&y.square()?.conjugate()?);
    /// The gradient of [`BiasAdd`](super::BiasAdd) for its bias.
    BiasAddGrad(out_backprop) { #[op(default = DataFormat::Nhwc)] data_format: DataFormat } =
        out_backprop.sum(&other_axes(out_backprop, data_format)?, false);
    /// The gradients of [`FusedBatchNormV2`](super::FusedBatchNormV2) for its input, scale and offset.
    #[op(results = 5, with = batch_norm_gradients!("reserve_space_3", "reserve_space_4"))]
    FusedBatchNormGradV2(y_backprop, x, scale, mean, variance) {
        #[op(default = 0.0001)] epsilon: f32,
        #[op(default = DataFormat::Nhwc)] data_format: DataFormat,
        #[op(default = true)] is_training: bool,
    } = batch_norm_gradients([y_backprop, x, scale, mean, variance], is_training, epsilon, data_format);
}

const BATCH_NORM_GRADIENTS: Outputs = batch_norm_gradients!("reserve_space_4", "reserve_space_5");

/// The mean and the variance are those that the forward op used. In training they depend on `x`.
fn batch_norm_gradients(
    [y_backprop, input, scale, mean, variance]: [&Term; 5],
    is_training: bool,
    epsilon: f32,
    format: DataFormat,
) -> Result<Vec<Term>> {
    let x = input.convert(scale.dtype())?;
    let mut gradient = y_backprop.convert(scale.dtype())?.with_shape(x.shape())?;
    let spread = |vector: &Term| per_channel(vector, &x, format);
    let others = other_axes(&x, format)?;
    let inverse = variance.offset(epsilon.into())?.unary(Unary::Rsqrt)?;
    let centered = x.sub(&spread(mean)?)?;
    let for_offset = gradient.sum(&others, false)?;
    let for_scale = gradient.mul(&centered)?.sum(&others, false)?.mul(&inverse)?;
    if is_training {
        let count = count_along(&x, &others)?;
        let through_variance = centered.mul(&spread(&for_scale.mul(&inverse)?.div(&count)?)?)?;
        gradient = gradient.sub(&spread(&for_offset.div(&count)?)?)?.sub(&through_variance)?;
    }
    let for_x = gradient.mul(&spread(&scale.mul(&inverse)?)?)?.convert(input.dtype())?;
    let reserved = scale.literal(0.0).broadcast_to(&[Dim::new(0)])?;
    Ok(vec![for_x, for_scale, for_offset, reserved.clone(), reserved])
}

/// The gradients of [`FusedBatchNormV3`](super::FusedBatchNormV3). One of its operands has no value, so it
/// becomes [`FusedBatchNormGradV2`] before it is run or converted.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.FusedBatchNormGradV3", results = 5, pure, implements(InferTypes, Relayout))]
#[op(with = BATCH_NORM_GRADIENTS)]
pub struct FusedBatchNormGradV3 {
    /// The gradient for the normalized tensor.
    pub y_backprop: Value,
    /// The tensor that was normalized.
    pub x: Value,
    /// A factor per feature.
    pub scale: Value,
    /// What the forward op kept.
    pub reserve_spaces: Vec<Value>,
    /// Where the channels are.
    #[op(default = DataFormat::Nhwc)]
    pub data_format: DataFormat,
}

impl InferTypes for FusedBatchNormGradV3 {
    fn infer_types(&self, ir: &Ir) -> Result<Vec<Type>> {
        let scale = ir.ty(self.scale);
        let reserved = Type::tensor(Shape::of(&[0]), scale.element());
        Ok(vec![ir.ty(self.x), scale, scale, reserved, reserved])
    }
}
