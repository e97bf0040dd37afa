//! Ops that shift or scale along an axis.

use tensorkiln_ir::layout::Relayout;
use tensorkiln_ir::tensor::{Binary, Dim, Shape, Unary};

use super::DataFormat;
use super::prelude::*;

pub(super) const OPS: OpList =
    ops![BiasAdd, FusedBatchNorm, FusedBatchNormV2, FusedBatchNormV3, LRN, Softmax, LogSoftmax];

/// Shapes a vector so that it broadcasts along the channels of `image`.
fn per_channel(vector: &Term, image: &Term, format: DataFormat) -> Result<Term> {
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
        /// The results after the first serve training, and only their types are defined.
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
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let statistics = (!self.is_training).then(|| [&m[self.mean], &m[self.variance]]);
                let affine = [&m[self.scale], &m[self.offset]];
                let y = normalize(&m[self.x], affine, statistics, self.epsilon, self.data_format)?;
                let statistic = |shape: &Shape| Term::unknown(m[self.scale].dtype(), shape.clone());
                let mut results = vec![statistic(m[self.scale].shape()); 5];
                results[0] = y;
                results.resize($results, statistic(&Shape::UNRANKED));
                Ok(results.into())
            }
        }
    )*};
}

batch_norms!(FusedBatchNorm: 5, FusedBatchNormV2: 5, FusedBatchNormV3: 6);

fn normalize(
    input: &Term,
    [scale, offset]: [&Term; 2],
    statistics: Option<[&Term; 2]>,
    epsilon: f32,
    format: DataFormat,
) -> Result<Term> {
    let x = input.convert(scale.dtype())?;
    let spread = |vector| per_channel(vector, &x, format);
    let (centered, variance) = match statistics {
        Some([mean, variance]) => (x.sub(&spread(mean)?)?, spread(variance)?),
        None => {
            let rank = x.rank()?;
            let others: Vec<_> =
                (0..rank).filter(|&axis| axis != format.channel_axis(rank)).collect();
            let centered = x.sub(&x.mean(&others, true)?)?;
            let variance = centered.square()?.mean(&others, true)?;
            (centered, variance)
        }
    };
    let factor =
        variance.add(&x.literal(epsilon.into()))?.unary(Unary::Rsqrt)?.mul(&spread(scale)?)?;
    centered.mul(&factor)?.add(&spread(offset)?)?.convert(input.dtype())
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
    SoftmaxCrossEntropyWithLogits(features, labels) = cross_entropy(features, labels);
    /// [`SoftmaxCrossEntropyWithLogits`] with one class for each row.
    #[op(results = 2, with = LOSS)]
    SparseSoftmaxCrossEntropyWithLogits(features, labels) = {
        let [on, off] = [1.0, 0.0].map(|number| features.literal(number));
        cross_entropy(features, &labels.one_hot(features.dims_array::<2>()?[1], -1, &on, &off)?)
    };
}
