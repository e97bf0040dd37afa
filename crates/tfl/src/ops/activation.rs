//! Activations: those that other ops apply to their result, and those that are ops.

use tensorkiln_ir::tensor::Unary;
use tensorkiln_ir::{Ir, OpId, OpState, string_enum};

use super::prelude::*;
use super::{Relu, Relu6, ReluN1To1};

pub(super) const OPS: OpList =
    ops![Elu, HardSwish, Gelu, LeakyRelu, Softmax, LogSoftmax, LocalResponseNormalization];

string_enum! {
    /// A function that an op applies to its result.
    pub enum Activation {
        None = "NONE",
        Relu = "RELU",
        ReluN1To1 = "RELU_N1_TO_1",
        Relu6 = "RELU6",
        Tanh = "TANH",
    }
}

impl Activation {
    /// The name of the attribute that holds an op's activation.
    pub const ATTRIBUTE: &str = "fused_activation_function";
    pub(super) const SLOT: Slot =
        Slot::Choice(Self::ATTRIBUTE, &["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"]);
    /// The activations that limit to a range, which are those that kernels apply.
    pub(crate) const CLAMPS: [(Self, f64, f64); 3] =
        [(Self::Relu, 0.0, f64::INFINITY), (Self::Relu6, 0.0, 6.0), (Self::ReluN1To1, -1.0, 1.0)];

    /// The one that is fused into `op`, which is `None` for an op that takes none.
    pub fn fused_in(ir: &Ir, op: OpId) -> Self {
        ir.attrs(op).get(Self::ATTRIBUTE).unwrap_or(Self::None)
    }

    /// Its lower and upper bound, if it is a clamp.
    pub(crate) fn bounds(self) -> Option<(f64, f64)> {
        Self::CLAMPS
            .into_iter()
            .find(|&(clamp, ..)| clamp == self)
            .map(|(_, low, high)| (low, high))
    }

    /// The op that applies it to `x`, if it is a clamp.
    pub fn as_op(self, x: Value) -> Option<OpState> {
        match self {
            Self::Relu => Some(OpState::of(Relu { x })),
            Self::Relu6 => Some(OpState::of(Relu6 { x })),
            Self::ReluN1To1 => Some(OpState::of(ReluN1To1 { x })),
            Self::None | Self::Tanh => None,
        }
    }

    pub(super) fn apply(self, x: Term) -> Result<Terms> {
        Ok(self.of(x)?.into())
    }

    pub(crate) fn of(self, x: Term) -> Result<Term> {
        Ok(match self.bounds() {
            Some((low, high)) => x.clamp(low, high)?,
            None if self == Self::Tanh => x.unary(Unary::Tanh)?,
            None => x,
        })
    }
}

/// The exponential linear unit.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.elu", pure, implements(Semantics), with = Builtin::new(Opcode::Elu))]
#[op(with = Nonlinearity)]
pub struct Elu {
    /// The input.
    pub x: Value,
}

impl Semantics for Elu {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].elu()?.into())
    }
}

/// `x * relu6(x + 3) / 6`.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.hard_swish", pure, implements(Semantics), with = Builtin::new(Opcode::HardSwish))]
#[op(with = Nonlinearity)]
pub struct HardSwish {
    /// The input.
    pub x: Value,
}

impl Semantics for HardSwish {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].hard_swish()?.into())
    }
}

/// The Gaussian error linear unit.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.gelu", pure, implements(Semantics), with = Nonlinearity)]
#[op(with = Builtin::new(Opcode::Gelu).options(OptionsTable::Gelu, &[Slot::Bool("approximate")]))]
pub struct Gelu {
    /// The input.
    pub x: Value,
    /// Whether `tanh` stands in for `erf`.
    #[op(default)]
    pub approximate: bool,
}

impl Semantics for Gelu {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].gelu(self.approximate)?.into())
    }
}

/// Scales negative elements by `alpha`.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.leaky_relu", pure, implements(Semantics), with = Nonlinearity)]
#[op(with = Builtin::new(Opcode::LeakyRelu)
    .options(OptionsTable::LeakyRelu, &[Slot::Float("alpha")]))]
pub struct LeakyRelu {
    /// The input.
    pub x: Value,
    /// The slope below zero.
    pub alpha: f32,
}

impl Semantics for LeakyRelu {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].leaky_relu(&m[self.x].literal(self.alpha.into()))?.into())
    }
}

/// The softmax of `beta * input` along the last axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.softmax", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::Softmax).options(OptionsTable::Softmax, &[Slot::Float("beta")]))]
pub struct Softmax {
    /// The input.
    pub input: Value,
    /// The inverse temperature.
    pub beta: f32,
}

impl Semantics for Softmax {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].mul(&m[self.input].literal(self.beta.into()))?.softmax(-1)?.into())
    }
}

/// The logarithm of the softmax along the last axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.log_softmax", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::LogSoftmax))]
pub struct LogSoftmax {
    /// The input.
    pub input: Value,
}

impl Semantics for LogSoftmax {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].log_softmax(-1)?.into())
    }
}

/// Normalizes by the squares of the neighbouring channels.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.local_response_normalization", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::LocalResponseNormalization).options(
    OptionsTable::LocalResponseNormalization,
    &[Slot::Int("radius"), Slot::Float("bias"), Slot::Float("alpha"), Slot::Float("beta")],
))]
pub struct LocalResponseNormalization {
    /// The input.
    pub input: Value,
    /// How many channels on each side count.
    pub radius: i32,
    /// Added to the scaled sum of squares.
    pub bias: f32,
    /// Scales the sum of squares.
    pub alpha: f32,
    /// The power of that total by which the input is divided.
    pub beta: f32,
}

impl Semantics for LocalResponseNormalization {
    fn define(&self, m: &Math) -> Result<Terms> {
        let image = m[self.input].with_rank(4)?;
        Ok(image.local_response_norm(self.radius.into(), self.bias, self.alpha, self.beta)?.into())
    }
}
