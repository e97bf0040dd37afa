//! What an op does with a list, whether it calls that a list or an array.

use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{Ir, OpId, Type, Value};

use crate::*;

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
        let name = ir.name(op).strip_prefix("tf.").filter(|_| ir.def(op).is_declared())?;
        let set = |index, item, grows| Set { index: Some(index), item, grows };
        let is_dynamic = |handle| {
            ir.defining_op(handle)
                .is_none_or(|array| ir.attrs(array).get("dynamic_size") == Some(true))
        };
        let (action, input, item_shape) = match (name, ir.operands(op)) {
            ("TensorListReserve", &[shape, count]) => {
                (Create { count: Some(count), filled: None }, None, Some(shape))
            }
            ("EmptyTensorList", &[shape, _]) => {
                (Create { count: None, filled: None }, None, Some(shape))
            }
            ("TensorArrayV3", &[count]) => {
                (Create { count: Some(count), filled: None }, None, None)
            }
            ("TensorListScatterV2", &[rows, indices, shape, count]) => {
                (Create { count: Some(count), filled: Some((rows, indices)) }, None, Some(shape))
            }
            ("TensorListFromTensor", &[rows, _]) => (FromTensor(rows), None, None),
            ("TensorListSetItem", &[list, index, item]) => (
                set(index, item, ir.attrs(op).get("resize_if_index_out_of_bounds") == Some(true)),
                Some(list),
                None,
            ),
            ("TensorArrayWriteV3", &[array, index, item, flow]) => {
                (set(index, item, is_dynamic(array)), Some(flow), None)
            }
            ("TensorListPushBack", &[list, item]) => {
                (Set { index: None, item, grows: true }, Some(list), None)
            }
            ("TensorListScatterIntoExistingList", &[list, rows, indices]) => {
                (Scatter { rows, indices, grows: true }, Some(list), None)
            }
            ("TensorArrayScatterV3", &[array, indices, rows, flow]) => {
                (Scatter { rows, indices, grows: is_dynamic(array) }, Some(flow), None)
            }
            ("TensorListResize", &[list, count]) => (Resize(count), Some(list), None),
            ("TensorListPopBack", &[list, shape]) => (Pop, Some(list), Some(shape)),
            ("TensorListGetItem", &[list, index, shape]) => (Get(index), Some(list), Some(shape)),
            ("TensorArrayReadV3", &[_, index, flow]) => (Get(index), Some(flow), None),
            ("TensorListGather", &[list, indices, shape]) => {
                (Gather(indices), Some(list), Some(shape))
            }
            ("TensorArrayGatherV3", &[_, indices, flow]) => (Gather(indices), Some(flow), None),
            ("TensorListStack", &[list, shape]) => (Stack, Some(list), Some(shape)),
            ("TensorListConcatV2", &[list, ..]) | ("TensorArrayConcatV3", &[_, list]) => {
                (Concat, Some(list), None)
            }
            ("TensorListLength", &[list]) | ("TensorArraySizeV3", &[_, list]) => {
                (Length, Some(list), None)
            }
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
        let listed = |sizes| {
            let sizes =
                ir.term(sizes).ok().filter(|term| term.rank() == Ok(1))?.partial_ints().ok()?;
            Some(Shape::new(sizes.into_iter().map(|size| Dim::from_signed(size.unwrap_or(-1)))))
        };
        self.item_shape
            .and_then(listed)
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
