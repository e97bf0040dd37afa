//! Ops that shift or scale along an axis.

use tensorkiln_ir::layout::Relayout;
use tensorkiln_ir::tensor::{Binary, Dim, Shape, Unary};

use super::DataFormat;
use super::prelude::*;

pub(super) const OPS: OpList =
    ops![BiasAdd, FusedBatchNorm, FusedBatchNormV2, FusedBatchNormV3, LRN, Softmax, LogSoftmax];

/// Shapes a vector so that it broadcasts along the channels of `image`.
pub(super) fn per_channel(vector: &Term, image: &Term, format: DataFormat) -> Result<Term> {
    let [channels] = vector.dims_array()?;
    let rank = image.rank()?;
    ensure!(rank > 0, "a scalar has no channels");
    let axis = format.channel_axis(rank);
    let mut dims = vec![Dim::ONE; rank - axis];
    dims[0] = image.dims()?[axis].unify(channels)?;
    vector.reshape(&dims)
}

/// Adds one number per channel.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.BiasAdd", pure, implements(Semantics, Relayout))]
pub struct BiasAdd {
    /// The input.
    pub value: Value,
    /// A vector as long as the channel axis.
    pub bias: Value,
    /// Where the channels are.
    #[op(default = DataFormat::Nhwc)]
    pub data_format: DataFormat,
}

impl Semantics for BiasAdd {
    fn define(&self, m: &Math) -> Result<Terms> {
        let value = &m[self.value];
        Ok(value.add(&per_channel(&m[self.bias], value, self.data_format)?)?.into())
    }
}

const BATCH_NORM_OUTPUTS: &[Output] = {
    const STATISTIC: Element = Element::AttrOr("U", DType::F32);
    &[
        Output::named("y"),
        Output::named("batch_mean").of(STATISTIC),
        Output::named("batch_variance").of(STATISTIC),
        Output::named("reserve_space_1").of(STATISTIC),
        Output::named("reserve_space_2").of(STATISTIC),
        Output::named("reserve_space_3").of(STATISTIC),
    ]
};

macro_rules! batch_norms {
    ($($name:ident: $results:literal),*) => {$(
        /// Normalizes each channel, by the given statistics or in training by the batch's own.
        /// It also gives the next moving mean and variance, and the two that it used, as on a CPU.
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), results = $results, pure)]
        #[op(implements(Semantics, Relayout))]
        #[op(with = Outputs(BATCH_NORM_OUTPUTS.split_at($results).0))]
        pub struct $name {
            /// The input.
            pub x: Value,
            /// A factor per feature.
            pub scale: Value,
            /// A number to add per feature.
            pub offset: Value,
            /// The mean of each feature.
            pub mean: Value,
            /// The variance of each feature.
            pub variance: Value,
            /// Added to the variance.
            #[op(default = 0.0001)]
            pub epsilon: f32,
            /// Where the channels are.
            #[op(default = DataFormat::Nhwc)]
            pub data_format: DataFormat,
            /// Whether the batch's own statistics are used.
            #[op(default = true)]
            pub is_training: bool,
            /// In training, the share of the batch in the next moving statistics.
            #[op(default = 1.0)]
            pub exponential_avg_factor: f32,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let Self { epsilon, data_format, is_training, exponential_avg_factor, .. } = *self;
                let operands = [self.x, self.scale, self.offset, self.mean, self.variance];
                let batch_share = is_training.then_some(exponential_avg_factor);
                let mut results = normalize(operands.map(|operand| &m[operand]), batch_share, epsilon, data_format)?;
                results.resize($results, Term::unknown(m[self.scale].dtype(), Shape::UNRANKED));
                Ok(results.into())
            }
        }
    )*};
}

batch_norms!(FusedBatchNorm: 5, FusedBatchNormV2: 5, FusedBatchNormV3: 6);

/// The axes of `image` but for that of its channels.
pub(super) fn other_axes(image: &Term, format: DataFormat) -> Result<Vec<usize>> {
    let rank = image.rank()?;
    Ok((0..rank).filter(|&axis| axis != format.channel_axis(rank)).collect())
}

/// How many elements a reduction of `x` along `axes` combines, as a scalar of its type.
pub(super) fn count_along(x: &Term, axes: &[usize]) -> Result<Term> {
    let dims = x.dims()?;
    let count = Dim::product(&Vec::from_iter(axes.iter().map(|&axis| dims[axis])));
    Term::of_size(DType::I32, count).convert(x.dtype())
}

/// The first five results of a batch norm. It has a `batch_share` only in training.
fn normalize(
    [input, scale, offset, mean, variance]: [&Term; 5],
    batch_share: Option<f32>,
    epsilon: f32,
    format: DataFormat,
) -> Result<Vec<Term>> {
    let x = input.convert(scale.dtype())?;
    let spread = |vector: &Term| per_channel(vector, &x, format);
    let others = other_axes(&x, format)?;
    let used_mean = if batch_share.is_some() { x.mean(&others, false)? } else { mean.clone() };
    let centered = x.sub(&spread(&used_mean)?)?;
    let used_variance = if batch_share.is_some() {
        centered.square()?.mean(&others, false)?
    } else {
        variance.clone()
    };
    let factor = spread(&used_variance)?
        .offset(epsilon.into())?
        .unary(Unary::Rsqrt)?
        .mul(&spread(scale)?)?;
    let y = centered.mul(&factor)?.add(&spread(offset)?)?.convert(input.dtype())?;
    let mut moving = [used_mean.clone(), used_variance.clone()];
    if let Some(share) = batch_share.map(f64::from) {
        // Bessel's correction.
        let count = count_along(&x, &others)?;
        moving[1] = moving[1].mul(&count.div(&count.offset(-1.0)?.max(&x.literal(1.0))?)?)?;
        for (next, last) in moving.iter_mut().zip([mean, variance]).filter(|_| share != 1.0) {
            *next = last.scale(1.0 - share)?.add(&next.scale(share)?)?;
        }
    }
    let statistics = moving.into_iter().chain([used_mean, used_variance]);
    std::iter::once(Ok(y))
        .chain(statistics.map(|vector| vector.with_shape(scale.shape())))
        .collect()
}

/// Local response normalization across neighbouring channels.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.LRN", pure, implements(Semantics))]
pub struct LRN {
    /// The input.
    pub input: Value,
    /// How many channels on each side count.
    #[op(default = 5)]
    pub depth_radius: i64,
    /// Added to the scaled sum of squares.
    #[op(default = 1.0)]
    pub bias: f32,
    /// Scales the sum of squares.
    #[op(default = 1.0)]
    pub alpha: f32,
    /// The power of that total by which the input is divided.
    #[op(default = 0.5)]
    pub beta: f32,
}

impl Semantics for LRN {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input]
            .local_response_norm(self.depth_radius, self.bias, self.alpha, self.beta)?
            .into())
    }
}

/// The softmax along the last axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Softmax", pure, implements(Semantics))]
pub struct Softmax {
    /// Unnormalized log-probabilities.
    pub logits: Value,
}

impl Semantics for Softmax {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.logits].softmax(-1)?.into())
    }
}

/// The logarithm of [`Softmax`].
#[derive(Clone, Debug, Op)]
#[op(name = "tf.LogSoftmax", pure, implements(Semantics))]
pub struct LogSoftmax {
    /// Unnormalized log-probabilities.
    pub logits: Value,
}

impl Semantics for LogSoftmax {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.logits].log_softmax(-1)?.into())
    }
}

const LOSS: Outputs = Outputs(&[Output::named("loss"), Output::named("backprop")]);

/// Repeats logits of one class for each class of `labels`. The softmax must see all of them.
fn broadcast_classes(logits: &Term, labels: &Term) -> Result<Term> {
    match (logits.dims(), labels.dim(-1)) {
        (Ok([rows @ .., Dim::ONE]), Ok(classes)) if classes != Dim::ONE => {
            logits.broadcast_to(&[rows, &[classes]].concat())
        }
        _ => Ok(logits.clone()),
    }
}

/// The loss of each row, and its gradient.
fn cross_entropy(logits: &Term, labels: &Term) -> Result<Vec<Term>> {
    let weighted = labels.equals(0.0)?.select(labels, &logits.log_softmax(-1)?.mul(labels)?)?;
    Ok(vec![
        weighted.reduce(Binary::Add, &[1], false)?.unary(Unary::Neg)?,
        logits.softmax(-1)?.sub(labels)?,
    ])
}

formulas! { FORMULAS, "tf.", m;
    /// [`BiasAdd`] along the last axis.
    BiasAddV1(value, bias) = value.add(&per_channel(bias, value, DataFormat::Nhwc)?);
    /// The cross entropy of each row's softmax with its labels, and its gradient.
    #[op(results = 2, with = LOSS)]
    SoftmaxCrossEntropyWithLogits(features, labels) = cross_entropy(&broadcast_classes(features, labels)?, labels);
    /// [`SoftmaxCrossEntropyWithLogits`] with one class for each row.
    #[op(results = 2, with = LOSS)]
    SparseSoftmaxCrossEntropyWithLogits(features, labels) = {
        let [on, off] = [1.0, 0.0].map(|number| features.literal(number));
        cross_entropy(features, &labels.one_hot(features.dims_array::<2>()?[1], -1, &on, &off)?)
    };
}
