//! One view of the `TensorList` and `TensorArray` ops.

use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{Constants, Ir, OpId, Type, Value};

use crate::*;

/// What an `element_shape` operand says. A negative size is unknown, and a scalar says nothing.
pub(crate) fn listed_shape(ir: &Ir, sizes: Value, known: &Constants) -> Option<Shape> {
    let sizes = ir.term_given(sizes, known).ok().filter(|sizes| sizes.rank() == Ok(1))?;
    let sizes = sizes.partial_ints().ok()?;
    Some(Shape::new(sizes.into_iter().map(|size| Dim::from_signed(size.unwrap_or(-1)))))
}

/// What a [`ListOp`] does.
#[derive(Clone, Copy)]
pub enum Action {
    /// Makes a list.
    Create {
        /// Its length, unless it is empty.
        count: Option<Value>,
        /// The rows that are scattered into it, and their indices.
        filled: Option<(Value, Value)>,
    },
    /// Makes a list of the rows of this tensor.
    FromTensor(Value),
    /// Writes one item.
    Set {
        /// Without an index it appends.
        index: Option<Value>,
        /// What is written.
        item: Value,
        /// Whether an index past the end lengthens the list.
        grows: bool,
    },
    /// Writes several items.
    Scatter {
        /// A row for each item.
        rows: Value,
        /// Where each goes.
        indices: Value,
        /// Whether an index past the end lengthens the list.
        grows: bool,
    },
    /// Gives the list this length.
    Resize(Value),
    /// Takes off the last item.
    Pop,
    /// Reads the item at this index.
    Get(Value),
    /// Stacks the items at these indices.
    Gather(Value),
    /// Stacks all items along a new first axis.
    Stack,
    /// Joins all items along their first axis.
    Concat,
    /// Counts the items.
    Length,
}

/// An op on a tensor list or a tensor array, in terms that suit both.
#[derive(Clone, Copy)]
pub struct ListOp {
    /// The op itself.
    pub op: OpId,
    /// What it does.
    pub action: Action,
    /// The list that it takes.
    pub input: Option<Value>,
    /// The list that it gives.
    pub output: Option<Value>,
    /// A vector with the size of each axis of an item, or -1. A scalar says nothing.
    pub item_shape: Option<Value>,
}

impl ListOp {
    /// `None` for any other op.
    pub fn of(ir: &Ir, op: OpId) -> Option<Self> {
        use Action::*;
        let set = |index, item, grows| Set { index: Some(index), item, grows };
        let is_dynamic = |handle| {
            ir.defining_op(handle)
                .is_none_or(|array| ir.attrs(array).get("dynamic_size") == Some(true))
        };
        let (action, input, item_shape) = match *ir.operands(op) {
            [shape, count] if ir.is::<TensorListReserve>(op) => {
                (Create { count: Some(count), filled: None }, None, Some(shape))
            }
            [shape, _] if ir.is::<EmptyTensorList>(op) => {
                (Create { count: None, filled: None }, None, Some(shape))
            }
            [count] if ir.is::<TensorArrayV3>(op) => {
                (Create { count: Some(count), filled: None }, None, None)
            }
            [rows, indices, shape, count] if ir.is::<TensorListScatterV2>(op) => {
                (Create { count: Some(count), filled: Some((rows, indices)) }, None, Some(shape))
            }
            [rows, _] if ir.is::<TensorListFromTensor>(op) => (FromTensor(rows), None, None),
            [list, index, item] if ir.is::<TensorListSetItem>(op) => (
                set(index, item, ir.attrs(op).get("resize_if_index_out_of_bounds") == Some(true)),
                Some(list),
                None,
            ),
            [array, index, item, flow] if ir.is::<TensorArrayWriteV3>(op) => {
                (set(index, item, is_dynamic(array)), Some(flow), None)
            }
            [list, item] if ir.is::<TensorListPushBack>(op) => {
                (Set { index: None, item, grows: true }, Some(list), None)
            }
            [list, rows, indices] if ir.is::<TensorListScatterIntoExistingList>(op) => {
                (Scatter { rows, indices, grows: true }, Some(list), None)
            }
            [array, indices, rows, flow] if ir.is::<TensorArrayScatterV3>(op) => {
                (Scatter { rows, indices, grows: is_dynamic(array) }, Some(flow), None)
            }
            [list, count] if ir.is::<TensorListResize>(op) => (Resize(count), Some(list), None),
            [list, shape] if ir.is::<TensorListPopBack>(op) => (Pop, Some(list), Some(shape)),
            [list, index, shape] if ir.is::<TensorListGetItem>(op) => {
                (Get(index), Some(list), Some(shape))
            }
            [_, index, flow] if ir.is::<TensorArrayReadV3>(op) => (Get(index), Some(flow), None),
            [list, indices, shape] if ir.is::<TensorListGather>(op) => {
                (Gather(indices), Some(list), Some(shape))
            }
            [_, indices, flow] if ir.is::<TensorArrayGatherV3>(op) => {
                (Gather(indices), Some(flow), None)
            }
            [list, shape] if ir.is::<TensorListStack>(op) => (Stack, Some(list), Some(shape)),
            [list, ..] if ir.is::<TensorListConcatV2>(op) => (Concat, Some(list), None),
            [_, flow] if ir.is::<TensorArrayConcatV3>(op) => (Concat, Some(flow), None),
            [list] if ir.is::<TensorListLength>(op) => (Length, Some(list), None),
            [_, flow] if ir.is::<TensorArraySizeV3>(op) => (Length, Some(flow), None),
            _ => return None,
        };
        let output = match action {
            Get(_) | Gather(_) | Stack | Concat | Length => None,
            _ => Some(ir.results(op)[usize::from(ir.is::<TensorArrayV3>(op))]),
        };
        Some(Self { op, action, input, output, item_shape })
    }

    /// The shape that the op states for items.
    pub(super) fn stated_shape(self, ir: &Ir) -> Shape {
        self.item_shape
            .and_then(|sizes| listed_shape(ir, sizes, &Constants::default()))
            .or(ir.attrs(self.op).get("element_shape"))
            .unwrap_or(Shape::UNRANKED)
    }

    /// The element type of the list that the op makes empty.
    pub fn stated_element(self, ir: &Ir) -> Option<Type> {
        let subtype = || match ir.ty(self.output?).element().downcast()? {
            TfType::Variant(subtypes) => Some(subtypes.first()?.element()),
            _ => None,
        };
        let attrs = ir.attrs(self.op);
        attrs.get("element_dtype").or(attrs.get("dtype")).or_else(subtype)
    }

    /// The type of the items that the op puts into a list.
    pub(super) fn written(self, ir: &Ir) -> Option<Type> {
        let rows = match self.action {
            Action::Set { item, .. } => return Some(ir.ty(item)),
            Action::FromTensor(rows) | Action::Scatter { rows, .. } => rows,
            Action::Create { filled, .. } => filled?.0,
            _ => return None,
        };
        let row = ir
            .ty(rows)
            .shape()?
            .dims()
            .map_or(Shape::UNRANKED, |dims| Shape::new(dims.iter().skip(1).copied()));
        Some(Type::tensor(row, ir.ty(rows).element()))
    }

    /// Whether it fills a new list from its start, as unstacking a tensor into an array does.
    pub(super) fn is_unstacking(self, ir: &Ir) -> bool {
        let Action::Scatter { indices, .. } = self.action else { return false };
        let from_zero = |range: Range| {
            [range.start, range.delta].map(|value| ir.term(value).and_then(|term| term.int()))
                == [Ok(0), Ok(1)]
        };
        let counts_up = |known: Vec<i64>| known.iter().copied().eq(0..known.len() as i64);
        let maker = self
            .input
            .filter(|&list| ir.has_one_use(list))
            .and_then(|list| Self::of(ir, ir.defining_op(list)?));
        maker.is_some_and(|maker| matches!(maker.action, Action::Create { filled: None, .. }))
            && (ir.producer(indices).is_some_and(from_zero)
                || ir.term(indices).and_then(|term| term.ints()).is_ok_and(counts_up))
    }
}
