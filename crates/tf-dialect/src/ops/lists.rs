//! Tensor lists, and TF1's tensor arrays. They have no definitions, since
//! [`LOWER_TENSOR_LISTS`](crate::passes::LOWER_TENSOR_LISTS) replaces them before anything runs.

use super::prelude::*;

const HANDLE: Output = Output::named("output_handle").of(Element::Variant);
const LIST: &[Output] = &[HANDLE];
const ITEMS: Output = Output::named("tensor").of(Element::Attr("element_dtype"));
const LENGTHS: Output = Output::named("lengths").of(Element::Fixed(DType::I64));
const COUNT: &[Output] = &[Output::only(Element::Fixed(DType::I32))];
/// An array's ops pass this scalar on to order them, so it stands for the array's contents.
const FLOW: Output = Output::named("flow").of(Element::Fixed(DType::F32));
const VALUE: Output = Output::named("value").of(Element::Attr("dtype"));

macro_rules! list_ops {
    ($($(#[$meta:meta])* $name:ident($($operand:ident),*) $({ $($attr:ident),* })? -> $count:literal: $outputs:expr;)*) => {
        pub(super) const OPS: OpList = ops![$($name),*];
        $(
            #[derive(Clone, Debug, Op)]
            $(#[$meta])*
            #[op(name = concat!("tf.", stringify!($name)), results = $count, removable)]
            #[op(with = { const OUTPUTS: &[Output] = $outputs; Outputs(OUTPUTS) })]
            pub struct $name {
                $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)*
                $($(#[doc = "The element type of the items."] pub $attr: Option<tensorkiln_ir::Type>,)*)?
            }
        )*
    };
}

list_ops! {
    /// A list of items that are zeros until they are set.
    TensorListReserve(element_shape, num_elements) { element_dtype } -> 1: LIST;
    /// A list of no items.
    EmptyTensorList(element_shape, max_num_elements) { element_dtype } -> 1: LIST;
    /// The rows of a tensor.
    TensorListFromTensor(tensor, element_shape) -> 1: LIST;
    /// A list that has the rows of a tensor at `indices`.
    TensorListScatterV2(tensor, indices, element_shape, num_elements) -> 1: LIST;
    /// Replaces an item. With `resize_if_index_out_of_bounds` the list grows to have it.
    TensorListSetItem(input_handle, index, item) -> 1: LIST;
    /// Replaces the items at `indices`, and grows to have them.
    TensorListScatterIntoExistingList(input_handle, tensor, indices) -> 1: LIST;
    /// Appends an item.
    TensorListPushBack(input_handle, tensor) -> 1: LIST;
    /// Cuts the list, or appends items that are not set.
    TensorListResize(input_handle, size) -> 1: LIST;
    /// The list without its last item, and that item.
    TensorListPopBack(input_handle, element_shape) -> 2: &[HANDLE, ITEMS];
    /// One item.
    TensorListGetItem(input_handle, index, element_shape) -> 1: &[ITEMS];
    /// Some items, stacked.
    TensorListGather(input_handle, indices, element_shape) -> 1: &[ITEMS];
    /// All items, stacked.
    TensorListStack(input_handle, element_shape) -> 1: &[ITEMS];
    /// All items joined along their first axis, and their lengths.
    TensorListConcatV2(input_handle, element_shape, leading_dims) -> 2: &[ITEMS, LENGTHS];
    /// The number of items.
    TensorListLength(input_handle) -> 1: COUNT;

    /// [`TensorListReserve`], which grows if `dynamic_size` says so.
    #[op(with = Effect::Opens)]
    TensorArrayV3(size) { dtype } -> 2: &[Output::named("handle").of(Element::Resource), FLOW];
    /// [`TensorListSetItem`].
    TensorArrayWriteV3(handle, index, value, flow_in) -> 1: &[FLOW];
    /// [`TensorListScatterIntoExistingList`].
    TensorArrayScatterV3(handle, indices, value, flow_in) -> 1: &[FLOW];
    /// [`TensorListGetItem`].
    TensorArrayReadV3(handle, index, flow_in) -> 1: &[VALUE];
    /// [`TensorListGather`].
    TensorArrayGatherV3(handle, indices, flow_in) -> 1: &[VALUE];
    /// [`TensorListConcatV2`].
    TensorArrayConcatV3(handle, flow_in) -> 2: &[VALUE, LENGTHS];
    /// [`TensorListLength`].
    TensorArraySizeV3(handle, flow_in) -> 1: COUNT;
    /// Frees an array.
    TensorArrayCloseV3(handle) -> 0: &[];
}
