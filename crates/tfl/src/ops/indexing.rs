//! Ops that pick parts of a tensor.

use tensorkiln_ir::tensor::SliceMasks;

use super::prelude::*;

pub(super) const OPS: OpList = ops![Slice, StridedSlice, Split, SplitV, Unpack, Gather, OneHot];

/// The block that starts at `begin`. A size of -1 takes the rest of its axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.slice", pure, implements(Semantics), with = Movement::Slice)]
#[op(with = Builtin::new(Opcode::Slice))]
pub struct Slice {
    /// The input.
    pub input: Value,
    /// The first position along each axis.
    pub begin: Value,
    /// The block's size along each axis.
    pub size: Value,
}

impl Slice {
    /// The most axes that the kernel takes, and that of [`StridedSlice`].
    pub const MAX_RANK: usize = 5;
}

impl Semantics for Slice {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].slice_block(&m[self.begin], &m[self.size])?.into())
    }
}

/// NumPy's basic indexing. Bit `i` of a mask is about entry `i`; see [`SliceMasks`].
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.strided_slice", pure, implements(Semantics), with = Movement::Slice)]
#[op(with = Builtin::new(Opcode::StridedSlice)
    .options(OptionsTable::StridedSlice, &[
        Slot::Int("begin_mask"),
        Slot::Int("end_mask"),
        Slot::Int("ellipsis_mask"),
        Slot::Int("new_axis_mask"),
        Slot::Int("shrink_axis_mask"),
        Slot::Bool("offset"),
    ]))]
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
    pub begin_mask: i32,
    /// Entries whose `end` is ignored.
    pub end_mask: i32,
    /// The entry that stands for all axes that no other names.
    pub ellipsis_mask: i32,
    /// Entries that insert an axis of size 1.
    pub new_axis_mask: i32,
    /// Entries that pick one position and drop their axis.
    pub shrink_axis_mask: i32,
    /// Whether `end` counts from `begin`.
    #[op(default)]
    pub offset: bool,
}

impl StridedSlice {
    /// A range for each axis, with no mask set.
    pub fn of(input: Value, [begin, end, strides]: [Value; 3]) -> Self {
        Self {
            input,
            begin,
            end,
            strides,
            begin_mask: 0,
            end_mask: 0,
            ellipsis_mask: 0,
            new_axis_mask: 0,
            shrink_axis_mask: 0,
            offset: false,
        }
    }
}

impl Semantics for StridedSlice {
    fn define(&self, m: &Math) -> Result<Terms> {
        let masks = SliceMasks {
            begin: self.begin_mask.into(),
            end: self.end_mask.into(),
            ellipsis: self.ellipsis_mask.into(),
            new_axis: self.new_axis_mask.into(),
            shrink_axis: self.shrink_axis_mask.into(),
        };
        let x = &m[self.input];
        let begin = &m[self.begin];
        let end = if self.offset { begin.add(&m[self.end])? } else { m[self.end].clone() };
        Ok(x.subscript(&masks.decode(x.rank()?, begin, &end, &m[self.strides])?)?.into())
    }
}

fn part_count(m: &Math, declared: i32) -> Result<usize> {
    ensure!(m.result_count() as i32 == declared, "{declared} parts need as many results");
    Ok(m.result_count())
}

/// Cuts an axis into equal parts.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.split", variadic_results, pure, implements(Semantics), with = Movement::Split)]
#[op(with = Builtin::new(Opcode::Split).options(OptionsTable::Split, &[Slot::Int("num_splits")]))]
pub struct Split {
    /// The axis to cut.
    pub split_dim: Value,
    /// The tensor to cut.
    pub value: Value,
    /// The number of parts.
    pub num_splits: i32,
}

impl Semantics for Split {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.value]
            .split_evenly(m[self.split_dim].int()?, part_count(m, self.num_splits)?)?
            .into())
    }
}

/// Cuts an axis into parts of given lengths, of which one may be -1 for the rest.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.split_v", variadic_results, pure, implements(Semantics), with = Movement::Split)]
#[op(with = Builtin::new(Opcode::SplitV).options(OptionsTable::SplitV, &[Slot::Int("num_splits")]))]
pub struct SplitV {
    /// The tensor to cut.
    pub value: Value,
    /// The length of each part.
    pub size_splits: Value,
    /// The axis to cut.
    pub split_dim: Value,
    /// The number of parts.
    pub num_splits: i32,
}

impl Semantics for SplitV {
    fn define(&self, m: &Math) -> Result<Terms> {
        part_count(m, self.num_splits)?;
        Ok(m[self.value].split(m[self.split_dim].int()?, &m[self.size_splits].ints()?)?.into())
    }
}

/// One result per position along an axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.unpack", variadic_results, pure, implements(Semantics), with = Movement::Split)]
#[op(with = Builtin::new(Opcode::Unpack)
    .options(OptionsTable::Unpack, &[Slot::Int("num"), Slot::Int("axis")]))]
pub struct Unpack {
    /// The input.
    pub input: Value,
    /// The size of that axis.
    pub num: i32,
    /// The axis that is removed.
    pub axis: i32,
}

impl Semantics for Unpack {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.input].unstack(self.axis.into(), part_count(m, self.num)?)?.into())
    }
}

/// Picks positions along an axis. The first `batch_dims` axes of both operands run in step.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.gather", pure, implements(Semantics), with = Movement::Gather)]
#[op(with = Builtin::new(Opcode::Gather)
    .options(OptionsTable::Gather, &[Slot::Int("axis"), Slot::Int("batch_dims")]))]
pub struct Gather {
    /// The tensor to pick from.
    pub params: Value,
    /// The positions.
    pub indices: Value,
    /// The axis of `params` to pick along.
    pub axis: i32,
    /// How many leading axes are shared with `indices`.
    #[op(default)]
    pub batch_dims: i32,
}

impl Gather {
    /// Picks along the first axis.
    pub fn rows(params: Value, indices: Value) -> Self {
        Self { params, indices, axis: 0, batch_dims: 0 }
    }
}

impl Semantics for Gather {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.params].take(&m[self.indices], self.axis.into(), self.batch_dims.into())?.into())
    }
}

/// Expands indices along a new axis: `on_value` at the index, and `off_value` elsewhere.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.one_hot", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::OneHot).options(OptionsTable::OneHot, &[Slot::Int("axis")]))]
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
    pub axis: i32,
}

impl Semantics for OneHot {
    fn define(&self, m: &Math) -> Result<Terms> {
        let depth = m[self.depth].reshape(&[])?.to_dims()?[0];
        Ok(m[self.indices]
            .one_hot(depth, self.axis.into(), &m[self.on_value], &m[self.off_value])?
            .into())
    }
}
