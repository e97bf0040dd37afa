//! Ops that ask for a shape, or make a tensor from one.

use tensorkiln_ir::tensor::Dim;

use super::prelude::*;

pub(super) const OPS: OpList =
    ops![Shape, ShapeN, Size, Rank, Fill, ZerosLike, OnesLike, BroadcastTo, Range];

/// The size of each axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Shape", pure, implements(Semantics), with = SIZES)]
pub struct Shape {
    /// The input.
    pub input: Value,
}

impl Semantics for Shape {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].shape_vector(m.result_dtype()?).into())
    }
}

/// The [`Shape`] of each operand.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ShapeN", variadic_results, pure, implements(Semantics))]
#[op(with = Outputs(&[Output::only(Element::AttrOr("out_type", DType::I32)).times("N")]))]
pub struct ShapeN {
    /// The tensors to measure.
    pub input: Vec<Value>,
}

impl Semantics for ShapeN {
    fn define(&self, m: &Math) -> Result<Terms> {
        let dtype = m.result_dtype()?;
        Ok(self.input.iter().map(|&x| m[x].shape_vector(dtype)).collect::<Vec<_>>().into())
    }
}

/// The number of elements.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Size", pure, implements(Semantics), with = SIZES)]
pub struct Size {
    /// The input.
    pub input: Value,
}

impl Semantics for Size {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::of_size(
            m.result_dtype()?,
            m[self.input].dims().map_or(Dim::UNKNOWN, Dim::product),
        )
        .into())
    }
}

/// The number of axes.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Rank", pure, implements(Semantics), with = SIZES)]
pub struct Rank {
    /// The input.
    pub input: Value,
}

impl Semantics for Rank {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::of_size(DType::I32, m[self.input].rank().map_or(Dim::UNKNOWN, Dim::new)).into())
    }
}

/// A tensor that repeats a scalar.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Fill", pure, implements(Semantics))]
pub struct Fill {
    /// The result's sizes.
    pub dims: Value,
    /// The scalar.
    pub value: Value,
}

impl Semantics for Fill {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.value].reshape(&[])?.broadcast_to(&m[self.dims].to_dims()?)?.into())
    }
}

fn filled_like(x: &Term, value: f64) -> Result<Terms> {
    let dims: &[Dim] = x.dims()?;
    ensure!(x.dtype() != DType::String, "{} has no {value}", x.dtype());
    Ok(x.literal(value).broadcast_to(dims)?.into())
}

/// Zeros, in the operand's shape and type.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ZerosLike", pure, implements(Semantics))]
pub struct ZerosLike {
    /// The input.
    pub x: Value,
}

impl Semantics for ZerosLike {
    fn define(&self, m: &Math) -> Result<Terms> {
        filled_like(&m[self.x], 0.0)
    }
}

/// Ones, in the operand's shape and type.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.OnesLike", pure, implements(Semantics))]
pub struct OnesLike {
    /// The input.
    pub x: Value,
}

impl Semantics for OnesLike {
    fn define(&self, m: &Math) -> Result<Terms> {
        filled_like(&m[self.x], 1.0)
    }
}

/// Repeats a tensor along new leading axes and axes of size 1.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.BroadcastTo", pure, implements(Semantics))]
pub struct BroadcastTo {
    /// The input.
    pub input: Value,
    /// The result's sizes.
    pub shape: Value,
}

impl Semantics for BroadcastTo {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].broadcast_to(&m[self.shape].to_dims()?)?.into())
    }
}

/// The numbers from `start` up to but excluding `limit`, `delta` apart.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Range", pure, implements(Semantics))]
pub struct Range {
    /// The first number.
    pub start: Value,
    /// The bound, which is left out.
    pub limit: Value,
    /// The step.
    pub delta: Value,
}

impl Semantics for Range {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::range(&m[self.start], &m[self.limit], &m[self.delta])?.into())
    }
}

formulas! { FORMULAS, "tf.", m;
    /// The shape that tensors of two shapes broadcast to.
    BroadcastArgs(s0, s1) = s0.broadcast_sizes(s1);
    /// A tensor whose elements may be anything, and here are zeros.
    #[op(with = OF_DTYPE)]
    Empty(shape) = Term::of_size(m.result_dtype()?, Dim::new(0)).broadcast_to(&shape.to_dims()?);
    /// `num` evenly spaced numbers from `start` to `stop`.
    LinSpace(start, stop, num) = {
        let count = num.with_rank(0)?.to_dims()?[0];
        let gaps = Term::of_size(start.dtype(), count).offset(-1.0)?.max(&start.literal(1.0))?;
        Term::iota(start.dtype(), count)?.mul(&stop.sub(start)?.div(&gaps)?)?.add(start)
    };
}
