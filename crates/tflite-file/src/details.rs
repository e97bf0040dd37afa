//! What a file says that the IR has no other place for. The reader leaves it in attributes, and the
//! writer uses each part where it still applies.

use tensorkiln_ir::{Attr, AttrValue, Attrs, Dense, Ir, OpId};

/// Holds the [`OpDetails`] of an op or a constant, the [`GraphDetails`] of a terminator, the
/// [`SignatureDetails`] of a function, or the [`FileDetails`] of a module.
const ATTRIBUTE: &str = "tfl.details";

/// Declares structs of optional fields that are stored as dictionaries.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $ty:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq)]
        pub(crate) struct $name {
            $($(#[$note])* pub(crate) $field: Option<$ty>,)*
        }

        impl AttrValue for $name {
            fn description() -> String {
                Attrs::description()
            }

            fn from_attr(attr: &Attr) -> Option<Self> {
                let Attr::Dict(attrs) = attr else { return None };
                Some(Self { $($field: attrs.get(stringify!($field)),)* })
            }

            fn into_attr(self) -> Attr {
                let mut attrs = Attrs::new();
                $(if let Some(value) = self.$field {
                    attrs.set(stringify!($field), value);
                })*
                Attr::Dict(attrs)
            }
        }
    )*};
}

records! {
    TensorDetails {
        /// Where no location has it.
        name: String,
        /// Its sizes until the caller resizes an input, unless the unknown ones are all 1.
        shape: Vec<i32>,
        min: Vec<f32>,
        max: Vec<f32>,
        /// Of a tensor that does not hold integers.
        scale: Vec<f32>,
        zero_point: Vec<i64>,
    }

    OpDetails {
        results: Vec<TensorDetails>,
        intermediates: Vec<TensorDetails>,
        mutated_inputs: Vec<bool>,
        /// Its entry in the debug metadata.
        debug_index: i32,
        /// Its position as it was read, if it has control edges, and those of the ops that it awaits.
        position: i32,
        awaits: Vec<i32>,
        /// The version that the file gave it, which holds for as long as it needs the same `kernel`.
        version: i32,
        kernel: String,
    }

    GraphDetails {
        /// Of a region.
        name: String,
        inputs: Vec<TensorDetails>,
        debug_index: i32,
    }

    /// Callers may pick a signature and its tensors by their positions.
    SignatureDetails {
        position: i32,
        tag: String,
        inputs: SignatureSide,
        outputs: SignatureSide,
        /// The position of its subgraph, by which model metadata describes it.
        subgraph: i32,
    }

    /// The entries of a signature, where those are not just the subgraph's ports in order.
    SignatureSide {
        /// The names of the function's ports as it was read. With other ports, the rest is void.
        ports: Vec<String>,
        names: Vec<String>,
        /// The port that each name stands for.
        positions: Vec<i32>,
    }

    FileDetails {
        /// The contents of the buffers that the model lists as metadata without a name.
        unnamed_metadata: Vec<Attr>,
        /// The bytes behind the model, up to its associated files.
        trailer: Attr,
        /// What writing would lose.
        unwritable: String,
    }

    /// How a constant is stored, under [`SPARSITY`](tensorkiln_tfl::SPARSITY).
    Sparsity {
        traversal_order: Vec<i32>,
        block_map: Vec<i32>,
        levels: Vec<Level>,
        /// The bytes of the elements that are stored.
        values: Dense,
        /// The kinds of ops that took it in this form.
        readers: Vec<String>,
    }

    /// An axis of a sparse tensor: all `size` positions, or the `indices` between two `segments`.
    Level {
        size: i32,
        segments: Dense,
        indices: Dense,
    }
}

pub(crate) fn get<T: AttrValue + Default>(ir: &Ir, op: OpId) -> T {
    ir.attrs(op).get(ATTRIBUTE).unwrap_or_default()
}

/// Most ops have none, and get no attribute.
pub(crate) fn set<T: AttrValue + Default + PartialEq>(ir: &mut Ir, op: OpId, details: T) {
    if details != T::default() {
        ir.attrs_mut(op).set(ATTRIBUTE, details);
    }
}

/// Like [`set`], for an op that may have details already.
pub(crate) fn replace(ir: &mut Ir, op: OpId, details: OpDetails) {
    ir.attrs_mut(op).remove(ATTRIBUTE);
    set(ir, op, details);
}

/// `items`, unless none of them says anything.
pub(crate) fn if_any<T: Default + PartialEq>(items: Vec<T>) -> Option<Vec<T>> {
    items.iter().any(|item| *item != T::default()).then_some(items)
}

pub(crate) fn boxed_if_any(details: TensorDetails) -> Option<Box<TensorDetails>> {
    (details != TensorDetails::default()).then(|| Box::new(details))
}

/// The details of `count` tensors. Those of another number of tensors are void.
pub(crate) fn for_each(details: Option<Vec<TensorDetails>>, count: usize) -> Vec<TensorDetails> {
    let details = details.filter(|details| details.len() == count);
    details.unwrap_or_else(|| vec![TensorDetails::default(); count])
}

/// The name of a tensor as a function's port has it. The IR keeps those in one list with commas.
pub(crate) fn port_name(tensor: &str) -> String {
    tensor.replace(',', ";")
}
