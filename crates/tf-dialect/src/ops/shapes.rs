//! Ops that ask for a shape, or make a tensor from one.

use tensorkiln_ir::tensor::Dim;

use super::prelude::*;

pub(super) const OPS: OpList =
    ops![Shape, ShapeN, Size, Rank, Fill, ZerosLike, OnesLike, BroadcastTo, Range];

const SIZES: Output = Output::only(Element::AttrOr("out_type", DType::I32));

/// The size of each axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Shape", pure, implements(Semantics), with = Outputs(&[SIZES]))]
pub struct Shape {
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
#[op(with = Outputs(&[SIZES.times("N")]))]
pub struct ShapeN {
    pub input: Vec<Value>,
}

impl Semantics for ShapeN {
    fn define(&self, m: &Math) -> Result<Terms> {
        let dtype = m.result_dtype()?;
        Ok(self.input.iter().map(|&x| m[x].shape_vector(dtype)).collect::<Vec<_>>().into())
    }
}

fn scalar_count(dtype: DType, count: Option<usize>) -> Result<Terms> {
    Ok(Term::from_ints(dtype, &[count.map(|count| count as i64)]).reshape(&[])?.into())
}

/// The number of elements.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Size", pure, implements(Semantics), with = Outputs(&[SIZES]))]
pub struct Size {
    pub input: Value,
}

impl Semantics for Size {
    fn define(&self, m: &Math) -> Result<Terms> {
        scalar_count(m.result_dtype()?, m[self.input].shape().element_count())
    }
}

/// The number of axes.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Rank", pure, implements(Semantics), with = Outputs(&[SIZES]))]
pub struct Rank {
    pub input: Value,
}

impl Semantics for Rank {
    fn define(&self, m: &Math) -> Result<Terms> {
        scalar_count(DType::I32, m[self.input].shape().rank())
    }
}

/// A tensor that repeats a scalar.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Fill", pure, implements(Semantics))]
pub struct Fill {
    pub dims: Value,
    pub value: Value,
}

impl Semantics for Fill {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.value].reshape(&[])?.broadcast_to(&m[self.dims].to_dims()?)?.into())
    }
}

fn filled_like(x: &Term, value: f64) -> Result<Terms> {
    let dims: &[Dim] = x.dims()?;
    ensure!(x.dtype().is_real(), "{} has no {value}", x.dtype());
    Ok(x.literal(value).broadcast_to(dims)?.into())
}

/// Zeros, in the operand's shape and type.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ZerosLike", pure, implements(Semantics))]
pub struct ZerosLike {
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
    pub input: Value,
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
    pub start: Value,
    pub limit: Value,
    pub delta: Value,
}

impl Semantics for Range {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::range(&m[self.start], &m[self.limit], &m[self.delta])?.into())
    }
}
