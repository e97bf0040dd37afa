//! The lattice of types for shape inference: one type is below another if it is more refined.

use crate::Type;
use crate::dialects::tf_type::TfType;

/// `declared`, refined by the shape and the handle subtypes of `inferred`. If they contradict each
/// other, `declared` stays, and the error shows when the op is run or lowered.
pub fn meet(declared: Type, inferred: Type) -> Type {
    if declared == inferred {
        return declared;
    }
    let element = meet_elements(declared, inferred);
    declared.with_element(element).unify(inferred.with_element(element)).unwrap_or(declared)
}

/// The element type of [`meet`].
pub fn meet_elements(declared: Type, inferred: Type) -> Type {
    let declared = declared.element();
    let inferred = inferred.element();
    let elements = |held: &[Type]| Vec::from_iter(held.iter().map(|ty| ty.element()));
    match (declared.downcast(), inferred.downcast()) {
        // An importer that did not know what a list holds has put anything there.
        (Some(TfType::Variant(old)), Some(TfType::Variant(new)))
            if !new.is_empty() && Type::unify_all(&elements(old), &elements(new)).is_none() =>
        {
            inferred
        }
        (Some(TfType::Variant(_) | TfType::Resource(_)), _) => {
            declared.unify(inferred).unwrap_or(declared)
        }
        _ => declared,
    }
}

/// Whether inference could still refine `ty`: it has unknown sizes, or is a handle whose contents
/// are not fully known.
pub fn is_open(ty: Type) -> bool {
    let may_hold_more = match ty.element().downcast() {
        Some(TfType::Resource(held) | TfType::Variant(held)) => {
            held.is_empty() || held.iter().copied().any(is_open)
        }
        _ => false,
    };
    ty.shape().is_some_and(|shape| may_hold_more || shape.element_count().is_none())
}
