//! Constants, inputs, and ops that pass a value on.

use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::tensor::{Shape, Tensor};
use tensorkiln_ir::{Attr, Dense, OpState};

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    Const,
    Placeholder,
    PlaceholderWithDefault,
    Identity,
    IdentityN,
    StopGradient,
    PreventGradient,
    Snapshot,
    DeepCopy,
    GuaranteeConst,
    CheckNumerics,
    EnsureShape,
    NoOp,
    Assert,
    MustExecute,
];

/// A constant. Its result's type may say less than its value's.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Const", pure, constant, with = OF_DTYPE)]
pub struct Const {
    /// The elements.
    pub value: Attr,
}

impl Const {
    /// A constant whose result has the type of `value`.
    pub fn of(value: impl Into<Dense>) -> OpState {
        let value: Dense = value.into();
        let ty = value.ty();
        OpState::of(Self { value: Attr::Dense(value) }).returning(&[ty])
    }

    /// Adds a constant before the root of `rw`, and gives its result.
    pub(crate) fn add(rw: &mut Rewriter<'_>, tensor: Tensor) -> Value {
        let op = rw.add_state(Self::of(tensor));
        rw.result(op)
    }
}

/// An input of a graph that nothing feeds.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Placeholder", removable, with = OF_DTYPE)]
pub struct Placeholder {}

/// An input of a graph that nothing feeds, and so has its default.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.PlaceholderWithDefault", pure, forwards, with = OF_DTYPE)]
pub struct PlaceholderWithDefault {
    /// The default.
    pub input: Value,
}

macro_rules! identities {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, forwards)]
        pub struct $name {
            /// The input.
            pub input: Value,
        }
    )*};
}

identities! {
    /// Its operand.
    Identity;
    /// Its operand, with no gradient.
    StopGradient;
    /// Its operand, with an error for a gradient.
    PreventGradient;
    /// A copy of its operand.
    Snapshot;
    /// A copy of its operand that shares no memory with it.
    DeepCopy;
    /// Its operand, with a promise that it never changes.
    GuaranteeConst;
}

/// Its operands.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.IdentityN", variadic_results, pure, forwards)]
#[op(with = Outputs(&[Output::only(Element::Attr("T"))]))]
pub struct IdentityN {
    /// The tensors to pass on.
    pub input: Vec<Value>,
}

/// Its operand. TensorFlow stops if that holds an infinity or a NaN.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.CheckNumerics", forwards, with = Effect::Harmless)]
pub struct CheckNumerics {
    /// The input.
    pub tensor: Value,
}

/// Its operand, which must have the given shape.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.EnsureShape", pure, implements(Semantics))]
pub struct EnsureShape {
    /// The input.
    pub input: Value,
    /// What the shape must agree with.
    pub shape: Shape,
}

impl Semantics for EnsureShape {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].with_shape(&self.shape)?.into())
    }
}

/// Does nothing. Graphs use it to gather control dependencies.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.NoOp", results = 0, pure, implements(Semantics))]
pub struct NoOp {}

impl Semantics for NoOp {
    fn define(&self, _: &Math) -> Result<Terms> {
        Ok(Vec::new().into())
    }
}

/// Stops the program unless a condition holds.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Assert", results = 0, implements(Semantics))]
pub struct Assert {
    /// A boolean scalar.
    pub condition: Value,
    /// What to show on failure.
    pub data: Vec<Value>,
}

impl Semantics for Assert {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(m[self.condition].tensor()?.uniform_value() == Some(1.0), "the assertion fails");
        Ok(Vec::new().into())
    }
}

/// An op that TensorFlow keeps for testing passes: it does nothing, but may never be dropped.
#[derive(Clone, Debug, Op)]
#[op(name = "tf._InternalTestMustExecuteTrait_", results = 0, must_execute)]
#[op(with = Effect::Harmless)]
pub struct MustExecute {}
