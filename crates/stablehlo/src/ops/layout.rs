//! Ops that reshape, transpose, broadcast, concatenate and pad.

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    Reshape,
    DynamicReshape,
    Transpose,
    Reverse,
    Broadcast,
    BroadcastInDim,
    DynamicBroadcastInDim,
    Concatenate,
    Pad,
    DynamicPad,
];

/// The same elements in the result's shape.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.reshape", pure, implements(Semantics))]
#[op(syntax = "{operand} {attrs} : {signature}")]
pub struct Reshape {
    /// The input.
    pub operand: Value,
}

impl Semantics for Reshape {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.operand].reshape(m.declared()?.dims()?)?.into())
    }
}

/// The same elements in the shape that an operand lists.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_reshape", pure, implements(Semantics))]
#[op(syntax = "{operands} {attrs} : {signature}")]
pub struct DynamicReshape {
    /// The input.
    pub operand: Value,
    /// The result's sizes.
    pub output_shape: Value,
}

impl Semantics for DynamicReshape {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.operand].reshape(&listed_dims(m, self.output_shape)?)?.into())
    }
}

/// Reorders the axes.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.transpose", pure, implements(Semantics))]
#[op(syntax = "{operand}, dims = {permutation} {attrs} : {signature}")]
pub struct Transpose {
    /// The input.
    pub operand: Value,
    /// For each axis of the result, the operand's axis.
    pub permutation: Ints,
}

impl Semantics for Transpose {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.operand].transpose(&self.permutation.axes(self.permutation.len())?)?.into())
    }
}

/// Reverses the order along axes.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.reverse", pure, implements(Semantics))]
#[op(syntax = "{operand}, dims = {dimensions} {attrs} : {type}")]
pub struct Reverse {
    /// The input.
    pub operand: Value,
    /// The axes to reverse.
    pub dimensions: Ints,
}

impl Semantics for Reverse {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        Ok(x.reverse(&self.dimensions.axes(x.rank()?)?)?.into())
    }
}

/// Repeats a tensor along new leading axes.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.broadcast", pure, implements(Semantics))]
#[op(syntax = "{operand}, sizes = {broadcast_sizes} {attrs} : {signature}")]
pub struct Broadcast {
    /// The input.
    pub operand: Value,
    /// The sizes of the new axes.
    pub broadcast_sizes: Ints,
}

impl Semantics for Broadcast {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        Ok(x.broadcast_to(&[&self.broadcast_sizes.dims()?, x.dims()?].concat())?.into())
    }
}

fn broadcast_in_dim(x: &Term, places: &Ints, dims: &[Dim]) -> Result<Terms> {
    Ok(x.spread(&places.axes(dims.len())?, dims.len())?.broadcast_to(dims)?.into())
}

/// Puts each axis at a place in the result's shape, and repeats the tensor to fill that shape.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.broadcast_in_dim", pure, implements(Semantics))]
#[op(syntax = "{operand}, dims = {broadcast_dimensions} {attrs} : {signature}")]
pub struct BroadcastInDim {
    /// The input.
    pub operand: Value,
    /// For each axis of the operand, the result's axis.
    pub broadcast_dimensions: Ints,
}

impl Semantics for BroadcastInDim {
    fn define(&self, m: &Math) -> Result<Terms> {
        broadcast_in_dim(&m[self.operand], &self.broadcast_dimensions, m.declared()?.dims()?)
    }
}

/// A [`BroadcastInDim`] to the shape that an operand lists.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_broadcast_in_dim", pure, implements(Semantics))]
#[op(syntax = "{operands}, dims = {broadcast_dimensions} {attrs} : {signature}")]
pub struct DynamicBroadcastInDim {
    /// The input.
    pub operand: Value,
    /// The result's sizes.
    pub output_dimensions: Value,
    /// For each axis of the operand, the result's axis.
    pub broadcast_dimensions: Ints,
    /// The operand's axes that are known to be repeated.
    pub known_expanding_dimensions: Option<Ints>,
    /// Those that are known to keep their size.
    pub known_nonexpanding_dimensions: Option<Ints>,
}

impl Semantics for DynamicBroadcastInDim {
    fn define(&self, m: &Math) -> Result<Terms> {
        let hints = [&self.known_expanding_dimensions, &self.known_nonexpanding_dimensions];
        Ints(hints.into_iter().flatten().flat_map(|axes| axes.to_vec()).collect())
            .axes(m[self.operand].rank()?)?;
        broadcast_in_dim(
            &m[self.operand],
            &self.broadcast_dimensions,
            &listed_dims(m, self.output_dimensions)?,
        )
    }
}

/// Joins tensors along an axis.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.concatenate", pure, implements(Semantics))]
#[op(syntax = "{inputs}, dim = {dimension} {attrs} : {signature}")]
pub struct Concatenate {
    /// The tensors to join.
    pub inputs: Vec<Value>,
    /// The axis to join along.
    pub dimension: i64,
}

impl Semantics for Concatenate {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(self.dimension >= 0, "the axis must not be negative");
        Ok(Term::concat(&m.all(&self.inputs), self.dimension)?.into())
    }
}

fn pad(x: &Term, filler: &Term, amounts: [&[i64]; 3]) -> Result<Terms> {
    Ok(x.pad_apart(filler, amounts)?.into())
}

/// Puts a scalar between and around the elements. Negative amounts at the edges trim.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.pad", pure, implements(Semantics))]
#[op(syntax = "{operands}, low = {edge_padding_low}, high = {edge_padding_high}, \
    interior = {interior_padding} {attrs} : {signature}")]
pub struct Pad {
    /// The input.
    pub operand: Value,
    /// The scalar to pad with.
    pub padding_value: Value,
    /// The amount before each axis.
    pub edge_padding_low: Ints,
    /// The amount after each axis.
    pub edge_padding_high: Ints,
    /// The amount between neighbours along each axis.
    pub interior_padding: Ints,
}

impl Semantics for Pad {
    fn define(&self, m: &Math) -> Result<Terms> {
        let amounts = [&self.edge_padding_low, &self.edge_padding_high, &self.interior_padding];
        pad(&m[self.operand], &m[self.padding_value], amounts.map(|list| &**list))
    }
}

/// A [`Pad`] whose amounts are operands.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_pad", pure, implements(Semantics))]
#[op(syntax = "{operands} {attrs} : {signature}")]
pub struct DynamicPad {
    /// The input.
    pub operand: Value,
    /// The scalar to pad with.
    pub padding_value: Value,
    /// The amount before each axis.
    pub edge_padding_low: Value,
    /// The amount after each axis.
    pub edge_padding_high: Value,
    /// The amount between neighbours along each axis.
    pub interior_padding: Value,
}

impl Semantics for DynamicPad {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        let lists = [self.edge_padding_low, self.edge_padding_high, self.interior_padding];
        let [low, high, interior] =
            lists.map(|list| m[list].with_shape(&Shape::of(&[x.rank()?]))?.ints());
        if let Ok(gaps) = &interior {
            Ints(gaps.clone()).dims()?;
        }
        pad(x, &m[self.padding_value], [&low?, &high?, &interior?])
    }
}
