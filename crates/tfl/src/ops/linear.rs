//! Matrix products.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{Binary, Contraction, Dim, Shape, Unary};

use super::Activation;
use super::prelude::*;

pub(super) const OPS: OpList = ops![FullyConnected, BatchMatMul];

pub(super) const BIAS_TYPE: Slot = Slot::Type("quantized_bias_type");
const ASYMMETRIC: Slot = Slot::Bool("asymmetric_quantize_inputs");

/// Describes an op that computes `activation(linear(input, filter) + bias)`, and has its channels
/// last in both input and result. The first three fields are positions among the operands.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Weighted {
    /// The input's position among the operands.
    pub input: usize,
    /// The filter's position.
    pub filter: usize,
    /// The bias's position.
    pub bias: usize,
    /// The axis of the filter that runs along the result's channels. The input's run along the last.
    pub channel_axis: usize,
}

impl Weighted {
    pub(super) const USUAL: Self = Self { input: 0, filter: 1, bias: 2, channel_axis: 0 };
}

/// The last two steps of a [`Weighted`] op.
pub(super) fn finish(product: Term, bias: Option<&Term>, activation: Activation) -> Result<Terms> {
    let Some(bias) = bias else { return activation.apply(product) };
    activation.apply(product.add(&bias.with_shape(&Shape::new(product.dims()?.last().copied()))?)?)
}

/// Whether a kernel gets floats and quantized weights, so that it rounds the floats as it runs.
pub(super) fn is_hybrid(m: &Math, input: Value, filter: Value) -> bool {
    m.ir().ty(input).quantization().is_none()
        && m.ir().ty(filter).quantization().is_some()
        && !m[input].is_opaque()
}

/// `x` in 8 bits, with a scale for each position along the axes before `first`.
pub(super) fn rounded(x: &Term, first: usize, is_symmetric: bool) -> Result<Term> {
    let x = x.computed();
    let axes = Vec::from_iter(first..x.rank()?);
    let end = |function| x.reduce(function, &axes, true)?.binary(function, &x.literal(0.0));
    let low = end(Binary::Min)?;
    let high = end(Binary::Max)?;
    let scale = match is_symmetric {
        true => high.max(&low.unary(Unary::Neg)?)?.scale(1.0 / 127.0)?,
        false => high.sub(&low)?.scale(1.0 / 255.0)?,
    };
    let scale = scale.equals(0.0)?.select(&x.literal(1.0), &scale)?.computed();
    let steps = |x: &Term| x.div(&scale)?.unary(Unary::RoundAway);
    steps(&x)?.min(&steps(&low)?.offset(255.0)?)?.mul(&scale)
}

string_enum! {
    /// How the weights of a [`FullyConnected`] are laid out.
    pub enum WeightsFormat { Default = "DEFAULT", Shuffled = "SHUFFLED4x16INT8" }
}

/// A dense layer, with a filter of `[out, in]`.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.fully_connected", pure, implements(Semantics), with = Weighted::USUAL)]
#[op(with = Builtin::new(Opcode::FullyConnected)
    .options(OptionsTable::FullyConnected, &[
        Activation::SLOT,
        Slot::Choice("weights_format", &["DEFAULT", "SHUFFLED4x16INT8"]),
        Slot::Bool("keep_num_dims"),
        ASYMMETRIC,
        BIAS_TYPE,
    ]))]
pub struct FullyConnected {
    /// The input.
    pub input: Value,
    /// The weights.
    pub filter: Value,
    /// One number per output channel, or a value of type `none`.
    pub bias: Value,
    /// Applied to the result.
    #[op(name = "fused_activation_function")]
    pub activation: Activation,
    /// How the filter is laid out.
    pub weights_format: WeightsFormat,
    /// Whether the result keeps the input's leading axes. Otherwise it is a matrix.
    pub keep_num_dims: bool,
    /// Whether a float input of quantized weights is rounded with a zero point.
    pub asymmetric_quantize_inputs: Option<bool>,
}

impl FullyConnected {
    /// A layer without an activation, whose result is a matrix.
    pub fn plain(input: Value, filter: Value, bias: Value) -> Self {
        Self {
            input,
            filter,
            bias,
            activation: Activation::None,
            weights_format: WeightsFormat::Default,
            keep_num_dims: false,
            asymmetric_quantize_inputs: None,
        }
    }
}

impl Semantics for FullyConnected {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(
            self.weights_format == WeightsFormat::Default,
            "only quantized weights are shuffled"
        );
        let [_, depth] = m[self.filter].dims_array()?;
        let rows = match m[self.input].dims()? {
            [.., _] if self.keep_num_dims => m[self.input].clone(),
            [leading @ .., last] if *last == depth => {
                m[self.input].reshape(&[Dim::product(leading), depth])?
            }
            _ => m[self.input].reshape(&[Dim::UNKNOWN, depth])?,
        };
        let is_symmetric = self.asymmetric_quantize_inputs != Some(true);
        let rows = if is_hybrid(m, self.input, self.filter) {
            rounded(&rows, rows.axis(-1)?, is_symmetric)?
        } else {
            rows
        };
        let contraction = Contraction { batch: Vec::new(), summed: vec![[rows.rank()? - 1, 1]] };
        finish(rows.dot(&m[self.filter], contraction)?, m.optional(self.bias), self.activation)
    }
}

/// The products of the matrices in the last two axes. The axes before them broadcast.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.batch_matmul", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::BatchMatMul)
    .options(OptionsTable::BatchMatMul, &[Slot::Bool("adj_x"), Slot::Bool("adj_y"), ASYMMETRIC]))]
pub struct BatchMatMul {
    /// The left matrices.
    pub x: Value,
    /// The right matrices.
    pub y: Value,
    /// Whether `x` is transposed first.
    #[op(default)]
    pub adj_x: bool,
    /// Whether `y` is transposed first.
    #[op(default)]
    pub adj_y: bool,
}

impl BatchMatMul {
    /// The most axes that the kernel takes.
    pub const MAX_RANK: usize = 5;
}

impl Semantics for BatchMatMul {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].matmul(&m[self.y], [self.adj_x, self.adj_y])?.into())
    }
}
