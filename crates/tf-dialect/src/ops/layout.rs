//! Ops that reshape, transpose, tile, concatenate and pad.

use tensorkiln_ir::layout::{Relayout, Transposition};
use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{Mirror, Tensor};

use super::DataFormat;
use super::prelude::*;

pub(super) const OPS: OpList = ops![
    Reshape,
    Transpose,
    ExpandDims,
    Squeeze,
    ReverseV2,
    Tile,
    ConcatV2,
    Pack,
    Pad,
    PadV2,
    MirrorPad,
    SpaceToDepth,
    DepthToSpace,
    SpaceToBatchND,
    BatchToSpaceND,
];

/// The same elements under another shape, in which one -1 stands for whatever is left.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Reshape", pure, implements(Semantics))]
pub struct Reshape {
    /// The input.
    pub tensor: Value,
    /// The result's sizes.
    pub shape: Value,
}

impl Semantics for Reshape {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.tensor].reshape_by(&m[self.shape])?.into())
    }
}

/// Reorders the axes.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Transpose", pure, implements(Semantics, Transposition))]
pub struct Transpose {
    /// The input.
    pub x: Value,
    /// For each axis of the result, the input's axis.
    pub perm: Value,
}

impl Semantics for Transpose {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].transpose_by(&m[self.perm])?.into())
    }
}

/// Inserts an axis of size 1.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ExpandDims", pure, implements(Semantics))]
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
#[op(name = "tf.Squeeze", pure, implements(Semantics))]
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

/// Reverses the order along some axes.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ReverseV2", pure, implements(Semantics))]
pub struct ReverseV2 {
    /// The input.
    pub tensor: Value,
    /// The axes to reverse.
    pub axis: Value,
}

impl Semantics for ReverseV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.tensor];
        Ok(x.reverse(&x.axes(&m[self.axis].ints()?)?)?.into())
    }
}

/// Repeats the whole tensor along each axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Tile", pure, implements(Semantics))]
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

/// Joins tensors along an axis that they have.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ConcatV2", pure, implements(Semantics))]
pub struct ConcatV2 {
    /// The tensors to join.
    pub values: Vec<Value>,
    /// The axis to join along.
    pub axis: Value,
}

impl Semantics for ConcatV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::concat(&m.all(&self.values), m[self.axis].int()?)?.into())
    }
}

/// Joins tensors along a new axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Pack", pure, implements(Semantics))]
pub struct Pack {
    /// The tensors, all of one shape.
    pub values: Vec<Value>,
    /// Where the new axis goes.
    #[op(default)]
    pub axis: i64,
}

impl Semantics for Pack {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::stack(&m.all(&self.values), self.axis)?.into())
    }
}

/// Pads with zeros.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Pad", pure, implements(Semantics, Relayout))]
pub struct Pad {
    /// The input.
    pub input: Value,
    /// For each padded axis, the amounts before and after.
    pub paddings: Value,
}

impl Semantics for Pad {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].pad_by(&m[self.paddings], &m[self.input].literal(0.0))?.into())
    }
}

/// Pads with a scalar.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.PadV2", pure, implements(Semantics))]
pub struct PadV2 {
    /// The input.
    pub input: Value,
    /// For each padded axis, the amounts before and after.
    pub paddings: Value,
    /// The scalar to pad with.
    pub constant_values: Value,
}

impl Semantics for PadV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].pad_by(&m[self.paddings], &m[self.constant_values])?.into())
    }
}

string_enum! {
    /// Whether a mirror image leaves out the edge or repeats it.
    pub enum MirrorMode { Reflect = "REFLECT", Symmetric = "SYMMETRIC" }
}

impl From<MirrorMode> for Mirror {
    fn from(mode: MirrorMode) -> Self {
        match mode {
            MirrorMode::Reflect => Self::Reflect,
            MirrorMode::Symmetric => Self::Symmetric,
        }
    }
}

/// Pads with a mirror image.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.MirrorPad", pure, implements(Semantics))]
pub struct MirrorPad {
    /// The input.
    pub input: Value,
    /// For each padded axis, the amounts before and after.
    pub paddings: Value,
    /// Whether the image repeats the edge.
    pub mode: MirrorMode,
}

impl Semantics for MirrorPad {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].mirror_pad(&m[self.paddings].to_paddings()?, self.mode.into())?.into())
    }
}

/// Moves each square of pixels into the channels.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.SpaceToDepth", pure, implements(Semantics))]
pub struct SpaceToDepth {
    /// The input.
    pub input: Value,
    /// The side of a square.
    pub block_size: i64,
    /// Where the channels are.
    #[op(default = DataFormat::Nhwc)]
    pub data_format: DataFormat,
}

impl Semantics for SpaceToDepth {
    fn define(&self, m: &Math) -> Result<Terms> {
        self.data_format
            .channels_last(&m[self.input], |x| x.space_to_depth(self.block_size))
            .map(Terms::from)
    }
}

/// The inverse of [`SpaceToDepth`].
#[derive(Clone, Debug, Op)]
#[op(name = "tf.DepthToSpace", pure, implements(Semantics))]
pub struct DepthToSpace {
    /// The input.
    pub input: Value,
    /// The side of a square.
    pub block_size: i64,
    /// Where the channels are.
    #[op(default = DataFormat::Nhwc)]
    pub data_format: DataFormat,
}

impl Semantics for DepthToSpace {
    fn define(&self, m: &Math) -> Result<Terms> {
        self.data_format
            .channels_last(&m[self.input], |x| x.depth_to_space(self.block_size))
            .map(Terms::from)
    }
}

/// Pads, then makes each offset within a block a batch of its own.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.SpaceToBatchND", pure, implements(Semantics))]
pub struct SpaceToBatchND {
    /// The input.
    pub input: Value,
    /// The block's size along each spatial axis.
    pub block_shape: Value,
    /// For each padded axis, the amounts before and after.
    pub paddings: Value,
}

impl Semantics for SpaceToBatchND {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].space_to_batch(&m[self.block_shape].sizes()?, &m[self.paddings])?.into())
    }
}

/// The inverse of [`SpaceToBatchND`].
#[derive(Clone, Debug, Op)]
#[op(name = "tf.BatchToSpaceND", pure, implements(Semantics))]
pub struct BatchToSpaceND {
    /// The input.
    pub input: Value,
    /// The block's size along each spatial axis.
    pub block_shape: Value,
    /// For each spatial axis, what to cut before and after.
    pub crops: Value,
}

impl Semantics for BatchToSpaceND {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].batch_to_space(&m[self.block_shape].sizes()?, &m[self.crops])?.into())
    }
}

pub(super) const LISTS: OpList = ops![Concat];

/// [`ConcatV2`] with the axis first.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Concat", pure, implements(Semantics))]
pub struct Concat {
    /// The axis to join along.
    pub concat_dim: Value,
    /// The tensors to join.
    pub values: Vec<Value>,
}

impl Semantics for Concat {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::concat(&m.all(&self.values), m[self.concat_dim].int()?)?.into())
    }
}

/// Reorders the rows of `x`, one per letter of `from` or per spatial one, as the letters of `to`.
fn reorder_rows(x: &Term, from: &str, to: &str) -> Result<Term> {
    let has_all = x.dims()?.first().map(|rows| rows.known()) == Some(Ok(from.len()));
    let [from, to] = [from, to].map(|format| {
        Vec::from_iter(format.chars().filter(|letter| has_all || !"NC".contains(*letter)))
    });
    let rows =
        to.iter().map(|letter| Some(from.iter().position(|source| source == letter)? as i64));
    let rows: Vec<i64> = rows.flatten().collect();
    ensure!(rows.len() == from.len(), "the formats must have the same letters");
    x.gather(&Tensor::vector(DType::I32, rows).into(), 0, 0)?.with_shape(x.shape())
}

formulas! { FORMULAS, "tf.", m;
    /// Reorders a list with an entry per axis of an image, or per spatial axis, for another format.
    DataFormatVecPermute(x) {
        #[op(default = "NHWC".to_owned())] src_format: String,
        #[op(default = "NCHW".to_owned())] dst_format: String,
    } = match x.shape().sizes() {
        Some(_) => reorder_rows(x, &src_format, &dst_format),
        None => Ok(Term::unknown(x.dtype(), x.shape().clone())),
    };
    /// [`Transpose`] of the complex conjugate.
    ConjugateTranspose(x, perm) = x.conjugate()?.transpose_by(perm);
    /// [`SpaceToBatchND`] with square blocks.
    SpaceToBatch(input, paddings) { block_size: i64 } =
        input.space_to_batch(&[block_size.max(0) as usize; 2], paddings);
    /// [`BatchToSpaceND`] with square blocks.
    BatchToSpace(input, crops) { block_size: i64 } = input.batch_to_space(&[block_size.max(0) as usize; 2], crops);
}
