//! Hash keys for tensors, for CSE and for deduplicating weights. Equal keys imply equal elements.

use std::hash::{Hash, Hasher};

use crate::tensor::Storage;
use crate::{DType, Tensor};

/// A key under which equal tensors meet, without reading large ones.
///
/// Small tensors compare by content. Large ones compare by origin: the same view of the same
/// bytes, or the same computation on such views. Equal keys always mean equal tensors.
#[derive(Clone, Debug)]
pub struct Identity(Tensor);

impl Tensor {
    /// This tensor's [`Identity`].
    pub fn identity(&self) -> Identity {
        Identity(if self.is_small() { self.computed() } else { self.clone() })
    }
}

fn by_content(tensor: &Tensor) -> bool {
    tensor.is_splat()
        || tensor.view().is_some() && (tensor.is_small() || tensor.dtype() == DType::String)
}

fn same(a: &Tensor, b: &Tensor) -> bool {
    if by_content(a) || by_content(b) {
        return by_content(a) && by_content(b) && a == b;
    }
    let same_origin = match (&a.0.storage, &b.0.storage) {
        (Storage::Stored(a), Storage::Stored(b)) => {
            a.bytes.as_ptr() == b.bytes.as_ptr() && a.offset == b.offset && a.strides == b.strides
        }
        (
            Storage::Deferred { primitive, operands, .. },
            Storage::Deferred { primitive: other_primitive, operands: others, .. },
        ) => {
            primitive == other_primitive
                && operands.len() == others.len()
                && operands.iter().zip(others).all(|(a, b)| same(a, b))
        }
        _ => false,
    };
    same_origin && a.dtype() == b.dtype() && a.sizes() == b.sizes()
}

fn hash(tensor: &Tensor, state: &mut impl Hasher) {
    (tensor.dtype(), tensor.sizes()).hash(state);
    match &tensor.0.storage {
        _ if tensor.dtype() == DType::String => {}
        Storage::Stored(_) if tensor.is_small() => tensor.to_bytes().hash(state),
        Storage::Stored(_) if tensor.is_splat() => {}
        Storage::Stored(view) => (view.bytes.as_ptr(), view.offset).hash(state),
        Storage::Deferred { operands, .. } => {
            operands.iter().for_each(|operand| hash(operand, state))
        }
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Identity) -> bool {
        same(&self.0, &other.0)
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        hash(&self.0, state);
    }
}
