//! Hash keys for tensors, for CSE and for deduplicating weights. Equal keys imply equal elements.

use std::hash::{Hash, Hasher};

use crate::mapping::will_read;
use crate::tensor::Storage;
use crate::{DType, Span, Tensor, Term};

/// A key under which equal tensors meet, without reading large ones.
///
/// Small tensors compare by content. Large ones compare by origin: the same view of the same
/// bytes, or the same computation on such views. Equal keys always mean equal tensors.
#[derive(Clone, Debug)]
pub struct Identity(Tensor);

/// Like [`Identity`], but large tensors of different origins also meet if they are equal. Hashing reads a few
/// elements, and only tensors that agree in those are compared, slab by slab.
#[derive(Clone, Debug)]
pub struct Contents(Identity);

impl From<Identity> for Contents {
    fn from(identity: Identity) -> Self {
        Self(identity)
    }
}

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

/// Hashes short runs along the diagonal of each stored tensor that `tensor` is computed from.
fn hash_samples(tensor: &Tensor, state: &mut impl Hasher) {
    const RUNS: usize = 4;
    const HUGE_PAGE: usize = 2 << 20;
    if by_content(tensor) {
        return hash(tensor, state);
    }
    (tensor.dtype(), tensor.sizes()).hash(state);
    if let Storage::Deferred { operands, .. } = &tensor.0.storage {
        return operands.iter().for_each(|operand| hash_samples(operand, state));
    }
    // The system maps a whole huge page around each element that is read.
    tensor.view().inspect(|view| will_read(&view.bytes, tensor.byte_len().min(RUNS * HUGE_PAGE)));
    for run in 0..RUNS {
        let span = |&size: &usize| Span::at(size * run / RUNS, (size / RUNS).clamp(1, 2));
        let part =
            Term::from(tensor.clone()).slice(&Vec::from_iter(tensor.sizes().iter().map(span)));
        part.and_then(|part| Ok(part.tensor()?.to_bytes())).ok().hash(state);
    }
}

impl PartialEq for Contents {
    fn eq(&self, Self(other): &Self) -> bool {
        let Self(own) = self;
        own == other
            || (own.0.dtype(), own.0.sizes()) == (other.0.dtype(), other.0.sizes())
                && own.0.slabs().iter().eq(other.0.slabs().iter())
    }
}

impl Eq for Contents {}

impl Hash for Contents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        hash_samples(&self.0.0, state);
    }
}
