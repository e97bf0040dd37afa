//! Batch normalization.

use super::prelude::*;

pub(super) const OPS: OpList = ops![BatchNormInference, BatchNormTraining, BatchNormGrad];

/// A tensor with one axis of features.
struct Batch<'a> {
    x: &'a Term,
    axis: usize,
    epsilon: f32,
}

impl<'a> Batch<'a> {
    fn new(x: &'a Term, axis: i64, epsilon: f32) -> Result<Self> {
        Ok(Self { x, axis: axis_of(x, axis)?, epsilon })
    }

    /// A vector with an element per feature, shaped to broadcast.
    fn spread(&self, vector: &Term) -> Result<Term> {
        vector
            .with_shape(&Shape::new([self.x.dims()?[self.axis]]))?
            .spread(&[self.axis], self.x.rank()?)
    }

    fn others(&self) -> Result<Vec<usize>> {
        Ok((0..self.x.rank()?).filter(|&axis| axis != self.axis).collect())
    }

    fn inverse_deviation(&self, variance: &Term) -> Result<Term> {
        self.spread(&variance.offset(self.epsilon.into())?.unary(Unary::Rsqrt)?)
    }

    fn normalize(&self, [scale, offset, mean, variance]: [&Term; 4]) -> Result<Term> {
        let factor = self.inverse_deviation(variance)?.mul(&self.spread(scale)?)?;
        self.x.sub(&self.spread(mean)?)?.mul(&factor)?.add(&self.spread(offset)?)
    }
}

/// Normalizes each feature by a given mean and variance.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.batch_norm_inference", pure, implements(Semantics), with = Takes::FLOATS)]
pub struct BatchNormInference {
    /// The input.
    pub operand: Value,
    /// A factor per feature.
    pub scale: Value,
    /// A number to add per feature.
    pub offset: Value,
    /// The mean of each feature.
    pub mean: Value,
    /// The variance of each feature.
    pub variance: Value,
    /// Added to the variance.
    pub epsilon: f32,
    /// The axis of the features.
    pub feature_index: i64,
}

impl Semantics for BatchNormInference {
    fn define(&self, m: &Math) -> Result<Terms> {
        let parameters = [self.scale, self.offset, self.mean, self.variance].map(|value| &m[value]);
        Ok(Batch::new(&m[self.operand], self.feature_index, self.epsilon)?
            .normalize(parameters)?
            .into())
    }
}

/// Normalizes each feature by its own mean and variance, and gives those too.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.batch_norm_training", results = 3, pure, implements(Semantics), with = Takes::FLOATS)]
pub struct BatchNormTraining {
    /// The input.
    pub operand: Value,
    /// A factor per feature.
    pub scale: Value,
    /// A number to add per feature.
    pub offset: Value,
    /// Added to the variance.
    pub epsilon: f32,
    /// The axis of the features.
    pub feature_index: i64,
}

impl Semantics for BatchNormTraining {
    fn define(&self, m: &Math) -> Result<Terms> {
        let batch = Batch::new(&m[self.operand], self.feature_index, self.epsilon)?;
        let mean = batch.x.mean(&batch.others()?, false)?;
        let variance =
            batch.x.sub(&batch.spread(&mean)?)?.square()?.mean(&batch.others()?, false)?;
        Ok(vec![
            batch.normalize([&m[self.scale], &m[self.offset], &mean, &variance])?,
            mean,
            variance,
        ]
        .into())
    }
}

/// The gradients of a [`BatchNormTraining`] for its three operands.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.batch_norm_grad", results = 3, pure, implements(Semantics), with = Takes::FLOATS)]
pub struct BatchNormGrad {
    /// The input.
    pub operand: Value,
    /// A factor per feature.
    pub scale: Value,
    /// The mean of each feature.
    pub mean: Value,
    /// The variance of each feature.
    pub variance: Value,
    /// The gradient for the normalized tensor.
    pub grad_output: Value,
    /// Added to the variance.
    pub epsilon: f32,
    /// The axis of the features.
    pub feature_index: i64,
}

impl Semantics for BatchNormGrad {
    fn define(&self, m: &Math) -> Result<Terms> {
        let batch = Batch::new(&m[self.operand], self.feature_index, self.epsilon)?;
        let axes = batch.others()?;
        let grad = m[self.grad_output].with_shape(batch.x.shape())?;
        let inverse = batch.inverse_deviation(&m[self.variance])?;
        let normal = batch.x.sub(&batch.spread(&m[self.mean])?)?.mul(&inverse)?;
        let weighted = grad.mul(&normal)?;
        let residual =
            grad.sub(&grad.mean(&axes, true)?)?.sub(&normal.mul(&weighted.mean(&axes, true)?)?)?;
        let for_operand = residual.mul(&inverse.mul(&batch.spread(&m[self.scale])?)?)?;
        let sum = |x: &Term| x.reduce(Binary::Add, &axes, false);
        Ok(vec![for_operand, sum(&weighted)?, sum(&grad)?].into())
    }
}
