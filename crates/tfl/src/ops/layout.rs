//! Ops that rearrange, repeat, join and pad.

use tensorkiln_ir::layout::{Permutation, Transposition};
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::tensor::{Mirror, Tensor};
use tensorkiln_ir::{Attr, AttrValue, Ir, OpState, Type};

use super::Activation;
use super::prelude::*;

pub(super) const OPS: OpList = ops![
    Reshape,
    Transpose,
    ExpandDims,
    Squeeze,
    ReverseV2,
    Tile,
    BroadcastTo,
    Concatenation,
    Pack,
    Pad,
    PadV2,
    MirrorPad,
    SpaceToDepth,
    DepthToSpace,
    SpaceToBatchNd,
    BatchToSpaceNd,
];

/// The same elements under another shape, in which one -1 stands for whatever is left.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.reshape", pure, implements(Semantics), with = Movement::Reshape)]
#[op(with = Builtin::new(Opcode::Reshape))]
pub struct Reshape {
    /// The input.
    pub input: Value,
    /// The result's sizes.
    pub shape: Value,
}

impl Semantics for Reshape {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].reshape_by(&m[self.shape])?.into())
    }
}

/// Reorders the axes.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.transpose", pure, implements(Semantics, Transposition))]
#[op(with = Movement::Transpose)]
#[op(with = Builtin::new(Opcode::Transpose))]
pub struct Transpose {
    /// The input.
    pub input: Value,
    /// For each axis of the result, the input's axis.
    pub perm: Value,
}

impl Transpose {
    pub(crate) const MAX_RANK: usize = 6;
    pub(crate) const DTYPES: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool];

    /// A transpose of `input`, whose permutation is a new constant.
    pub(crate) fn of(rw: &mut Rewriter<'_>, input: Value, by: &Permutation) -> Self {
        let axes = by.axes().iter().map(|&axis| axis as i64).collect();
        Self { input, perm: rw.add_constant(Tensor::vector(I32, axes)) }
    }

    /// Whether the kernel takes tensors of this type.
    pub(crate) fn takes(ty: Type) -> bool {
        ty.stored().dtype().is_some_and(|dtype| Self::DTYPES.contains(&dtype))
            && ty.shape().and_then(|shape| shape.rank()).is_some_and(|rank| rank <= Self::MAX_RANK)
    }
}

impl Transposition for Transpose {
    fn permutation(&self, ir: &Ir) -> Option<Permutation> {
        let input = ir.ty(self.input).expressed().term().ok()?;
        let listed = ir.constant(self.perm)?;
        let axes =
            Term::from(listed.clone()).ints().ok()?.into_iter().map(|axis| input.axis(axis).ok());
        Permutation::new(axes.collect::<Option<Vec<_>>>()?)
            .filter(|by| input.rank().is_ok() && by.apply_to_type(ir.ty(self.input)).is_some())
    }

    fn like(&self, rw: &mut Rewriter<'_>, x: Value, by: &Permutation) -> OpState {
        OpState::of(Self::of(rw, x, by))
    }
}

impl Semantics for Transpose {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].transpose_by(&m[self.perm])?.into())
    }
}

/// Inserts an axis of size 1.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.expand_dims", pure, implements(Semantics), with = Movement::Reshape)]
#[op(with = Builtin::new(Opcode::ExpandDims))]
pub struct ExpandDims {
    /// The input.
    pub input: Value,
    /// Where the new axis goes.
    pub dim: Value,
}

impl Semantics for ExpandDims {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].expand_dims(m[self.dim].int()?)?.into())
    }
}

/// Removes the given axes of size 1, or all such axes if none is given.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.squeeze", pure, implements(Semantics), with = Movement::Reshape)]
#[op(with = Builtin::new(Opcode::Squeeze)
    .options(OptionsTable::Squeeze, &[Slot::Ints("squeeze_dims")]))]
pub struct Squeeze {
    /// The input.
    pub input: Value,
    /// The axes to remove.
    #[op(default)]
    pub squeeze_dims: Vec<i64>,
}

impl Semantics for Squeeze {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].squeeze(&self.squeeze_dims)?.into())
    }
}

/// Reverses the order along an axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.reverse_v2", pure, implements(Semantics), with = Movement::Reverse)]
#[op(with = Builtin::new(Opcode::ReverseV2))]
pub struct ReverseV2 {
    /// The input.
    pub input: Value,
    /// The axis to reverse.
    pub axis: Value,
}

impl Semantics for ReverseV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.input];
        Ok(x.reverse(&x.axes(&m[self.axis].ints()?)?)?.into())
    }
}

/// Repeats the whole tensor along each axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.tile", pure, implements(Semantics), with = Movement::Broadcast)]
#[op(with = Builtin::new(Opcode::Tile))]
pub struct Tile {
    /// The input.
    pub input: Value,
    /// How often to repeat along each axis.
    pub multiples: Value,
}

impl Semantics for Tile {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].tile(&m[self.multiples].to_dims()?)?.into())
    }
}

/// Repeats a tensor along new leading axes and axes of size 1.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.broadcast_to", pure, implements(Semantics), with = Movement::Broadcast)]
#[op(with = Builtin::new(Opcode::BroadcastTo))]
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

/// Joins tensors along an axis that they have.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.concatenation", pure, implements(Semantics), with = Movement::Concatenate)]
#[op(with = Builtin::new(Opcode::Concatenation)
    .options(OptionsTable::Concatenation, &[Slot::Int("axis"), Activation::SLOT]))]
pub struct Concatenation {
    /// The tensors to join.
    pub values: Vec<Value>,
    /// The axis to join along.
    pub axis: i32,
    /// The kernel refuses any but `None`.
    #[op(name = "fused_activation_function")]
    pub activation: Activation,
}

impl Concatenation {
    /// The op without an activation.
    pub fn of(values: Vec<Value>, axis: i32) -> Self {
        Self { values, axis, activation: Activation::None }
    }
}

impl Semantics for Concatenation {
    fn define(&self, m: &Math) -> Result<Terms> {
        self.activation.apply(Term::concat(&m.all(&self.values), self.axis.into())?)
    }
}

/// Joins tensors along a new axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.pack", pure, implements(Semantics), with = Movement::Concatenate)]
#[op(with = Builtin::new(Opcode::Pack)
    .options(OptionsTable::Pack, &[Slot::Int("values_count"), Slot::Int("axis")]))]
pub struct Pack {
    /// The tensors, all of one shape.
    pub values: Vec<Value>,
    /// The number of tensors.
    pub values_count: i32,
    /// Where the new axis goes.
    pub axis: i32,
}

impl Semantics for Pack {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(
            self.values.len() as i32 == self.values_count,
            "'values_count' must count the operands"
        );
        Ok(Term::stack(&m.all(&self.values), self.axis.into())?.into())
    }
}

/// Pads with zeros.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.pad", pure, implements(Semantics), with = Builtin::new(Opcode::Pad))]
#[op(with = Movement::Pad)]
pub struct Pad {
    /// The input.
    pub input: Value,
    /// For each axis, the amounts before and after.
    pub padding: Value,
}

impl Pad {
    /// The most axes that the kernel takes, and that of [`PadV2`].
    pub const MAX_RANK: usize = 5;
}

impl Semantics for Pad {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].pad_by(&m[self.padding], &m[self.input].literal(0.0))?.into())
    }
}

/// Pads with a scalar.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.padv2", pure, implements(Semantics), with = Builtin::new(Opcode::PadV2))]
#[op(with = Movement::Pad)]
pub struct PadV2 {
    /// The input.
    pub input: Value,
    /// For each axis, the amounts before and after.
    pub padding: Value,
    /// The scalar to pad with.
    pub constant_values: Value,
}

impl Semantics for PadV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].pad_by(&m[self.padding], &m[self.constant_values])?.into())
    }
}

/// `#tfl<mirror_pad_attr REFLECT>` or `#tfl<mirror_pad_attr SYMMETRIC>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MirrorMode(pub Mirror);

impl AttrValue for MirrorMode {
    fn description() -> String {
        "#tfl<mirror_pad_attr REFLECT> or #tfl<mirror_pad_attr SYMMETRIC>".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        [Mirror::Reflect, Mirror::Symmetric]
            .map(Self)
            .into_iter()
            .find(|mode| mode.into_attr() == *attr)
    }

    fn into_attr(self) -> Attr {
        let word = if self.0 == Mirror::Reflect { "REFLECT" } else { "SYMMETRIC" };
        Attr::Opaque(format!("#tfl<mirror_pad_attr {word}>").into(), None)
    }
}

/// Pads with a mirror image.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.mirror_pad", pure, implements(Semantics), with = Movement::Pad)]
#[op(with = Builtin::new(Opcode::MirrorPad)
    .options(OptionsTable::MirrorPad, &[
        Slot::Keyword("mode", "mirror_pad_attr", &["REFLECT", "SYMMETRIC"]),
    ]))]
pub struct MirrorPad {
    /// The input.
    pub input: Value,
    /// For each axis, the amounts before and after.
    pub pad: Value,
    /// Whether the image repeats the edge.
    pub mode: MirrorMode,
}

impl Semantics for MirrorPad {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].mirror_pad(&m[self.pad].to_paddings()?, self.mode.0)?.into())
    }
}

/// Moves each square of pixels into the channels.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.space_to_depth", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::SpaceToDepth)
    .options(OptionsTable::SpaceToDepth, &[Slot::Int("block_size")]))]
pub struct SpaceToDepth {
    /// The input.
    pub input: Value,
    /// The side of a square.
    pub block_size: i32,
}

impl Semantics for SpaceToDepth {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].space_to_depth(self.block_size.into())?.into())
    }
}

/// The inverse of [`SpaceToDepth`].
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.depth_to_space", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::DepthToSpace)
    .options(OptionsTable::DepthToSpace, &[Slot::Int("block_size")]))]
pub struct DepthToSpace {
    /// The input.
    pub input: Value,
    /// The side of a square.
    pub block_size: i32,
}

impl Semantics for DepthToSpace {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].depth_to_space(self.block_size.into())?.into())
    }
}

/// The sizes of the blocks. The kernels want one for each axis between batch and channels.
fn blocks(input: &Term, block_shape: &Term) -> Result<Vec<usize>> {
    let blocks = block_shape.sizes()?;
    ensure!(input.rank()? == blocks.len() + 2, "LiteRT needs one block size per spatial axis");
    Ok(blocks)
}

/// Pads, then makes each offset within a block a batch of its own.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.space_to_batch_nd", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::SpaceToBatchNd))]
pub struct SpaceToBatchNd {
    /// The input.
    pub input: Value,
    /// The block's size along each spatial axis.
    pub block_shape: Value,
    /// For each padded axis, the amounts before and after.
    pub paddings: Value,
}

impl Semantics for SpaceToBatchNd {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.input];
        Ok(x.space_to_batch(&blocks(x, &m[self.block_shape])?, &m[self.paddings])?.into())
    }
}

/// The inverse of [`SpaceToBatchNd`].
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.batch_to_space_nd", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::BatchToSpaceNd))]
pub struct BatchToSpaceNd {
    /// The input.
    pub input: Value,
    /// The block's size along each spatial axis.
    pub block_shape: Value,
    /// For each spatial axis, what to cut before and after.
    pub crops: Value,
}

impl Semantics for BatchToSpaceNd {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.input];
        Ok(x.batch_to_space(&blocks(x, &m[self.block_shape])?, &m[self.crops])?.into())
    }
}
