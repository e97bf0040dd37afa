//! The gradients of activations and of batch normalization.

use tensorkiln_ir::layout::Relayout;
use tensorkiln_ir::tensor::{Binary, Comparison, Shape, Unary};
use tensorkiln_ir::{InferTypes, Ir, Type};

use super::prelude::*;
use super::{DataFormat, SELU_ALPHA, SELU_SCALE};

pub(super) const OPS: OpList = ops![FusedBatchNormGradV3];

fn is_positive(x: &Term) -> Result<Term> {
    x.compare(Comparison::Greater, &x.literal(0.0))
}

formulas! { FORMULAS, "tf.", m;
    /// Passes `gradients` where `features` are positive.
    ReluGrad(gradients, features) = is_positive(features)?.select(gradients, &gradients.literal(0.0));
    /// Passes `gradients` where `features` lie strictly between 0 and 6.
    Relu6Grad(gradients, features) = {
        let is_within = is_positive(features)?.binary(Binary::And, &features.is_below(6.0)?)?;
        is_within.select(gradients, &gradients.literal(0.0))
    };
    /// Scales `gradients` by `alpha` where `features` are not positive.
    LeakyReluGrad(gradients, features) { #[op(default = 0.2)] alpha: f32 } =
        is_positive(features)?.select(gradients, &gradients.scale(alpha.into())?);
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
}

const BATCH_NORM_GRADIENTS: Outputs = {
    const STATISTIC: Element = Element::AttrOr("U", DType::F32);
    Outputs(&[
        Output::named("x_backprop"),
        Output::named("scale_backprop").of(STATISTIC),
        Output::named("offset_backprop").of(STATISTIC),
        Output::named("reserve_space_4").of(STATISTIC),
        Output::named("reserve_space_5").of(STATISTIC),
    ])
};

/// The gradients of [`FusedBatchNormV3`](super::FusedBatchNormV3). What that reserves for it depends
/// on the device, so only its types are defined.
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
