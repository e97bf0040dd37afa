//! Expands each list op into ops on a tensor with a row per item.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{self, DType, Dim, Tensor};
use tensorkiln_ir::{OpState, Type, Value};

use super::ROW_WRITE;
use super::action::{Action, ListOp};
use crate::*;

type Result<T = Value> = std::result::Result<T, Declined>;

#[derive(Clone, Copy)]
pub(super) struct List {
    pub(super) rows: Value,
    /// A row of sizes per item, if items may differ.
    pub(super) sizes: Option<Value>,
}

pub(super) struct Rows<'r, 'a> {
    pub(super) rw: &'r mut Rewriter<'a>,
    pub(super) item: Type,
    /// The sizes of `item`.
    pub(super) dims: &'static [Dim],
    pub(super) is_ragged: bool,
    /// Whether the op's index is known to be in range.
    pub(super) is_in_range: bool,
}

impl Rows<'_, '_> {
    /// Gives the new list, and the op's other results.
    pub(super) fn lower(
        &mut self,
        op: ListOp,
        input: Option<List>,
        is_unstacking: bool,
    ) -> Result<(Option<List>, Vec<Value>)> {
        let list = match (op.action, input) {
            (Action::FromTensor(rows), _) => return Ok((Some(self.whole(rows)?), Vec::new())),
            (Action::Create { count, filled }, _) => {
                let empty = self.create(count, op.item_shape)?;
                let Some((rows, indices)) = filled else { return Ok((Some(empty), Vec::new())) };
                // A count of -1 leaves the length to the indices.
                let known = count.and_then(|count| self.rw.term(count).ok()?.int().ok());
                let grows = known.is_none_or(|count| count < 0);
                return Ok((Some(self.scatter(empty, rows, indices, grows)?), Vec::new()));
            }
            (_, input) => input.matched()?,
        };
        let length = self.size(list.rows, 0)?;
        let changed = match op.action {
            Action::Set { index, item, grows } => {
                self.set(list, index.unwrap_or(length), item, grows)?
            }
            Action::Scatter { rows, .. } if is_unstacking => {
                let whole = self.whole(rows)?;
                self.lengthened(whole, length)?
            }
            Action::Scatter { rows, indices, grows } => self.scatter(list, rows, indices, grows)?,
            Action::Resize(count) => {
                let longer = self.lengthened(list, count)?;
                self.shortened(longer, count)?
            }
            Action::Pop => {
                let last = self.plus(length, -1)?;
                let item = self.pick(list, Some(last), op.item_shape)?;
                return Ok((Some(self.shortened(list, last)?), vec![item]));
            }
            Action::Get(indices) | Action::Gather(indices) => {
                return Ok((None, vec![self.pick(list, Some(indices), op.item_shape)?]));
            }
            Action::Stack => return Ok((None, vec![self.pick(list, None, op.item_shape)?])),
            Action::Concat => return Ok((None, self.concatenate(list, length)?)),
            _ => return Ok((None, vec![length])),
        };
        Ok((Some(changed), Vec::new()))
    }

    fn int(&mut self, value: i64) -> Value {
        Const::add(self.rw, Tensor::scalar(DType::I32, value))
    }

    fn plus(&mut self, x: Value, number: i64) -> Result {
        let y = self.int(number);
        self.rw.add(AddV2 { x, y })
    }

    fn at_least(&mut self, x: Value, number: i64) -> Result {
        let y = self.int(number);
        self.rw.add(Maximum { x, y })
    }

    fn vector(&mut self, values: Vec<Value>) -> Result {
        if values.is_empty() {
            return Ok(Const::add(self.rw, Tensor::vector::<i64>(DType::I32, Vec::new())));
        }
        self.rw.add(Pack { values, axis: 0 })
    }

    fn gather(&mut self, params: Value, indices: Value, axis: i64) -> Result {
        let axis = self.int(axis);
        self.rw.add(GatherV2 { params, indices, axis, batch_dims: 0 })
    }

    fn element(&mut self, vector: Value, at: usize) -> Result {
        let index = self.int(at as i64);
        self.gather(vector, index, 0)
    }

    fn size(&mut self, input: Value, axis: usize) -> Result {
        let rank = self.rw.ty(input).term()?.rank()?;
        let sizes = self
            .rw
            .add_typed(Shape { input }, Type::tensor(tensor::Shape::of(&[rank]), DType::I32));
        self.element(sizes, axis)
    }

    /// A scalar per axis of an item: `known` of its size, or else what `unknown` makes of the axis.
    fn per_axis(
        &mut self,
        known: fn(Dim) -> i64,
        mut unknown: impl FnMut(&mut Self, usize) -> Result,
    ) -> Result<Vec<Value>> {
        let dims = self.dims;
        let size = |(axis, &dim): (usize, &Dim)| {
            if dim.is_known() { Ok(self.int(known(dim))) } else { unknown(self, axis) }
        };
        dims.iter().enumerate().map(size).collect()
    }

    /// The size of `axis` that the vector `stated` gives, or 0 if it gives none.
    fn stated(&mut self, stated: Option<Value>, axis: usize) -> Result {
        let lists_sizes = |&sizes: &Value| {
            self.rw.ty(sizes).shape() == Some(&tensor::Shape::of(&[self.dims.len()]))
        };
        let Some(sizes) = stated.filter(lists_sizes) else { return Ok(self.int(0)) };
        let x = self.element(sizes, axis)?;
        let size = self.rw.add_typed(Cast { x, truncate: false }, Type::scalar(DType::I32));
        self.at_least(size, 0)
    }

    fn create(&mut self, count: Option<Value>, stated: Option<Value>) -> Result<List> {
        let count = match count {
            Some(count) => self.at_least(count, 0)?,
            None => self.int(0),
        };
        let item = self.per_axis(Dim::signed, |this, axis| this.stated(stated, axis))?;
        let dims = self.vector([vec![count], item].concat())?;
        let zero = self.item.term()?.literal(0.0);
        let value = Const::add(self.rw, zero.tensor()?.clone());
        let rows = self.rw.add(Fill { dims, value })?;
        self.whole(rows)
    }

    /// The list whose items are all of each row.
    fn whole(&mut self, rows: Value) -> Result<List> {
        let rows = self.ranked(rows, &[&[Dim::UNKNOWN], self.dims].concat())?;
        if !self.is_ragged {
            return Ok(List { rows, sizes: None });
        }
        let item = self.per_axis(Dim::signed, |this, axis| this.size(rows, axis + 1))?;
        let count = self.size(rows, 0)?;
        let rank = self.int(self.dims.len() as i64);
        let input = self.vector(item)?;
        let shape = self.vector(vec![count, rank])?;
        Ok(List { rows, sizes: Some(self.rw.add(BroadcastTo { input, shape })?) })
    }

    /// `x` as a new value, whose type says at least as much as `dims`.
    fn ranked(&mut self, x: Value, dims: &[Dim]) -> Result {
        let ty = self.rw.ty(x).term()?.with_shape(&tensor::Shape::new(dims.iter().copied()))?;
        Ok(self.rw.add_typed(Cast { x, truncate: false }, Type::from(&ty)))
    }

    /// Pads each axis for which `wanted` has a size to at least that.
    fn grown(&mut self, input: Value, wanted: &[Option<Value>]) -> Result {
        if wanted.iter().all(Option::is_none) {
            return Ok(input);
        }
        let zero = self.int(0);
        let mut values = Vec::new();
        for axis in 0..self.rw.ty(input).term()?.rank()? {
            let mut missing = zero;
            if let Some(&Some(x)) = wanted.get(axis) {
                let y = self.size(input, axis)?;
                let difference = self.rw.add(Sub { x, y })?;
                missing = self.at_least(difference, 0)?;
            }
            values.push(self.vector(vec![zero, missing])?);
        }
        let paddings = self.vector(values)?;
        self.rw.add(Pad { input, paddings })
    }

    /// What [`grown`](Self::grown) needs for rows to hold the items in the last axes of `items`.
    fn room_for(&mut self, items: Value) -> Result<Vec<Option<Value>>> {
        let dims = self.dims;
        let first = self.rw.ty(items).term()?.rank()? - self.dims.len();
        let size = |(axis, dim): (usize, &Dim)| {
            (!dim.is_known()).then(|| self.size(items, first + axis)).transpose()
        };
        std::iter::once(Ok(None)).chain(dims.iter().enumerate().map(size)).collect()
    }

    fn lengthened(&mut self, list: List, count: Value) -> Result<List> {
        self.each(list, |this, x| this.grown(x, &[Some(count)]))
    }

    fn shortened(&mut self, list: List, count: Value) -> Result<List> {
        self.each(list, |this, x| this.corner(x, &[count]))
    }

    fn each(
        &mut self,
        list: List,
        mut change: impl FnMut(&mut Self, Value) -> Result,
    ) -> Result<List> {
        Ok(List {
            rows: change(self, list.rows)?,
            sizes: list.sizes.map(|sizes| change(self, sizes)).transpose()?,
        })
    }

    /// The block of `input` at its origin that has these first sizes, of which -1 takes all.
    fn corner(&mut self, input: Value, sizes: &[Value]) -> Result {
        let rank = self.rw.ty(input).term()?.rank()?;
        let mut sizes = sizes.to_vec();
        sizes.resize(rank, self.int(-1));
        let begin = Const::add(self.rw, Tensor::vector(DType::I32, vec![0_i64; rank]));
        let size = self.vector(sizes)?;
        self.rw.add(Slice { input, begin, size })
    }

    /// The same `indices`, by way of a gather, which fails for one that is no position in `list`.
    /// A write alone would move it into range, or skip it.
    fn checked(&mut self, list: List, indices: Value) -> Result {
        let [start, delta] = [0, 1].map(|number| self.int(number));
        let limit = self.size(list.rows, 0)?;
        let positions = self.rw.add(Range { start, limit, delta })?;
        self.gather(positions, indices, 0)
    }

    fn row_write(
        &mut self,
        input: Value,
        index: Value,
        row: Value,
    ) -> Result<XlaDynamicUpdateSlice> {
        let dim = self.int(0);
        let rank = self.rw.ty(row).term()?.rank()?;
        let update = self.rw.add(ExpandDims { input: row, dim })?;
        let indices = self.vector([vec![index], vec![dim; rank]].concat())?;
        Ok(XlaDynamicUpdateSlice { input, update, indices })
    }

    fn set(&mut self, mut list: List, index: Value, item: Value, grows: bool) -> Result<List> {
        let item = self.ranked(item, self.dims)?;
        let mut index = self.ranked(index, &[])?;
        if grows {
            let count = self.plus(index, 1)?;
            list = self.lengthened(list, count)?;
        }
        if !self.is_in_range {
            index = self.checked(list, index)?;
        }
        let room = self.room_for(item)?;
        let rows = self.grown(list.rows, &room)?;
        if let Some(sizes) = list.sizes {
            let own = self.per_axis(Dim::signed, |this, axis| this.size(item, axis))?;
            let own = self.vector(own)?;
            let write = self.row_write(sizes, index, own)?;
            list.sizes = Some(self.rw.add(write)?);
        }
        let mut write = OpState::of(self.row_write(rows, index, item)?);
        write.attrs.set(ROW_WRITE, true);
        let write = self.rw.add_state(write.returning(&[self.rw.ty(rows)]));
        Ok(List { rows: self.rw.result(write), ..list })
    }

    fn scatter(
        &mut self,
        mut list: List,
        rows: Value,
        indices: Value,
        grows: bool,
    ) -> Result<List> {
        let new = self.whole(rows)?;
        let input = self.ranked(indices, &[Dim::UNKNOWN])?;
        let [first, second] = [0, 1].map(|axis| self.int(axis));
        if grows {
            let last = self.rw.add(Max { input, reduction_indices: first, keep_dims: false })?;
            let last = self.at_least(last, -1)?;
            let count = self.plus(last, 1)?;
            list = self.lengthened(list, count)?;
        }
        let input = self.checked(list, input)?;
        let room = self.room_for(new.rows)?;
        let tensor = self.grown(list.rows, &room)?;
        let indices = self.rw.add(ExpandDims { input, dim: second })?;
        let room = self.room_for(tensor)?;
        let updates = self.grown(new.rows, &room)?;
        let mut write = |(tensor, updates)| {
            self.rw.add(TensorScatterUpdate { tensor, indices, updates, bad_indices_policy: None })
        };
        let rows = write((tensor, updates))?;
        Ok(List { rows, sizes: list.sizes.zip(new.sizes).map(write).transpose()? })
    }

    /// The item at a scalar, the items at a vector, or all. Items that are not set have the `stated` shape.
    fn pick(&mut self, mut list: List, indices: Option<Value>, stated: Option<Value>) -> Result {
        if let Some(indices) = indices {
            list = self.each(list, |this, x| this.gather(x, indices, 0))?;
        }
        let Some(mut sizes) = list.sizes else { return Ok(list.rows) };
        let mut wanted = Vec::new();
        if self.rw.ty(sizes).term()?.rank()? == 2 {
            let reduction_indices = self.int(0);
            sizes = self.rw.add(Max { input: sizes, reduction_indices, keep_dims: false })?;
            wanted.push(self.int(-1));
        }
        let first = wanted.len();
        let mut room = vec![None; wanted.len() + self.dims.len()];
        wanted.extend(self.per_axis(
            |_| -1,
            |this, axis| {
                let x = this.element(sizes, axis)?;
                let y = this.stated(stated, axis)?;
                room[first + axis] =
                    Some(y).filter(|&y| this.rw.term(y).and_then(|term| term.int()) != Ok(0));
                this.rw.add(Maximum { x, y })
            },
        )?);
        let rows = self.grown(list.rows, &room)?;
        self.corner(rows, &wanted)
    }

    fn concatenate(&mut self, list: List, count: Value) -> Result<Vec<Value>> {
        tensorkiln_ir::require!(!self.dims.is_empty(), "scalars cannot be concatenated");
        let rows = self.pick(list, None, None)?;
        let [zero, one] = [0, 1].map(|number| self.int(number));
        let longest = self.size(rows, 1)?;
        let (joined, x) = if let Some(sizes) = list.sizes.filter(|_| !self.dims[0].is_known()) {
            let lengths = self.gather(sizes, zero, 1)?;
            let x = self.rw.add(Range { start: zero, limit: longest, delta: one })?;
            let y = self.rw.add(ExpandDims { input: lengths, dim: one })?;
            let input = self.rw.add(Less { x, y })?;
            let indices = self.rw.add(Where { input })?;
            (self.rw.add(GatherNd { params: rows, indices, bad_indices_policy: None })?, lengths)
        } else {
            let mut sizes = self.per_axis(Dim::signed, |this, axis| this.size(rows, axis + 1))?;
            sizes[0] = self.rw.add(Mul { x: count, y: longest })?;
            let shape = self.vector(sizes)?;
            let dims = self.vector(vec![count])?;
            (
                self.rw.add(Reshape { tensor: rows, shape })?,
                self.rw.add(Fill { dims, value: longest })?,
            )
        };
        let ty = self.rw.ty(x).with_element(DType::I64);
        Ok(vec![joined, self.rw.add_typed(Cast { x, truncate: false }, ty)])
    }
}
