//! Ops that slice and gather.

use tensorkiln_ir::tensor::{Comparison, Dim, SliceMasks, Subscript};

use super::prelude::*;

pub(super) const OPS: OpList =
    ops![Slice, StridedSlice, Split, SplitV, Unpack, Gather, GatherV2, OneHot, MatrixBandPart];

/// The block that starts at `begin`. A size of -1 takes the rest of its axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Slice", pure, implements(Semantics))]
pub struct Slice {
    /// The input.
    pub input: Value,
    /// The first position along each axis.
    pub begin: Value,
    /// The block's size along each axis.
    pub size: Value,
}

impl Semantics for Slice {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].slice_block(&m[self.begin], &m[self.size])?.into())
    }
}

/// NumPy's basic indexing. Bit `i` of a mask is about entry `i`; see [`SliceMasks`].
#[derive(Clone, Debug, Op)]
#[op(name = "tf.StridedSlice", pure, implements(Semantics))]
pub struct StridedSlice {
    /// The input.
    pub input: Value,
    /// The first position along each axis.
    pub begin: Value,
    /// The position at which each entry stops.
    pub end: Value,
    /// The step along each axis.
    pub strides: Value,
    /// Entries whose `begin` is ignored.
    #[op(default)]
    pub begin_mask: i64,
    /// Entries whose `end` is ignored.
    #[op(default)]
    pub end_mask: i64,
    /// The entry that stands for all axes that no other names.
    #[op(default)]
    pub ellipsis_mask: i64,
    /// Entries that insert an axis of size 1.
    #[op(default)]
    pub new_axis_mask: i64,
    /// Entries that pick one position and drop their axis.
    #[op(default)]
    pub shrink_axis_mask: i64,
}

impl StridedSlice {
    /// What happens to each axis, given the terms of `input`, `begin`, `end` and `strides`.
    pub fn subscripts(&self, [input, begin, end, strides]: [&Term; 4]) -> Result<Vec<Subscript>> {
        let masks = SliceMasks {
            begin: self.begin_mask,
            end: self.end_mask,
            ellipsis: self.ellipsis_mask,
            new_axis: self.new_axis_mask,
            shrink_axis: self.shrink_axis_mask,
        };
        masks.decode(input.rank()?, begin, end, strides)
    }
}

impl Semantics for StridedSlice {
    fn define(&self, m: &Math) -> Result<Terms> {
        let operands = [self.input, self.begin, self.end, self.strides].map(|operand| &m[operand]);
        Ok(m[self.input].subscript(&self.subscripts(operands)?)?.into())
    }
}

const PARTS: Outputs = Outputs(&[Output::named("output").times("num_split")]);

/// Cuts an axis into as many equal parts as there are results.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Split", variadic_results, pure, implements(Semantics), with = PARTS)]
pub struct Split {
    /// The axis to cut.
    pub split_dim: Value,
    /// The tensor to cut.
    pub value: Value,
}

impl Semantics for Split {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.value].split_evenly(m[self.split_dim].int()?, m.result_count())?.into())
    }
}

/// Cuts an axis into parts of given lengths, of which one may be -1 for the rest.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.SplitV", variadic_results, pure, implements(Semantics), with = PARTS)]
pub struct SplitV {
    /// The tensor to cut.
    pub value: Value,
    /// The length of each part.
    pub size_splits: Value,
    /// The axis to cut.
    pub split_dim: Value,
}

impl Semantics for SplitV {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.value].split(m[self.split_dim].int()?, &m[self.size_splits].ints()?)?.into())
    }
}

/// One result per position along an axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Unpack", variadic_results, pure, implements(Semantics))]
#[op(with = Outputs(&[Output::named("output").times("num")]))]
pub struct Unpack {
    /// The tensor to take apart.
    pub value: Value,
    /// The axis that is removed.
    #[op(default)]
    pub axis: i64,
}

impl Semantics for Unpack {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.value].unstack(self.axis, m.result_count())?.into())
    }
}

/// Picks rows.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Gather", pure, implements(Semantics))]
pub struct Gather {
    /// The tensor to pick from.
    pub params: Value,
    /// The positions.
    pub indices: Value,
}

impl Semantics for Gather {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.params].take(&m[self.indices], 0, 0)?.into())
    }
}

/// Picks positions along an axis. The first `batch_dims` axes of both operands run in step.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.GatherV2", pure, implements(Semantics))]
pub struct GatherV2 {
    /// The tensor to pick from.
    pub params: Value,
    /// The positions.
    pub indices: Value,
    /// The axis of `params` to pick along.
    pub axis: Value,
    /// How many leading axes are shared with `indices`.
    #[op(default)]
    pub batch_dims: i64,
}

impl Semantics for GatherV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.params].take(&m[self.indices], m[self.axis].int()?, self.batch_dims)?.into())
    }
}

/// Expands indices along a new axis: `on_value` at the index, and `off_value` elsewhere.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.OneHot", pure, implements(Semantics))]
pub struct OneHot {
    /// The positions.
    pub indices: Value,
    /// The size of the new axis.
    pub depth: Value,
    /// The scalar at each index.
    pub on_value: Value,
    /// The scalar everywhere else.
    pub off_value: Value,
    /// Where the new axis goes.
    #[op(default = -1)]
    pub axis: i64,
}

impl Semantics for OneHot {
    fn define(&self, m: &Math) -> Result<Terms> {
        let depth = m[self.depth].with_rank(0)?.to_dims()?[0];
        Ok(m[self.indices].one_hot(depth, self.axis, &m[self.on_value], &m[self.off_value])?.into())
    }
}

/// Zeroes each matrix outside a band around its diagonal. A negative width keeps that whole side.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.MatrixBandPart", pure, implements(Semantics))]
pub struct MatrixBandPart {
    /// The input.
    pub input: Value,
    /// How many diagonals to keep below the main one.
    pub num_lower: Value,
    /// How many diagonals to keep above it.
    pub num_upper: Value,
}

impl Semantics for MatrixBandPart {
    fn define(&self, m: &Math) -> Result<Terms> {
        let mut kept = m[self.input].clone();
        let rows = kept.dim(-2)?;
        let columns = kept.dim(-1)?;
        let row = Term::iota(DType::I32, rows)?.reshape(&[rows, Dim::ONE])?;
        let column = Term::iota(DType::I32, columns)?;
        for (far, near, width) in [(&row, &column, self.num_lower), (&column, &row, self.num_upper)]
        {
            if m[width].int()? >= 0 {
                let limit = near.add(&m[width].convert(DType::I32)?)?;
                kept = far
                    .compare(Comparison::LessEqual, &limit)?
                    .select(&kept, &kept.literal(0.0))?;
            }
        }
        Ok(kept.into())
    }
}
